"""One request on its way through the engine, and the steps at which a fault can be planted."""

import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from sayback.exchange import Route
from sayback.models.spec import Spec


class Refusal(Exception):
    """Becomes an error object with this status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Engine:
    """What outlives a request."""

    models: dict[str, Spec]
    dialects: tuple[Any, ...]  # the APIs beside OpenAI's; its own comes last
    planted: dict[Callable, Callable] = field(default_factory=dict)  # what runs in place of a step
    memory: dict[Any, Any] = field(default_factory=dict)  # the slots, and whatever a fault keeps


@dataclass
class Job:
    engine: Engine
    path: str
    headers: Any
    body: bytes
    wire: socket.socket
    earlier: tuple["Job", ...] = ()  # those that this connection has carried
    keeps_connection: bool = False  # set once a whole response has gone out
    route: Route | None = None  # this and the rest are known once the body is read
    spec: Any = None
    options: Any = None

    @property
    def dialect(self):
        """None for OpenAI's chat, completions and embeddings."""
        return next((dialect for dialect in self.engine.dialects if self.path in dialect.endpoints), None)

    @property
    def vocabulary(self):
        if "_vocabulary" not in vars(self):
            self._vocabulary = self.spec.vocabulary
        return self._vocabulary


@dataclass
class Choice:
    index: int
    prompt: list[int]
    cached: int = 0
    sampled: list[int] = field(default_factory=list)  # the end token too
    ending: str = ""  # "end token", "stop string", "budget" or "context"
    calls: int = 0
    stop: str | None = None  # the stop string that ended it


@dataclass(frozen=True)
class Part:
    """What a choice gains at one moment."""

    text: str = ""
    reasoning: str = ""
    call: dict[str, Any] | None = None
    logprobs: tuple[dict[str, Any], ...] = ()


def step(correct):
    """Mark a function, whose first argument is the job, as one that a fault may stand in for."""

    @wraps(correct)
    def planted_or_correct(job, *arguments):
        return job.engine.planted.get(planted_or_correct, correct)(job, *arguments)

    return planted_or_correct
