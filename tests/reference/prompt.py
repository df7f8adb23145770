"""From a prompt or messages to token ids."""

import json
from functools import cache

from jinja2 import Environment

from reference.job import Refusal, step


@cache
def _template(source):
    environment = Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string(source)


@step
def content_text(job, content):
    return "\n".join(part["text"] for part in content) if isinstance(content, list) else content or ""


@step
def render(job, messages):
    return _template(job.spec.template).render(
        messages=[{**message, "content": content_text(job, message.get("content"))} for message in messages],
        tools=job.options.tools,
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
def prompt_ids(job, prompt):
    text = render(job, prompt) if job.route.chat else prompt
    return fit(job, tokenize(job, text) if isinstance(text, str) else text)
