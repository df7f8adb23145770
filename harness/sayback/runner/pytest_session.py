"""One pytest session over the suites, shut off from the user's own pytest settings and plugins."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from unittest import mock

import pytest

from sayback.checks.catalogue import Case
from sayback.checks.judge import Suspicions
from sayback.errors import SaybackError, UsageError
from sayback.paths import SUITES
from sayback.plugin.checking import Checking, results_on
from sayback.plugin.collecting import CASE, Collecting
from sayback.plugin.recording import Recorder, register
from sayback.results.record import Progress, Report
from sayback.runner.dealing import Share
from sayback.selection import Selection
from sayback.targets import reaper
from sayback.targets.resolve import Resolved
from sayback.text import clipped

_IDLE_PLUGINS = ("unraisableexception", "threadexception", "junitxml", "doctest", "unittest")  # they only cost time


@dataclass(frozen=True)
class Job:
    target: Resolved
    selection: Selection
    share: Share = field(default_factory=Share)
    turns: str | None = None  # a folder, through which workers take turns at a server that they share
    suspicions: Suspicions = field(default_factory=Suspicions)


def execute(job: Job, progress: Progress | None = None) -> Report | None:
    """The job's raw report, or None if it selects no check."""
    hooks = _Hooks(job, progress)
    _pytest(job, [], hooks)
    return hooks.report


def collect(job: Job) -> list[Case]:
    hooks = _Hooks(job)
    _pytest(job, ["--collect-only"], hooks)
    return hooks.selected


class _Hooks:
    def __init__(self, job: Job, progress: Progress | None = None) -> None:
        self.collecting = Collecting(job.selection, job.target.settings, counts_deselected=False)
        self.recorder: Recorder | None = None
        self.report: Report | None = None
        self.selected: list[Case] = []
        self.broken = ""  # why a file of checks could not be collected
        self._checking = Checking(job.target, self.collecting, job.turns, job.suspicions)
        self._job, self._stdout, self._stderr = job, sys.stdout, sys.stderr
        self._progress = progress

    def pytest_configure(self, config: pytest.Config) -> None:
        self.recorder = register(config, self._checking)

    def pytest_sessionstart(self) -> None:
        if self._job.target.settings.in_process:
            sys.stdout = self._stdout  # for the debugger; pytest's own writer keeps the silenced one

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.broken += report.longreprtext

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        checks = [item for item in items if CASE in item.stash]
        items[:] = compress(checks, self._job.share.cases([item.stash[CASE] for item in checks]))
        self.selected = [item.stash[CASE] for item in items]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._progress and self.recorder and (results := results_on(report)):
            with contextlib.redirect_stderr(self._stderr):  # the session's own is silenced
                self._progress(self.recorder.finished + 1, self.recorder.total, results[0])

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.recorder:
            self.report = self.recorder.report(session, [self._checking.heading()])


def _pytest(job: Job, arguments: Sequence[str], hooks: _Hooks) -> None:
    for path in map(Path, job.selection.checks):
        if not path.exists():
            raise UsageError(f"{path}: no such file or folder of checks")
    isolation = ["-c", str(SUITES / "pytest.ini"), f"--rootdir={SUITES}", "--noconftest", "-p", "sayback.plugin"]
    isolation += [f"-pno:{plugin}" for plugin in _IDLE_PLUGINS]
    selection = [
        f"-k={job.selection.keyword}",
        str(SUITES),
        *(str(Path(path).resolve()) for path in job.selection.checks),
    ]
    with _quiet() as output:
        flags = ["-s", "-q", "--tb=short", "--no-summary", f"--basetemp={reaper.scratch()}"]
        code = pytest.main([*isolation, *flags, *arguments, *selection], [hooks])
    if hooks.collecting.misuse:
        raise hooks.collecting.misuse
    if hooks.broken:
        raise UsageError("a file of checks cannot be loaded", clipped(hooks.broken, 2000))
    if code == pytest.ExitCode.INTERRUPTED and "--collect-only" in arguments:
        raise KeyboardInterrupt
    if code == pytest.ExitCode.USAGE_ERROR and not hooks.report:
        raise UsageError(output.getvalue().rpartition("ERROR: ")[2].strip())
    if not hooks.recorder:
        raise SaybackError("pytest could not start", clipped(output.getvalue(), 2000))


@contextlib.contextmanager
def _quiet() -> Iterator[io.StringIO]:
    """Keep pytest's own output, and the environment's wishes for it, out of the run."""
    output = io.StringIO()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    with (
        mock.patch.dict(os.environ, environment, clear=True, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        yield output
