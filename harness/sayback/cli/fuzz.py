"""`sayback fuzz`."""

import secrets
import sys
from dataclasses import replace
from typing import Any

import click

from sayback.cli.help import GroupedOptions
from sayback.cli.options import TARGETS, settings_options, take_settings
from sayback.cli.outputs import output_options, take_outputs
from sayback.errors import UsageError


@click.command(cls=GroupedOptions, epilog=TARGETS)
@click.argument("target", default="binding")
@click.argument("other", required=False, metavar="[SECOND_TARGET]")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), help="How long to search. Default: 60.")
@click.option("--cases", type=click.IntRange(1), help="Stop after about this many trials, however long they take.")
@click.option("--seed", type=int, help="Replay the search that printed this seed. Default: a new one.")
@settings_options(without=("suites", "all", "require", "strict", "any_model", "repeat"))
@output_options
def fuzz(other: str | None, seconds: float | None, cases: int | None, seed: int | None, **values: Any) -> None:
    """Invent scripts with any features in combination, and shrink what fails.

    With two targets, only trials on which they differ are reported.
    """
    from rich.text import Text

    from sayback.cli import console
    from sayback.fuzzing import campaign
    from sayback.policy.verdict import verdict_of
    from sayback.render import terminal
    from sayback.runner.sides import Side
    from sayback.targets.resolve import resolve

    outputs, settings = take_outputs(values), take_settings(values)
    sides = [settings, replace(settings, target=other)] if other else [settings]
    resolved = [Side(resolve(side)) for side in sides]
    outputs.spare(*(file for side in resolved for file in side.target.files))
    if seconds is not None and not seconds < float("inf"):
        raise UsageError("--seconds must be a finite number")
    seed = secrets.randbelow(10**6) if seed is None else seed
    budget = campaign.Budget(seed, seconds or (float("inf") if cases else 60), cases)
    console.aside(f"fuzzing with --seed {seed}")
    with outputs.or_else(resolved[-1].stand_in):
        outcome = campaign.fuzz(sides, budget, lambda name: console.aside(f"found {name}"))
    lines = list(terminal.render(outcome.report, details=True))
    failed = {result.check for result in outcome.report.results if result.outcome == "fail"}
    if pastes := [Text(f"\n{source}") for check, source in outcome.sources.items() if check in failed]:
        lines += [Text("\n# The findings as checks, for a file given to `sayback run --checks`:"), *pastes]
    replay = f"--seed {seed} --cases {max(outcome.played, 1)}"
    outputs.publish(outcome.report, [*lines, Text(f"\n# {outcome.played} trials. To replay them: {replay}", "dim")])
    sys.exit(verdict_of(outcome.report).exit_code)
