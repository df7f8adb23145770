"""Anthropic's Messages API, with count_tokens, in the two versions that clients send."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from sayback.exchange import CHAT, Api, Call, Chunk, Delta, Reply, Request, Route, Usage, Verbatim
from sayback.features import Feature
from sayback.protocols.client import Offer
from sayback.protocols.contracts.messages import CONTRACT
from sayback.protocols.dialect import COMMON_FEATURES, Dialect, Post, Response
from sayback.protocols.json_values import Json, Malformed, objects, required, typed
from sayback.protocols.reading import read_events, read_whole
from sayback.protocols.writing import (
    Fields,
    Translations,
    arguments_of,
    as_list,
    each_message,
    lacks,
    reasoning_of,
    schema_of,
    translated,
)
from sayback.script import bytes_of

_API = Api.MESSAGES
_VERSION_HEADER = "anthropic-version"
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_COUNTS = (*_PROMPT_COUNTS, "output_tokens", "output_tokens_details")


def _conversation(messages: Any) -> Fields:
    if not isinstance(messages, list):
        return {"messages": messages}
    system = list(takewhile(lambda each: not isinstance(each, Verbatim) and each["role"] == "system", messages))
    turns = _with_results_joined(each_message(_API, messages[len(system) :], _turn))
    if not system:
        return {"messages": turns}
    if len(system) == 1:
        return {"system": system[0]["content"], "messages": turns}
    return {"system": [block for each in system for block in _blocks(each["content"])], "messages": turns}


def _turn(message: Mapping[str, Any]) -> list[Fields]:
    role, content = message["role"], message.get("content") or ""
    if role == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        return [{"role": "user", "content": [result]}]
    if role not in ("user", "assistant"):
        raise lacks(_API, f"role `{role}` among its messages")
    reasoning, calls = reasoning_of(message), message.get("tool_calls", ())
    if not reasoning and not calls:
        return [{"role": role, "content": content}]
    blocks = [{"type": "thinking", "thinking": reasoning, "signature": ""}] if reasoning else []
    blocks += _blocks(content)
    for call in calls:
        name, arguments = call["function"]["name"], arguments_of(_API, call)
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return [{"role": role, "content": blocks}]


def _blocks(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _with_results_joined(turns: list[Fields]) -> list[Fields]:
    """The results of one turn's calls belong in one turn of the user's."""
    joined: list[Fields] = []
    for turn in turns:
        if joined and _holds_only_results(joined[-1]) and _holds_only_results(turn):
            joined[-1] = {"role": "user", "content": [*joined[-1]["content"], *turn["content"]]}
        else:
            joined.append(turn)
    return joined


def _holds_only_results(turn: Fields) -> bool:
    content = turn.get("content")
    return isinstance(content, list) and {block.get("type") for block in content} == {"tool_result"}


def _tool(tool: Mapping[str, Any]) -> Fields:
    function = dict(tool["function"])
    schema = function.pop("parameters", {"type": "object", "properties": {}})
    return {**function, "input_schema": schema}


def _tool_choice(choice: Any) -> Fields:
    if isinstance(choice, str):
        return {"tool_choice": {"type": _TOOL_CHOICES.get(choice, choice)}}
    if choice["type"] != "function":
        raise lacks(_API, f"tool_choice `{choice['type']}`")
    return {"tool_choice": {"type": "tool", "name": choice["function"]["name"]}}


def _format(response_format: Mapping[str, Any]) -> Fields:
    if response_format["type"] == "text":
        return {}
    if response_format["type"] == "json_object":
        raise lacks(_API, "JSON mode")
    return {"output_config": {"format": {"type": "json_schema", "schema": schema_of(response_format)}}}


_TRANSLATIONS: Translations = {
    "messages": _conversation,
    "stop": lambda stop: {"stop_sequences": as_list(stop)},
    "tools": lambda tools: {"tools": list(map(_tool, tools))},
    "tool_choice": _tool_choice,
    "parallel_tool_calls": lambda allowed: {} if allowed else {"tool_choice": {"disable_parallel_tool_use": True}},
    "response_format": _format,
    "reasoning_effort": lambda effort: {"output_config": {"effort": effort}},
}
_FEATURES = {
    *("stop", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"),
    *("max_tokens", "temperature", "top_p", "top_k", "stream"),
    *COMMON_FEATURES,
    Feature.STOP_STRING,
    Feature.SSE,
    Feature.CONTENT_PARTS,
}
_OFFER = Offer(frozenset({*CHAT, Route.COUNT}), frozenset(_FEATURES))


def write(request: Request, model: str) -> Post:
    fields = {"model": model, **translated(request.fields, _TRANSLATIONS)}
    if "tool_choice" in fields:
        fields["tool_choice"] = {"type": "auto", **fields["tool_choice"]}
    if request.route is Route.COUNT:
        return Post("/messages/count_tokens", fields)
    if fields.get("max_tokens") is None and request.body is None:
        raise lacks(_API, "request without max_tokens")
    if request.route.streamed:
        fields["stream"] = True
    return Post("/messages", fields)


def read(response: Response, route: Route) -> Reply:
    if route is Route.COUNT:
        return read_whole(response, lambda value: Chunk(b"", usage=Usage(required(value, "input_tokens", int))))
    if route.streamed:
        return read_events(response, _MessageStream().chunk, named=True)
    return read_whole(response, _message)


def _message(value: Json) -> Chunk:
    deltas = [Delta(role=typed(value, "role", str))]
    calls = 0
    for block in objects(value, "content", required=value.get("type") != "message"):
        if block.get("type") == "tool_use":
            deltas.append(Delta(calls=(_call(block, calls, _input_of(block)),)))
            calls += 1
        else:
            deltas.append(_words(block))
    return Chunk(b"", (*deltas, _ending(value)), _usage(typed(value, "usage", dict) or {}))


class _MessageStream:
    """Keeps what a later event refers to. Whether the events come in a proper order is for the checks to say."""

    def __init__(self) -> None:
        self._counts: dict[str, Any] = {}
        self._calls: dict[int | None, int] = {}  # each call's number, by the index of its block
        self._call_count = 0
        self._inputs: dict[int | None, str] = {}  # as a block's start gave them, until a delta replaces that

    def chunk(self, event: Json) -> Chunk:
        kind, index = typed(event, "type", str), typed(event, "index", int)
        if kind == "message_start":
            message = required(event, "message", dict)
            self._count(message)
            return Chunk(b"", (Delta(role=typed(message, "role", str)),))
        if kind == "message_delta":
            self._count(event)
            ending = _ending(required(event, "delta", dict))
            return Chunk(b"", (ending,) if ending.finish_reason else (), _usage(self._counts))
        if kind == "content_block_start":
            return Chunk(b"", (self._start(index, required(event, "content_block", dict)),))
        if kind == "content_block_delta":
            return Chunk(b"", (self._delta(index, required(event, "delta", dict)),))
        if kind == "content_block_stop" and index in self._inputs:
            return Chunk(b"", (Delta(calls=(Call(self._calls[index], arguments=self._inputs.pop(index)),)),))
        return Chunk(b"")

    def _count(self, value: Json) -> None:
        """A later count replaces an earlier one."""
        usage = typed(value, "usage", dict) or {}
        self._counts |= {key: count for key, count in usage.items() if count is not None and key in _COUNTS}

    def _start(self, index: int | None, block: Json) -> Delta:
        if block.get("type") != "tool_use":
            return _words(block)
        self._calls[index], self._inputs[index] = self._call_count, _input_of(block)
        self._call_count += 1
        return Delta(calls=(_call(block, self._calls[index], ""),))

    def _delta(self, index: int | None, delta: Json) -> Delta:
        if delta.get("type") != "input_json_delta":
            return _words(delta)
        if index not in self._calls:
            raise Malformed("an input_json_delta belongs to no tool_use block")
        if arguments := required(delta, "partial_json", str):
            self._inputs.pop(index, None)
        return Delta(calls=(Call(self._calls[index], arguments=arguments),))


def _words(block: Json) -> Delta:
    """Of a block, or of a delta to one."""
    kind = typed(block, "type", str)
    if kind in ("text", "text_delta"):
        return Delta(bytes_of(typed(block, "text", str) or ""))
    if kind in ("thinking", "thinking_delta"):
        return Delta(reasoning=typed(block, "thinking", str) or "")
    return Delta()


def _input_of(block: Json) -> str:
    return json.dumps(typed(block, "input", dict) or {}, ensure_ascii=False)


def _call(block: Json, number: int, arguments: str) -> Call:
    return Call(number, typed(block, "id", str) or "", typed(block, "name", str) or "", arguments)


def _ending(value: Json) -> Delta:
    reason = typed(value, "stop_reason", str)
    return Delta(finish_reason=_FINISH_REASONS.get(reason, reason), stop=typed(value, "stop_sequence", str))


def _usage(usage: Json) -> Usage | None:
    """`input_tokens` leaves out what was read from the cache or written to it."""
    if not usage:
        return None
    fresh, cached, written = (typed(usage, key, int) for key in _PROMPT_COUNTS)
    prompt = None if fresh is None else fresh + (cached or 0) + (written or 0)
    reasoning = typed(typed(usage, "output_tokens_details", dict) or {}, "thinking_tokens", int)
    return Usage(prompt, typed(usage, "output_tokens", int), None, cached, reasoning)


DIALECT = Dialect(
    _API,
    _OFFER,
    write,
    read,
    CONTRACT,
    headers={_VERSION_HEADER: "2023-06-01"},
    key_header="x-api-key",
)
# It has no field for sampling. It has the role `system` among its messages too, which a check sends as `Verbatim`.
NEWER = replace(
    DIALECT,
    offer=replace(_OFFER, features=_OFFER.features - {"temperature", "top_p", "top_k"}),
    headers={_VERSION_HEADER: "2026-10-21"},
)
