"""More rounds for the suite `speed`. The sides take turns, so that what else the machine does falls on both alike."""

import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from sayback.engine.session import session_with
from sayback.errors import Failure, SaybackError
from sayback.exchange import Route
from sayback.models.store import ref_in_report
from sayback.policy.measurements import MOST_ROUNDS, ratio_of
from sayback.probes.weights.asking import RealModel
from sayback.probes.weights.costs import one_round
from sayback.results.measurements import Measurement
from sayback.results.record import Report, Result
from sayback.runner.pytest_session import Progress
from sayback.targets.resolve import Resolved

Costs = dict[str, Measurement]  # of one side and one model, by the cost's name


def alternated(targets: Sequence[Resolved], reports: Sequence[Report], progress: Progress | None) -> list[Report]:
    """OLD's and NEW's reports, with the samples of these rounds in place of the first, which found the disk cold."""
    reports = list(reports)
    for model in sorted({result.model for result in reports[1].results if _is_cost(result)}):
        firsts = [[each for each in report.results if _is_cost(each) and each.model == model] for report in reports]
        if all(firsts):
            sides = _rounds(targets, firsts, progress)
            reports = [_with(report, model, costs) for report, costs in zip(reports, sides, strict=True)]
    return reports


def _is_cost(result: Result) -> bool:
    return bool(result.measured and result.measured.kind == "cost")


def _rounds(targets: Sequence[Resolved], firsts: Sequence[list[Result]], progress: Progress | None) -> list[Costs]:
    mark, shown = secrets.token_hex(4), firsts[1][0]
    sides = [
        {each.measured.subject: replace(each.measured, samples=(), alternation=mark) for each in own if each.measured}
        for own in firsts
    ]
    deadline = time.monotonic() + 2 * targets[1].settings.time_budget
    # An engine that fails now has passed once, so this leaves too few rounds for a verdict, which the gate then says.
    with ExitStack() as stack, suppress(Failure, SaybackError):
        models = []
        for target in targets:
            session = stack.enter_context(session_with(target))
            models.append(RealModel(session, ref_in_report(shown.model), Route.COMPLETION))
            models[-1].greet()  # whatever an engine does only at its very first start
            session.unload()
        for number in range(MOST_ROUNDS):
            for place in (0, 1) if number % 2 else (1, 0):
                _add_round(models[place], sides[place])
            if progress:
                progress(number + 1, MOST_ROUNDS, shown)
            if _is_decided(*sides) or time.monotonic() > deadline:
                break
    return sides


def _add_round(model: RealModel, costs: Costs) -> None:
    model.session.memo.forget()
    model.session.begin(model)
    try:
        measured = one_round(model)
    finally:
        model.session.unload()  # a model may not fit in memory twice
    for name in costs.keys() & measured.keys():
        costs[name] = replace(costs[name], samples=(*costs[name].samples, measured[name]))


def _is_decided(old: Costs, new: Costs) -> bool:
    ratios = [ratio_of(old[name], new[name]) for name in old.keys() & new.keys()]
    return all(ratio and (ratio.is_worse or ratio.is_fine) for ratio in ratios)


def _with(report: Report, model: str, costs: Costs) -> Report:
    def renewed(result: Result) -> Result:
        is_mine = _is_cost(result) and result.model == model
        return replace(result, measured=costs[result.measured.subject]) if is_mine and result.measured else result

    return replace(report, results=tuple(map(renewed, report.results)))
