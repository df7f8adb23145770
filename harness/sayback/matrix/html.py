"""The grid as one self-contained page, with a filter."""

from sayback.matrix.grid import LEGEND, Grid
from sayback.render.page import page


def render(grid: Grid) -> str:
    return page("matrix.html", grid=grid, legend=LEGEND)
