"""Anthropic's Messages API: the fields of a message, and the order, numbering and nesting of its events."""

from collections.abc import Iterator
from typing import Any

from sayback.exchange import Reply, Request, Verbatim
from sayback.protocols.contracts.common import (
    Contract,
    Count,
    Name,
    events_in,
    index_of,
    kind_of,
    last_event,
    misfits,
    named_events,
    part,
    parts,
)
from sayback.protocols.json_values import Json

START, DELTA, STOP = "content_block_start", "content_block_delta", "content_block_stop"
_STOP_REASONS = {
    "end_turn", "max_tokens", "stop_sequence", "tool_use", "pause_turn", "refusal", "model_context_window_exceeded",
    "schema_enforcement_failed",
}  # fmt: skip
MESSAGE = {
    "id": Name,
    "type": {"message"},
    "role": {"assistant"},
    "model": Name,
    "content": list,
    "usage": {"input_tokens": Count, "output_tokens": Count},
}
BLOCKS: dict[str, dict[str, Any]] = {
    "text": {"text": str},
    "thinking": {"thinking": str, "signature": str},
    "tool_use": {"id": Name, "name": Name, "input": dict},
}
_STARTS = BLOCKS | {"thinking": {"thinking": str}}  # the signature comes in a delta
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
    "input_json_delta": ("tool_use", "partial_json"),
}  # the kind of block that each belongs to, and its key
_ERROR = {"type": {"error"}, "error": {"type": Name, "message": str}}


def message_fields(reply: Reply, request: Request) -> Iterator[str]:
    if not request.route.streamed:
        yield from misfits(reply.chunks[0].json, {**MESSAGE, "stop_reason": _STOP_REASONS}, "the message")
        return
    for event in events_in(reply, "message_start"):
        message = part(event, "message")
        yield from misfits(message, MESSAGE, "the message of message_start")
        if message.get("content") or message.get("stop_reason"):
            yield "the message of message_start already has content or a stop_reason"
    endings = events_in(reply, "message_delta")
    for event in endings:
        yield from misfits(event, {"usage": {"output_tokens": Count}}, "message_delta")
    for event in endings[-1:]:
        yield from misfits(event, {"delta": {"stop_reason": _STOP_REASONS}}, "message_delta")


def block_fields(reply: Reply, request: Request) -> Iterator[str]:
    if not request.route.streamed:
        for block in parts(reply.chunks[0].json, "content"):
            yield from _block(block, BLOCKS)
        return
    kinds: dict[int | None, str] = {}
    for event in events_in(reply, START, DELTA):
        index, delta = index_of(event, "index"), part(event, "delta")
        if event["type"] == START:
            kinds[index] = kind_of(part(event, "content_block"))
            yield from _block(part(event, "content_block"), _STARTS)
        elif kind_of(delta) in _DELTAS:
            kind, key = _DELTAS[delta["type"]]
            yield from misfits(delta, {key: str}, f"a {delta['type']}")
            if kinds.get(index, kind) != kind:
                yield f"a {delta['type']} goes to a block of the type {kinds[index]}"
        elif kind_of(delta) != "citations_delta":
            yield f"a delta has the unknown type {kind_of(delta)}"


def _block(block: Json, forms: dict[str, dict[str, Any]]) -> Iterator[str]:
    if kind_of(block) in forms:
        yield from misfits(block, forms[block["type"]], f"a {block['type']} block")
    elif kind_of(block) != "redacted_thinking":
        yield f"a block has the unexpected type {kind_of(block)}"


def opening_and_closing(reply: Reply, request: Request) -> Iterator[str]:
    if not request.route.streamed:
        return
    kinds = [kind_of(event) for event in events_in(reply) if event.get("type") != "ping"]
    if kinds[:1] != ["message_start"] or kinds.count("message_start") != 1:
        yield "message_start is not the first event, once"
    if kinds[-1:] != ["message_stop"] or kinds.count("message_stop") != 1:
        yield "message_stop is not the last event, once"
    if "message_delta" not in kinds:
        yield "there is no message_delta"
    elif {START, DELTA, STOP}.intersection(kinds[kinds.index("message_delta") :]):
        yield "a block goes on after message_delta"


def block_numbers(reply: Reply, request: Request) -> Iterator[str]:
    started, unstopped = 0, set()
    for event in events_in(reply, START, DELTA, STOP):
        index = index_of(event, "index")
        if event["type"] == START:
            if index != started:
                yield "the blocks are not numbered from 0 in the order in which they start"
            started += 1
            unstopped.add(index)
        elif index not in unstopped:
            yield f"a {event['type']} belongs to no open block"
        elif event["type"] == STOP:
            unstopped.remove(index)
    if unstopped and events_in(reply, "message_delta", "message_stop"):
        yield "a block is never stopped"


def block_overlap(reply: Reply, request: Request) -> Iterator[str]:
    stopped_later = {index_of(event, "index") for event in events_in(reply, STOP)}
    unstopped = set()
    for event in events_in(reply, START, STOP):
        index = index_of(event, "index")
        if event["type"] == STOP:
            unstopped.discard(index)
        elif index in stopped_later:
            if unstopped:
                yield "a block starts before the last one has stopped"
            unstopped.add(index)


def _error_event(reply: Reply, request: Request) -> Iterator[str]:
    name, value = last_event(reply)
    if name != b"error":
        yield "the error's event is not named `error`"
    yield from misfits(value, _ERROR, "the error's event")


def _as_history(reply: Reply) -> list[Verbatim]:
    return [Verbatim(role="assistant", content=parts(reply.chunks[0].json, "content"))]


RULES = (named_events, message_fields, block_fields, opening_and_closing, block_numbers, block_overlap)
CONTRACT = Contract(RULES, _ERROR, _error_event, _as_history)
