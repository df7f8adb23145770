"""The search: find a departure that no earlier finding explains, shrink it, and go on."""

import contextlib
import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import hypothesis
from hypothesis.errors import NoSuchExample
from hypothesis.strategies import SearchStrategy

from sayback.exchange import Route
from sayback.fuzzing.cause import Cause, cause_of
from sayback.fuzzing.trial import Trial

Probe = Callable[[Trial], str]  # the symptom that a trial shows, or nothing
_ROUND, _SHRINK_STEPS = 200, 30
_GRACE = 10  # seconds beyond the deadline in which the last finding may still be shrunk


@dataclass(frozen=True)
class Finding:
    cause: Cause
    trial: Trial
    routes: tuple[Route, ...]

    def explains(self, cause: Cause, route: Route) -> bool:
        return route in self.routes and self.cause.explains(cause)


class _Enough(BaseException):
    """Leaves Hypothesis at once. It would take an ordinary exception for a finding."""


class Search:
    def __init__(self, probe: Probe, routes: Sequence[Route], seconds: float, cases: int | None) -> None:
        self.played = 0
        self._probe, self._routes, self._cases = probe, routes, cases
        self._deadline = time.monotonic() + seconds
        self._symptoms: dict[Trial, str] = {}  # also keeps a racing engine consistent for Hypothesis
        self._found: list[Finding] = []

    def findings(self, strategy: SearchStrategy[Trial], seed: int) -> Iterator[Finding]:
        for round_number in itertools.count():
            played = self.played
            if trial := self._find(strategy, random.Random(f"{seed} {round_number}")):
                yield self._record(self._polished(trial))
            if self._spent() or self.played == played:
                return

    def _find(self, strategy: SearchStrategy[Trial], rng: random.Random) -> Trial | None:
        failing: list[Trial] = []
        limit = None

        def wanted(trial: Trial) -> bool:
            nonlocal limit
            if trial not in self._symptoms and (self._spent() or self.played == limit):
                raise _Enough
            symptom = self._unexplained(trial := self._root(trial))
            if not symptom or (failing and symptom != self._symptom(failing[0])):
                return False
            failing.append(trial)
            limit = limit or self.played + _SHRINK_STEPS
            return True

        settings = hypothesis.settings(
            max_examples=_ROUND,
            database=None,
            deadline=None,  # a trial takes as long as the engine does
            suppress_health_check=list(hypothesis.HealthCheck),
            derandomize=False,
            phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
            verbosity=hypothesis.Verbosity.quiet,
        )
        with contextlib.suppress(NoSuchExample, _Enough):
            hypothesis.find(strategy, wanted, settings=settings, random=rng)
        return min(failing, key=lambda trial: (len(trial.tokens), len("".join(trial.stops))), default=None)

    def _polished(self, trial: Trial) -> Trial:
        """Hypothesis shrinks its own choices; this goes on with single tokens, which it chose only in runs."""
        symptom = self._symptom(trial)
        while True:
            neighbours = itertools.takewhile(lambda _: time.monotonic() < self._deadline + _GRACE, trial.smaller())
            alike = (each for each in neighbours if self._unexplained(each) == symptom and self._root(each) == each)
            if not (smaller := next(alike, None)):
                return trial
            trial = smaller

    def _root(self, trial: Trial) -> Trial:
        """A script that comes back wrong with no stop string and no budget proves nothing about those."""
        bare = Trial(trial.route, trial.tokens)
        return bare if self._symptom(trial) and self._symptom(bare) else trial

    def _record(self, trial: Trial) -> Finding:
        symptom = self._symptom(trial)
        routes = tuple(route for route in self._routes if self._symptom(replace(trial, route=route)) == symptom)
        self._found.append(Finding(cause_of(symptom, trial), trial, routes))
        return self._found[-1]

    def _unexplained(self, trial: Trial) -> str:
        if not (symptom := self._symptom(trial)):
            return ""
        cause = cause_of(symptom, trial)
        return "" if any(finding.explains(cause, trial.route) for finding in self._found) else symptom

    def _symptom(self, trial: Trial) -> str:
        if trial not in self._symptoms:
            self.played += 1
            self._symptoms[trial] = self._probe(trial)
        return self._symptoms[trial]

    def _spent(self) -> bool:
        return time.monotonic() > self._deadline or (self._cases is not None and self.played >= self._cases)
