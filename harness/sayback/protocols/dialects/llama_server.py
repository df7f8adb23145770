"""llama-server's own API: completion, infill, embeddings, tokens, templates, saved slots and adapters."""

from collections.abc import Mapping
from typing import Any

from sayback.exchange import COMPLETION, Api, Chunk, Delta, Reply, Request, Route, Usage
from sayback.features import Feature
from sayback.protocols.client import Offer
from sayback.protocols.contracts.llama_server import CONTRACT
from sayback.protocols.dialect import COMMON_FEATURES, Dialect, Post, Response, Sign
from sayback.protocols.json_values import Json, Malformed, ids_in, objects, required, typed
from sayback.protocols.openai_objects import read_logprob, read_timings, read_vector
from sayback.protocols.reading import read_events, read_whole
from sayback.protocols.writing import Fields, Translations, as_list, lacks, named, schema_of, translated
from sayback.script import bytes_of

_PATHS = {
    Route.COMPLETION: "/completion",
    Route.EMBEDDINGS: "/embedding",
    Route.TOKENIZE: "/tokenize",
    Route.DETOKENIZE: "/detokenize",
    Route.TEMPLATE: "/apply-template",
}
_DESCRIPTIONS = {Route.MODEL_INFO: "/props", Route.MODEL_LIST: "/models"}
_FINISH_REASONS = {"eos": "stop", "word": "stop", "limit": "length"}


def _format(response_format: Mapping[str, Any]) -> Fields:
    if response_format["type"] == "text":
        return {}
    is_json_mode = response_format["type"] == "json_object"
    return {"json_schema": {"type": "object"} if is_json_mode else schema_of(response_format)}


def _alternatives(count: int) -> Fields:
    if not count:
        raise lacks(Api.NATIVE, "logprobs without alternatives")
    return {"n_probs": count}


def _scales(scales: list[float]) -> list[dict[str, float]]:
    return [{"id": number, "scale": scale} for number, scale in enumerate(scales)]


_GENERATION: Translations = {
    "max_tokens": named("n_predict"),
    "n": named("n_cmpl"),
    "stop": lambda stop: {"stop": as_list(stop)},
    "logit_bias": lambda biases: {"logit_bias": [[int(token), bias] for token, bias in biases.items()]},
    "logprobs": _alternatives,
    "response_format": _format,
    "scales": lambda scales: {"lora": _scales(scales)},
}
_TRANSLATIONS: dict[Route, Translations] = {
    Route.COMPLETION: _GENERATION,
    Route.EMBEDDINGS: {"input": named("content")},
    Route.TOKENIZE: {"prompt": named("content")},
}
_AS_THEY_ARE = (
    "temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty", "frequency_penalty", "repeat_penalty",
    "ignore_eos", "grammar", "stream", "suffix", "return_tokens", "cache_prompt", "id_slot", "n_keep", "n_discard",
    "embd_normalize", "add_special", "parse_special", "with_pieces", "tools",
)  # fmt: skip
_FEATURES = {
    *_GENERATION,
    *_AS_THEY_ARE,
    *("action", "id", "filename"),
    *COMMON_FEATURES,
    Feature.STOP_STRING,
    Feature.USAGE_BY_CHOICE,
    Feature.TIMINGS,
    Feature.SSE,
    Feature.BATCH,
    Feature.TOKEN_IDS,
    Feature.LOGPROB_IDS,
}
_OFFER = Offer(frozenset({*COMPLETION, *_PATHS, *_DESCRIPTIONS, Route.SLOT, Route.ADAPTERS}), frozenset(_FEATURES))


def write(request: Request, model: str) -> Post:
    route = request.route.whole
    if route is Route.ADAPTERS:
        return Post("/lora-adapters", _scales(request.fields.get("scales", ())))
    if route is Route.SLOT:
        path = f"/slots/{request.fields.get('id', 0)}?action={request.fields.get('action', 'erase')}"
        return Post(path, {"model": model, "filename": request.fields.get("filename", "")})
    if route in _DESCRIPTIONS:
        return Post(_DESCRIPTIONS[route], None)
    fields = {"model": model, **translated(request.fields, _TRANSLATIONS.get(route, {}))}
    if request.route.streamed:
        fields["stream"] = True
    if "suffix" in fields:
        fields["input_prefix"], fields["input_suffix"] = fields.pop("prompt"), fields.pop("suffix")
        return Post("/infill", fields)
    return Post(_PATHS[route], fields)


def read(response: Response, route: Route) -> Reply:
    if route.streamed:
        return read_events(response, _completion)
    reader = _READERS.get(route, lambda value: Chunk(b""))
    return read_whole(response, reader, lists=route in (Route.COMPLETION, Route.EMBEDDINGS))


def _completion(value: Json) -> Chunk:
    is_last, stop_type = typed(value, "stop", bool), typed(value, "stop_type", str)
    delta = Delta(
        data=bytes_of(required(value, "content", str)),
        index=typed(value, "index", int),
        finish_reason=_FINISH_REASONS.get(stop_type, stop_type) if is_last else None,
        logprobs=tuple(map(read_logprob, objects(value, "completion_probabilities"))),
        tokens=ids_in(value, "tokens"),
        stop=typed(value, "stopping_word", str) or None,
    )
    timings = read_timings(value)
    if not is_last:
        return Chunk(b"", (delta,), timings=timings)
    # `tokens_cached` is what the slot holds afterwards, and not what was found there.
    cached = timings.cached_tokens if timings else None
    usage = Usage(typed(value, "tokens_evaluated", int), typed(value, "tokens_predicted", int), None, cached)
    return Chunk(b"", (delta,), usage, timings=timings)


def _embedding(value: Json) -> Chunk:
    """A pooled vector comes as a matrix of one row."""
    rows = required(value, "embedding", list)
    if not all(isinstance(row, list) for row in rows):
        raise Malformed("an embedding is not a list of rows")
    return Chunk(b"", vectors=tuple(read_vector(row, typed(value, "index", int)) for row in rows))


def _tokens(value: Json) -> Chunk:
    """With `with_pieces` each token is an object, whose piece is text or else a list of bytes."""
    listed = required(value, "tokens", list)
    if not any(isinstance(token, dict) for token in listed):
        return Chunk(b"", tokens=ids_in(value, "tokens"))
    pieces = [required(token, "piece", list, str) for token in objects(value, "tokens")]
    try:
        deltas = tuple(Delta(bytes_of(piece) if isinstance(piece, str) else bytes(piece)) for piece in pieces)
    except (TypeError, ValueError):
        raise Malformed("a token's piece is neither text nor a list of bytes") from None
    return Chunk(b"", deltas, tokens=tuple(required(token, "id", int) for token in listed))


def _text(value: Json, key: str) -> Chunk:
    return Chunk(b"", (Delta(bytes_of(required(value, key, str))),))


_READERS = {
    Route.COMPLETION: _completion,
    Route.EMBEDDINGS: _embedding,
    Route.TOKENIZE: _tokens,
    Route.DETOKENIZE: lambda value: _text(value, "content"),
    Route.TEMPLATE: lambda value: _text(value, "prompt"),
}
DIALECT = Dialect(
    Api.NATIVE,
    _OFFER,
    write,
    read,
    CONTRACT,
    at_root=True,
    sign=Sign("llamacpp", "/props", "default_generation_settings"),
)
