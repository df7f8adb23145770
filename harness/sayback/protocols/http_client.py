"""The client for OpenAI-style HTTP servers."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sayback.exchange import GENERATION, Chunk, Problem, Reply, Request, Route
from sayback.protocols import sse
from sayback.protocols.address import Address
from sayback.protocols.dialects.openai import Malformed, error_message, parse, read_chunk
from sayback.protocols.http import Response, exchange
from sayback.targets.base import ANY_FIELD, MAX_CHUNKS, Offer

PATHS = {Route.COMPLETION: "/completions", Route.CHAT: "/chat/completions", Route.EMBEDDINGS: "/embeddings"}
DONE = b"[DONE]"
LLAMA_CPP_FIELDS = frozenset({"ignore_eos", "top_k", "min_p", "repeat_penalty"})
_FEATURES = frozenset(
    {ANY_FIELD, "finish_reason", "usage", "stream_usage", "embedding_usage", "openai", "http", "text_chunks"}
    | {"concurrent", "hang_up", "messages", "content_parts", "batch", "token_ids"}
)


@dataclass(frozen=True)
class HttpClient:
    address: Address
    model: str
    timeout: float
    extensions: frozenset[str] = frozenset()  # fields beyond OpenAI's that this server documents

    @property
    def offer(self) -> Offer:
        return Offer(frozenset({*GENERATION, Route.EMBEDDINGS}), _FEATURES | self.extensions)

    def send(self, request: Request) -> Reply:
        path = PATHS[request.route.whole]
        fields = {"model": self.model, **request.fields, **({"stream": True} if request.route.streamed else {})}
        body = json.dumps(fields).encode() if request.body is None else request.body
        response = exchange(self.address, path, body, self.timeout, _after(request.hang_up_after))
        chunks, problem = _read(response, request.route)
        return Reply(
            chunks=tuple(chunks),
            problem=response.problem or problem,
            sent=f"POST {self.address.shown(path)}\n{body.decode(errors='backslashreplace')}",
            repro=self.address.curl(path, body),
            body=response.body,
            content_type=response.content_type,
        )


def _after(count: int | None) -> Callable[[bytes], bool] | None:
    if count is None:
        return None
    decoder = sse.Decoder()
    seen: list[sse.Event] = []

    def enough(data: bytes) -> bool:
        seen.extend(decoder.decode(data))
        return len(seen) >= count

    return enough


def _read(response: Response, route: Route) -> tuple[list[Chunk], Problem | None]:
    if response.status != 200:
        return [], _rejection(response)
    if response.body.lstrip().startswith(b"<"):
        return [], Problem("malformed", f"the reply is a page of type {response.content_type or 'unknown'}, not JSON")
    streamed = route.streamed and not response.body.lstrip().startswith(b"{")
    chunks: list[Chunk] = []
    try:
        for seconds, raw in _events(response) if streamed else [(0.0, response.body)]:
            value = parse(raw)
            if (message := error_message(value)) is not None:
                # Inside a stream that is the way to report an error. In a whole reply, the status belies it.
                return chunks, Problem("refusal", message) if streamed else Problem("error", message, 200)
            if route.streamed and not streamed:
                raise Malformed("a stream was asked for, and the reply is one JSON object")
            if len(chunks) >= MAX_CHUNKS:
                return chunks, Problem("endless", f"the reply has more than {MAX_CHUNKS} chunks")
            chunks.append(read_chunk(raw, value, route, seconds))
    except Malformed as error:
        return chunks, Problem("malformed", str(error))
    return chunks, None


def _events(response: Response) -> Iterator[tuple[float, bytes]]:
    """What a client would get: the data of each complete event, up to [DONE]."""
    decoder = sse.Decoder()
    for seconds, data in response.reads:
        for event in decoder.decode(data):
            payload = event.data
            if payload is not None and payload.strip() == DONE:
                return
            if payload:
                yield seconds, payload


def _rejection(response: Response) -> Problem:
    try:
        message = error_message(parse(response.body))
    except Malformed:
        message = None
    if message is not None:
        return Problem("refusal", message, response.status)
    return Problem("error", f"no error object, in a body of type {response.content_type or 'unknown'}", response.status)
