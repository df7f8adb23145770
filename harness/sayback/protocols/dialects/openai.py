"""OpenAI's completions, chat completions and embeddings, and the /v1/rerank that engines put beside them."""

from sayback.exchange import GENERATION, Api, Chunk, Reply, Request, Route
from sayback.features import Feature
from sayback.protocols.client import Offer
from sayback.protocols.contracts.openai import CONTRACT
from sayback.protocols.dialect import COMMON_FEATURES, Dialect, Post, Response
from sayback.protocols.json_values import Json, objects, required, typed
from sayback.protocols.openai_objects import read_chunk, read_usage, read_vector
from sayback.protocols.reading import read_events, read_whole

_PATHS = {
    Route.COMPLETION: "/completions",
    Route.CHAT: "/chat/completions",
    Route.EMBEDDINGS: "/embeddings",
    Route.RERANK: "/rerank",
}
_FEATURES = {
    Feature.ANY_FIELD,
    *COMMON_FEATURES,
    Feature.EMBEDDING_USAGE,
    Feature.OPENAI,
    Feature.SSE,
    Feature.CONTENT_PARTS,
    Feature.BATCH,
    Feature.TOKEN_IDS,
}
_OFFER = Offer(frozenset({*GENERATION, Route.EMBEDDINGS, Route.RERANK, Route.MODEL_LIST}), frozenset(_FEATURES))


def write(request: Request, model: str) -> Post:
    if request.route is Route.MODEL_LIST:
        return Post("/models", None)
    fields = {"model": model, **request.fields}
    if request.route.streamed:
        fields["stream"] = True
    return Post(_PATHS[request.route.whole], fields)


def read(response: Response, route: Route) -> Reply:
    def chunk(value: Json) -> Chunk:
        if route is Route.RERANK:
            return _ranking(value)
        return Chunk(b"") if route is Route.MODEL_LIST else read_chunk(b"", value, route)

    return read_events(response, chunk) if route.streamed else read_whole(response, chunk)


def _ranking(value: Json) -> Chunk:
    """Engines have this layout from Jina's API."""
    vectors = []
    for result in objects(value, "results", required=True):
        vectors.append(read_vector([required(result, "relevance_score", int, float)], typed(result, "index", int)))
    return Chunk(b"", usage=read_usage(value), vectors=tuple(vectors))


DIALECT = Dialect(Api.OPENAI, _OFFER, write, read, CONTRACT)
