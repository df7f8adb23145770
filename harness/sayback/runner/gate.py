"""Gating an upgrade: judge both sides, compare them, and run what differs again."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from sayback.checks.judge import Suspicions
from sayback.errors import NoVerdict
from sayback.policy.comparison import Comparison
from sayback.policy.gate import compare, concluded, contrasted
from sayback.policy.known import Known, load_known
from sayback.policy.reruns import confirmed
from sayback.results.ids import matches
from sayback.results.record import Progress, Report
from sayback.runner.cases import Existing, ids_named, stale_entries
from sayback.runner.run import Reuse, Runner
from sayback.runner.saved_new import as_new
from sayback.runner.sides import Side, from_one_source, reports_of
from sayback.selection import Selection
from sayback.text import plural

Watch = Callable[[str], AbstractContextManager[Progress | None]]  # shows the progress of a stage, given its title
_LEAST_PATIENCE, _MARGIN = 3.0, 20  # seconds; and how many times longer than the other side a rerun may take


def run_gate(
    old: Side,
    new: Side,
    selection: Selection,
    workers: str = "",
    watch: Watch = lambda title: nullcontext(),
    *,
    fresh: bool = False,
) -> Comparison:
    """NEW's settings say how to judge: its known failures, requirements and strictness."""
    old, new = sides = from_one_source([old, new])
    known = load_known(new.settings.known)
    reuse = Reuse.KEEP if fresh or old.saved or new.saved else Reuse.FOR_THE_FIRST
    with watch("OLD and NEW") as progress:
        reports = reports_of(sides, selection, Runner(workers, progress, Suspicions(watch_the_end=True), reuse))
    if any(report.partial for report in reports):
        return compare(*reports)
    states = _saved_states(reports[0])
    if not new.saved:
        reports[1] = _from_olds_states(reports[1], new, selection, states)
    comparison = _first_comparison(reports[0], reports[1], new, selection, known)
    runner = Runner(workers, suspicions=replace(_suspicions(comparison), states=states))
    rerun = _Rerun(sides, selection, known, runner, watch)
    try:
        comparison = confirmed(comparison, rerun, (not old.saved, not new.saved))
    except KeyboardInterrupt:
        comparison = replace(comparison, refusal="the gate was interrupted before the differences were confirmed")
    except NoVerdict as error:
        comparison = replace(comparison, refusal=f"the differences could not be run again: {error.message}")
    return concluded(comparison)


def _first_comparison(before: Report, after: Report, new: Side, selection: Selection, known: Known) -> Comparison:
    rules = new.settings
    if unmet := [name for name in rules.require if not any(matches(name, each.id) for each in after.results)]:
        ids_named(unmet, Existing.of(selection, rules, before, after).cases)
    if new.saved:
        after = as_new(after, selection, rules)
    before, after = contrasted(before, after)
    stale = stale_entries(known, selection, rules, after)
    before, after = known.applied_to_gate(before), known.applied_to_gate(after, stale)
    return compare(before, after, require=rules.require, strict=rules.strict)


@dataclass(frozen=True)
class _Rerun:
    """Runs some cases again, or with None all, on each side that is a target."""

    sides: Sequence[Side]
    selection: Selection
    known: Known
    runner: Runner
    watch: Watch

    def __call__(self, ids: Sequence[str] | None, times: int) -> list[Report | None]:
        title, selection = "all again", self.selection
        if ids:
            title, selection = f"{plural(len(ids), 'difference')}, {plural(times, 'time')} more", selection.only(ids)
        live = [side.target.changed(repeat=times) for side in self.sides if not side.saved]
        with self.watch(title) as progress:
            again = replace(self.runner, progress=progress).raw_reports(live, selection)
        if any(report.partial for report in again):
            raise KeyboardInterrupt
        both = zip(self.sides, contrasted(*(side.saved or again.pop(0) for side in self.sides)), strict=True)
        return [None if side.saved else self.known.applied_to_gate(report) for side, report in both]


def unfinished_gate(old: Side, new: Side, error: NoVerdict | None) -> Comparison:
    """What is saved of a gate that ended without a comparison: through this error, or else by an interrupt."""
    before, after = old.stand_in(error), new.stand_in(error)
    return Comparison(before, after, refusal=after.obstacle.message if after.obstacle else "the gate was interrupted")


def _saved_states(report: Report) -> dict[str, str]:
    return {each.id: each.measured.state for each in report.results if each.measured and each.measured.state}


def _from_olds_states(report: Report, new: Side, selection: Selection, states: Mapping[str, str]) -> Report:
    """NEW has gone on from its own saved states. Where OLD's are others, it now goes on from those."""
    own = {each.id: each.measured.state for each in report.results if each.measured}
    ids = [name for name in states if name in own and own[name] != states[name]]
    if not ids:
        return report
    (again,) = Runner(suspicions=Suspicions(states=states)).raw_reports([new.target], selection.only(ids))
    if again.partial:
        raise KeyboardInterrupt
    return report.with_results(each for each in again.results if each.id in ids)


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
