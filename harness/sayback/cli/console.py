"""Printing, and progress while a run goes on."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterable, Iterator

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn
from rich.progress import Progress as ProgressBar
from rich.text import Text

from sayback.cli.ending import drop_unwritable_output
from sayback.results.record import Progress, Result
from sayback.text import visible


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit 1, which means that a check failed."""
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def aside(line: str, *, err: bool = True) -> None:
    """A line on how the work goes. The work goes on even if nobody can read it."""
    try:
        click.echo(visible(line), err=err)
    except OSError:
        drop_unwritable_output()


def show(lines: Iterable[Text]) -> None:
    """Lines are never wrapped, so that commands can be pasted."""
    _Console(soft_wrap=True).print(Text("\n").join(lines))


@contextlib.contextmanager
def progress(title: str) -> Iterator[Progress]:
    """A bar on a terminal, and elsewhere a line for each tenth of the run. Both go to standard error."""
    console, title = _Console(file=sys.stderr, soft_wrap=True), visible(title)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    bar = ProgressBar(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    task, failures = bar.add_task(title), 0

    def advance(finished: int, total: int, result: Result) -> None:
        nonlocal failures
        failures += result.outcome == "fail"
        if console.is_terminal:
            bar.start()  # only now, because an engine's installation shows its own progress first
            bar.update(task, completed=finished, total=total, description=f"{result.suite:12}{failures:3} failed")
        elif result.outcome != "error" and finished * 10 // total > (finished - 1) * 10 // total and total > 20:
            aside(f"{title}: {finished} of {total}, {failures} failed")

    try:
        yield advance
    finally:
        if console.is_terminal:
            bar.stop()
