"""`sayback snapshot`."""

import sys
from pathlib import Path
from typing import Any

import click

from sayback.cli.options import TARGETS, selection_options, settings_options, take_settings
from sayback.errors import NoVerdict, UsageError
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
    from sayback.runner.run import catalogue
    from sayback.runner.sides import Choice, side_of

    if update:
        check_writable(file)
    elif not file.exists():
        raise UsageError(f"{file}: there is no such snapshot file", "Write it with --snapshot-update.")
    stored = snapshots.read_snapshots(file) if file.exists() else {}
    side = side_of(take_settings(values))
    choice = Choice(side.settings.suites, **values)
    chosen = catalogue(side.settings, keyword=choice.keyword, checks=choice.checks)
    ids = [case.id for case in chosen if case.level == "observed"]
    with console.progress(str(side)) as progress:
        report = choice.whole_report(side, progress, None if side.saved else ids)
    if not any(result.outcome == "pass" and (result.pinned or result.level == "observed") for result in report.results):
        raise NoVerdict("nothing was observed", "`sayback list` shows the `observed` checks.")
    existing, in_scope = {case.id for case in choice.cases(report)}, choice.scope(report)
    fresh = snapshots.taken(report, set(ids))
    wanted = snapshots.merged(stored, fresh, lambda name: name not in existing and in_scope(name.partition("/")[0]))
    found = list(snapshots.differences(stored, wanted))
    if update and found:
        snapshots.write_snapshots(file, wanted)
    if not found:
        summary = f"PASS  {report.target}: {plural(len(fresh), 'snapshot')} as in {file}"
    elif update:
        summary = f"{file}: {plural(len(found), 'snapshot')} {'updated' if stored else 'written'}"
    else:
        summary = f"FAIL  {report.target}: {plural(len(found), 'snapshot')} not as in {file}; --snapshot-update accepts"
    console.show(terminal.diff([*(line for lines in found if stored for line in (*lines, "")), summary]))
    sys.exit(int(bool(found) and not update))
