"""Reading what a run or a gate saved."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from sayback.files import read_json
from sayback.policy.comparison import Comparison, Difference, LeftOut, Recorded
from sayback.results.loading import check_result, checked, is_comparison, record_of
from sayback.results.record import Report, Result, TargetInfo


@dataclass(frozen=True)
class _Reports:
    old: Report
    new: Report


@dataclass(frozen=True)
class _Record:
    regressions: tuple[Difference, ...]
    fixes: tuple[Difference, ...]
    changes: tuple[Difference, ...]
    races: tuple[Difference, ...] = ()
    same: tuple[str, ...] = ()
    left_out: dict[LeftOut, tuple[str, ...]] = field(default_factory=dict)
    refusal: str = ""
    gap: str = ""
    strict: bool = False
    reports: _Reports | None = None
    old: TargetInfo = field(default_factory=TargetInfo)
    new: TargetInfo = field(default_factory=TargetInfo)
    fixtures: dict[str, str] = field(default_factory=dict)


def load_record(path: Path) -> Report | Comparison:
    """What a run or a gate saved as JSON."""
    data = read_json(path)
    if not is_comparison(data):
        return checked(record_of(data, Report, path), path)
    comparison = _comparison_of(record_of(data, _Record, path), path)
    if data.get("reports"):
        return comparison
    return replace(comparison, recorded=record_of(data, Recorded, path))


def _comparison_of(record: _Record, path: Path) -> Comparison:
    differences = (*record.regressions, *record.fixes, *record.changes, *record.races)
    reports = record.reports or _Reports(
        Report(record.old, tuple(each.old for each in differences), fixtures=record.fixtures),
        Report(record.new, tuple(each.new for each in differences), fixtures=record.fixtures),
    )
    old, new = checked(reports.old, path), checked(reports.new, path)
    for each in differences:
        check_result(each.old, f"{path}: the difference {each.id!r}: old")
        check_result(each.new, f"{path}: the difference {each.id!r}: new")
    either = {**old.by_id, **new.by_id}

    def left_out(ids: tuple[str, ...]) -> tuple[Result, ...]:
        return tuple(either[name] for name in ids if name in either)

    return Comparison(
        old,
        new,
        regressions=record.regressions,
        fixes=record.fixes,
        changes=record.changes,
        races=record.races,
        same=tuple(_as_compared(old.by_id.get(name), new.by_id[name]) for name in record.same if name in new.by_id),
        left_out={why: left_out(ids) for why, ids in record.left_out.items()},
        refusal=record.refusal,
        gap=record.gap,
        strict=record.strict,
    )


def _as_compared(before: Result | None, after: Result) -> Result:
    if before and before.cause and not before.folded:
        return replace(after, folded=None)
    return after.unfolded()
