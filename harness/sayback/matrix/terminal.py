"""The grid for the terminal."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from sayback.matrix.grid import LEGEND, Grid
from sayback.text import visible

_STYLES = {"pass": "green", "fail": "bold red", "known": "yellow", "error": "bold yellow", "value": "cyan"}


def render(grid: Grid, width: int) -> Iterator[Text]:
    """Targets go by number where their titles do not fit. Signs come before names, which may then wrap freely."""
    titles = [visible(target.title) for target in grid.targets]
    longest = max((cell_len(row.id) for row in grid.rows), default=0)
    heads = titles
    if sum(cell_len(title) + 2 for title in titles) + min(longest, 60) > width:
        heads = [str(number) for number in range(1, len(titles) + 1)]
        yield from (Text(f"{head:>3} {title}") for head, title in zip(heads, titles, strict=True))
        yield Text()
    yield from _table(grid, heads, gap="  " if heads is titles else " ")
    used = {cell.outcome for row in grid.rows for cell in row.cells}
    yield Text("\n" + "   ".join(f"{sign} {meaning}" for outcome, sign, meaning in LEGEND if outcome in used), "dim")
    yield from (Text(visible(note), "yellow") for note in grid.notes)
    yield Text(grid.summary)


def _table(grid: Grid, heads: list[str], gap: str) -> Iterator[Text]:
    widths = [max([cell_len(head), *(len(row.cells[n].sign) for row in grid.rows)]) for n, head in enumerate(heads)]
    if grid.rows:
        padded = (head + " " * (room - cell_len(head)) for head, room in zip(heads, widths, strict=True))
        yield Text(gap.join(padded).rstrip(), "bold")
    for row in grid.rows:
        signs = [
            (cell.sign.ljust(room) + gap, _STYLES.get(cell.outcome, "dim"))
            for cell, room in zip(row.cells, widths, strict=True)
        ]
        yield Text.assemble(*signs, visible(row.id), ("" if row.level == "must" else f" ({row.level})", "dim"))
