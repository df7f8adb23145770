"""The grid as a Markdown page."""

from sayback.matrix.grid import LEGEND, Grid, Row
from sayback.render import gfm


def render(grid: Grid) -> str:
    titles = [gfm.prose(target.title, cell=True) for target in grid.targets]
    notes = "\n".join(f"- {gfm.prose(note)}" for note in grid.notes)
    parts = ["# sayback matrix", grid.summary, notes, "; ".join(f"`{sign}` {meaning}" for _, sign, meaning in LEGEND)]
    for suite, rows in grid.suites().items():
        parts += [f"## {gfm.prose(suite)}", gfm.table(["Check", *titles], map(_cells, rows))]
    return "\n\n".join(filter(None, parts)) + "\n"


def _cells(row: Row) -> list[str]:
    name = gfm.code(row.name, cell=True) + ("" if row.level == "must" else f" ({row.level})")
    return [name, *(f"**{cell.sign}**" if cell.outcome == "fail" else cell.sign for cell in row.cells)]
