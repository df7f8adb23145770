"""Reading the reply of /v1/rerank, whose layout engines have from Jina's API."""

from sayback.exchange import Chunk
from sayback.protocols.json_values import objects, required, typed
from sayback.protocols.openai_objects import read_usage, read_vector
from sayback.protocols.reading import Json


def read_ranking(value: Json) -> Chunk:
    vectors = []
    for result in objects(value, "results", required=True):
        vectors.append(read_vector([required(result, "relevance_score", int, float)], typed(result, "index", int)))
    return Chunk(b"", usage=read_usage(value), vectors=tuple(vectors))
