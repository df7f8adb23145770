"""A Markdown page of the distinct faults in a grid: one entry for each check that fails anywhere."""

from collections.abc import Iterator

from sayback.matrix.grid import Grid, Row, listed
from sayback.policy.verdict import variant
from sayback.render import gfm
from sayback.render.findings import FIXTURES_HINT, finding_of, script_facts
from sayback.render.markdown import fact_line, reproduction
from sayback.render.shell import portable
from sayback.text import plural

_MOST_GROUPS = 4


def render(grid: Grid) -> str:
    failing = {suite: [row for row in rows if row.failing] for suite, rows in grid.suites().items()}
    count = plural(sum(map(len, failing.values())), "check")
    parts = ["# Faults found", f"{count} failed on at least one of {_targets(grid, range(len(grid.targets)))}."]
    parts.append("\n".join(f"- {gfm.prose(note)}" for note in grid.notes))
    if any(failing.values()):
        parts.append(FIXTURES_HINT)
    for suite, rows in failing.items():
        if rows:
            parts.append(f"## {gfm.prose(suite)}")
        for row in rows:
            parts += _fault(grid, row)
    return "\n\n".join(filter(None, parts)) + "\n"


def _fault(grid: Grid, row: Row) -> Iterator[str]:
    """The example is from the newest failing version of the first engine that fails."""
    failing = [place for place, cell in enumerate(row.cells) if cell.failures]
    passing = [place for place, cell in enumerate(row.cells) if cell.outcome == "pass"]
    place = max(place for place in failing if grid.targets[place].engine == grid.targets[failing[0]].engine)
    symptom = finding_of(row.cells[place].failures).symptoms[0]
    result = symptom.result
    yield f"### {gfm.code(row.name)} ({row.level})"
    yield f"{gfm.prose(row.claim)} {gfm.source(row.source)}".strip()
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
    alike: dict[str, list[int]] = {}
    for place in places:
        alike.setdefault(listed(row.cells[place].failures), []).append(place)
    if not 1 < len(alike) <= _MOST_GROUPS:
        return [f"- fails on: {_targets(grid, places)}"]
    return [f"- fails on: {_targets(grid, group)} ({gfm.prose(variants)})" for variants, group in alike.items()]


def _targets(grid: Grid, places: range | list[int]) -> str:
    return gfm.prose(grid.named(places))
