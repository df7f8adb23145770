"""Gating an upgrade: judge both sides, compare them, and run what differs again."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from sayback.checks.judge import Suspicions
from sayback.errors import NoVerdict
from sayback.policy.comparison import Comparison
from sayback.policy.gate import compare, concluded
from sayback.policy.known import Known, load_known
from sayback.policy.measurements import compare_measurements
from sayback.policy.reruns import confirmed
from sayback.policy.verdict import matches, plural
from sayback.results.record import Report
from sayback.runner.pytest_session import Progress
from sayback.runner.sides import CheckSet, Side, ids_named

Watch = Callable[[str], AbstractContextManager[Progress | None]]  # shows the progress of a stage, given its title
_LEAST_PATIENCE, _MARGIN = 3.0, 20  # seconds; and how many times longer than the other side a rerun may take


def run_gate(old: Side, new: Side, check_set: CheckSet, watch: Watch = lambda title: nullcontext()) -> Comparison:
    """NEW's settings say how to judge: its known failures, requirements and strictness."""
    sides, rules = (old, new), new.settings
    known = load_known(rules.known)
    with watch("OLD and NEW") as progress:
        reports = replace(check_set, suspicions=Suspicions(watch_the_end=True)).reports(sides, progress)
    if any(report.partial for report in reports):
        return compare(*reports)
    if unmet := [name for name in rules.require if not any(matches(name, each.id) for each in reports[1].results)]:
        ids_named(unmet, check_set.cases(*reports))
    stale = reports[1].stale if known.entries else ()
    if known.entries and new.saved:
        stale = tuple(known.stale(check_set.cases(new.saved), check_set.scope(new.saved)))
    before, after = compare_measurements(*reports)
    judged = known.applied_to_gate(before), known.applied_to_gate(after, stale)
    comparison = compare(*judged, require=rules.require, strict=rules.strict)
    check_set = replace(check_set, suspicions=_suspicions(comparison))

    def rerun(ids: Sequence[str] | None, times: int) -> list[Report | None]:
        title = f"{plural(len(ids), 'difference')}, {plural(times, 'time')} more" if ids else "all again"
        with watch(title) as shown:
            return _again(sides, check_set, known, ids, times, shown)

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


def _again(
    sides: Sequence[Side],
    check_set: CheckSet,
    known: Known,
    ids: Sequence[str] | None,
    times: int,
    shown: Progress | None,
) -> list[Report | None]:
    live = [Side(side.target.changed(repeat=times)) for side in sides if not side.saved]
    reports = check_set.reports(live, shown, ids)
    if any(report.partial for report in reports):
        raise KeyboardInterrupt
    return [None if side.saved else known.applied_to_gate(reports.pop(0)) for side in sides]
