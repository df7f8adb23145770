"""From saved reports to the targets of a grid: the parts of a run joined, each with a title that tells it apart."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sayback.render.findings import at_fault
from sayback.render.shell import portable
from sayback.results.loading import load_report
from sayback.results.merging import identity, merged, mismatch
from sayback.results.record import Evidence, Report, Result, TargetInfo


@dataclass(frozen=True)
class Column:
    title: str
    engine: str
    report: Report

    @property
    def series(self) -> tuple[str, str]:
        """What its versions share: the engine, and the rest of the title."""
        version = self.report.target.version
        number = version.partition(" ")[0]  # a label has no room for a remark such as "(xllamacpp-2026.10.11549)"
        return self.engine, self.title.replace(version, "").replace(number, "")


@dataclass
class _RunParts:
    path: Path
    parts: list[Report] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)


def columns_of(paths: Iterable[Path]) -> list[Column]:
    """Engines come in the order given, and each engine's versions from the oldest to the newest."""
    runs = _runs(paths)
    reports = [merged(run.parts) for run in runs]
    titles = _titles([_names(report.target, run.path) for report, run in zip(reports, runs, strict=True)])
    columns = [Column(title, _engine(report.target), report) for title, report in zip(titles, reports, strict=True)]
    names = dict.fromkeys(name for column in columns for name in (column.engine, column.series))
    place = {name: number for number, name in enumerate(names)}
    return sorted(columns, key=lambda each: (place[each.engine], place[each.series], _numbers(each.report.target)))


def _runs(paths: Iterable[Path]) -> list[_RunParts]:
    """A report that mostly repeats its target's results is another run, as of a server before and after a change."""
    runs: list[_RunParts] = []
    latest: dict[tuple[str, str], _RunParts] = {}
    for path in paths:
        report = _slim(load_report(path))
        ids = {result.id for result in report.results if result.suite != "control"}
        key = (identity(report.target), report.target.version)
        run = latest.get(key)
        if not run or mismatch(run.parts[0], report) or 2 * len(ids & run.ids) > min(len(ids), len(run.ids)):
            runs.append(run := _RunParts(path))
            latest[key] = run
        run.parts.append(report)
        run.ids |= ids
    return runs


def _slim(report: Report) -> Report:
    """Without what no grid shows, which is most of a report's size."""

    def slim(result: Result) -> Result:
        if not result.evidence and not result.log:
            return result
        return replace(result, log="", evidence=(Evidence(script=at_fault(result).script),))

    return replace(report, results=tuple(map(slim, report.results)))


def _engine(target: TargetInfo) -> str:
    return target.name if "://" in target.name.partition(" ")[0] else re.split("[:@]", target.name)[0]


def _names(target: TargetInfo, path: Path) -> list[str]:
    """Ever longer names for a target."""
    short = target.label or f"{_engine(target)} {target.version}".strip() or path.stem
    if target.label:
        fuller = f"{short} {target.version}".strip()
    else:
        flags = portable(target.name.removeprefix(_engine(target)).lstrip(":")).partition(" ")[2]
        fuller = f"{short} {flags}".strip()
    return [short, fuller, f"{short} ({path.stem})", f"{short} ({path})"]


def _titles(choices: Sequence[Sequence[str]]) -> list[str]:
    """For each target, its shortest name that no other shares."""
    counts = Counter(pair for names in choices for pair in enumerate(names))
    return [
        next((pair[1] for pair in enumerate(names) if counts[pair] == 1), f"{names[0]} ({number})")
        for number, names in enumerate(choices, 1)
    ]


def _numbers(target: TargetInfo) -> list[int]:
    version = re.match(r"\D{0,8}(\d{1,9}(?:\.\d{1,9})*)(?![\da-f])", target.version)
    return [int(part) for part in version[1].split(".")] if version else []
