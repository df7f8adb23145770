"""A dialect is one HTTP API: what it offers, how it writes a request, and how it reads a response. It does no I/O."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sayback.exchange import Api, Chunk, Problem, Request, Route
from sayback.protocols.client import Offer


@dataclass(frozen=True)
class Post:
    path: str  # after the address's base, which usually ends in /v1
    fields: Mapping[str, Any]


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
class Reading:
    """The chunks that could be read, and why there are no more if the reply is not an ordinary one."""

    chunks: Sequence[Chunk] = ()
    problem: Problem | None = None


class Framing(Protocol):
    def decode(self, data: bytes) -> Sequence[object]:
        """The messages of a stream that these bytes complete."""


@dataclass(frozen=True)
class Dialect:
    api: Api
    offer: Offer
    write: Callable[[Request, str], Post]  # takes the model's name too
    read: Callable[[Response, Route], Reading]
    framing: Callable[[], Framing]
