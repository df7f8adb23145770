"""Getting vectors from a target that holds, or is given, the user's own model."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sayback.drift.layouts import Values, flaw
from sayback.drift.model_file import model_file
from sayback.errors import Broken, NotRun, NoVerdict, UsageError
from sayback.exchange import Problem, Reply, Request, Route
from sayback.models.catalogue import Model
from sayback.protocols.http_client import HttpClient
from sayback.redaction import public_name
from sayback.results.record import TargetInfo
from sayback.settings import Settings
from sayback.targets.any_model import OwnServer
from sayback.targets.base import Engine
from sayback.targets.resolve import configured, open_target
from sayback.targets.url import RunningServer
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
        self._settings = settings = configured(settings)
        self._engine: Engine | None = None
        self._losses = 0
        self.name, self.sha256, self.quantized = model or recorded, "", False
        if isinstance(open_target(settings), RunningServer | OwnServer) or settings.target.startswith("grpc://"):
            if context:
                raise UsageError("--context has no effect on a server that is already running")
            self._model = Model("model", Path(), embeds=True)
        else:
            file = model_file(self.name, context)
            self._model = Model("model", file.path, embeds=True, context=file.context)
            self.sha256, self.quantized = file.sha256, file.quantized
        self._target = open_target(replace(settings, embedding_model=self.name, any_model=True))

    @property
    def info(self) -> TargetInfo:
        version = self._engine.version if self._engine else ""
        return TargetInfo(public_name(self._settings.target), self._settings.label, version)

    @property
    def launch(self) -> str:
        return self._engine.launch if self._engine else ""

    def start(self) -> None:
        """A control comes first, so that a target which embeds nothing is not taken for one that drifts."""
        try:
            self._engine = self._target.load(self._model)
        except NotRun as error:
            raise NoVerdict(error.message, _HINT) from None
        if not self.name and isinstance(self._engine.client, HttpClient):
            self.name = self._engine.client.model
        if Route.EMBEDDINGS not in self._engine.client.offer.routes:
            raise NoVerdict("the target has no embeddings route")
        reply = self._engine.client.send(Request(Route.EMBEDDINGS, {"input": "hello"}))
        if reply.problem:
            cause = clipped(str(reply.problem), 300)
            raise NoVerdict(f"the target embeds nothing with {self.name or 'its model'}: {cause}", _HINT)

    def __call__(self, text: str) -> Answer:
        if self._losses >= _MOST_LOSSES:
            raise Broken(f"gave up after {_MOST_LOSSES} requests on which the engine crashed or hung")
        assert self._engine
        reply = self._engine.client.send(Request(Route.EMBEDDINGS, {"input": text}))
        if reply.problem:
            return self._troubled(reply, reply.problem, self._engine)
        if len(reply.vectors) != 1:
            return Answer(reply, np.array([]), f"{len(reply.vectors)} vectors for one text")
        vector = np.array(reply.vectors[0].values, dtype=np.float64)
        return Answer(reply, vector, flaw(vector) and f"no usable vector: {flaw(vector)}")

    def close(self) -> None:
        self._target.close()

    def _troubled(self, reply: Reply, problem: Problem, engine: Engine) -> Answer:
        process = engine.process
        ending = process.ending(wait=1 if problem.kind == "broken" else 0) if process else ""
        fault = "crash" if ending else "hang" if problem.kind in ("hang", "endless") else ""
        trouble = f"the engine {ending}" if ending else str(problem)
        answer = Answer(reply, np.array([]), trouble, fault, process.log() if process else "")
        self._losses += bool(fault)
        if process and problem.kind not in ("refusal", "error"):
            self._target.close()
            self._engine = self._target.load(self._model)
        return answer
