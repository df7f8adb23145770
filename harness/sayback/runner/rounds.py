"""More samples for the suite `speed`, in pairs, so that what else the machine does falls on both sides alike.

Each block starts both engines afresh, since one process can be slower than the next for as long as it lives. They then
stay loaded, and answer in random order. Where both do not fit in memory, they take the block in turn.
"""

import random
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import psutil

from sayback.checks.evidence import kept
from sayback.engine.session import session_with
from sayback.errors import A_REPLY, CrashedAtStart, Declined, Failure, Harm, SaybackError
from sayback.exchange import Route
from sayback.models.store import ref_in_report
from sayback.policy.costs import COSTS, FEWEST_ROUNDS, USUAL_PAIRS, is_worse, wants_another_round
from sayback.probes.weights import costs
from sayback.probes.weights.asking import RealModel
from sayback.results.measurements import Measurement
from sayback.results.record import Progress, Report, Result
from sayback.targets.kinds import Starter
from sayback.targets.resolve import Resolved

_LINGER = 0.05  # seconds for which an engine is watched after a block
_FIRST_PAIRS, _MOST_PAIRS = 5, 20  # of one cost in the first block, and in a later one
_MOST_BLOCKS = 12  # while the engines stay loaded
_IN_EVERY_BLOCK = ("prompt", "generation")  # a start that goes wrong at times shows in these
_SPARE = 1.5  # times the memory that both engines take


class _Mishap(Exception):
    """A side cannot go on."""


@dataclass
class _Side:
    """One side's samples on one model."""

    model: RealModel
    firsts: Sequence[Result]  # of the run, which found the disk cold
    samples: dict[str, list[costs.Sample]] = field(default_factory=lambda: defaultdict(list))
    mishap: Failure | SaybackError | None = None  # what ended its samples

    @property
    def size(self) -> float:
        """The engine's memory, or if that was not selected, the size of the weights."""
        if memory := self.measurements("").get("memory"):
            return memory.samples[0]
        return sum(part.stat().st_size for part in self.model.spec.header.parts)

    def do(self, work: Callable[[], object]) -> None:
        self.model.session.begin(self.model)
        try:
            work()
        except (Failure, SaybackError) as error:
            self.mishap = error
            raise _Mishap from None

    def start(self) -> None:
        self.model.session.memo.forget()
        for name, sample in costs.at_the_start(self.model).items():
            self.samples[name].append(sample)

    def prepare(self, name: str) -> None:
        costs.prepare(self.model, name)

    def sample(self, name: str) -> None:
        self.samples[name].append(costs.timed(self.model, name))

    def stop(self) -> None:
        death = self.model.session.take_death(_LINGER)
        self.model.session.unload()
        if death:
            raise Failure(expected="it lives on", observed=death.ending, fault="crash")

    def measurements(self, mark: str) -> dict[str, Measurement]:
        """By the cost's name. Without a sample of its own, the run's stays."""
        found = {}
        for first in filter(None, (result.measured for result in self.firsts)):
            own = self.samples[first.subject]
            values, cpu = tuple(each.value for each in own), tuple(each.cpu for each in own if each.cpu)
            cpu = cpu if len(cpu) == len(values) else ()
            found[first.subject] = replace(first, samples=values or first.samples, cpu=cpu, alternation=mark)
        return found

    def results(self, mark: str) -> list[Result]:
        found = self.measurements(mark)
        results = [replace(each, measured=found[each.measured.subject]) for each in self.firsts if each.measured]
        if not self.mishap or isinstance(self.mishap, Declined):
            return results
        failure = _as_failure(self.mishap)
        failed = replace(
            results[0],
            outcome="fail",
            level="must",
            expected=failure.expected,
            observed=kept(str(failure.observed)),
            message=kept(f"while it was timed. {failure.message}".strip()),
            fault=failure.fault,
            harm=failure.fault or Harm.SERVER_ERROR.value,
            log=kept(self.model.session.engine_log()),
        )
        return [failed, *results[1:]]


class _Rounds:
    def __init__(self, old: _Side, new: _Side, seconds: float, *, together: bool) -> None:
        self.mark = secrets.token_hex(4)
        self._sides, self._together, self._deadline = (old, new), together, time.monotonic() + seconds
        shared = old.measurements("").keys() & new.measurements("").keys()
        self._names = [name for name in COSTS if name in shared and not COSTS[name].is_steady]
        self._blocks = 0

    def play(self, progress: Callable[[int], None]) -> None:
        most = _MOST_BLOCKS if self._together else USUAL_PAIRS
        while self._blocks < most and self._has_time and any(map(self._is_open, self._names)):
            if self._together:
                self._block_together()
            else:
                self._block_in_turn()
            self._blocks += 1
            progress(self._blocks)

    @property
    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _is_open(self, name: str) -> bool:
        """No cost is decided by one start alone."""
        if self._blocks < (FEWEST_ROUNDS if name in _IN_EVERY_BLOCK else 2):
            return True
        return self._is_undecided(name)

    def _is_undecided(self, name: str) -> bool:
        """Once NEW is known to be worse, more samples cannot change the verdict."""
        olds, news = (side.measurements(self.mark) for side in self._sides)
        is_red = self._blocks >= 2 and any(is_worse(olds[each], news[each]) for each in self._names)
        return not is_red and wants_another_round(olds[name], news[name])

    def _shuffled(self) -> list[_Side]:
        return random.sample(self._sides, 2)

    def _timed_costs(self) -> list[str]:
        return [
            name for name in self._names if name in costs.TIMED and (name in _IN_EVERY_BLOCK or self._is_open(name))
        ]

    def _block_together(self) -> None:
        first, second = self._shuffled()
        first.do(first.start)
        with costs.resting(first.model):
            second.do(second.start)
        for name in self._timed_costs():
            self._pair(partial(_Side.prepare, name=name))
            least = _FIRST_PAIRS if self._blocks < 2 else 1
            for count in range(1, (_MOST_PAIRS if self._blocks else _FIRST_PAIRS) + 1):
                self._pair(partial(_Side.sample, name=name))
                if not self._has_time or (count >= least and not self._is_undecided(name)):
                    break
        for side in self._sides:
            side.do(side.stop)

    def _pair(self, work: Callable[[_Side], None]) -> None:
        order = self._shuffled()
        for side, other in (order, order[::-1]):
            with costs.resting(other.model):
                side.do(partial(work, side))

    def _block_in_turn(self) -> None:
        """Samples of one start are not independent, so there is one of each cost."""
        names = self._timed_costs()
        for side in self._shuffled():
            side.do(side.start)
            for name in names:
                side.do(partial(side.prepare, name))
                side.do(partial(side.sample, name))
            side.do(side.stop)


def alternated(targets: Sequence[Resolved], reports: Sequence[Report], progress: Progress | None) -> list[Report]:
    """OLD's and NEW's reports, with these samples. An interrupt leaves them partial."""
    reports = list(reports)
    for model in sorted({result.model for result in reports[1].results if result.measures("cost")}):
        firsts = [
            [each for each in report.results if each.measures("cost") and each.model == model] for report in reports
        ]
        if not all(firsts):
            continue
        on_a_gpu = any(report.devices[model].is_gpu for report in reports if model in report.devices)
        try:
            renewed = _sampled(targets, firsts, progress, together=not on_a_gpu)
        except KeyboardInterrupt:
            return [replace(report, partial=True) for report in reports]
        reports = [report.with_results(results) for report, results in zip(reports, renewed, strict=True)]
    return reports


def _both_fit(old: _Side, new: _Side) -> bool:
    return _SPARE * (old.size + new.size) < psutil.virtual_memory().available


def _sampled(
    targets: Sequence[Resolved], firsts: Sequence[list[Result]], progress: Progress | None, *, together: bool
) -> list[list[Result]]:
    shown = firsts[1][0]

    def show(blocks: int) -> None:
        if progress:
            progress(blocks, max(blocks, FEWEST_ROUNDS), shown)

    with ExitStack() as stack:
        sessions = [stack.enter_context(session_with(target)) for target in targets]
        models = [RealModel(session, ref_in_report(shown.model), Route.COMPLETION) for session in sessions]
        old, new = (_Side(model, own) for model, own in zip(models, firsts, strict=True))
        together &= _both_fit(old, new)
        # The user's own command may want a fixed port or a container's name.
        together &= all(target.starter is not Starter.COMMAND for target in targets)
        rounds = _Rounds(old, new, 2 * targets[1].settings.time_budget, together=together)
        with suppress(_Mishap):
            rounds.play(show)
        return [old.results(rounds.mark), new.results(rounds.mark)]


def _as_failure(error: Failure | SaybackError) -> Failure:
    """The engine has served this model before, so it is at fault if it now cannot be had."""
    if isinstance(error, Failure):
        return error
    return Failure(expected=A_REPLY, observed=error.message, fault="crash" if isinstance(error, CrashedAtStart) else "")
