"""A dialect is one HTTP API: what it offers, how it writes a request, and how it reads a response. It does no I/O.

The functions here are what dialects share in writing a request, whose fields go by their names in OpenAI's API.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from sayback.errors import Unsupported
from sayback.exchange import OMIT, Api, Chunk, Problem, Request, Route, Verbatim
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

Fields = dict[str, Any]
Translations = Mapping[str, Callable[[Any], Fields]]  # from a field's value to the fields that say the same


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
class Reading:
    """The chunks that could be read, and why there are no more if the reply is not an ordinary one."""

    chunks: Sequence[Chunk] = ()
    problem: Problem | None = None


class Framing(Protocol):
    def decode(self, data: bytes) -> Sequence[object]:
        """The messages of a stream that these bytes complete."""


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
    read: Callable[[Response, Route], Reading]
    framing: Callable[[], Framing]
    contract: Contract = field(default_factory=Contract)
    at_root: bool = False  # its paths start at the server's root, and not after /v1
    headers: Mapping[str, str] = field(default_factory=dict)
    key_header: str = ""  # where it has one of its own for the API key
    sign: Sign | None = None


def translated(fields: Mapping[str, Any], translations: Translations) -> Fields:
    """A field with no translation keeps its name and its value. One that has a translation and is null is left out."""
    written: Fields = {}
    for name, value in fields.items():
        if name not in translations:
            written = merged(written, {name: value})
        elif value is not None:
            written = merged(written, translations[name](value))
    return written


def merged(fields: Mapping[str, Any], more: Mapping[str, Any]) -> Fields:
    """Objects of one name are merged, and any other value replaces the earlier one. `OMIT` removes a field."""
    joined = dict(fields)
    for name, value in more.items():
        if value is OMIT:
            joined.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(joined.get(name), Mapping):
            joined[name] = merged(joined[name], value)
        else:
            joined[name] = value
    return joined


def named(name: str) -> Callable[[Any], Fields]:
    """The translation of a field that only goes by another name."""
    return lambda value: {name: value}


def lacks(api: Api, what: str) -> Unsupported:
    return Unsupported(f"the {api.value} API has no {what}")


def as_list(stop: Any) -> Any:
    return [stop] if isinstance(stop, str) else stop


def each_message(api: Api, messages: Any, write: Callable[[Mapping[str, Any]], list[Fields]]) -> Any:
    """The messages in an API's own form. What is no list is meant to be malformed, and stays as it is."""
    if not isinstance(messages, list):
        return messages
    written = []
    for message in messages:
        if isinstance(message, Verbatim):
            written.append(dict(message))
        elif "name" in message:
            raise lacks(api, "name for a message")
        else:
            written += write(message)
    return written


def reasoning_of(message: Mapping[str, Any]) -> str:
    return str(message.get("reasoning_content") or message.get("reasoning") or "")


def arguments_of(api: Api, call: Mapping[str, Any]) -> Any:
    """An earlier call's arguments, for an API that takes them as an object."""
    try:
        return json.loads(call["function"]["arguments"])
    except ValueError:
        raise lacks(api, "arguments that are not JSON") from None


def schema_of(response_format: Mapping[str, Any]) -> Any:
    return response_format["json_schema"]["schema"]
