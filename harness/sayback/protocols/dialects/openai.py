"""Reading the JSON objects of the OpenAI API into chunks. A value of the wrong type is `Malformed`, never mended."""

import base64
import json
import struct
from collections.abc import Mapping
from typing import Any, NoReturn

from sayback.exchange import Call, Chunk, Delta, Logprob, Route, Usage, Vector
from sayback.script import bytes_of, text_of

_NUMBER = (int, float)
_MAX_DEPTH = 32
_MAX_CONTAINERS = 100_000  # each costs some 30 times its size in memory


class Malformed(Exception):
    """The target sent something that no client could read."""


def parse(raw: bytes) -> dict[str, Any]:
    """One JSON object. Bytes that are not UTF-8 stay in its strings, as lone surrogates."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    containers = raw.count(b"[") + raw.count(b"{")
    if containers > _MAX_CONTAINERS:
        raise Malformed(f"the JSON has more than {_MAX_CONTAINERS} lists and objects")
    try:
        value = json.loads(text_of(raw), parse_constant=refuse)
    except RecursionError:
        raise Malformed("the JSON is nested too deeply") from None
    except ValueError as error:
        raise Malformed(f"the reply is not JSON: {getattr(error, 'msg', error)}") from None
    if not isinstance(value, dict):
        raise Malformed(f"the reply is a JSON {type(value).__name__}, not an object")
    if containers > _MAX_DEPTH and _too_deep(value):
        raise Malformed("the JSON is nested too deeply")
    return value


def error_message(value: Mapping[str, Any]) -> str | None:
    """The message of an error object, in OpenAI's layout or that of common web frameworks."""
    error = value.get("error") or value.get("detail") or (value if value.get("object") == "error" else None)
    if error is None:
        return None
    message = error.get("message", error) if isinstance(error, dict) else error
    return message if isinstance(message, str) else json.dumps(message)


def read_chunk(raw: bytes, value: Mapping[str, Any], route: Route, seconds: float = 0.0) -> Chunk:
    usage = read_usage(value)
    if route is Route.EMBEDDINGS:
        items = _objects(value, "data", required=True)
        vectors = tuple(read_vector(item.get("embedding"), typed(item, "index", int)) for item in items)
        return Chunk(raw, (), usage, vectors, value, seconds)
    choices = _objects(value, "choices", required=not route.streamed)
    return Chunk(raw, tuple(_delta(choice, route) for choice in choices), usage, (), value, seconds)


def read_usage(value: Mapping[str, Any]) -> Usage | None:
    usage = typed(value, "usage", dict)
    if not usage:
        return None
    prompt, completion, total = (typed(usage, f"{part}_tokens", int) for part in ("prompt", "completion", "total"))
    return Usage(
        prompt, completion, total, typed(typed(usage, "prompt_tokens_details", dict) or {}, "cached_tokens", int)
    )


def read_vector(embedding: object, index: int | None) -> Vector:
    try:
        if isinstance(embedding, str):
            floats = struct.iter_unpack("<f", base64.b64decode(embedding, validate=True))
            return Vector(tuple(number for (number,) in floats), index, base64=True)
        if isinstance(embedding, list) and all(type(number) in _NUMBER for number in embedding):
            return Vector(tuple(map(float, embedding)), index)
    except (ValueError, OverflowError, struct.error):
        pass
    raise Malformed("an embedding is neither a flat list of numbers nor base64 of float32 values")


def typed(value: Mapping[str, Any], key: str, *kinds: type) -> Any:
    """A field that is absent, null, or of one of these types."""
    field = value.get(key)
    if field is not None and type(field) not in kinds:
        raise Malformed(f"{key!r} is of type {type(field).__name__}, not {kinds[-1].__name__}")
    return field


def _too_deep(value: object) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        children = (
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        )
        level = [child for group in children for child in group if isinstance(child, dict | list)]
    return bool(level)


def _objects(value: Mapping[str, Any], key: str, *, required: bool = False) -> list[dict[str, Any]]:
    items = typed(value, key, list)
    if items is None and required:
        raise Malformed(f"the reply has no {key!r}")
    if not all(isinstance(item, dict) for item in items or ()):
        raise Malformed(f"{key!r} holds something other than objects")
    return items or []


def _delta(choice: Mapping[str, Any], route: Route) -> Delta:
    message = (typed(choice, "delta" if route.streamed else "message", dict) or {}) if route.chat else {}
    text = typed(message, "content", str) if route.chat else typed(choice, "text", str)
    return Delta(
        data=bytes_of(text or ""),
        index=typed(choice, "index", int),
        finish_reason=typed(choice, "finish_reason", str),
        role=typed(message, "role", str),
        reasoning=typed(message, "reasoning_content", str) or typed(message, "reasoning", str) or "",
        calls=tuple(_call(call, route) for call in _objects(message, "tool_calls")),
        logprobs=_logprobs(typed(choice, "logprobs", dict) or {}),
    )


def _call(call: Mapping[str, Any], route: Route) -> Call:
    function = typed(call, "function", dict) or {}
    return Call(
        index=typed(call, "index", int) if route.streamed else None,
        id=typed(call, "id", str) or "",
        name=typed(function, "name", str) or "",
        arguments=typed(function, "arguments", str) or "",
        type=typed(call, "type", str) or "",
    )


def _logprobs(logprobs: Mapping[str, Any]) -> tuple[Logprob, ...]:
    """Either layout: chat's list of entries, or the parallel lists of completions."""
    if "tokens" not in logprobs:
        return tuple(map(read_logprob, _objects(logprobs, "content")))
    tokens, values, tops = (typed(logprobs, key, list) or [] for key in ("tokens", "token_logprobs", "top_logprobs"))
    tops = tops or [None] * len(tokens)
    if not len(tokens) == len(values) == len(tops) or not all(isinstance(top, dict | None) for top in tops):
        raise Malformed("the lists in 'logprobs' do not line up")
    return tuple(
        read_logprob(
            {
                "token": token,
                "logprob": value,
                "top_logprobs": [{"token": other, "logprob": number} for other, number in (top or {}).items()],
            }
        )
        for token, value, top in zip(tokens, values, tops, strict=True)
    )


def read_logprob(entry: Mapping[str, Any]) -> Logprob:
    listed, value = typed(entry, "bytes", list), typed(entry, "logprob", *_NUMBER)
    try:
        data, number = None if listed is None else bytes(listed), None if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        raise Malformed("a logprob entry holds 'bytes' or a 'logprob' out of range") from None
    top = tuple(map(read_logprob, _objects(entry, "top_logprobs")))
    return Logprob(typed(entry, "token", str) or "", number, data, top)
