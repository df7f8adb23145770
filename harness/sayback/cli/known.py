"""`sayback known`."""

import sys
from difflib import unified_diff
from pathlib import Path
from typing import Any

import click

from sayback.cli.help import GroupedOptions
from sayback.cli.options import TARGETS, selection_options, settings_options, take_settings, workers_option
from sayback.errors import UsageError
from sayback.files import check_writable, read_text, write_like


@click.command(cls=GroupedOptions, epilog=TARGETS)
@click.argument("target", metavar="TARGET_OR_REPORT")
@click.argument("file", type=Path, required=False)
@click.option("--known", "named", type=Path, metavar="FILE", help="Another way to give FILE.")
@click.option("--pin", "pins", multiple=True, metavar="ID", help="Require what this check observes now. Repeatable.")
@click.option("--reason", default="", metavar="TEXT", help="The reason for new entries. Default: what was seen.")
@click.option("--link", default="", metavar="URL", help="The link for new entries.")
@click.option("--versions", multiple=True, metavar="RANGE", help="The versions for which new entries hold.")
@click.option("--dry-run", is_flag=True, help="Show the changes and write nothing. Exit 1 if the file is wrong.")
@settings_options(without=("known", "require", "strict"))
@selection_options
@workers_option
def known(
    file: Path | None, named: Path | None, pins: tuple[str, ...], dry_run: bool, workers: str, **values: Any
) -> None:
    """Write or update a known-failures file from a run, a saved report or a saved gate.

    New failures are added, entries that pass or match nothing are removed, and newer checks are adopted. Your reasons
    and comments stay. From a gate's JSON, only its regressions are added. By default FILE is `known` in sayback.toml,
    or else known-failures.toml.
    """
    from sayback.cli import console
    from sayback.policy.known import Entry, check_version, load_known
    from sayback.policy.known_text import rewritten
    from sayback.render import terminal
    from sayback.runner.adopting import UpdateOptions, known_update, side_or_gate
    from sayback.runner.run import Runner
    from sayback.runner.sides import selection_of
    from sayback.text import encodable

    path = _file_to_write(file, named, values["config"])
    before = read_text(path) if path.exists() else ""
    entries = load_known(path if before.strip() else "")
    versions = tuple(check_version(version, "--versions") for version in values.pop("versions"))
    wording = Entry("", (), "", encodable(values.pop("reason").strip()), encodable(values.pop("link")), versions)
    side, regressions = side_or_gate(take_settings(values))
    selection = selection_of([side], **values)
    options = UpdateOptions(pins, wording, regressions)
    with console.progress(str(side)) as progress:
        found = known_update(side, selection, entries, options, Runner(workers, progress))
    update, after = found.update, before
    if update.revised or update.added or update.editions != entries.editions or not before.strip():
        after = rewritten(before.strip() and before, entries, update)
    lines = _save(path, before, after, str(update), dry_run=dry_run)
    lines += [f"The pin on {check} does not hold. `--pin {check}` renews it." for check in found.broken_pins]
    console.show(terminal.diff(lines))
    out_of_date = found.was_wrong or not path.exists()
    sys.exit(1 if found.broken_pins or (dry_run and out_of_date) else 0)


def _file_to_write(file: Path | None, named: Path | None, config: str) -> Path:
    from sayback.config import find_config
    from sayback.policy.known import names_a_shipped_list

    if file and named:
        raise UsageError("give the file once, as FILE or with --known")
    path = file or named or Path(find_config(config).options.get("known") or "known-failures.toml")
    if names_a_shipped_list(path):
        raise UsageError(f"{path} names a list that comes with sayback", "Give a FILE of your own to write.")
    check_writable(path)
    return path


def _save(path: Path, before: str, after: str, summary: str, *, dry_run: bool) -> list[str]:
    """Returns the lines that tell what changed."""
    if after == before:
        return [f"{path}: up to date"]
    diff = list(unified_diff(before.splitlines(), after.splitlines(), lineterm=""))[2:]
    if dry_run:
        return [*diff, f"{path}: {summary} (not written)"]
    write_like(path, after)
    return [*(diff if before else []), f"{path}: {summary}"]
