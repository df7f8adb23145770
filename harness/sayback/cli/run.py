"""`sayback run`."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from sayback.cli.options import TARGETS, selection_options, settings_options, take_settings
from sayback.errors import UsageError
from sayback.files import check_writable, write_atomically
from sayback.redaction import public_name


@click.command(epilog=TARGETS)
@click.argument("target", default="binding")
@click.argument("flags", nargs=-1, metavar="[-- ENGINE FLAGS]")
@settings_options()
@selection_options
@click.option("-n", "workers", default="", metavar="WORKERS", help="Run in parallel, as with pytest-xdist.")
@click.option("--json", "json_path", type=Path, metavar="FILE", help="Save the report.")
@click.option("-v", "--verbose", is_flag=True, help="Show observed values, engine logs and every chunk.")
def run(flags: tuple[str, ...], json_path: Path | None, verbose: bool, **values: Any) -> None:
    """Run the suites against a target."""
    from sayback import runner
    from sayback.cli import console
    from sayback.results import terminal
    from sayback.results.verdict import verdict_of

    if flags and not flags[0].startswith("-") and "=" not in flags[0]:
        raise UsageError("`run` takes one target", "Flags for the engine go after `--`.")
    values["engine_args"] = f"{values['engine_args']} {shlex.join(flags)}".strip()
    settings = take_settings(values)
    if json_path:
        check_writable(json_path)
    with console.progress(settings.label or public_name(settings.target)) as progress:
        report = runner.run(settings, progress=progress, **values)
    if json_path:
        write_atomically(json_path, report.dumps())
    console.show(terminal.render(report, verbose=verbose))
    sys.exit(verdict_of(report).exit_code)
