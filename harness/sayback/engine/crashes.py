"""Keeping track of the requests that may have killed an engine, which can die after it has replied."""

import time
from collections import deque
from dataclasses import dataclass

from sayback.engine.log import Exchange
from sayback.models.ref import ModelRef

LATEST_CRASH = 1.0  # seconds after a reply within which a crash is traced to its request


@dataclass(frozen=True)
class Sent:
    """A request that the engine got a moment ago."""

    owner: object  # the check that sent it
    model: ModelRef
    exchange: Exchange
    at: float  # when its reply ended

    @property
    def fault(self) -> str:
        problem = self.exchange.reply.problem
        return problem.fault if problem else ""


@dataclass(frozen=True)
class Death:
    ending: str
    recent: tuple[Sent, ...]  # any of these may have caused it
    at: float


class CrashWatch:
    def __init__(self) -> None:
        self.death: Death | None = None
        self._recent: deque[Sent] = deque()

    @property
    def has_suspects(self) -> bool:
        """Whether the engine that is loaded has answered anything."""
        return bool(self._recent)

    def suspects_at(self, start: float) -> tuple[Sent, ...]:
        """The requests that could still kill the engine when another one started at this time."""
        while self._recent and self._recent[0].at < start - LATEST_CRASH:
            self._recent.popleft()
        return tuple(self._recent)

    def add(self, sent: Sent) -> None:
        self._recent.append(sent)

    def note_death(self, ending: str) -> None:
        if self._recent:
            self.death = Death(ending, tuple(self._recent), time.monotonic())

    def take_death(self) -> Death | None:
        death, self.death = self.death, None
        return death

    def clear(self) -> None:
        """The next engine has had none of these requests."""
        self._recent.clear()
