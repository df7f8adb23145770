"""`sayback gate`."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import click

from sayback.cli.help import GroupedOptions
from sayback.cli.options import (
    TARGETS,
    F,
    selection_options,
    settings_options,
    shard_option,
    take_settings,
    workers_option,
)
from sayback.cli.outputs import details_option, output_options, take_outputs
from sayback.settings import Settings, options

_SIDES = ("old", "new")
_PER_SIDE = ("label", "model", "embedding_model", "embedding_url", "headers", "api_key_env", "engine_args")


def _side_options(command: F) -> F:
    for option in reversed([option for option in options() if option.name in _PER_SIDE]):
        for side in reversed(_SIDES):
            about = f"--{option.flag}, for {side.upper()} alone."
            click.option(
                f"--{side}-{option.flag}",
                f"{side}_{option.name}",
                multiple=isinstance(option.default, tuple),
                metavar=option.metavar,
                help=f"What reports call {side.upper()}, such as its version." if option.name == "label" else about,
            )(command)
    return command


def _take_side(side: str, values: dict[str, Any], shared: Settings) -> Settings:
    """A side's own value replaces the shared one, but headers and engine flags add to it."""
    own = {name: value for name in _PER_SIDE if (value := values.pop(f"{side}_{name}"))}
    own["headers"] = (*shared.headers, *own.get("headers", ()))
    own["engine_args"] = f"{shared.engine_args} {own.get('engine_args', '')}".strip()
    return replace(shared, target=values.pop(side), **own)


@click.command(cls=GroupedOptions, epilog=TARGETS)
@click.argument("old")
@click.argument("new")
@settings_options(without=("label",))
@_side_options
@selection_options
@shard_option
@workers_option
@click.option("--fresh", is_flag=True, help="Run OLD again, even if an earlier gate has kept its results.")
@output_options
@details_option
@click.option("-v", "--verbose", is_flag=True, help="Show shared failures, engine logs and every chunk.")
def gate(workers: str, details: bool, verbose: bool, fresh: bool, **values: Any) -> None:
    """Say whether an upgrade is safe.

    OLD and NEW are each a TARGET, a saved JSON report, or a gate's JSON, which stands for its NEW. A regression fails
    the gate, and faults that both sides share do not. With --strict a change fails it too. With --known, a regression
    that the file lists is accepted.
    """
    from sayback.cli import console
    from sayback.render import terminal
    from sayback.runner.gate import run_gate, unfinished_gate
    from sayback.runner.sides import selection_of, side_of

    shared = take_settings(values)
    old, new = (side_of(_take_side(side, values, shared)) for side in _SIDES)
    outputs = take_outputs(values, new.target.config.outputs)
    selection = selection_of((old, new), **values)
    outputs.spare(*old.target.files, *new.target.files, *selection.files)
    with outputs.or_else(partial(unfinished_gate, old, new)):
        comparison = run_gate(old, new, selection, workers, console.progress, fresh=fresh)
    comparison = replace(comparison, saved_as=outputs.record)
    outputs.publish(comparison, terminal.render(comparison, details=details, verbose=verbose))
    sys.exit(comparison.verdict.exit_code)
