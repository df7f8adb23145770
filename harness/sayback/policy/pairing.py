"""Which results of two reports can be held against each other, and why the others cannot.

The reasons are the rows of the table "What is not compared" in docs/gate-rules.md.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from sayback.errors import USUAL_SHAPE, Harm
from sayback.policy.comparison import LeftOut
from sayback.results.merging import ending
from sayback.results.record import FAILED, JUDGED, Report, Result

Pair = tuple[Result, Result]
_BROKEN = ("crashed", "broken")  # the obstacles that are the engine's own doing


@dataclass(frozen=True)
class Pairing:
    pairs: Sequence[Pair]
    left_out: Mapping[LeftOut, tuple[Result, ...]]


def paired(old: Report, new: Report) -> Pairing:
    old, new = _with_implied_passes(old, new), _with_implied_passes(new, old)
    left: dict[LeftOut, list[Result]] = defaultdict(list)
    pairs = []
    for result in old.with_results(new.results).results:
        if why := _why_unpaired(result, old, new) or _why_not_comparable(old.by_id[result.id], result, old, new):
            left[why].append(result)
        else:
            pairs.append(as_compared(old.by_id[result.id], result, (old, new)))
    excluded = {result.id for results in left.values() for result in results}
    comparable = []
    for pair in pairs:
        if any(result.is_blocked and result.cause in excluded for result in pair):
            left[LeftOut.PREREQUISITE].append(pair[1])
        else:
            comparable.append(pair)
    return Pairing(comparable, {why: tuple(left[why]) for why in LeftOut if left[why]})


def as_compared(before: Result, after: Result, reports: tuple[Report, Report]) -> Pair:
    """What lies behind a failed prerequisite is compared as it really ended, if both sides ran it."""
    if before.cause and after.cause and not (before.folded and after.folded):
        return before, after
    if before.folded and after.folded and _are_unserved_alike(before.folded, after.folded):
        return before, after
    before, after = before.unfolded(), after.unfolded()
    old, new = reports
    if old.edition != new.edition and before.outcome == after.outcome == "pass" and before.level != "observed":
        if before.observed is None and old.edition < new.edition:  # the check did not yet say how it passed
            return replace(before, observed=after.observed), after
        if after.observed is None and new.edition < old.edition:
            return replace(before, observed=None), after
    return before, after


def _are_unserved_alike(before: Result, after: Result) -> bool:
    """Behind a shared failure, two requests that fail in the same way say nothing more."""
    return before.is_unserved and after.is_unserved and ending(before) == ending(after)


def narrowed(reports: Sequence[Report], wanted: Collection[str]) -> list[Report]:
    """The reports as runs of a selection would have made them: with whatever failed that the selection builds on."""
    chosen = [result for report in reports for result in report.results if result.id in wanted]
    places = {result.place for result in chosen}
    ids = {name for result in chosen for name in (result.id, result.cause)}
    for report in reports:
        for result in report.results:
            if result.is_control and result.outcome in FAILED and result.place in places:
                ids.add(result.id)
    return [_with_only(report, ids) for report in reports]


def _with_only(report: Report, ids: Collection[str]) -> Report:
    results = tuple(result for result in report.results if result.id in ids)
    return replace(report, results=results, plan=report.plan.narrowed(ids))


def is_cut_off(result: Result, report: Report) -> bool:
    """Whether the run had ended before this case could be judged."""
    return result.outcome == "error" and bool(report.partial or report.obstacle)


def is_broken(report: Report) -> bool:
    """Whether the run stopped through the engine's fault. A server that a request took down is then unreachable."""
    if not report.obstacle or report.partial:
        return False
    went_down = report.obstacle.kind == "unreachable" and any(ending(each) == "crash" for each in report.results)
    return went_down or report.obstacle.kind in _BROKEN


def _why_unpaired(result: Result, old: Report, new: Report) -> LeftOut | None:
    for report, why in ((new, LeftOut.OLD_ALONE), (old, LeftOut.NEW_ALONE)):
        if result.id not in report.by_id:
            return LeftOut.NEWER if result.edition > report.edition else why
    return None


def _why_not_comparable(before: Result, after: Result, old: Report, new: Report) -> LeftOut | None:
    fingerprints = {report.fixtures[after.model] for report in (old, new) if after.model in report.fixtures}
    if len(fingerprints) > 1:
        return LeftOut.OTHER_FIXTURE
    before, after = as_compared(before, after, (old, new))
    if after.fault and before.outcome in (*JUDGED, "unsupported"):  # no correction of a check excuses that
        return None
    if (after.edition > old.edition or before.edition > new.edition) and not _fails_by_any_edition(before, after):
        return LeftOut.NEWER
    if old.edition == 1 < new.edition and _escaped_edition_1(before, after):
        return LeftOut.NEWER
    if after.revision != before.revision:
        return LeftOut.REVISED
    if _is_declined(before, after) or _is_declined(after, before):
        return LeftOut.DECLINED
    if _is_not_served(after, new, old) or _is_not_served(before, old, new):
        return LeftOut.NOT_SERVED
    return None


def _fails_by_any_edition(before: Result, after: Result) -> bool:
    """A later edition may fail what was `unsupported`. After a pass of the same check, both are regressions.

    A lost shape is the exception: edition 1 judged only that of plain replies, and so passed it.
    """
    is_same_check = before.revision == after.revision
    return is_same_check and before.outcome == "pass" and after.outcome in FAILED and after.harm != Harm.SHAPE


def _escaped_edition_1(before: Result, after: Result) -> bool:
    """That edition took a server error for a refusal, did not try every field, and judged the shape of few replies."""
    return after.outcome in FAILED and (before.outcome == "unsupported" or after.expected == USUAL_SHAPE)


def _is_declined(result: Result, other: Result) -> bool:
    return result.skipped_by == "sayback" and other.outcome in JUDGED


def _is_not_served(result: Result, report: Report, other: Report) -> bool:
    """An engine that sayback starts loads every fixture, and a running server has only those that the user gave it."""
    started_against_running = bool(other.target.setup) and not report.target.setup
    only_other_has_it = result.model in other.fixtures and result.model not in report.fixtures
    return started_against_running and only_other_has_it and result.outcome == "not-run" and not result.cause


def _with_implied_passes(report: Report, other: Report) -> Report:
    """A prerequisite that was not selected is in a report only if it failed. What was judged after it shows a pass."""
    if report.sayback != other.sayback:
        return report
    passed, places = set(), set()
    for result in report.results:
        if result.outcome not in JUDGED:
            continue
        if result.id in other.by_id:
            passed.add(other.by_id[result.id].cause)
        if not result.is_control and result.model in report.fixtures:
            places.add(result.place)
    failed = [each for each in other.results if each.outcome in FAILED and each.id not in report.by_id]
    implied = [each for each in failed if each.id in passed or (each.is_control and each.place in places)]
    return report.with_results(each.as_pass() for each in implied if each.edition <= report.edition)
