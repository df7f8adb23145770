"""From two reports to their comparison: how their pairs differ, and whether that is enough for a verdict."""

from collections.abc import Sequence
from dataclasses import replace

from sayback.errors import UsageError
from sayback.policy.comparison import Comparison, Difference, LeftOut, counted
from sayback.policy.gate_rules import (
    KINDS,
    Kind,
    difference,
    kind_of,
    stopped,
    under_one_cause,
    under_prerequisites,
)
from sayback.policy.losses import with_a_lost_flag, with_lost_devices, with_lost_fields, with_lost_libraries
from sayback.policy.measurements import compare_measurements
from sayback.policy.pairing import Pairing, is_broken, is_cut_off, paired
from sayback.policy.verdict import only_controls_failed
from sayback.results.harm import harm_of, is_worse
from sayback.results.record import FAILED, JUDGED, SETUP, Level, Report, Result


def compare(old: Report, new: Report, *, require: Sequence[str] = (), strict: bool = False) -> Comparison:
    """The comparison as first seen. `concluded` finishes it, after any difference has been run again."""
    old, new = contrasted(old, replace(new, selection=replace(new.selection, require=tuple(require))))
    pairing = paired(old, new)
    found: dict[Kind, list[Difference]] = {kind: [] for kind in KINDS}
    same, errors, cut_off = [], [], []
    for before, after in pairing.pairs:
        if is_cut_off(after, new) and is_broken(new) and before.outcome in JUDGED:
            found["regressions"].append(stopped(before, after))
        elif is_cut_off(before, old) or is_cut_off(after, new):
            cut_off.append(after)
        elif kind := kind_of(before, after):
            found[kind].append(difference(before, after))
            errors += _errors(after, before) if kind == "changes" else []
        else:
            same.append(after)
            errors += _errors(after, before)
    left_out = {**pairing.left_out, LeftOut.CUT_OFF: tuple(cut_off)}
    return Comparison(
        old,
        new,
        regressions=under_prerequisites(found["regressions"]),
        fixes=under_prerequisites(found["fixes"]),
        changes=under_prerequisites(found["changes"]),
        same=tuple(same),
        left_out={why: results for why, results in left_out.items() if results},
        refusal=_refusal(old, new, pairing),
        gap=_gap(old, new, pairing, errors) or (_strict_gap(pairing) if strict else ""),
        strict=strict,
    )


def contrasted(old: Report, new: Report) -> tuple[Report, Report]:
    """The reports with the failures that only show when NEW is held against OLD. Doing it twice changes nothing."""
    old, new = with_lost_libraries(*with_lost_devices(*compare_measurements(old, new)))
    return old, with_a_lost_flag(old, with_lost_fields(old, new))


def concluded(comparison: Comparison) -> Comparison:
    """With the regressions that the known-failures file accepts moved to the changes, and the rest grouped."""
    regressions = under_prerequisites(comparison.regressions)
    listed = {each.id: each.new for each in regressions if each.new.is_listed}
    blocking, excused = [], []
    for each in regressions:
        follows_a_listed_one = each.cause in listed and not _does_more_harm(each.new, listed[each.cause])
        if each.id not in listed and not follows_a_listed_one:
            blocking.append(each)
        elif _is_worse_than_its_entry_knows(each):
            excused.append(replace(each, what=f"{each.what}; excused by a known failure that names no harm"))
        else:
            excused.append(replace(each, accepted=True, what=f"{each.what}; accepted as a known failure"))
    following = [replace(each, accepted=each.cause in listed) for each in comparison.changes]
    return replace(
        comparison,
        regressions=under_one_cause(blocking),
        fixes=under_one_cause(under_prerequisites(comparison.fixes)),
        changes=under_one_cause([*excused, *following]),
    )


def _does_more_harm(result: Result, cause: Result) -> bool:
    return result.outcome in FAILED and (cause.outcome not in FAILED or is_worse(harm_of(result), harm_of(cause)))


def _is_worse_than_its_entry_knows(found: Difference) -> bool:
    """The entry may have been written for OLD's failure. So this stays a change, which --strict does not let by."""
    return found.old.outcome in FAILED and found.new.outcome == "known" and found.new.any_harm


def _errors(after: Result, before: Result) -> list[Result]:
    """The first of them that is an error. One behind a failed prerequisite is no fault of the run's."""
    return [result for result in (after, before) if result.outcome == "error" and not result.cause][:1]


def _refusal(old: Report, new: Report, pairing: Pairing) -> str:
    for name, report in (("OLD", old), ("NEW", new)):
        if report.partial:
            return f"{name}'s run was interrupted, so its report is partial"
    if old.obstacle and not any(result.outcome in JUDGED for result in old.results):
        return f"OLD cannot be judged: {old.obstacle.message}"
    if new.obstacle and not is_broken(new):
        return f"NEW cannot be judged: {new.obstacle.message}"
    if only_controls_failed(old):
        return "OLD cannot be judged: it fails its controls"
    return _nothing_in_common(old, new, pairing)


def _nothing_in_common(old: Report, new: Report, pairing: Pairing) -> str:
    if any(before.outcome in JUDGED or after.outcome in JUDGED for before, after in pairing.pairs):
        return ""
    unjudged = [each for each in (*new.results, *old.results) if each.outcome not in JUDGED and each.message]
    why = f": {max(unjudged, key=lambda each: each.applies).message}" if unjudged else ""
    return _other_fixtures(pairing) or f"OLD and NEW have no judged check in common{why}"


def _gap(old: Report, new: Report, pairing: Pairing, errors: Sequence[Result]) -> str:
    for name, report in (("OLD", old), ("NEW", new)):
        if report.obstacle:
            return f"{name}'s run stopped early: {report.obstacle.message}"
    if (shard := old.selection.shard) and shard.owes_the_rest and not new.selection.shard:
        return f"OLD's report is only {shard}"
    if errors:
        return f"{counted(errors)} ended in an error: {errors[0].message}"
    if only_controls_failed(new):
        return "NEW fails its controls, so nothing else was judged"
    return _other_fixtures(pairing)


def _strict_gap(pairing: Pairing) -> str:
    for why in (LeftOut.NEW_ALONE, LeftOut.OLD_ALONE, LeftOut.NOT_SERVED):
        if results := pairing.left_out.get(why):
            return f"with --strict both sides need the same results, and there are {counted(results)} {why.value}"
    return ""


def _other_fixtures(pairing: Pairing) -> str:
    names = sorted({f"{result.model}.gguf" for result in pairing.left_out.get(LeftOut.OTHER_FIXTURE, ())})
    return f"OLD and NEW were judged with different files for {', '.join(names)}" if names else ""


def new_side_of(gate: Comparison) -> Report:
    """NEW's run, without what holding it against OLD made of it."""
    if gate.recorded:
        raise UsageError("this gate was saved by the first release, without its runs", "Save a run as the baseline.")
    results = []
    for result in gate.new.results:
        if result.suite == SETUP:
            continue
        if result.fields and result.outcome in FAILED and result.values:
            result = replace(result.as_pass(), level="observed", observed=result.values[0])
        if result.measured and not result.is_unserved:
            level: Level = "observed" if result.measures("cost", "reply") else "must"
            result = replace(result.as_pass(), level=level, observed="measured", measured=result.measured)
        results.append(result)
    return replace(gate.new, results=tuple(results))
