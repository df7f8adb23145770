"""More rounds for the suite `speed`. The sides take turns, so that what else the machine does falls on both alike."""

import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from sayback.checks.evidence import kept
from sayback.engine.session import session_with
from sayback.errors import A_REPLY, CrashedAtStart, Declined, Failure, Harm, SaybackError
from sayback.exchange import Route
from sayback.models.store import ref_in_report
from sayback.policy.costs import MOST_ROUNDS, USUAL_ROUNDS, wants_another_round
from sayback.probes.weights.asking import RealModel
from sayback.probes.weights.costs import one_round
from sayback.results.measurements import Measurement
from sayback.results.record import Report, Result
from sayback.runner.pytest_session import Progress
from sayback.targets.resolve import Resolved

_LINGER = 0.05  # seconds for which an engine is watched after a round


@dataclass
class _Side:
    """One side's rounds on one model."""

    model: RealModel
    firsts: Sequence[Result]  # of the run, which found the disk cold
    rounds: list[dict[str, float]]
    mishap: Failure | SaybackError | None = None  # what ended its rounds

    def play(self, *, counts: bool) -> None:
        session = self.model.session
        session.memo.forget()
        session.begin(self.model)
        try:
            if counts:
                self.rounds.append(one_round(self.model))
            else:
                self.model.greet()  # whatever an engine does only at its very first start
            if death := session.take_death(_LINGER):
                raise Failure(expected="it lives on", observed=death.ending, fault="crash")
        except (Failure, SaybackError) as error:
            self.mishap = error
        finally:
            session.unload()  # a model may not fit in memory twice

    def costs(self, mark: str) -> dict[str, Measurement]:
        """By the cost's name. Without a round, the first sample stays."""
        costs = {}
        for first in filter(None, (result.measured for result in self.firsts)):
            samples = tuple(each[first.subject] for each in self.rounds if first.subject in each)
            costs[first.subject] = replace(first, samples=samples or first.samples, alternation=mark)
        return costs

    def results(self, mark: str) -> list[Result]:
        costs = self.costs(mark)
        results = [replace(each, measured=costs[each.measured.subject]) for each in self.firsts if each.measured]
        if not self.mishap or isinstance(self.mishap, Declined):
            return results
        failure = _as_failure(self.mishap)
        failed = replace(
            results[0],
            outcome="fail",
            level="must",
            expected=failure.expected,
            observed=kept(str(failure.observed)),
            message=kept(f"in round {len(self.rounds) + 1} of timing it. {failure.message}".strip()),
            fault=failure.fault,
            harm=failure.fault or Harm.SERVER_ERROR.value,
            log=kept(self.model.session.engine_log()),
        )
        return [failed, *results[1:]]


def alternated(targets: Sequence[Resolved], reports: Sequence[Report], progress: Progress | None) -> list[Report]:
    """OLD's and NEW's reports, with the samples of these rounds. An interrupt leaves them partial."""
    reports = list(reports)
    for model in sorted({result.model for result in reports[1].results if _is_cost(result)}):
        firsts = [[each for each in report.results if _is_cost(each) and each.model == model] for report in reports]
        if not all(firsts):
            continue
        try:
            renewed = _rounds(targets, firsts, progress)
        except KeyboardInterrupt:
            return [replace(report, partial=True) for report in reports]
        reports = [_with(report, results) for report, results in zip(reports, renewed, strict=True)]
    return reports


def _is_cost(result: Result) -> bool:
    return bool(result.measured and result.measured.kind == "cost")


def _rounds(
    targets: Sequence[Resolved], firsts: Sequence[list[Result]], progress: Progress | None
) -> list[list[Result]]:
    mark, shown = secrets.token_hex(4), firsts[1][0]
    deadline = time.monotonic() + 2 * targets[1].settings.time_budget
    with ExitStack() as stack:
        sessions = [stack.enter_context(session_with(target)) for target in targets]
        models = [RealModel(session, ref_in_report(shown.model), Route.COMPLETION) for session in sessions]
        old, new = (_Side(model, own, []) for model, own in zip(models, firsts, strict=True))
        for side in (old, new):
            side.play(counts=False)
        while not old.mishap and not new.mishap:
            for side in (old, new) if len(new.rounds) % 2 else (new, old):
                side.play(counts=True)
            if progress:
                progress(len(new.rounds), max(len(new.rounds), USUAL_ROUNDS), shown)
            befores, afters = old.costs(mark), new.costs(mark)
            is_open = any(wants_another_round(befores[name], afters[name]) for name in befores.keys() & afters.keys())
            if not is_open or len(new.rounds) >= MOST_ROUNDS or time.monotonic() > deadline:
                break
        return [old.results(mark), new.results(mark)]


def _as_failure(error: Failure | SaybackError) -> Failure:
    """The engine has served this model before, so it is at fault if it now cannot be had."""
    if isinstance(error, Failure):
        return error
    return Failure(expected=A_REPLY, observed=error.message, fault="crash" if isinstance(error, CrashedAtStart) else "")


def _with(report: Report, renewed: Sequence[Result]) -> Report:
    by_id = {result.id: result for result in renewed}
    return replace(report, results=tuple(by_id.get(result.id, result) for result in report.results))
