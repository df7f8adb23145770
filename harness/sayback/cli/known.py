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
@click.option("-n", "workers", default="", metavar="WORKERS", help="Run in parallel, as with pytest-xdist.")
def known(file: Path | None, named: Path | None, pins: tuple[str, ...], dry_run: bool, **values: Any) -> None:
    """Write or update a known-failures file from a run or a saved report.

    New failures are added, and entries that pass or match nothing are removed. Your reasons and comments stay.
    FILE is known-failures.toml by default.
    """
    from sayback.cli import console
    from sayback.known.editing import rewritten
    from sayback.known.entries import Entry, load_known
    from sayback.known.update import update_for
    from sayback.known.versions import check_version
    from sayback.render import terminal
    from sayback.results.verdict import findings
    from sayback.runner.sides import Choice, ids_named, side_of
    from sayback.text import encodable

    if file and named:
        raise UsageError("give the file once, as FILE or with --known")
    path = file or named or Path("known-failures.toml")
    check_writable(path)
    before, entries = (read_text(path), load_known(path)) if path.exists() else ("", load_known(""))
    versions = tuple(check_version(version, "--versions") for version in values.pop("versions"))
    wording = Entry("", (), "", encodable(values.pop("reason").strip()), encodable(values.pop("link")), versions)
    side = side_of(take_settings(values))
    choice = Choice(side.settings.suites, **values)
    ids_named(
        pins,
        [case for case in choice.cases(*filter(None, [side.saved])) if case.level == "observed"],
        "`observed` check",
    )
    with console.progress(str(side)) as progress:
        report = choice.whole_report(side, progress)
    seen = [result for result in report.results if result.level == "observed" and result.outcome == "pass"]
    pinned = ids_named(pins, seen, "observed value in this run for")
    update = update_for(entries, report, choice.cases(report), choice.scope(report), pins=set(pinned), wording=wording)
    after = rewritten(before, entries, update) if update.revised or update.added or not path.exists() else before
    if not dry_run and after != before:
        windows = path.exists() and b"\r\n" in path.read_bytes()
        write_atomically(path, after.replace("\n", "\r\n") if windows else after)
    removed = sum(not entry.patterns for entry in update.revised.values())
    counts = f"{len(update.added)} added, {len(update.revised) - removed} narrowed, {removed} removed"
    summary = f"{path}: up to date" if after == before else f"{path}: {counts}{' (not written)' * dry_run}"
    changes = list(unified_diff(before.splitlines(), after.splitlines(), lineterm=""))[2:]
    judged = entries.applied(report).results
    broken = findings(each for each in judged if each.pinned and each.outcome == "fail" and each.id not in pinned)
    advice = [f"The pin on {group[0].check} does not hold. `--pin {group[0].check}` renews it." for group in broken]
    console.show(terminal.diff([*(changes if before or dry_run else ()), summary, *advice]))
    sys.exit(int(bool(broken) or (dry_run and after != before)))
