"""A dialect is one HTTP API: what it offers, how it writes a request, and how it reads a response. It does no I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sayback.exchange import Api, Problem, Reply, Request, Route
from sayback.features import Feature
from sayback.protocols.client import Offer
from sayback.protocols.contracts.common import Contract

# What every one of these APIs offers.
COMMON_FEATURES = (
    Feature.FINISH_REASON,
    Feature.USAGE,
    Feature.STREAM_USAGE,
    Feature.HTTP,
    Feature.TEXT_CHUNKS,
    Feature.CONCURRENT,
    Feature.HANG_UP,
    Feature.MESSAGES,
)


@dataclass(frozen=True)
class Post:
    path: str
    fields: Mapping[str, Any] | list[Any] | None  # with None it is a GET


@dataclass(frozen=True)
class Response:
    status: int = 0
    content_type: str = ""
    reads: tuple[tuple[float, bytes], ...] = ()  # each with its seconds since the request was sent
    problem: Problem | None = None
    retry_after: str = ""
    location: str = ""

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.reads)


@dataclass(frozen=True)
class Sign:
    """How a running server shows that this is its native dialect."""

    owner: str  # `owned_by`, in its list of models
    path: str  # or else a GET of this gives an object
    key: str  # that has this key


@dataclass(frozen=True)
class Dialect:
    api: Api
    offer: Offer
    write: Callable[[Request, str], Post]  # takes the model's name too; raises Unsupported for what it cannot say
    read: Callable[[Response, Route], Reply]  # its chunks and its problem; the client adds the rest
    contract: Contract
    at_root: bool = False  # its paths start at the server's root, and not after /v1
    headers: Mapping[str, str] = field(default_factory=dict)
    key_header: str = ""  # where it has one of its own for the API key
    sign: Sign | None = None
