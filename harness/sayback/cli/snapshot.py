"""`sayback snapshot`."""

import sys
from pathlib import Path
from typing import Any

import click

from sayback.cli.options import TARGETS, selection_options, settings_options, take_settings
from sayback.errors import UsageError
from sayback.files import check_writable


@click.command(epilog=TARGETS)
@click.argument("target", metavar="TARGET_OR_REPORT")
@click.argument("file", type=Path)
@click.option("--snapshot-update", "--update", "update", is_flag=True, help="Write FILE, in place of failing.")
@settings_options(without=("known", "require", "strict", "repeat"))
@selection_options
def snapshot(file: Path, update: bool, **values: Any) -> None:
    """Compare observed behaviour and wire shape with a syrupy snapshot file."""
    from sayback.cli import console
    from sayback.render import terminal
    from sayback.results import snapshots
    from sayback.results.verdict import plural
    from sayback.runner.adopting import snapshot_update
    from sayback.runner.sides import CheckSet, side_of

    if update:
        check_writable(file)
    elif not file.exists():
        raise UsageError(f"{file}: there is no such snapshot file", "Write it with --snapshot-update.")
    stored = snapshots.read_snapshots(file) if file.exists() else {}
    side = side_of(take_settings(values))
    with console.progress(str(side)) as progress:
        fresh = snapshot_update(side, CheckSet(side.settings.suites, **values), stored, progress)
    report, wanted = fresh.report, fresh.wanted
    found = list(snapshots.differences(stored, wanted))
    if update and found:
        snapshots.write_snapshots(file, wanted)
    if not found:
        summary = f"PASS  {report.target}: {plural(fresh.taken, 'snapshot')} as in {file}"
    elif update:
        summary = f"{file}: {plural(len(found), 'snapshot')} {'updated' if stored else 'written'}"
    else:
        summary = f"FAIL  {report.target}: {plural(len(found), 'snapshot')} not as in {file}; --snapshot-update accepts"
    lines = [line for difference in found for line in (*difference, "")] if stored else []
    console.show(terminal.diff([*lines, summary]))
    sys.exit(1 if found and not update else 0)
