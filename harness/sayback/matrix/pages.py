"""The pages that a grid is saved as. Each function has the name of its option."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sayback.matrix.grid import LEGEND, Grid, Row, listed
from sayback.policy.verdict import variant
from sayback.render import gfm
from sayback.render.findings import (
    FIXTURES_HINT,
    Cause,
    Finding,
    causes_of,
    finding_of,
    grouped_by,
    script_facts,
    urgency,
)
from sayback.render.html import page
from sayback.render.markdown import fact_line, reproduction
from sayback.render.shell import portable
from sayback.results.record import JUDGED
from sayback.text import clipped, plural, some

_MOST_GROUPS, _MOST_CHECKS, _LONGEST_GIST = 4, 3, 180


def html(grid: Grid) -> str:
    """One self-contained page, with a filter."""
    return page("matrix.html", grid=grid, legend=LEGEND)


def markdown(grid: Grid) -> str:
    """A table for each suite."""
    titles = [gfm.prose(target.title, cell=True) for target in grid.targets]
    notes = gfm.notes(grid.notes)
    parts = ["# sayback matrix", grid.summary, notes, "; ".join(f"`{sign}` {meaning}" for _, sign, meaning in LEGEND)]
    for suite, rows in grid.suites().items():
        parts += [f"## {gfm.prose(suite)}", gfm.table(["Check", *titles], map(_row_cells, rows))]
    return gfm.page(parts)


def _row_cells(row: Row) -> list[str]:
    name = gfm.code(row.name, cell=True) + ("" if row.level == "must" else f" ({row.level})")
    return [name, *(f"**{cell.sign}**" if cell.outcome == "fail" else cell.sign for cell in row.cells)]


def faults(grid: Grid) -> str:
    """The distinct faults: one entry for each check that fails anywhere."""
    failing = replace(grid, rows=tuple(row for row in grid.rows if row.failing))
    count = plural(len(failing.rows), "check")
    parts = ["# Faults found", f"{count} failed on at least one of {_targets(grid, range(len(grid.targets)))}."]
    parts.append(gfm.notes(grid.notes))
    if failing.rows:
        parts.append(FIXTURES_HINT)
    for suite, rows in failing.suites().items():
        parts.append(f"## {gfm.prose(suite)}")
        for row in rows:
            parts += _fault(grid, row)
    return gfm.page(parts)


def _fault(grid: Grid, row: Row) -> Iterator[str]:
    """The example is from the newest failing version of the first engine that fails."""
    failing = [place for place, cell in enumerate(row.cells) if cell.failures]
    passing = [place for place, cell in enumerate(row.cells) if cell.outcome == "pass"]
    place = max(place for place in failing if grid.targets[place].engine == grid.targets[failing[0]].engine)
    symptom = finding_of(row.cells[place].failures).symptoms[0]
    result = symptom.result
    yield f"### {gfm.code(row.name)} ({row.level})"
    yield gfm.claim(row.claim, row.source)
    lines = _failing(grid, row, failing)
    if passing:
        lines.append(f"- passes on: {_targets(grid, passing)}")
    lines += [f"- example: {_targets(grid, [place])}, {gfm.code(variant(result) or result.id)}"]
    lines += [f"  {fact_line(fact)}" for fact in (*script_facts(result), *symptom.facts)]
    yield "\n".join(lines)
    if result.repro:
        yield gfm.folded("Reproduce", *reproduction(portable(result.launch), portable(result.repro)))


def _failing(grid: Grid, row: Row, places: list[int]) -> list[str]:
    """Targets that fail on different cases or routes have different faults, unless there are too many to tell."""
    alike = grouped_by(lambda place: listed(row.cells[place].failures), places)
    if not 1 < len(alike) <= _MOST_GROUPS:
        return [f"- fails on: {_targets(grid, places)}"]
    return [f"- fails on: {_targets(grid, group)} ({gfm.prose(variants)})" for variants, group in alike.items()]


def _targets(grid: Grid, places: Sequence[int]) -> str:
    return gfm.prose(grid.named(places))


def causes(grid: Grid) -> str:
    """Each engine's faults by cause, with those that its newest version still has first."""
    engines = grouped_by(lambda place: grid.targets[place].series[1], range(len(grid.targets)))
    parts = ["# Faults by cause", "Each row is one cause, the most harmful first. A check's id says what it claims."]
    parts.append(gfm.notes(grid.notes))
    for title, is_open in (("Open in the newest version that was judged", True), ("No longer seen", False)):
        tables = [part for places in engines.values() for part in _engine(grid, places, is_open)]
        if tables:
            parts += [f"## {title}", *tables]
    return gfm.page(parts)


def _engine(grid: Grid, places: Sequence[int], is_open: bool) -> Iterator[str]:
    # Findings that look alike, and began or ended in different versions, have different causes.
    histories: dict[tuple[int, ...], list[Finding]] = {}
    for row in grid.rows:
        failed = tuple(place for place in places if row.cells[place].failures)
        if failed and (failed[-1] == _last_judged(row, places)) == is_open:
            histories.setdefault(failed, []).append(finding_of(row.cells[failed[-1]].failures))
    found = [(cause, failed) for failed, findings in histories.items() for cause in causes_of(findings)]
    found.sort(key=lambda pair: urgency(pair[0].first))
    if found:
        yield f"### {gfm.prose(grid.targets[places[-1]].title)}"
        rows = [_cause_cells(cause, grid.named(failed)) for cause, failed in found]
        yield gfm.table(["Harm", "Check", "What happens", "Fails on"], rows)


def _last_judged(row: Row, places: Sequence[int]) -> int:
    return max(place for place in places if any(each.outcome in JUDGED for each in row.cells[place].results))


def _cause_cells(cause: Cause, targets: str) -> list[str]:
    checks = some([gfm.code(finding.check, cell=True) for finding in cause.findings], _MOST_CHECKS)
    return [cause.harm, checks, gfm.code(clipped(cause.gist, _LONGEST_GIST), cell=True), gfm.prose(targets, cell=True)]
