"""Gating an upgrade: judge both sides, compare them, and run what differs again."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from sayback.checks.judge import Suspicions
from sayback.errors import NoVerdict
from sayback.models.user_model import user_models
from sayback.policy.comparison import Comparison
from sayback.policy.gate import compare, concluded, contrasted
from sayback.policy.known import load_known
from sayback.policy.losses import with_lost_fields
from sayback.policy.reruns import confirmed
from sayback.results.ids import matches
from sayback.results.plan import Plan, merged_plan
from sayback.results.record import Report
from sayback.runner.cases import Existing, ids_named, stale_entries
from sayback.runner.pytest_session import Progress
from sayback.runner.run import Runner
from sayback.runner.sides import Side, reports_of
from sayback.selection import Selection
from sayback.text import plural

Watch = Callable[[str], AbstractContextManager[Progress | None]]  # shows the progress of a stage, given its title
_LEAST_PATIENCE, _MARGIN = 3.0, 20  # seconds; and how many times longer than the other side a rerun may take


def run_gate(
    old: Side, new: Side, selection: Selection, workers: str = "", watch: Watch = lambda title: nullcontext()
) -> Comparison:
    """NEW's settings say how to judge: its known failures, requirements and strictness."""
    sides, rules = (old, new), new.settings
    known = load_known(rules.known)
    with watch("OLD and NEW") as progress:
        reports = reports_of(sides, selection, Runner(workers, progress, Suspicions(watch_the_end=True)))
    if any(report.partial for report in reports):
        return compare(*reports)
    if unmet := [name for name in rules.require if not any(matches(name, each.id) for each in reports[1].results)]:
        ids_named(unmet, Existing.of(selection, rules, *reports).cases)
    before, after = contrasted(reports[0], _owing(reports[1], selection))
    judged = known.applied_to_gate(before), known.applied_to_gate(after, stale_entries(known, selection, rules, after))
    comparison = compare(*judged, require=rules.require, strict=rules.strict)
    suspicions = _suspicions(comparison)

    def rerun(ids: Sequence[str] | None, times: int) -> list[Report | None]:
        title = f"{plural(len(ids), 'difference')}, {plural(times, 'time')} more" if ids else "all again"
        live = [side.target.changed(repeat=times) for side in sides if not side.saved]
        with watch(title) as shown:
            again = Runner(workers, shown, suspicions).raw_reports(live, selection.only(ids) if ids else selection)
        if any(report.partial for report in again):
            raise KeyboardInterrupt
        if not new.saved:
            again[-1] = with_lost_fields(before, again[-1])
        return [None if side.saved else known.applied_to_gate(again.pop(0)) for side in sides]

    try:
        comparison = confirmed(comparison, rerun, (not old.saved, not new.saved))
    except KeyboardInterrupt:
        comparison = replace(comparison, refusal="the gate was interrupted before the differences were confirmed")
    except NoVerdict as error:
        comparison = replace(comparison, refusal=f"the differences could not be run again: {error.message}")
    return concluded(comparison)


def unfinished_gate(old: Side, new: Side, error: NoVerdict | None) -> Comparison:
    """What is saved of a gate that ended without a comparison: through this error, or else by an interrupt."""
    before, after = old.stand_in(error), new.stand_in(error)
    return Comparison(before, after, refusal=after.obstacle.message if after.obstacle else "the gate was interrupted")


def _suspicions(comparison: Comparison) -> Suspicions:
    """A hang is run again under a shorter time limit, which the side that did not hang shows to be ample."""
    hangs, crashes = {}, set()
    for each in (*comparison.regressions, *comparison.fixes, *comparison.changes):
        for result, other in ((each.old, each.new), (each.new, each.old)):
            if result.fault == "crash":
                crashes.add(each.id)
            if result.fault == "hang" and other.outcome == "pass" and other.seconds:
                hangs[each.id] = max(_LEAST_PATIENCE, _MARGIN * other.seconds)
    return Suspicions(hangs, frozenset(crashes))


def _owing(report: Report, selection: Selection) -> Report:
    """A saved report also owes what the gate's own options name."""
    own, models = report.selection, [model.name for model in user_models(selection.for_models) if model.is_named]
    return replace(
        report,
        selection=replace(own, suites=selection.suites or own.suites, apis=selection.apis or own.apis),
        plan=merged_plan([report.plan, Plan(named=tuple(models))]),
    )
