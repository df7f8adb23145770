"""`sayback run`."""

import shlex
import sys
from typing import Any

import click

from sayback.cli.help import GroupedOptions
from sayback.cli.options import (
    TARGETS,
    selection_options,
    settings_options,
    shard_option,
    take_settings,
    workers_option,
)
from sayback.cli.outputs import details_option, output_options, take_outputs
from sayback.errors import UsageError


@click.command(cls=GroupedOptions, epilog=TARGETS)
@click.argument("target", default="binding")
@click.argument("flags", nargs=-1, metavar="[-- ENGINE FLAGS]")
@settings_options()
@selection_options
@shard_option
@workers_option
@output_options
@details_option
@click.option("-v", "--verbose", is_flag=True, help="Show observed values, engine logs and every chunk.")
def run(flags: tuple[str, ...], workers: str, details: bool, verbose: bool, **values: Any) -> None:
    """Run the suites against a target."""
    from sayback.cli import console
    from sayback.policy.verdict import verdict_of
    from sayback.render import terminal
    from sayback.runner.run import Runner, run_one
    from sayback.runner.sides import Side, selection_of
    from sayback.targets.resolve import resolve

    if flags and not flags[0].startswith("-") and "=" not in flags[0]:
        raise UsageError("`run` takes one target", "Flags for the engine go after `--`.")
    values["engine_args"] = f"{values['engine_args']} {shlex.join(flags)}".strip()
    side = Side(resolve(take_settings(values), judging=True))
    outputs = take_outputs(values, side.target.config.outputs)
    selection = selection_of([side], **values)
    outputs.spare(*side.target.files, *selection.files)
    with outputs.or_else(side.stand_in), console.progress(str(side)) as progress:
        report = run_one(side.target, selection, Runner(workers, progress))
    outputs.publish(report, terminal.render(report, details=details, verbose=verbose))
    sys.exit(verdict_of(report).exit_code)
