"""The whole interface to a protocol: what it can express, and one method that sends a request."""

from dataclasses import dataclass
from typing import Protocol

from sayback.exchange import GENERATION, Problem, Reply, Request, Route
from sayback.features import Feature

MAX_REPLY_BYTES = 4 * 2**20
MAX_CHUNKS = 20_000
TOO_LONG = Problem("endless", f"the reply is longer than {MAX_REPLY_BYTES // 2**20} MB")
TOO_MANY_CHUNKS = Problem("endless", f"the reply has more than {MAX_CHUNKS} chunks")


@dataclass(frozen=True)
class Offer:
    """What a protocol can express. A check that needs more is `unsupported`.

    `features` holds the names of the request fields that it takes, and any of those in `sayback.Feature`.
    """

    routes: frozenset[Route]
    features: frozenset[str]
    least_limit: int = 0  # a server may refuse a smaller `max_tokens`

    def takes(self, field: str) -> bool:
        return field in self.features or Feature.ANY_FIELD in self.features


class Client(Protocol):
    """Keeps the raw bytes and translates. It repairs nothing, and raises only when nothing can be judged."""

    @property
    def offer(self) -> Offer: ...

    def send(self, request: Request) -> Reply: ...


def minimal_request(route: Route) -> Request:
    """A request that any server takes which has the route."""
    if route in (Route.EMBEDDINGS, Route.LEGACY_EMBEDDINGS):
        return Request(route, {"input": "hello"})
    if route is Route.DETOKENIZE:
        return Request(route, {"tokens": [0]})
    if route is Route.RERANK:
        return Request(route, {"query": "hello", "documents": ["hello"]})
    if route in (Route.MODEL_INFO, Route.MODEL_LIST, Route.SLOT, Route.ADAPTERS):
        return Request(route, {})
    is_chat = route.chat or route in (Route.TEMPLATE, Route.COUNT)
    text = {"messages": [{"role": "user", "content": "hello"}]} if is_chat else {"prompt": "hello"}
    return Request(route, {**text, "max_tokens": 1} if route in GENERATION else text)
