"""Getting vectors from a target that holds, or is given, the user's own model."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sayback.engine.session import Session
from sayback.errors import Broken, NotRun, NoVerdict, UsageError
from sayback.exchange import Reply, Request, Route
from sayback.models.gguf_header import Header, read_header
from sayback.models.real import context_for
from sayback.models.ref import ENCODER
from sayback.protocols.http_client import HttpClient
from sayback.results.record import TargetInfo
from sayback.results.vectors import Values, flaw
from sayback.settings import Settings
from sayback.targets.kinds import Starter
from sayback.targets.resolve import resolve
from sayback.text import clipped

_HINT = "Name the model with --model, and check that the target has embeddings on."
_MOST_LOSSES = 5  # crashes and hangs, after which the rest is not worth its time


@dataclass(frozen=True)
class Answer:
    """A vector, or what came in its place."""

    reply: Reply
    vector: Values
    trouble: str = ""
    fault: str = ""  # "crash" or "hang"
    log: str = ""


class Embedder:
    """`model` is a GGUF file for an engine that sayback starts, and a name for a server that is running."""

    def __init__(self, settings: Settings, model: str, context: int | None, *, recorded: str = "") -> None:
        self.name, self.sha256, self.quantized = model or recorded, "", False
        self._resolved = resolve(settings).changed(embedding_model=self.name, any_model=True)
        self._losses = 0
        if self._resolved.starter is not Starter.NOBODY:
            header = _header_of(self.name)
            if not context and not header.context:
                raise UsageError(f"{header.path}: it does not state its context length", "Give that with --context.")
            context = context or context_for(header)
            self.sha256, self.quantized = _sha256(header.path), header.is_quantized
        elif context:
            raise UsageError("--context has no effect on a server that is already running")
        self._session = Session(self._resolved.open(), self._resolved.settings, self._resolved.store(context or 0))

    @property
    def info(self) -> TargetInfo:
        return self._resolved.info(self._session.version, self._session.setup)

    @property
    def launch(self) -> str:
        return self._session.current.launch if self._session.current else ""

    def start(self) -> None:
        """A control comes first, so that a target which embeds nothing is not taken for one that drifts."""
        try:
            client = self._session.engine(ENCODER).client
        except NotRun as error:
            raise NoVerdict(error.message, _HINT) from None
        if not self.name and isinstance(client, HttpClient):
            self.name = client.model
        if Route.EMBEDDINGS not in client.offer.routes:
            raise NoVerdict("the target has no embeddings route")
        if problem := self._send("hello").problem:
            cause = clipped(str(problem), 300)
            raise NoVerdict(f"the target embeds nothing with {self.name or 'its model'}: {cause}", _HINT)

    def __call__(self, text: str) -> Answer:
        if self._losses >= _MOST_LOSSES:
            raise Broken(f"gave up after {_MOST_LOSSES} requests on which the engine crashed or hung")
        reply = self._send(text)
        if problem := reply.problem:
            if problem.fault:
                self._losses += 1
            return Answer(reply, np.array([]), str(problem), problem.fault, self._session.engine_log())
        if len(reply.vectors) != 1:
            return Answer(reply, np.array([]), f"{len(reply.vectors)} vectors for one text")
        vector = np.array(reply.vectors[0].values, dtype=np.float64)
        if cause := flaw(vector):
            return Answer(reply, vector, f"no usable vector: {cause}")
        return Answer(reply, vector)

    def close(self) -> None:
        self._session.unload()

    def _send(self, text: str) -> Reply:
        self._session.log.reset()
        return self._session.send(ENCODER, Request(Route.EMBEDDINGS, {"input": text}))


def _header_of(name: str) -> Header:
    if not name:
        raise UsageError("this target needs the model's file", "Give its GGUF file with --model.")
    try:
        return read_header(Path(name).expanduser().absolute())
    except UsageError as error:
        hint = "For an engine that sayback starts, --model is a GGUF file."
        raise UsageError(error.message, error.hint or hint) from None


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
