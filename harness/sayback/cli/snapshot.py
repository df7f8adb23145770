"""`sayback snapshot`."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from sayback.cli.help import GroupedOptions
from sayback.cli.options import TARGETS, selection_options, settings_options, take_settings
from sayback.errors import UsageError
from sayback.files import check_writable


@click.command(cls=GroupedOptions, epilog=TARGETS)
@click.argument("target", metavar="TARGET_OR_REPORT")
@click.argument("file", type=Path)
@click.option("--snapshot-update", "--update", "update", is_flag=True, help="Write FILE, in place of failing.")
@settings_options(without=("known", "require", "strict", "repeat"))
@selection_options
def snapshot(file: Path, update: bool, **values: Any) -> None:
    """Compare observed behaviour and wire shape with a syrupy snapshot file."""
    from sayback.cli import console
    from sayback.policy import snapshots
    from sayback.render import terminal
    from sayback.runner.adopting import snapshot_update
    from sayback.runner.run import Runner
    from sayback.runner.sides import selection_of, side_of
    from sayback.text import plural

    if update:
        check_writable(file)
    elif not file.exists():
        raise UsageError(f"{file}: there is no such snapshot file", "Write it with --snapshot-update.")
    stored, editions = snapshots.read_snapshots(file)
    side = side_of(take_settings(values))
    with console.progress(str(side)) as progress:
        fresh = snapshot_update(side, selection_of([side], **values), stored, editions, Runner(progress=progress))
    differing = snapshots.differences(stored, fresh.wanted)
    if update:
        if differing or fresh.editions != editions:
            snapshots.write_snapshots(file, fresh.wanted, fresh.editions)
        summary = [f"{file}: {plural(len(differing), 'snapshot')} {'updated' if stored else 'written'}"]
        console.show(terminal.diff([*(_lines(differing) if stored else []), *summary]))
        return
    failing = {name: lines for name, lines in differing.items() if name not in fresh.pending}
    newer = {name: lines for name, lines in differing.items() if name in fresh.pending}
    lines = _lines(failing)
    if newer:
        command = shlex.join(["sayback", "snapshot", side.target.name, str(file), "--update"])
        lines += _lines(newer)
        lines.append(f"Newer than {file}, and not counted: {plural(len(newer), 'snapshot')}. `{command}` adopts them.")
    target = fresh.report.target
    if failing:
        lines.append(f"FAIL  {target}: {plural(len(failing), 'snapshot')} not as in {file}; --snapshot-update accepts")
    else:
        alike = fresh.taken - len(newer.keys() & fresh.wanted.keys())
        lines.append(f"PASS  {target}: {plural(alike, 'snapshot')} as in {file}")
    console.show(terminal.diff(lines))
    sys.exit(1 if failing else 0)


def _lines(differences: Mapping[str, list[str]]) -> list[str]:
    return [line for lines in differences.values() for line in (*lines, "")]
