"""Finding the first bad build in an ordered list, and saying what makes a build bad."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sayback.models.user_model import SPEED
from sayback.policy.comparison import Comparison, Difference
from sayback.policy.costs import FAR, is_slower
from sayback.policy.gate import compare
from sayback.policy.pairing import is_broken
from sayback.results.coverage import Judgement
from sayback.results.ids import matches
from sayback.results.record import CONTROL, FAILED, JUDGED, Report, Result

Mark = Literal["good", "bad", "skip"]


@dataclass(frozen=True)
class Standing:
    mark: Mark
    why: str = ""


@dataclass(frozen=True)
class Boundary:
    """Places in the list. Any between `good` and `bad` were skipped, so each may be the first bad one."""

    good: int | None
    bad: int | None


def standing(report: Report, ids: Collection[str], baseline: Report | None = None) -> Standing:
    """How a build does on these cases. With a baseline, only a regression or another observed value is bad."""
    if report.partial:
        return Standing("skip", "its report is partial")
    if report.obstacle:
        return Standing("bad" if is_broken(report) else "skip", report.obstacle.message)
    results = [result for result in report.results if result.id in ids]
    if not baseline:
        return _standing_of(results, [result for result in results if result.outcome in FAILED or result.cause])
    comparison = compare(baseline, replace(report, stale=()))
    compared, suspects = _compared_and_worse(results, comparison)
    if not suspects and baseline is not report and (why := _why_unmeasured(comparison, ids)):
        return Standing("skip", why)
    return _standing_of(compared, suspects)


def _compared_and_worse(results: Sequence[Result], comparison: Comparison) -> tuple[list[Result], list[Result]]:
    worse = {each.id for each in (*comparison.regressions, *filter(_is_bad_change, comparison.changes))}
    compared = worse.union(each.id for each in (*comparison.changes, *comparison.fixes))
    compared.update(result.id for result in comparison.same)
    return [each for each in results if each.id in compared], [each for each in results if each.id in worse]


def _why_unmeasured(comparison: Comparison, ids: Collection[str]) -> str:
    """The builds of a search take no turns, so a cost counts as good unless it is far above the baseline's.

    A search that follows nothing but speed has no other evidence, so there the cost has to be within the tolerance.
    """
    margin = 1 if all(matches(SPEED, name) for name in ids) else FAR
    for result in comparison.new.results:
        gap, before = comparison.judgements.get(result.id, Judgement()).gap, comparison.old.by_id.get(result.id)
        if result.id not in ids or not (result.compares or result.measured) or not gap or gap.is_harmless:
            continue
        if not (before and before.measured and result.measured and result.measures("cost")):
            return gap.reason
        if is_slower(before.measured, result.measured, margin):
            return f"{result.id} is above the baseline's, and only a gate can tell if that is chance"
    return ""


def _standing_of(results: Sequence[Result], suspects: Sequence[Result]) -> Standing:
    """A build that fails its controls is bad. One that fails another prerequisite says nothing about this check."""
    for result in suspects:
        if matches(CONTROL, result.cause):
            return Standing("bad", f"{result.cause} fails")
        if not result.cause and result.outcome not in ("error", "not-run"):
            state = "another value" if result.outcome == "pass" else result.fault or result.outcome
            return Standing("bad", f"{result.id}: {state}")
    return _unclear(suspects, results) or Standing("good")


def _unclear(suspects: Sequence[Result], results: Sequence[Result]) -> Standing | None:
    errors = [result for result in results if result.outcome == "error"]
    if suspects or errors:
        return Standing("skip", (suspects or errors)[0].message)
    if not results:
        return Standing("skip", "it has no result of this check to compare")
    if not any(result.outcome in (*JUDGED, "unsupported") for result in results):
        return Standing("skip", results[0].message)
    return None


def boundary(count: int, mark_of: Callable[[int], Mark], *, scan: bool = True) -> Boundary:
    """The first usable build is judged first. `mark_of` is asked again about builds that it has already judged.

    Without `scan`, a good last build ends the search.
    """
    first = _usable(range(count), mark_of)
    if first is None or mark_of(first) == "bad":
        return Boundary(None, first)
    last = _usable(range(count - 1, first, -1), mark_of)
    if last is None:
        return Boundary(first, None)
    if mark_of(last) == "bad":
        return _halving(first, last, mark_of)
    for place in range(first, last) if scan else ():  # the fault may have come and gone, and only a scan can tell
        if mark_of(place) == "bad":
            return Boundary(_usable(range(place - 1, -1, -1), mark_of), place)
    return Boundary(last, None)


def _halving(good: int, bad: int, mark_of: Callable[[int], Mark]) -> Boundary:
    while True:
        middle = (good + bad) / 2
        place = _usable(sorted(range(good + 1, bad), key=lambda place: abs(place - middle)), mark_of)
        if place is None:
            return Boundary(good, bad)
        good, bad = (place, bad) if mark_of(place) == "good" else (good, place)


def _is_bad_change(change: Difference) -> bool:
    """Another observed value, or a failure that a prerequisite used to hide."""
    if change.old.outcome == change.new.outcome == "pass":
        return change.new.level == "observed"
    return change.old.is_blocked and change.new.outcome in FAILED


def _usable(places: Sequence[int], mark_of: Callable[[int], Mark]) -> int | None:
    return next((place for place in places if mark_of(place) != "skip"), None)
