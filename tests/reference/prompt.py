"""From a prompt or messages to token ids."""

import json
from functools import cache

from jinja2 import Environment, pass_context

from reference.job import Refusal, step


@cache
def _template(source):
    environment = Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = pass_context(lambda context, value: to_json(context["job"], value))
    return environment.from_string(source)


@step
def to_json(job, value):
    return json.dumps(value, ensure_ascii=False)


@step
def content_text(job, content):
    return "\n".join(part["text"] for part in content) if isinstance(content, list) else content or ""


@step
def render(job, messages):
    return _template(job.spec.template).render(
        messages=[{**message, "content": content_text(job, message.get("content"))} for message in messages],
        tools=job.options.tools,
        reasoning_effort=job.options.reasoning_effort,
        job=job,
        add_generation_prompt=True,
        bos_token="",
        eos_token=job.spec.end_tokens[0],
    )


@step
def tokenize(job, text):
    vocabulary = job.vocabulary
    return [vocabulary.ids[entry] for entry in (vocabulary.bos, *vocabulary.tokenize(text))]


@step
def fit(job, ids):
    if len(ids) >= job.spec.context:
        raise Refusal(f"the prompt has {len(ids)} tokens, and exceeds the context of {job.spec.context}")
    return ids


@step
def with_suffix(job, text):
    if "<|fim_suffix|>" not in job.spec.controls or not isinstance(text, str):
        raise Refusal("suffix is not supported by this model")
    return f"<|fim_prefix|>{text}<|fim_suffix|>{job.options.suffix}<|fim_middle|>"


@step
def prompt_ids(job, prompt):
    text = render(job, prompt) if job.route.chat else prompt
    if job.options.suffix:
        text = with_suffix(job, text)
    return fit(job, tokenize(job, text) if isinstance(text, str) else text)
