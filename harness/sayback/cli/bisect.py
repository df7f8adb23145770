"""`sayback bisect`."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from sayback.cli.ending import CLICKS_OWN, explained
from sayback.cli.help import GroupedOptions
from sayback.cli.options import TARGETS, selection_options, settings_options, take_settings
from sayback.cli.outputs import output_options, take_outputs
from sayback.errors import UsageError
from sayback.text import visible

_FOR_GIT = {"good": 0, "bad": 1, "skip": 125}
_ABORT = 128  # `git bisect run` takes any lower status, 2 and 3 too, for a bad commit


class _Bisect(GroupedOptions):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for_git = "--git" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.exit_code = _ABORT if for_git else error.exit_code  # type: ignore[misc]
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CLICKS_OWN:
            raise
        except (Exception, KeyboardInterrupt) as error:
            if not ctx.params["git"]:
                raise
            abort = explained(error)
            abort.exit_code = _ABORT
            raise abort from None


@click.command(cls=_Bisect, epilog=TARGETS)
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@click.option("--check", "patterns", multiple=True, metavar="ID", help="The check or result to follow. Repeatable.")
@click.option("--git", is_flag=True, help="Judge one TARGET for `git bisect run`: exit 0 good, 1 bad, 125 skip.")
@click.option("--build", metavar="COMMAND", help="With --git: a shell command to run first. If it fails, skip.")
@click.option(
    "--good", type=Path, metavar="REPORT", help="With --git: a good build's report, whose faults are excused."
)
@settings_options(without=("label", "known", "require", "strict"))
@selection_options
@output_options
def bisect(targets: tuple[str, ...], git: bool, build: str | None, good: Path | None, **values: Any) -> None:
    """Find the first of an ordered list of builds at which a check fails.

    Give the oldest first. Each is a TARGET or a saved report, and one that will not start is skipped.
    CHECKOUT@GOOD..BAD stands for those two commits and all between them, which are built as they are needed.
    Exit status: 1 a build fails, 0 none does, 3 none could be judged.
    """
    from sayback.cli import console
    from sayback.results.loading import raw
    from sayback.runner.bisect import Bisection, mark_commit
    from sayback.runner.sides import from_one_source, saved_report, selection_of, side_of
    from sayback.targets.by_name import each_commit

    outputs, settings, patterns = take_outputs(values), take_settings(values), values.pop("patterns")
    given, targets = targets, tuple(each for target in targets for each in each_commit(target))
    _check_usage(len(targets), git=git, saves=bool(outputs.paths), needs_git=bool(build or good))
    if not (patterns or settings.suites or values["keyword"]):
        raise UsageError(
            "say which check to follow", "Give --check ID, --suite or -k. `sayback list` shows the checks."
        )
    if git:
        commit = replace(settings, target=targets[0])
        baseline = raw(saved_report(good)) if good else None
        sys.exit(_FOR_GIT[mark_commit(commit, partial(selection_of, **values), patterns, build, baseline, _tell)])
    sides = from_one_source([side_of(replace(settings, target=target)) for target in targets])
    selection = selection_of(sides, **values)
    outputs.spare(*selection.files, *(file for side in sides for file in side.target.files))
    with outputs.or_else(sides[-1].stand_in):
        ending = Bisection(sides, selection, patterns, partial(console.aside, err=False)).run(scan=given == targets)
    outputs.publish(ending.subject, ending.lines)
    sys.exit(ending.exit_code)


def _check_usage(builds: int, *, git: bool, saves: bool, needs_git: bool) -> None:
    if git:
        if builds != 1 or saves:
            raise UsageError("--git takes one target, the place where each commit is built, and saves no report")
    elif needs_git:
        raise UsageError("--build and --good need --git")
    elif builds < 2:
        raise UsageError("give two builds or more, the oldest first", "For `git bisect run`, add --git.")


def _tell(line: str) -> None:
    click.echo(visible(line))
