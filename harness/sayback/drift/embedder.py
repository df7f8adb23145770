"""Getting vectors from a target that holds, or is given, the user's own model."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sayback.drift.layouts import Values, flaw
from sayback.drift.model_file import model_file
from sayback.engine.session import Session
from sayback.errors import Broken, NotRun, NoVerdict, UsageError
from sayback.exchange import Reply, Request, Route
from sayback.models.catalogue import ENCODER, Model
from sayback.protocols.http_client import HttpClient
from sayback.results.record import TargetInfo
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
        own = Model("model", Path(), embeds=True)
        if self._resolved.starter is not Starter.NOBODY:
            file = model_file(self.name, context)
            own = replace(own, path=file.path, context=file.context)
            self.sha256, self.quantized = file.sha256, file.quantized
        elif context:
            raise UsageError("--context has no effect on a server that is already running")
        self._supervisor = Session(self._resolved.open(), self._resolved.settings, {ENCODER: own})

    @property
    def info(self) -> TargetInfo:
        return self._resolved.info(self._supervisor.version, self._supervisor.setup)

    @property
    def launch(self) -> str:
        return self._supervisor.current.launch if self._supervisor.current else ""

    def start(self) -> None:
        """A control comes first, so that a target which embeds nothing is not taken for one that drifts."""
        try:
            client = self._supervisor.engine(ENCODER).client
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
            return Answer(reply, np.array([]), str(problem), problem.fault, self._supervisor.log())
        if len(reply.vectors) != 1:
            return Answer(reply, np.array([]), f"{len(reply.vectors)} vectors for one text")
        vector = np.array(reply.vectors[0].values, dtype=np.float64)
        if cause := flaw(vector):
            return Answer(reply, vector, f"no usable vector: {cause}")
        return Answer(reply, vector)

    def close(self) -> None:
        self._supervisor.unload()

    def _send(self, text: str) -> Reply:
        self._supervisor.trail.clear()
        return self._supervisor.send(ENCODER, Request(Route.EMBEDDINGS, {"input": text}))
