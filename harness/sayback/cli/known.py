"""`sayback known`."""

import sys
from difflib import unified_diff
from pathlib import Path
from typing import Any

import click

from sayback.cli.options import TARGETS, selection_options, settings_options, take_settings
from sayback.errors import UsageError
from sayback.files import check_writable, read_text, write_atomically


@click.command(epilog=TARGETS)
@click.argument("target", metavar="TARGET_OR_REPORT")
@click.argument("file", type=Path, required=False)
@click.option("--known", "named", type=Path, metavar="FILE", help="Another way to give FILE.")
@click.option("--pin", "pins", multiple=True, metavar="ID", help="Require what this check observes now. Repeatable.")
@click.option("--reason", default="", metavar="TEXT", help="The reason for new entries. Default: what was seen.")
@click.option("--link", default="", metavar="URL", help="The link for new entries.")
@click.option("--versions", multiple=True, metavar="RANGE", help="The versions for which new entries hold.")
@click.option("--dry-run", is_flag=True, help="Show the changes and write nothing. Exit 1 if there are any.")
@settings_options(without=("known", "require", "strict"))
@selection_options
@click.option(
    "-n",
    "workers",
    default="",
    metavar="WORKERS",
    help="Share the checks among this many workers, or `auto`. 0 runs one engine at a time.",
)
def known(file: Path | None, named: Path | None, pins: tuple[str, ...], dry_run: bool, **values: Any) -> None:
    """Write or update a known-failures file from a run or a saved report.

    New failures are added, and entries that pass or match nothing are removed. Your reasons and comments stay.
    FILE is known-failures.toml by default.
    """
    from sayback.cli import console
    from sayback.known.editing import rewritten
    from sayback.known.entries import Entry, load_known
    from sayback.known.versions import check_version
    from sayback.render import terminal
    from sayback.runner.adopting import known_update
    from sayback.runner.sides import CheckSet, side_of
    from sayback.text import encodable

    if file and named:
        raise UsageError("give the file once, as FILE or with --known")
    path = file or named or Path("known-failures.toml")
    check_writable(path)
    before, entries = (read_text(path), load_known(path)) if path.exists() else ("", load_known(""))
    versions = tuple(check_version(version, "--versions") for version in values.pop("versions"))
    wording = Entry("", (), "", encodable(values.pop("reason").strip()), encodable(values.pop("link")), versions)
    side = side_of(take_settings(values))
    with console.progress(str(side)) as progress:
        found = known_update(side, CheckSet(side.settings.suites, **values), entries, pins, wording, progress)
    after = before
    if found.update.revised or found.update.added or not path.exists():
        after = rewritten(before, entries, found.update)
    lines = []
    if before or dry_run:
        lines += list(unified_diff(before.splitlines(), after.splitlines(), lineterm=""))[2:]
    if after == before:
        lines.append(f"{path}: up to date")
    elif dry_run:
        lines.append(f"{path}: {found.update} (not written)")
    else:
        _write(path, after)
        lines.append(f"{path}: {found.update}")
    lines += [f"The pin on {check} does not hold. `--pin {check}` renews it." for check in found.broken_pins]
    console.show(terminal.diff(lines))
    sys.exit(1 if found.broken_pins or (dry_run and after != before) else 0)


def _write(path: Path, text: str) -> None:
    """With the line ends that the file has."""
    if path.exists() and b"\r\n" in path.read_bytes():
        text = text.replace("\n", "\r\n")
    write_atomically(path, text)
