"""Ollama's own API."""

import json
import time
from datetime import datetime, timezone

from reference import api, embeddings, markup, prompt
from reference.dialects.common import Dialect, as_json, call_of, generate, objects, renamed, schema_format
from reference.job import Refusal, step
from reference.options import field, required
from sayback import Route

_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "seed", "stop")
_PENALTIES = ("presence_penalty", "frequency_penalty", "repeat_penalty")


@step
def translate(job, body):
    fields = renamed(field(body, "options", dict, {}), *_OPTIONS, *_PENALTIES, max_tokens="num_predict")
    fields |= renamed(body, "model", "tools", "suffix", "logprobs", "top_logprobs", "stream")
    if not job.route.chat:
        fields["prompt"] = required(body, "prompt", str)
        fields["logprobs"] = field(body, "top_logprobs", int, 0) if fields.get("logprobs") else None
    elif job.path == "/api/generate":
        turns = {"system": body.get("system"), "user": required(body, "prompt", str)}
        fields["messages"] = [{"role": role, "content": text} for role, text in turns.items() if text is not None]
    else:
        fields["messages"] = [_message(job, message) for message in objects(body, "messages")]
    if schema := field(body, "format", (str, dict)):
        fields["response_format"] = {"type": "json_object"} if schema == "json" else schema_format(schema)
    if isinstance(body.get("think"), str):
        fields["reasoning_effort"] = body["think"]
    return fields


def _message(job, message):
    functions = [required(call, "function", dict) for call in objects(message, "tool_calls")]
    calls = [call_of("", each.get("name"), prompt.to_json(job, each.get("arguments"))) for each in functions]
    return renamed(message, "role", "content", reasoning_content="thinking") | ({"tool_calls": calls} if calls else {})


@step
def thought_through(job, parts):
    """A chat's reasoning is split off already, and that of a raw prompt only on request."""
    think = api.read_fields(job).get("think")
    if think is False:
        return (part for part in parts if not part.reasoning)
    return markup.split_reasoning(job, parts) if think and not job.route.chat else parts


def _lines(job, said):
    start, calls = time.monotonic_ns(), {}
    for part in thought_through(job, (part for _, part in said)):
        if part.call:
            call = calls.setdefault(part.call["index"], {"name": "", "arguments": ""})
            for key in call:
                call[key] += part.call["function"].get(key, "")
        else:
            yield {"content": part.text, "thinking": part.reasoning, "logprobs": list(part.logprobs)}
    for call in calls.values():
        yield {"tool_calls": [{"function": {**call, "arguments": json.loads(call["arguments"] or "{}")}}]}
    taken = time.monotonic_ns() - start
    yield {
        "done": True,
        "done_reason": "stop" if said.finish == "tool_calls" else said.finish,
        "prompt_eval_count": said.count("prompt_tokens"),
        "eval_count": said.count("completion_tokens"),
        "total_duration": taken,
        "prompt_eval_duration": 1000,
        "eval_duration": taken,
    }


def _line(job, values):
    values = {key: value for key, value in values.items() if value not in ("", [])}
    said = {key: values.pop(key) for key in ("content", "thinking", "tool_calls") if key in values}
    line = {"model": job.spec.name, "created_at": datetime.now(timezone.utc).isoformat(), "done": False, **values}
    if job.path == "/api/chat":
        return {**line, "message": {"role": "assistant", "content": "", **said}}
    return {**line, "response": said.pop("content", ""), **said}


def _write(job, said):
    if job.route.streamed:
        return (_line(job, values) for values in _lines(job, said))
    joined = {}
    for values in _lines(job, said):
        joined |= {key: joined[key] + value if key in joined else value for key, value in values.items()}
    return _line(job, joined)


def _generate(job):
    body = api.read_fields(job)
    name = "completion" if job.path == "/api/generate" and (body.get("raw") or body.get("suffix")) else "chat"
    job.route = Route(f"{name}-stream" if field(body, "stream", bool, True) else name)
    return generate(job, translate(job, body))


def _embedding_request(job):
    job.route, body = Route.EMBEDDINGS, api.read_fields(job)
    job.spec = api.find_model(job, required(body, "model", str))
    return body


@step
def embed(job):
    listing = embeddings.listing(job, _embedding_request(job))
    value = {"model": job.spec.name, "embeddings": [item["embedding"] for item in listing["data"]]}
    return value | renamed(listing.get("usage") or {}, prompt_eval_count="prompt_tokens")


@step
def embed_one(job):
    text = required(_embedding_request(job), "prompt", str)
    return {"embedding": embeddings.pooled(job, [embeddings.encode(job, text)])[0].tolist()}


@step
def show(job):
    if (name := required(api.read_fields(job), "model", str)) not in job.engine.models:
        raise Refusal(f"there is no model {name!r}", 404)
    return {"details": {"format": "gguf"}, "capabilities": ["completion"]}


def _tags(job):
    return {"models": [{"name": name, "model": name} for name in job.engine.models]}


def _frame(job, line):
    return api.serialise(job, line) + b"\n"


_VALUES = {"/api/embed": embed, "/api/embeddings": embed_one, "/api/show": show, "/api/tags": _tags}
DIALECT = Dialect(
    "ollama",
    {"/api/chat": _generate, "/api/generate": _generate} | {path: as_json(each) for path, each in _VALUES.items()},
    _write,
    lambda message, status: {"error": message},
    _frame,
    "application/x-ndjson",
    "library",
)
