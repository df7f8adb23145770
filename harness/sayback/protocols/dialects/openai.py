"""OpenAI's completions, chat completions and embeddings."""

from collections.abc import Iterator
from typing import Any

from sayback.exchange import GENERATION, Api, Chunk, Problem, Request, Route
from sayback.features import Feature
from sayback.protocols import sse
from sayback.protocols.client import MAX_CHUNKS, Offer
from sayback.protocols.dialect import Dialect, Post, Reading, Response
from sayback.protocols.json_values import Malformed, parse
from sayback.protocols.openai_objects import error_code, error_message, read_chunk

_PATHS = {Route.COMPLETION: "/completions", Route.CHAT: "/chat/completions", Route.EMBEDDINGS: "/embeddings"}
_DONE = b"[DONE]"
_OFFER = Offer(
    frozenset({*GENERATION, Route.EMBEDDINGS}),
    frozenset(
        {
            Feature.ANY_FIELD,
            Feature.FINISH_REASON,
            Feature.USAGE,
            Feature.STREAM_USAGE,
            Feature.EMBEDDING_USAGE,
            Feature.OPENAI,
            Feature.HTTP,
            Feature.SSE,
            Feature.TEXT_CHUNKS,
            Feature.CONCURRENT,
            Feature.HANG_UP,
            Feature.MESSAGES,
            Feature.CONTENT_PARTS,
            Feature.BATCH,
            Feature.TOKEN_IDS,
        }
    ),
)


def write(request: Request, model: str) -> Post:
    fields = {"model": model, **request.fields}
    if request.route.streamed:
        fields["stream"] = True
    return Post(_PATHS[request.route.whole], fields)


def read(response: Response, route: Route) -> Reading:
    if response.status != 200:
        return Reading(problem=_rejection(response))
    first = response.body.lstrip()[:1]
    if first == b"<":
        page = f"the reply is a page of type {response.content_type or 'unknown'}, not JSON"
        return Reading(problem=Problem("malformed", page))
    if route.streamed and first != b"{":
        return _read_stream(response, route)
    try:
        return _read_whole(response.body, route)
    except Malformed as error:
        return Reading(problem=Problem("malformed", str(error)))


def _read_whole(body: bytes, route: Route) -> Reading:
    value = parse(body)
    if (message := error_message(value)) is not None:
        return Reading(problem=Problem("error", message, 200))  # no refusal, because the status belies it
    if route.streamed:
        raise Malformed("a stream was asked for, and the reply is one JSON object")
    return Reading([read_chunk(body, value, route)])


def _read_stream(response: Response, route: Route) -> Reading:
    chunks: list[Chunk] = []
    try:
        for seconds, raw in _payloads(response):
            value = _event(raw)
            if (message := error_message(value)) is not None:
                return Reading(chunks, Problem("refusal", message, code=error_code(value)))
            if len(chunks) >= MAX_CHUNKS:
                return Reading(chunks, Problem("endless", f"the reply has more than {MAX_CHUNKS} chunks"))
            chunks.append(read_chunk(raw, value, route, seconds))
    except Malformed as error:
        return Reading(chunks, Problem("malformed", str(error)))
    return Reading(chunks)


def _event(raw: bytes) -> dict[str, Any]:
    if raw.strip() == b"null":
        raise Malformed("the stream holds the event `data: null`, which is no chunk")
    return parse(raw)


def _payloads(response: Response) -> Iterator[tuple[float, bytes]]:
    """What a client would get: the data of each complete event, up to [DONE]."""
    decoder = sse.Decoder()
    for seconds, data in response.reads:
        for event in decoder.decode(data):
            if not (payload := event.data):
                continue
            if payload.strip() == _DONE:
                return
            yield seconds, payload


def _rejection(response: Response) -> Problem:
    try:
        message = error_message(parse(response.body))
    except Malformed:
        message = None
    if message is not None:
        return Problem("refusal", message, response.status)
    return Problem("error", f"no error object, in a body of type {response.content_type or 'unknown'}", response.status)


DIALECT = Dialect(Api.OPENAI, _OFFER, write, read, sse.Decoder)
