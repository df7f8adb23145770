"""OpenAI's Responses API: the fields of a response and of its items."""

from collections.abc import Iterator
from typing import Any

from sayback.exchange import Reply, Request, Verbatim
from sayback.protocols.contracts import openai
from sayback.protocols.contracts import responses_events as events
from sayback.protocols.contracts.common import (
    NUMBER,
    Contract,
    Count,
    Json,
    Name,
    events_in,
    kind_of,
    last_event,
    misfits,
    named_events,
    part,
    parts,
)

_IDENTITY = {"id": Name, "object": {"response"}, "created_at": NUMBER, "model": Name, "output": list}
_COUNTS = {"input_tokens": Count, "output_tokens": Count, "total_tokens": Count}
RESPONSE = {**_IDENTITY, "status": {"completed", "incomplete"}, "usage": _COUNTS}
SETTINGS = {"parallel_tool_calls": bool, "tool_choice": (str, dict), "tools": list}
USAGE_DETAILS = {"input_tokens_details": {"cached_tokens": Count}, "output_tokens_details": {"reasoning_tokens": Count}}
ITEMS: dict[str, dict[str, Any]] = {
    "message": {
        "id": Name,
        "role": {"assistant"},
        "status": {"in_progress", "completed", "incomplete"},
        "content": list,
    },
    "reasoning": {"id": Name, "summary": list},
    "function_call": {"call_id": Name, "name": Name, "arguments": str},
}
_PARTS: dict[str, dict[str, Any]] = {
    "output_text": {"text": str, "annotations": list},
    "reasoning_text": {"text": str},
    "summary_text": {"text": str},
    "refusal": {"refusal": str},
}


def final_response(reply: Reply, request: Request) -> Json | None:
    """The whole reply, or the response in a stream's last event."""
    if not request.route.streamed:
        return reply.chunks[0].json
    return next((part(event, "response") for event in events_in(reply, *events.LAST)), None)


def response_fields(reply: Reply, request: Request) -> Iterator[str]:
    if (response := final_response(reply, request)) is None:
        return
    yield from misfits(response, RESPONSE, "the response")
    usage = reply.usage
    if usage and usage.total_tokens not in (None, (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)):
        yield "total_tokens is not the sum of the other counts"
    if response.get("status") == "completed" and response.get("incomplete_details"):
        yield "a completed response has incomplete_details"


def setting_fields(reply: Reply, request: Request) -> Iterator[str]:
    if (response := final_response(reply, request)) is not None:
        yield from misfits(response, SETTINGS, "the response")


def usage_details(reply: Reply, request: Request) -> Iterator[str]:
    if usage := part(final_response(reply, request), "usage"):
        yield from misfits(usage, USAGE_DETAILS, "the usage")


def cache_writes(reply: Reply, request: Request) -> Iterator[str]:
    if details := part(part(final_response(reply, request), "usage"), "input_tokens_details"):
        yield from misfits(details, {"cache_write_tokens": Count}, "the usage.input_tokens_details")


def text_logprobs(reply: Reply, request: Request) -> Iterator[str]:
    for event in events_in(reply, "response.output_text.delta", "response.output_text.done"):
        yield from misfits(event, {"logprobs": list}, event["type"])


def first_response_fields(reply: Reply, request: Request) -> Iterator[str]:
    for event in events_in(reply, "response.created", "response.in_progress"):
        form = {**_IDENTITY, "status": {"in_progress", "queued"}}
        yield from misfits(part(event, "response"), form, f"the response of {event['type']}")


def item_fields(reply: Reply, request: Request) -> Iterator[str]:
    output = parts(final_response(reply, request), "output")
    for item in (*output, *(part(event, "item") for event in events_in(reply, events.ADDED, events.DONE))):
        if kind_of(item) not in ITEMS:
            yield f"an item has the unexpected type {kind_of(item)}"
            continue
        yield from misfits(item, ITEMS[item["type"]], f"a {item['type']} item")
        for each in (*parts(item, "content"), *parts(item, "summary")):
            yield from misfits(
                each, _PARTS.get(kind_of(each), {"type": set(_PARTS)}), f"a part of a {item['type']} item"
            )
    ids = [item["id"] for item in output if isinstance(item.get("id"), str)]
    if len(set(ids)) < len(ids):
        yield "two items have the same id"
    if any(item.get("status") == "in_progress" for item in output):
        yield "an item of the finished response is still in_progress"


def _error_event(reply: Reply, request: Request) -> Iterator[str]:
    _, value = last_event(reply)
    if isinstance(value, dict) and value.get("type") == "response.failed":
        yield from misfits(value, {"response": {"status": {"failed"}, "error": {"message": str}}}, "response.failed")
    else:  # the reference has the message beside the type, and the service itself within `error`
        form = {"error": {"message": str}} if part(value, "error") else {"message": str}
        yield from misfits(value, {"type": {"error"}, **form}, "the error's event")


def _as_history(reply: Reply) -> list[Verbatim]:
    return list(map(Verbatim, parts(reply.chunks[0].json, "output")))


# Without `cache_writes` and `text_logprobs`, which came later than the checks that hold every reply to these.
RULES = (
    named_events,
    response_fields,
    setting_fields,
    usage_details,
    first_response_fields,
    item_fields,
    *events.RULES,
)
CONTRACT = Contract(RULES, openai.ERROR, _error_event, _as_history)
