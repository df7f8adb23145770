"""Ollama's own API: /api/chat, /api/generate, /api/embed and /api/embeddings."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from sayback.exchange import GENERATION, Api, Call, Chunk, Delta, Reply, Request, Route, Timings, Usage
from sayback.features import Feature
from sayback.protocols.client import Offer
from sayback.protocols.contracts.ollama import CONTRACT
from sayback.protocols.dialect import COMMON_FEATURES, Dialect, Post, Response, Sign
from sayback.protocols.json_values import Json, Malformed, number, objects, required, typed
from sayback.protocols.openai_objects import read_logprob, read_vector
from sayback.protocols.reading import read_lines, read_whole
from sayback.protocols.writing import (
    Fields,
    Translations,
    arguments_of,
    as_list,
    each_message,
    lacks,
    named,
    reasoning_of,
    schema_of,
    translated,
)
from sayback.script import bytes_of

_PATHS = {
    Route.COMPLETION: "/api/generate",
    Route.CHAT: "/api/chat",
    Route.EMBEDDINGS: "/api/embed",
    Route.LEGACY_EMBEDDINGS: "/api/embeddings",
    Route.MODEL_INFO: "/api/show",
}
_SAMPLERS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "repeat_penalty",
)
_NANOSECOND = 1e-9


def _option(name: str) -> Callable[[Any], Fields]:
    return lambda value: {"options": {name: value}}


def _messages(messages: Any) -> Fields:
    tool_names: dict[str, str] = {}  # by the id of the call

    def write_message(message: Mapping[str, Any]) -> list[Fields]:
        role, content = message["role"], message.get("content") or ""
        if role == "developer" or not isinstance(content, str):
            raise lacks(Api.NATIVE, "role `developer`" if role == "developer" else "content in parts")
        written = {"role": role, "content": content}
        if reasoning := reasoning_of(message):
            written["thinking"] = reasoning
        for call in message.get("tool_calls", ()):
            function = {"name": call["function"]["name"], "arguments": arguments_of(Api.NATIVE, call)}
            tool_names[call["id"]] = function["name"]
            written.setdefault("tool_calls", []).append({"function": function})
        if message.get("tool_call_id") in tool_names:
            written["tool_name"] = tool_names[message["tool_call_id"]]
        return [written]

    return {"messages": each_message(Api.NATIVE, messages, write_message)}


def _tools(tools: list[Any]) -> Fields:
    if any(tool["function"].get("strict") for tool in tools):
        raise lacks(Api.NATIVE, "strict tools")
    empty = {"type": "object", "properties": {}}
    return {"tools": [{**tool, "function": {"parameters": empty, **tool["function"]}} for tool in tools]}


def _format(response_format: Mapping[str, Any]) -> Fields:
    """A format that a model is to keep from its first token leaves no room for reasoning."""
    if response_format["type"] == "text":
        return {}
    is_json_mode = response_format["type"] == "json_object"
    return {"format": "json" if is_json_mode else schema_of(response_format), "think": False}


def _prompt(prompt: Any) -> Fields:
    if isinstance(prompt, list):
        raise lacks(Api.NATIVE, "list of prompts")
    return {"prompt": prompt}


_CHAT: Translations = {
    **{name: _option(name) for name in _SAMPLERS},
    "max_tokens": _option("num_predict"),
    "stop": lambda stop: {"options": {"stop": as_list(stop)}},
    "response_format": _format,
    "reasoning_effort": named("think"),
    "messages": _messages,
    "tools": _tools,
}
_TRANSLATIONS: dict[Route, Translations] = {
    Route.CHAT: _CHAT,
    Route.COMPLETION: {**_CHAT, "prompt": _prompt, "logprobs": lambda count: {"logprobs": True, "top_logprobs": count}},
    Route.LEGACY_EMBEDDINGS: {"input": named("prompt")},
}
_FEATURES = {
    *_SAMPLERS,
    *("max_tokens", "stop", "response_format", "reasoning_effort", "tools", "logprobs", "top_logprobs"),
    *("stream", "suffix", "think", "raw", "system", "dimensions", "truncate"),
    *COMMON_FEATURES,
    Feature.EMBEDDING_USAGE,
    Feature.TIMINGS,
    Feature.JSON_LINES,
    Feature.BATCH,
    Feature.OPTIONAL_CALL_IDS,
}
_OFFER = Offer(frozenset({*GENERATION, *_PATHS, Route.MODEL_LIST}), frozenset(_FEATURES))


def write(request: Request, model: str) -> Post:
    route = request.route.whole
    if route is Route.MODEL_LIST:
        return Post("/api/tags", None)
    if route is Route.LEGACY_EMBEDDINGS and not isinstance(request.fields.get("input", ""), str):
        raise lacks(Api.NATIVE, "list of texts on its older endpoint")
    fields: Fields = {"model": model}
    if route in GENERATION:
        fields["stream"] = request.route.streamed
    if route is Route.COMPLETION and "suffix" not in request.fields:  # only the template can place a suffix
        fields["raw"] = True
    return Post(_PATHS[route], fields | translated(request.fields, _TRANSLATIONS.get(route, {})))


def read(response: Response, route: Route) -> Reply:
    if route in GENERATION:
        return _read_stream(response, route) if route.streamed else read_whole(response, _GenerationReader(route).chunk)
    return read_whole(response, partial(_other, route))


def _read_stream(response: Response, route: Route) -> Reply:
    """A request that is refused gets a status, so an error among the lines is the server's own."""
    reply = read_lines(response, _GenerationReader(route).chunk)
    if reply.problem and reply.problem.kind == "refusal" and reply.chunks:
        return replace(reply, problem=replace(reply.problem, code=500))
    return reply


class _GenerationReader:
    """Calls come whole, and `done_reason` does not tell of them, so they are counted from line to line."""

    def __init__(self, route: Route) -> None:
        self._route, self._calls = route, 0

    def chunk(self, value: Json) -> Chunk:
        is_last = typed(value, "done", bool)
        if self._route.chat:
            message = required(value, "message", dict)
            text = typed(message, "content", str) or ""
        else:
            message, text = value, required(value, "response", str)
        calls = tuple(map(self._call, objects(message, "tool_calls")))
        delta = Delta(
            data=bytes_of(text),
            finish_reason=self._finish_reason(value) if is_last else None,
            role=typed(message, "role", str),
            reasoning=typed(message, "thinking", str) or "",
            calls=calls,
            logprobs=tuple(map(read_logprob, objects(value, "logprobs"))),
        )
        if not is_last:
            return Chunk(b"", (delta,))
        # A count of zero is left out.
        usage = Usage(typed(value, "prompt_eval_count", int), typed(value, "eval_count", int) or 0)
        return Chunk(b"", (delta,), usage, timings=_timings(value))

    def _call(self, call: Json) -> Call:
        function = required(call, "function", dict)
        arguments = json.dumps(typed(function, "arguments", dict) or {}, ensure_ascii=False)
        self._calls += 1
        return Call(self._calls - 1, typed(call, "id", str) or "", typed(function, "name", str) or "", arguments)

    def _finish_reason(self, value: Json) -> str | None:
        reason: str | None = typed(value, "done_reason", str)
        return "tool_calls" if reason == "stop" and self._calls else reason


def _timings(value: Json) -> Timings:
    return Timings(
        reply_tokens=typed(value, "eval_count", int),
        prompt_seconds=number(value, "prompt_eval_duration", _NANOSECOND),
        reply_seconds=number(value, "eval_duration", _NANOSECOND),
        load_seconds=number(value, "load_duration", _NANOSECOND),
    )


def _other(route: Route, value: Json) -> Chunk:
    if route is Route.LEGACY_EMBEDDINGS:
        rows = [required(value, "embedding", list)]
    elif route is Route.EMBEDDINGS:
        rows = required(value, "embeddings", list)
    else:
        return Chunk(b"")
    if not all(isinstance(row, list) for row in rows):
        raise Malformed("an embedding is not a list of numbers")
    count = typed(value, "prompt_eval_count", int)
    vectors = tuple(read_vector(row, index) for index, row in enumerate(rows))
    return Chunk(b"", usage=None if count is None else Usage(count), vectors=vectors)


DIALECT = Dialect(Api.NATIVE, _OFFER, write, read, CONTRACT, at_root=True, sign=Sign("library", "/api/tags", "models"))
