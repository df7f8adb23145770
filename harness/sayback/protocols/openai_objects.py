"""Reading the JSON objects of the OpenAI API into chunks. Bindings and gRPC backends use them too."""

import base64
import json
import re
import struct

from sayback.exchange import Call, Chunk, Delta, Logprob, Route, Timings, Usage, Vector
from sayback.protocols.json_values import Json, Malformed, number, objects, typed
from sayback.script import bytes_of

_NUMBER = (int, float)
_SERVER_ERRORS = ("server_error", "internal_error", "InternalServerError", "api_error", "overloaded_error")


def error_message(value: Json) -> str | None:
    """The message of an error object, in OpenAI's layout or that of common web frameworks."""
    error = value.get("error") or value.get("detail") or (value if value.get("object") == "error" else None)
    if error is None:
        return None
    message = error.get("message", error) if isinstance(error, dict) else error
    return message if isinstance(message, str) else json.dumps(message)


def error_code(value: Json) -> int | None:
    """The HTTP status that an error object names, by its number or by its type."""
    error = value.get("error")
    if not isinstance(error, dict):
        error = value
    code = str(error.get("code"))
    if re.fullmatch(r"[45][0-9][0-9]", code):
        return int(code)
    return 500 if code in _SERVER_ERRORS or error.get("type") in _SERVER_ERRORS else None


def read_chunk(raw: bytes, value: Json, route: Route, seconds: float = 0.0) -> Chunk:
    usage = read_usage(value)
    if route is Route.EMBEDDINGS:
        items = objects(value, "data", required=True)
        vectors = tuple(read_vector(item.get("embedding"), typed(item, "index", int)) for item in items)
        return Chunk(raw, (), usage, vectors, value, seconds)
    choices = objects(value, "choices", required=not route.streamed)
    deltas = tuple(_delta(choice, route) for choice in choices)
    return Chunk(raw, deltas, usage, (), value, seconds, timings=_unofficial_timings(value))


def read_timings(value: Json) -> Timings | None:
    """llama.cpp's, which it adds to OpenAI's objects too."""
    timings = typed(value, "timings", dict)
    if not timings:
        return None
    counts = (typed(timings, key, int) for key in ("prompt_n", "cache_n", "predicted_n", "draft_n", "draft_n_accepted"))
    prompt, cached, reply, drafted, accepted = counts
    seconds = (number(timings, key, 1e-3) for key in ("prompt_ms", "predicted_ms"))
    return Timings(prompt, cached, reply, drafted, accepted, *seconds)


def _unofficial_timings(value: Json) -> Timings | None:
    """Another server may mean something else by that key."""
    try:
        return read_timings(value)
    except Malformed:
        return None


def read_usage(value: Json, prompt: str = "prompt", completion: str = "completion") -> Usage | None:
    """`prompt` and `completion` are the API's words for those."""
    usage = typed(value, "usage", dict)
    if not usage:
        return None
    read, written, total = (typed(usage, f"{part}_tokens", int) for part in (prompt, completion, "total"))
    cached = typed(typed(usage, f"{prompt}_tokens_details", dict) or {}, "cached_tokens", int)
    reasoning = typed(typed(usage, f"{completion}_tokens_details", dict) or {}, "reasoning_tokens", int)
    return Usage(read, written, total, cached, reasoning)


def read_vector(embedding: object, index: int | None) -> Vector:
    try:
        if isinstance(embedding, str):
            floats = struct.iter_unpack("<f", base64.b64decode(embedding, validate=True))
            return Vector(tuple(value for (value,) in floats), index, base64=True)
        if isinstance(embedding, list) and all(type(value) in _NUMBER for value in embedding):
            return Vector(tuple(map(float, embedding)), index)
    except (ValueError, OverflowError, struct.error):
        pass
    raise Malformed("an embedding is neither a flat list of numbers nor base64 of float32 values")


def _delta(choice: Json, route: Route) -> Delta:
    message = (typed(choice, "delta" if route.streamed else "message", dict) or {}) if route.chat else {}
    text = typed(message, "content", str) if route.chat else typed(choice, "text", str)
    return Delta(
        data=bytes_of(text or ""),
        index=typed(choice, "index", int),
        finish_reason=typed(choice, "finish_reason", str),
        role=typed(message, "role", str),
        reasoning=typed(message, "reasoning_content", str) or typed(message, "reasoning", str) or "",
        calls=tuple(_call(call, route) for call in objects(message, "tool_calls")),
        logprobs=_logprobs(typed(choice, "logprobs", dict) or {}),
    )


def _call(call: Json, route: Route) -> Call:
    function = typed(call, "function", dict) or {}
    return Call(
        index=typed(call, "index", int) if route.streamed else None,
        id=typed(call, "id", str) or "",
        name=typed(function, "name", str) or "",
        arguments=typed(function, "arguments", str) or "",
        type=typed(call, "type", str) or "",
    )


def _logprobs(logprobs: Json) -> tuple[Logprob, ...]:
    """Either layout: chat's list of entries, or the parallel lists of completions."""
    if not logprobs.get("tokens"):
        return tuple(map(read_logprob, objects(logprobs, "content")))
    tokens, values, tops = (typed(logprobs, key, list) or [] for key in ("tokens", "token_logprobs", "top_logprobs"))
    tops = tops or [None] * len(tokens)
    if not len(tokens) == len(values) == len(tops) or not all(isinstance(top, dict | None) for top in tops):
        raise Malformed("the lists in 'logprobs' do not line up")
    return tuple(
        read_logprob(
            {
                "token": token,
                "logprob": value,
                "top_logprobs": [{"token": other, "logprob": odds} for other, odds in (top or {}).items()],
            }
        )
        for token, value, top in zip(tokens, values, tops, strict=True)
    )


def read_logprob(entry: Json) -> Logprob:
    listed, value = typed(entry, "bytes", list), typed(entry, "logprob", *_NUMBER)
    try:
        data, logprob = None if listed is None else bytes(listed), None if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        raise Malformed("a logprob entry holds 'bytes' or a 'logprob' out of range") from None
    top = tuple(map(read_logprob, objects(entry, "top_logprobs")))
    token_id = entry.get("id")  # no key of OpenAI's
    return Logprob(typed(entry, "token", str) or "", logprob, data, top, token_id if type(token_id) is int else None)
