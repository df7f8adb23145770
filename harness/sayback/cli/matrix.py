"""`sayback matrix`."""

import shutil
from pathlib import Path
from typing import Any

import click

from sayback.cli.outputs import Formats
from sayback.errors import UsageError

_FORMATS = Formats(
    "sayback.matrix.pages:{}",
    {
        "json": "Save the grid as JSON.",
        "markdown": "Save the grid as Markdown.",
        "html": "Save the grid as one self-contained page, with a filter.",
        "faults": "Save a Markdown page of the checks that fail, each with its reproduction.",
        "causes": "Save a short Markdown page of each engine's faults by cause, the open ones first.",
    },
)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="REPORT...")
@click.option("--suite", "suites", multiple=True, metavar="NAME", help="Show only this suite. Repeatable.")
@click.option("-k", "--filter", "words", multiple=True, metavar="TEXT", help="Show only ids that hold it. Repeatable.")
@click.option(
    "--level",
    "levels",
    multiple=True,
    type=click.Choice(["must", "should", "observed"]),
    help="Show only this level. Repeatable.",
)
@click.option("--target", "targets", multiple=True, metavar="TEXT", help="Show only titles that hold it. Repeatable.")
@click.option("--only", type=click.Choice(["failing", "differing"]), help="Hide the other rows.")
@click.option("--each", is_flag=True, help="Give each case and route a row of its own.")
@_FORMATS.options
def matrix(paths: tuple[Path, ...], **values: Any) -> None:
    """Draw saved reports as a grid of checks against targets.

    A REPORT is a JSON file, or a folder that is searched for them. Reports of one target that cover different checks
    share a column. The exit status is 0 once the grid is drawn, whatever it shows.
    """
    from sayback.matrix import terminal
    from sayback.matrix.columns import columns_of
    from sayback.matrix.grid import Filter, grid_of

    outputs = _FORMATS.take(values)
    files = list({file.resolve(): file for path in paths for file in _files(path)}.values())
    outputs.spare(*files)
    grid = grid_of(columns_of(files), Filter(**values))
    outputs.publish(grid, terminal.render(grid, shutil.get_terminal_size((160, 24)).columns))


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if found := sorted(path.rglob("*.json")):
        return found
    raise UsageError(f"{path}: this folder holds no JSON file")
