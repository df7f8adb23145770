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

from sayback.checks.catalogue import Place
from sayback.fuzzing.cause import FuzzCause, cause_of
from sayback.fuzzing.symptoms import COUNTS, Symptom
from sayback.fuzzing.trial import Trial

Probe = Callable[[Trial], Sequence[Symptom]]
_ROUND, _SHRINK_STEPS = 200, 30
_GRACE = 10  # seconds beyond the deadline in which the last finding may still be shrunk


@dataclass(frozen=True)
class FuzzFinding:
    cause: FuzzCause
    trial: Trial
    places: tuple[Place, ...]

    def explains(self, cause: FuzzCause, place: Place) -> bool:
        return place in self.places and self.cause.explains(cause)

    def at(self, place: Place) -> Trial:
        return _moved(self.trial, self.cause.symptom, place)


def _moved(trial: Trial, symptom: Symptom, place: Place) -> Trial:
    """A stream shows its counts only on request."""
    return replace(trial, place=place, usage=trial.usage or (symptom in COUNTS and place.route.streamed))


class _Enough(BaseException):
    """Leaves Hypothesis at once. It would take an ordinary exception for a finding."""


class Search:
    def __init__(self, probe: Probe, places: Sequence[Place], seconds: float, cases: int | None) -> None:
        self.played = 0
        self._probe, self._places, self._cases = probe, places, cases
        self._deadline = time.monotonic() + seconds
        self._symptoms: dict[Trial, Sequence[Symptom]] = {}  # also keeps a racing engine consistent for Hypothesis
        self._found: list[FuzzFinding] = []

    def findings(self, strategy: SearchStrategy[Trial], seed: int) -> Iterator[FuzzFinding]:
        for round_number in itertools.count():
            played = self.played
            if found := self._find(strategy, random.Random(f"{seed} {round_number}")):
                trial, symptom = found
                yield self._record(self._polished(trial, symptom), symptom)
            if self._spent() or self.played == played:
                return

    def _find(self, strategy: SearchStrategy[Trial], rng: random.Random) -> tuple[Trial, Symptom] | None:
        failing: list[tuple[Trial, Symptom]] = []
        limit = None

        def wanted(trial: Trial) -> bool:
            nonlocal limit
            if trial not in self._symptoms and (self._spent() or self.played == limit):
                raise _Enough
            symptoms = self._unexplained(trial := self._root(trial))
            if not symptoms or (failing and failing[0][1] not in symptoms):
                return False
            failing.append((trial, failing[0][1] if failing else symptoms[0]))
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
        return min(failing, key=lambda each: _size(each[0]), default=None)

    def _polished(self, trial: Trial, symptom: Symptom) -> Trial:
        """Hypothesis shrinks its own choices; this goes on with single options and single tokens."""
        while True:
            neighbours = itertools.takewhile(lambda _: time.monotonic() < self._deadline + _GRACE, trial.smaller())
            alike = (each for each in neighbours if symptom in self._unexplained(each) and self._root(each) == each)
            if not (smaller := next(alike, None)):
                return trial
            trial = smaller

    def _root(self, trial: Trial) -> Trial:
        """A script that comes back wrong with no option at all proves nothing about those."""
        bare = Trial(trial.place, trial.tokens)
        return bare if self._shown(trial) and self._shown(bare) else trial

    def _record(self, trial: Trial, symptom: Symptom) -> FuzzFinding:
        moved = {place: _moved(trial, symptom, place) for place in self._places}
        places = tuple(place for place, each in moved.items() if each.is_sound and symptom in self._shown(each))
        self._found.append(FuzzFinding(cause_of(symptom, trial), trial, places))
        return self._found[-1]

    def _unexplained(self, trial: Trial) -> list[Symptom]:
        causes = [cause_of(symptom, trial) for symptom in self._shown(trial)]
        return [each.symptom for each in causes if not any(found.explains(each, trial.place) for found in self._found)]

    def _shown(self, trial: Trial) -> Sequence[Symptom]:
        if trial not in self._symptoms:
            self.played += 1
            self._symptoms[trial] = self._probe(trial)
        return self._symptoms[trial]

    def _spent(self) -> bool:
        return time.monotonic() > self._deadline or (self._cases is not None and self.played >= self._cases)


def _size(trial: Trial) -> tuple[int, ...]:
    return len(trial.settings), len(trial.tokens), len("".join(trial.stops))
