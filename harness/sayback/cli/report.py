"""`sayback report`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sayback.cli.outputs import details_option, output_options, take_outputs


@click.command()
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="REPORT...")
@output_options
@details_option
@click.option("-v", "--verbose", is_flag=True, help="Show observed values, engine logs and every chunk.")
def report(paths: tuple[Path, ...], details: bool, verbose: bool, **values: Any) -> None:
    """Show a saved report or gate again, or save it in another format.

    Parts of one run, or the shards of one gate, are merged. The exit status is that of the whole.
    """
    from sayback.policy.joining import joined
    from sayback.policy.verdict import verdict_of
    from sayback.render import terminal
    from sayback.results.record import Report

    outputs = take_outputs(values)
    outputs.spare(*paths)
    whole = joined(paths)
    if not isinstance(whole, Report):
        whole = replace(whole, saved_as=str(paths[0]) if len(paths) == 1 else outputs.record)
    outputs.publish(whole, terminal.render(whole, details=details, verbose=verbose))
    sys.exit((verdict_of(whole) if isinstance(whole, Report) else whole.verdict).exit_code)
