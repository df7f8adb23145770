"""From two reports to their comparison: what they share, how that differs, and whether it is enough for a verdict."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from sayback.compare.record import Comparison, Difference
from sayback.compare.rules import KINDS, Kind, difference, kind_of, stopped, under_one_cause
from sayback.results.record import JUDGED, Report, Result
from sayback.results.repeats import FAILING, ending
from sayback.results.verdict import matches, only_controls_failed, plural, surprises

Pair = tuple[Result, Result]
_BROKEN = ("crashed", "broken")  # the obstacles that are the engine's own doing
_MOST_NAMES = 4


def compare(old: Report, new: Report, *, require: Sequence[str] = (), strict: bool = False) -> Comparison:
    """The comparison as first seen. `concluded` finishes it, after any difference has been run again."""
    pairs, notes = _shared(old, new)
    found: dict[Kind, list[Difference]] = {kind: [] for kind in KINDS}
    same, errors = [], []
    for before, after in pairs:
        if is_cut_off(before, old):
            continue
        if is_cut_off(after, new):
            if is_broken(new) and before.outcome in JUDGED:
                found["regressions"].append(stopped(before, after))
            continue
        kind = kind_of(before, after)
        if kind:
            found[kind].append(difference(before, after))
        else:
            same.append(after)
        if kind in (None, "changes"):
            errors += [result for result in (after, before) if result.outcome == "error"][:1]
    return Comparison(
        old,
        new,
        regressions=tuple(found["regressions"]),
        fixes=tuple(found["fixes"]),
        changes=tuple(found["changes"]),
        same=tuple(same),
        notes=(*notes, *surprises(new)),
        refusal=_refusal(old, new, pairs),
        gap=_gap(old, new, pairs, errors, require),
        strict=strict,
    )


def concluded(comparison: Comparison) -> Comparison:
    """With the regressions that the known-failures file accepts moved to the changes, and the rest grouped."""
    listed = {each.id for each in comparison.regressions if each.new.outcome == "known"}
    accepted = [
        replace(each, accepted=True, what=f"{each.what}; accepted as a known failure")
        for each in comparison.regressions
        if each.id in listed or each.cause in listed
    ]
    ids = {each.id for each in accepted}
    following = [replace(each, accepted=each.cause in listed) for each in comparison.changes]
    return replace(
        comparison,
        regressions=under_one_cause(each for each in comparison.regressions if each.id not in ids),
        fixes=under_one_cause(comparison.fixes),
        changes=under_one_cause([*accepted, *following]),
    )


def narrowed(reports: Sequence[Report], wanted: Callable[[Result], bool]) -> list[Report]:
    """The reports as runs of a selection would have made them: with whatever failed that the selection builds on."""
    chosen = [result for report in reports for result in report.results if wanted(result)]
    places = {(result.model, result.route) for result in chosen}
    ids = {name for result in chosen for name in (result.id, result.cause)}
    ids |= {
        result.id
        for report in reports
        for result in report.results
        if result.suite == "control" and ending(result) in FAILING and (result.model, result.route) in places
    }
    return [replace(report, results=tuple(each for each in report.results if each.id in ids)) for report in reports]


def is_cut_off(result: Result, report: Report) -> bool:
    """Whether the run had ended before this case could be judged."""
    return result.outcome == "error" and bool(report.partial or report.obstacle)


def is_broken(report: Report) -> bool:
    """Whether the run stopped through the engine's fault. A server that a request took down is then unreachable."""
    if not report.obstacle or report.partial:
        return False
    went_down = report.obstacle.kind == "unreachable" and any(ending(each) == "crash" for each in report.results)
    return went_down or report.obstacle.kind in _BROKEN


def _shared(old: Report, new: Report) -> tuple[list[Pair], list[str]]:
    """The pairs of results that can be compared, and a sentence for each kind that cannot."""
    befores, afters = ({result.id: result for result in report.results} for report in (old, new))
    if old.sayback == new.sayback:
        befores, afters = befores | _implied(old, befores, afters), afters | _implied(new, afters, befores)
    left: dict[str, list[Result]] = defaultdict(list)
    left["in OLD alone"] = [result for name, result in befores.items() if name not in afters]
    pairs = []
    for name, after in afters.items():
        if why := _why_not_comparable(befores.get(name), after, old, new):
            left[why].append(after)
        else:
            pairs.append((befores[name], after))
    excluded = {result.id for results in left.values() for result in results}
    comparable = []
    for before, after in pairs:
        if before.cause in excluded or after.cause in excluded:
            left["whose prerequisite is not compared"].append(after)
        else:
            comparable.append((before, after))
    notes = [f"Not compared: {_counted(results)} {why}." for why, results in left.items() if results]
    if old.sayback != new.sayback:
        notes.insert(0, f"The reports were made by different versions of sayback: {old.sayback} and {new.sayback}.")
    return comparable, notes


def _why_not_comparable(before: Result | None, after: Result, old: Report, new: Report) -> str:
    if before is None:
        return "in NEW alone"
    fingerprints = {report.fixtures[after.model] for report in (old, new) if after.model in report.fixtures}
    if len(fingerprints) > 1:
        return "made with different fixture files"
    if after.revision != before.revision:
        return "of a check that was revised in between"
    return ""


def _implied(report: Report, own: Mapping[str, Result], other: Mapping[str, Result]) -> dict[str, Result]:
    """A prerequisite that was not selected is in a report only if it failed. What was judged after it shows a pass."""
    judged = [result for result in own.values() if result.outcome in JUDGED]
    passed = {other[result.id].cause for result in judged if result.id in other}
    places = {(each.model, each.route) for each in judged if each.suite != "control" and each.model in report.fixtures}
    implied = {}
    for name, result in other.items():
        if name in own or ending(result) not in FAILING:
            continue
        if name in passed or (result.suite == "control" and (result.model, result.route) in places):
            implied[name] = result.as_pass()
    return implied


def _refusal(old: Report, new: Report, pairs: Sequence[Pair]) -> str:
    for name, report in (("OLD", old), ("NEW", new)):
        if report.partial:
            return f"{name}'s run was interrupted, so its report is partial"
    if old.obstacle and not any(result.outcome in JUDGED for result in old.results):
        return f"OLD cannot be judged: {old.obstacle.message}"
    if new.obstacle and not is_broken(new):
        return f"NEW cannot be judged: {new.obstacle.message}"
    if only_controls_failed(old):
        return "OLD cannot be judged: it fails its controls"
    if not any(before.outcome in JUDGED or after.outcome in JUDGED for before, after in pairs):
        why = next((f": {after.message}" for _, after in pairs if after.message), "")
        return f"OLD and NEW have no judged check in common{why}"
    return ""


def _gap(old: Report, new: Report, pairs: Sequence[Pair], errors: Sequence[Result], require: Iterable[str]) -> str:
    for name, report in (("OLD", old), ("NEW", new)):
        if report.obstacle:
            return f"{name}'s run stopped early: {report.obstacle.message}"
    if errors:
        return f"{_counted(errors)} ended in an error: {errors[0].message}"
    if only_controls_failed(new):
        return "NEW fails its controls, so nothing else ran"
    both = [after.id for before, after in pairs if before.outcome in JUDGED and after.outcome in JUDGED]
    if not both:
        return "no check has a verdict on both sides"
    for pattern in require:
        if not any(matches(pattern, name) for name in both):
            return f"{pattern} is required, and has no verdict on both sides"
    return ""


def _counted(results: Sequence[Result]) -> str:
    """Such as "12 results (stop, utf8)": by check where there are few, and else by suite."""
    names = sorted({result.check_or_id for result in results})
    if len(names) > _MOST_NAMES:
        names = sorted({result.suite for result in results})
    return f"{plural(len(results), 'result')} ({', '.join(names)})"
