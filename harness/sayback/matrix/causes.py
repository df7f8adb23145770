"""A short Markdown page of each engine's faults by cause, with those that its newest version still has first."""

from collections.abc import Iterator, Sequence

from sayback.matrix.grid import Grid, Row
from sayback.render import gfm
from sayback.render.causes import Cause, causes_of, urgency
from sayback.render.findings import Finding, finding_of
from sayback.results.record import JUDGED
from sayback.text import clipped, some

_MOST_CHECKS, _LONGEST_GIST = 3, 180


def render(grid: Grid) -> str:
    engines: dict[str, list[int]] = {}
    for place, target in enumerate(grid.targets):
        engines.setdefault(target.series[1], []).append(place)
    parts = ["# Faults by cause", "Each row is one cause, the most harmful first. A check's id says what it claims."]
    parts.append("\n".join(f"- {gfm.prose(note)}" for note in grid.notes))
    for title, is_open in (("Open in the newest version that was judged", True), ("No longer seen", False)):
        tables = [part for places in engines.values() for part in _engine(grid, places, is_open)]
        parts += [f"## {title}", *tables] if tables else []
    return "\n\n".join(filter(None, parts)) + "\n"


def _engine(grid: Grid, places: Sequence[int], is_open: bool) -> Iterator[str]:
    # Findings that look alike, and began or ended in different versions, have different causes.
    histories: dict[tuple[int, ...], list[Finding]] = {}
    for row in grid.rows:
        failed = tuple(place for place in places if row.cells[place].failures)
        if failed and (failed[-1] == _last_judged(row, places)) == is_open:
            histories.setdefault(failed, []).append(finding_of(row.cells[failed[-1]].failures))
    causes = [(cause, failed) for failed, findings in histories.items() for cause in causes_of(findings)]
    causes.sort(key=lambda pair: urgency(pair[0].first))
    if causes:
        yield f"### {gfm.prose(grid.targets[places[-1]].title)}"
        rows = [_cells(cause, grid.named(failed)) for cause, failed in causes]
        yield gfm.table(["Harm", "Check", "What happens", "Fails on"], rows)


def _last_judged(row: Row, places: Sequence[int]) -> int:
    return max(place for place in places if any(each.outcome in JUDGED for each in row.cells[place].results))


def _cells(cause: Cause, targets: str) -> list[str]:
    checks = some([gfm.code(finding.check, cell=True) for finding in cause.findings], _MOST_CHECKS)
    return [cause.harm, checks, gfm.code(clipped(cause.gist, _LONGEST_GIST), cell=True), gfm.prose(targets, cell=True)]
