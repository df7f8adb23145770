"""Anthropic's Messages API."""

import json
import uuid

from reference import api, prompt
from reference.dialects.common import (
    Dialect,
    as_json,
    call_of,
    generate,
    named_event,
    objects,
    prompt_length,
    renamed,
    schema_format,
)
from reference.job import Refusal, step
from reference.options import field, required
from sayback import Route

NEWER = "2026-10-21"
_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
_KEYS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


@step
def translate(job, body):
    system = field(body, "system", (str, list))
    messages = [{"role": "system", "content": system}] if system else []
    for turn in required(body, "messages", list):
        messages += turn_of(job, turn)
    fields = renamed(body, "model", "max_tokens", "temperature", "top_p", "top_k", "stream", stop="stop_sequences")
    output = field(body, "output_config", dict, {})
    if "format" in output:
        fields["response_format"] = schema_format(required(output["format"], "schema", dict))
    if "tools" in body:
        fields["tools"] = [_tool(tool) for tool in objects(body, "tools")]
    return {**fields, "messages": messages, **renamed(output, reasoning_effort="effort"), **_tool_choice(body)}


@step
def turn_of(job, turn):
    """OpenAI's messages for one turn: its results, and then the rest."""
    role, content = required(turn, "role", str), required(turn, "content", (str, list))
    if role not in ("user", "assistant") and not (role == "system" and job.headers["anthropic-version"] == NEWER):
        raise Refusal("role must be user or assistant")
    if isinstance(content, str):
        return [{"role": role, "content": content}]
    blocks = {kind: [] for kind in ("text", "thinking", "redacted_thinking", "tool_use", "tool_result")}
    for block in content:
        if required(block, "type", str) not in blocks:
            raise Refusal("a block has an unknown type")
        blocks[block["type"]].append(block)
    results = [
        {"role": "tool", "tool_call_id": required(block, "tool_use_id", str), "content": block.get("content") or ""}
        for block in blocks["tool_result"]
    ]
    message = {"role": role, "content": blocks["text"]}
    if blocks["thinking"]:
        message["reasoning_content"] = "".join(block["thinking"] for block in blocks["thinking"])
    if blocks["tool_use"]:
        message["tool_calls"] = [
            call_of(use["id"], use["name"], prompt.to_json(job, use["input"])) for use in blocks["tool_use"]
        ]
    return results if results and not blocks["text"] else [*results, message]


def _tool(tool):
    return {"type": "function", "function": renamed(tool, "name", "description", "strict", parameters="input_schema")}


def _tool_choice(body):
    if not (choice := field(body, "tool_choice", dict)):
        return {}
    named = {"type": "function", "function": renamed(choice, "name")}
    return {
        "tool_choice": _TOOL_CHOICES.get(choice.get("type"), named),
        "parallel_tool_calls": not choice.get("disable_parallel_tool_use"),
    }


def _events(job, said):
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": job.spec.name}
    counts = {"input_tokens": len(said.choices[0].prompt), "output_tokens": 0}
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None, "usage": counts}}
    for index, (kind, parts) in enumerate(said.runs()):
        steps = _block(kind, parts)
        yield {"type": "content_block_start", "index": index, "content_block": next(steps)}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in steps)
        yield {"type": "content_block_stop", "index": index}
    stop, cached = said.choices[0].stop, said.count("cached_tokens", "prompt_tokens_details")
    reason = "stop_sequence" if stop and said.finish == "stop" else _REASONS.get(said.finish, said.finish)
    usage = {
        "input_tokens": said.count("prompt_tokens") - cached,
        "cache_read_input_tokens": cached,
        "output_tokens": said.count("completion_tokens"),
        "output_tokens_details": {"thinking_tokens": said.count("reasoning_tokens", "completion_tokens_details")},
    }
    yield {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": stop}, "usage": usage}
    yield {"type": "message_stop"}


def _block(kind, parts):
    """An empty block, and then its deltas."""
    if kind == "text":
        yield {"type": "text", "text": ""}
        yield from ({"type": "text_delta", "text": part.text} for part in parts)
    elif kind == "reasoning":
        yield {"type": "thinking", "thinking": "", "signature": ""}
        yield from ({"type": "thinking_delta", "thinking": part.reasoning} for part in parts)
        yield {"type": "signature_delta", "signature": "signed"}
    else:
        calls = [part.call for part in parts]
        name = "".join(call["function"].get("name", "") for call in calls)
        yield {"type": "tool_use", "id": calls[0].get("id"), "name": name, "input": {}}
        for call in calls:
            yield {"type": "input_json_delta", "partial_json": call["function"]["arguments"]}


def _accumulated(events):
    message, arguments = {}, ""
    for event in events:
        delta = event.get("delta", {})
        if event["type"] == "message_start":
            message = event["message"]
        elif event["type"] == "message_delta":
            message |= {**delta, "usage": event["usage"]}
        elif event["type"] == "content_block_start":
            message["content"].append(event["content_block"])
        elif key := _KEYS.get(delta.get("type")):
            message["content"][-1][key] += delta[key]
        elif delta:
            arguments += delta["partial_json"]
        elif arguments:
            message["content"][-1]["input"], arguments = json.loads(arguments), ""
    return message


def _write(job, said):
    return _events(job, said) if job.route.streamed else _accumulated(_events(job, said))


def _create(job):
    body = api.read_fields(job)
    job.route = Route.CHAT_STREAM if field(body, "stream", bool) else Route.CHAT
    required(body, "max_tokens", int)
    return generate(job, translate(job, body))


@step
def count(job):
    job.route = Route.CHAT
    return {"input_tokens": prompt_length(job, translate(job, api.read_fields(job)))}


def _error(message, status):
    kind = "invalid_request_error" if status < 500 else "api_error"
    return {"type": "error", "error": {"type": kind, "message": message}}


DIALECT = Dialect(
    "messages", {"/v1/messages": _create, "/v1/messages/count_tokens": as_json(count)}, _write, _error, named_event
)
