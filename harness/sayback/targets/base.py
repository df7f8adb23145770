"""The whole interface to an engine: a target loads a model, and a client sends it requests."""

from dataclasses import dataclass
from typing import Protocol

from sayback.exchange import Reply, Request, Route
from sayback.models.catalogue import Model
from sayback.targets.process import Process

MAX_REPLY_BYTES = 4 * 2**20
MAX_CHUNKS = 20_000
ANY_FIELD = "any_field"


@dataclass(frozen=True)
class Offer:
    """What a protocol can express. A check that needs more is `unsupported`.

    `features` holds the names of the request fields that it takes (or "any_field"), and of these:

    finish_reason, usage, stream_usage, embedding_usage   replies can state that
    openai          chunks are OpenAI objects              http           status, SSE framing, raw bodies
    text_chunks     each chunk is whole text, not bytes    concurrent     requests may overlap
    hang_up         the client can leave mid-stream        messages       more than one user message
    content_parts   content as a list of parts             batch          several inputs or prompts at once
    token_ids       ids in place of text                   embd           rows in place of ids (decode)
    sequences       several in a batch (decode)
    """

    routes: frozenset[Route]
    features: frozenset[str]

    def takes(self, field: str) -> bool:
        return field in self.features or ANY_FIELD in self.features


class Client(Protocol):
    """Keeps the raw bytes and translates. It repairs nothing, and raises only when nothing can be judged."""

    @property
    def offer(self) -> Offer: ...

    def send(self, request: Request) -> Reply: ...


@dataclass(frozen=True)
class Engine:
    """A target with one model loaded."""

    client: Client
    process: Process | None = None  # watched for crashes, if sayback started it
    version: str = ""
    launch: str = ""  # a shell command that starts the same engine where the replies' `repro` commands expect it
    given: bool = True  # false if the engine chose its own file, which then has to prove that it is the fixture


class Target(Protocol):
    def load(self, model: Model) -> Engine:
        """Serve this model in place of the last. Raises NotRun if it cannot be had here, or a NoVerdict."""

    def close(self) -> None:
        """Stop whatever was started. A later `load` starts afresh."""
