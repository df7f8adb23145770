"""Requests and replies, as every kind of target shares them. Fields go by their names in the OpenAI API."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import groupby
from typing import Any, Literal, TypeVar

from sayback.script import text_of

T = TypeVar("T")
_NOT_OFFERED = re.compile(
    r"(?i)\bunsupported\b|\bunimplemented\b|(?:\bnot|n't) (?:\w+ )?(?:support|implement|offered|enabled|allowed)"
    r"|\bonly\b.{0,80}\b(?:supported|allowed)\b|\bcannot (?:use|be used|specify)\b|\brequires --"
)
_ABOUT_CONTEXT = re.compile(r"(?i)context|n_ctx|too long|max_model_len")


class Api(Enum):
    """Whose HTTP API carries a request. A `Route` is the request's shape, which every API shares."""

    OPENAI = "openai"
    MESSAGES = "messages"
    RESPONSES = "responses"
    NATIVE = "native"


class Route(Enum):
    COMPLETION = "completion"
    COMPLETION_STREAM = "completion-stream"
    CHAT = "chat"
    CHAT_STREAM = "chat-stream"
    EMBEDDINGS = "embeddings"
    DECODE = "decode"  # batches straight into the model, logits out: bindings only
    TOKENIZE = "tokenize"
    DETOKENIZE = "detokenize"  # `tokens` in, text out
    TEMPLATE = "template"  # a chat's fields in, its rendered prompt out
    COUNT = "count"  # a chat's fields in, its prompt's length out, as usage
    LEGACY_EMBEDDINGS = "legacy-embeddings"  # an API's older endpoint, for one text
    MODEL_INFO = "model-info"  # what the server tells of the model, in a chunk's `json`
    MODEL_LIST = "model-list"
    LOGITS = "logits"  # sayback's own: whichever of the routes above gives this engine's logits
    RERANK = "rerank"  # a `query` and `documents` in; a score for each out, as a vector of one value
    SLOT = "slot"  # an `action` on the cache of the slot `id`: save it under a `filename`, restore it, or erase it
    ADAPTERS = "adapters"  # sets the `scales` of the server's LoRA adapters
    CALL = "call"  # a `function` of the library with its `arguments`; the answer is in a chunk's `json`

    @property
    def chat(self) -> bool:
        return self in CHAT

    @property
    def streamed(self) -> bool:
        return self in STREAMED

    @property
    def whole(self) -> "Route":
        """The same endpoint, not streamed."""
        return Route(self.value.removesuffix("-stream"))


COMPLETION = (Route.COMPLETION, Route.COMPLETION_STREAM)
CHAT = (Route.CHAT, Route.CHAT_STREAM)
WHOLE = (Route.COMPLETION, Route.CHAT)
STREAMED = (Route.COMPLETION_STREAM, Route.CHAT_STREAM)
GENERATION = (*COMPLETION, *CHAT)
OTHER_APIS = (Api.MESSAGES, Api.RESPONSES, Api.NATIVE)
OMIT: Any = object()  # as a field's value: leave the field out of the request


class Verbatim(dict[str, Any]):
    """A message that is already in the form of the API that is to carry it."""


@dataclass(frozen=True)
class Request:
    """`fields` holds `prompt`, `messages` or `input`, and the options. The client adds `model` and `stream`."""

    route: Route
    fields: Mapping[str, Any]
    body: bytes | None = None  # sent in place of the fields; needs the feature "http"
    hang_up_after: int | None = None  # leave after this many chunks; needs the feature "hang_up"
    extra: Mapping[str, Any] = field(default_factory=dict)  # in the API's own words, merged into its JSON; needs "http"


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


@dataclass(frozen=True)
class Timings:
    """What an engine tells of its own work on a request."""

    prompt_tokens: int | None = None  # those that it evaluated, and so without the cached ones
    cached_tokens: int | None = None
    reply_tokens: int | None = None
    drafted_tokens: int | None = None
    accepted_tokens: int | None = None  # of the drafted ones
    prompt_seconds: float | None = None
    reply_seconds: float | None = None
    load_seconds: float | None = None


@dataclass(frozen=True)
class Logprob:
    token: str
    logprob: float | None
    data: bytes | None = None
    top: tuple["Logprob", ...] = ()
    id: int | None = None  # the token's


@dataclass(frozen=True)
class Call:
    """A tool call, or the part of one that a chunk carries."""

    index: int | None
    id: str = ""
    name: str = ""
    arguments: str = ""
    type: str = ""


@dataclass(frozen=True)
class Delta:
    """What one chunk adds to one choice."""

    data: bytes = b""
    index: int | None = 0
    finish_reason: str | None = None
    role: str | None = None
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    logprobs: tuple[Logprob, ...] = ()
    tokens: tuple[int, ...] = ()  # the ids that were generated; ask with `return_tokens=True`
    stop: str | None = None  # the stop string that ended the choice, where the protocol names it


@dataclass(frozen=True)
class Vector:
    values: tuple[float, ...]
    index: int | None = None
    base64: bool = False


@dataclass(frozen=True)
class Chunk:
    """One message from the target. A whole reply is a single chunk."""

    raw: bytes
    deltas: tuple[Delta, ...] = ()
    usage: Usage | None = None
    vectors: tuple[Vector, ...] = ()
    json: Mapping[str, Any] = field(default_factory=dict)  # the object on the wire, where the protocol is JSON
    seconds: float = 0.0  # since the request was sent
    tokens: tuple[int, ...] = ()  # the answer on the tokenize route
    event: str = ""  # its name, in a stream of named events
    timings: Timings | None = None

    @property
    def data(self) -> bytes:
        return b"".join(delta.data for delta in self.deltas)


@dataclass(frozen=True)
class Problem:
    """Why a reply is not an ordinary one.

    `refusal` is an error in the protocol's own structure, whatever its status, and `error` is any other. `malformed`
    cannot be read, `broken` was cut off, and `endless` passed the size limit.
    """

    kind: Literal["refusal", "error", "malformed", "broken", "endless", "hang", "crash"]
    message: str
    status: int | None = None
    code: int | None = None  # the HTTP status that it stands for where it came with none, as within a stream

    @property
    def is_server_error(self) -> bool:
        """Whether it is a 5xx, other than one which says that the feature is not offered."""
        status = self.status or self.code or 0
        if self.kind == "refusal" and _NOT_OFFERED.search(self.message):
            return False
        return status >= 500 and status != 501

    @property
    def is_refusal(self) -> bool:
        """Whether the target turned the request down, and did not fail at it."""
        return self.kind == "refusal" and not self.is_server_error

    @property
    def is_about_context(self) -> bool:
        return self.is_answer and bool(_ABOUT_CONTEXT.search(self.message))

    @property
    def is_answer(self) -> bool:
        """Whether the target itself said that the request failed, and so is still fit for the next one."""
        return self.kind in ("refusal", "error")

    @property
    def is_stall(self) -> bool:
        return self.kind in ("hang", "endless")

    @property
    def fault(self) -> str:
        """As a result records it: "crash", "hang", or nothing."""
        if self.kind == "crash":
            return "crash"
        return "hang" if self.is_stall else ""

    @property
    def without_words(self) -> str:
        """Its kind alone, since an engine's error can quote the request."""
        if self.fault:
            return self.message if self.kind == "crash" else "no complete reply in time"
        return f"HTTP {self.status}" if self.status else f"a reply of the kind `{self.kind}`"

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}" if self.status else self.message


@dataclass(frozen=True)
class Choice:
    text: str
    finish_reason: str | None
    reasoning: str
    calls: tuple[Call, ...]
    logprobs: tuple[Logprob, ...]
    tokens: tuple[int, ...] = ()
    stop: str | None = None


@dataclass(frozen=True)
class Frame:
    """The start and the end of a `repro` that starts the engine itself. Between them stands one request."""

    opening: str
    closing: str
    life: object = None  # the same for requests that one engine process served


@dataclass(frozen=True)
class Reply:
    chunks: tuple[Chunk, ...] = ()
    problem: Problem | None = None
    sent: str = ""  # the request, as it went out
    repro: str = ""  # a shell command that repeats it without sayback
    body: bytes = b""  # all that came back, where the protocol has framing of its own to judge
    content_type: str = ""
    states_finish: bool = True  # false where the protocol has no finish reason
    frame: Frame | None = None

    @property
    def deltas(self) -> list[Delta]:
        return [delta for chunk in self.chunks for delta in chunk.deltas]

    @property
    def choices(self) -> dict[int, Choice]:
        """Each choice, joined, by its index."""
        parts: dict[int, list[Delta]] = {}
        for delta in self.deltas:
            parts.setdefault(delta.index or 0, []).append(delta)
        return {index: _joined(parts[index]) for index in sorted(parts)}

    @property
    def choice(self) -> Choice:
        """All that was said, as the one choice of an ordinary request."""
        return _joined(self.deltas)

    @property
    def text(self) -> str:
        return self.choice.text

    @property
    def finish_reason(self) -> str | None:
        return self.choice.finish_reason

    @property
    def usage(self) -> Usage | None:
        """The last counts that were reported."""
        return _last(chunk.usage for chunk in self.chunks)

    @property
    def timings(self) -> Timings | None:
        return _last(chunk.timings for chunk in self.chunks)

    @property
    def vectors(self) -> list[Vector]:
        return [vector for chunk in self.chunks for vector in chunk.vectors]


def repro_of(replies: Sequence[Reply]) -> str:
    """The commands that repeat these requests. Those that one process served go to one process again."""
    commands = []
    for frame, group in groupby(replies, lambda reply: reply.frame):
        opening, closing = (frame.opening, frame.closing) if frame else ("", "")
        steps = (reply.repro.removeprefix(opening).removesuffix(closing) for reply in group)
        commands.append(opening + "\n".join(steps) + closing)
    return "\n".join(commands)


def _last(values: Iterable[T | None]) -> T | None:
    given = list(filter(None, values))
    return given[-1] if given else None


def _joined(deltas: list[Delta]) -> Choice:
    calls: dict[int, list[Call]] = {}
    for delta in deltas:
        for part in delta.calls:
            calls.setdefault(len(calls) if part.index is None else part.index, []).append(part)
    return Choice(
        text=text_of(b"".join(delta.data for delta in deltas)),
        finish_reason=_last(delta.finish_reason for delta in deltas),
        reasoning="".join(delta.reasoning for delta in deltas),
        calls=tuple(_joined_call(index, parts) for index, parts in calls.items()),
        logprobs=tuple(entry for delta in deltas for entry in delta.logprobs),
        tokens=tuple(token for delta in deltas for token in delta.tokens),
        stop=_last(delta.stop for delta in deltas),
    )


def _joined_call(index: int, parts: list[Call]) -> Call:
    return Call(
        index=index,
        id=next((part.id for part in parts if part.id), ""),
        name="".join(part.name for part in parts),
        arguments="".join(part.arguments for part in parts),
        type=next((part.type for part in parts if part.type), ""),
    )
