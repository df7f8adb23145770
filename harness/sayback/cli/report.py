"""`sayback report`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sayback.cli.outputs import details_option, output_options, take_outputs
from sayback.errors import UsageError


@click.command()
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="REPORT...")
@output_options
@details_option
@click.option("-v", "--verbose", is_flag=True, help="Show observed values, engine logs and every chunk.")
def report(paths: tuple[Path, ...], details: bool, verbose: bool, **values: Any) -> None:
    """Show a saved report or gate again, or save it in another format.

    Several reports of one target, each with a part of the checks, are merged. The exit status is the run's.
    """
    from sayback.policy.loading import load_record
    from sayback.policy.verdict import verdict_of
    from sayback.render import terminal
    from sayback.results.loading import load_report
    from sayback.results.merging import merged, mismatch
    from sayback.results.record import Report

    outputs = take_outputs(values)
    outputs.spare(*paths)
    first = load_record(paths[0]) if len(paths) == 1 else load_report(paths[0])
    if not isinstance(first, Report):
        first = replace(first, saved_as=str(paths[0]))
        outputs.publish(first, terminal.render(first, details=details, verbose=verbose))
        sys.exit(first.verdict.exit_code)
    parts = [first, *map(load_report, paths[1:])]
    whole = first if len(parts) == 1 else merged(parts)
    for path, part in zip(paths, parts, strict=True):
        if cause := mismatch(whole, part):
            hint = "Give the parts of one run the same --label. `sayback matrix` shows different targets side by side."
            raise UsageError(f"{path} cannot be merged with the other reports: {cause}", hint)
    outputs.publish(whole, terminal.render(whole, details=details, verbose=verbose))
    sys.exit(verdict_of(whole).exit_code)
