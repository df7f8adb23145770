"""OpenAI's Responses API. It stores nothing."""

import time
import uuid

from reference import api
from reference.dialects.common import Dialect, as_json, call_of, generate, named_event, objects, prompt_length, renamed
from reference.job import Refusal, step
from reference.options import field, required
from sayback import Route

_KEPT = ("model", "temperature", "top_p", "stream", "parallel_tool_calls", "top_logprobs")


@step
def translate(job, body):
    if body.get("previous_response_id"):
        raise Refusal("there is no response with that id", 404)
    items = required(body, "input", (str, list))
    instructions = field(body, "instructions", str)
    messages = [{"role": "system", "content": instructions}] if instructions else []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else objects(body, "input"):
        add_item(job, messages, item)
    fields = {**renamed(body, *_KEPT, max_tokens="max_output_tokens"), "messages": messages}
    fields |= renamed(field(body, "reasoning", dict, {}), reasoning_effort="effort")
    if "message.output_text.logprobs" in field(body, "include", list, []):
        fields["logprobs"] = True
    if text_format := field(body, "text", dict, {}).get("format"):
        fields["response_format"] = {"type": text_format.get("type"), "json_schema": text_format}
    if "tools" in body:
        fields["tools"] = list(map(_tool, objects(body, "tools")))
    if "tool_choice" in body:
        fields["tool_choice"] = _tool_choice(body["tool_choice"])
    return fields


@step
def add_item(job, messages, item):
    """Reasoning, text and calls that follow one another are one turn of the assistant's."""
    kind = item.get("type", "message")
    if kind == "function_call_output":
        messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")})
        return
    if kind == "message" and item.get("role") != "assistant":
        messages.append(renamed(item, "role", "content"))
        return
    last = messages[-1] if messages else {}
    if last.get("role") != "assistant" or (kind != "function_call" and (last["content"] or "tool_calls" in last)):
        messages.append(last := {"role": "assistant", "content": ""})
    if kind == "message":
        last["content"] = item.get("content")
    elif kind == "reasoning":
        last["reasoning_content"] = "".join(part["text"] for part in item.get("content") or item["summary"])
    elif kind == "function_call":
        last.setdefault("tool_calls", []).append(call_of(item["call_id"], item["name"], item["arguments"]))
    else:
        raise Refusal("an item has an unknown type")


def _tool(tool):
    function = renamed(tool, "name", "description", "parameters")
    return {"type": "function", "function": function | ({"strict": True} if tool.get("strict") else {})}


def _tool_choice(choice):
    if not isinstance(choice, dict):
        return choice
    if choice.get("type") == "allowed_tools":
        allowed = {"mode": choice.get("mode"), "tools": list(map(_tool, objects(choice, "tools")))}
        return {"type": "allowed_tools", "allowed_tools": allowed}
    return _tool(choice)


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _message(parts):
    """Each of these three yields an item's events, without their places."""
    item = {"type": "message", "id": _id("msg"), "role": "assistant", "status": "in_progress", "content": []}
    empty, said = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}, []
    yield "output_item.added", {"item": item}
    yield "content_part.added", {"content_index": 0, "part": empty}
    for part in parts:
        said.append(part)
        yield "output_text.delta", {"content_index": 0, "delta": part.text, "logprobs": list(part.logprobs)}
    whole = {"text": "".join(part.text for part in said), "logprobs": [each for part in said for each in part.logprobs]}
    yield "output_text.done", {"content_index": 0, **whole}
    yield "content_part.done", {"content_index": 0, "part": empty | whole}
    yield "output_item.done", {"item": {**item, "status": "completed", "content": [empty | whole]}}


def _reasoning(parts):
    item, text = {"type": "reasoning", "id": _id("rs"), "summary": [], "content": []}, ""
    yield "output_item.added", {"item": item}
    for part in parts:
        text += part.reasoning
        yield "reasoning_text.delta", {"content_index": 0, "delta": part.reasoning}
    yield "reasoning_text.done", {"content_index": 0, "text": text}
    yield "output_item.done", {"item": {**item, "content": [{"type": "reasoning_text", "text": text}]}}


def _call(parts):
    calls = [part.call for part in parts]
    name = "".join(call["function"].get("name", "") for call in calls)
    pieces = [call["function"]["arguments"] for call in calls]
    item = {"type": "function_call", "id": _id("fc"), "call_id": calls[0].get("id"), "name": name}
    yield "output_item.added", {"item": {**item, "arguments": "", "status": "in_progress"}}
    yield from (("function_call_arguments.delta", {"delta": piece}) for piece in pieces if piece)
    yield "function_call_arguments.done", {"arguments": "".join(pieces), "name": name}
    yield "output_item.done", {"item": {**item, "arguments": "".join(pieces), "status": "completed"}}


def _events(job, said):
    response = {"id": _id("resp"), "object": "response", "created_at": int(time.time()), "model": job.spec.name}
    response |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": job.options.parallel_tool_calls}
    yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}}
    output = []
    for index, (kind, parts) in enumerate(said.runs()):
        for name, event in {"text": _message, "reasoning": _reasoning, "call": _call}[kind](parts):
            if "item" in event:
                output[index:] = [event["item"]]
            else:
                event["item_id"] = output[index]["id"]
            yield {"type": f"response.{name}", "output_index": index, **event}
    response |= {"output": output, "usage": _usage(said), "status": "completed"}
    if said.finish == "length":
        response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    yield {"type": f"response.{response['status']}", "response": response}


def _usage(said):
    return {
        "input_tokens": said.count("prompt_tokens"),
        "output_tokens": said.count("completion_tokens"),
        "total_tokens": said.count("total_tokens"),
        "input_tokens_details": {
            "cached_tokens": said.count("cached_tokens", "prompt_tokens_details"),
            "cache_write_tokens": 0,
        },
        "output_tokens_details": {"reasoning_tokens": said.count("reasoning_tokens", "completion_tokens_details")},
    }


def _write(job, said):
    events = ({**event, "sequence_number": number} for number, event in enumerate(_events(job, said)))
    return events if job.route.streamed else list(events)[-1]["response"]


def _create(job):
    body = api.read_fields(job)
    job.route = Route.CHAT_STREAM if field(body, "stream", bool) else Route.CHAT
    return generate(job, translate(job, body))


@step
def count(job):
    job.route = Route.CHAT
    length = prompt_length(job, translate(job, api.read_fields(job)))
    return {"object": "response.input_tokens", "input_tokens": length}


def _frame(job, event):
    return named_event(job, {"type": "error", **event})


DIALECT = Dialect(
    "responses",
    {"/v1/responses": _create, "/v1/responses/input_tokens": as_json(count)},
    _write,
    api.error_object,
    _frame,
)
