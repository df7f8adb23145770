"""One pytest session over the suites, shut off from the user's own pytest settings and plugins."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from sayback.checks.catalogue import Case
from sayback.checks.judge import Suspicions
from sayback.errors import SaybackError, UsageError
from sayback.paths import SUITES
from sayback.plugin.checking import CASE
from sayback.plugin.hooks import register
from sayback.plugin.recording import Recorder
from sayback.results.record import Report, Result
from sayback.runner.shares import Share
from sayback.targets import reaper
from sayback.targets.resolve import Resolved
from sayback.text import clipped

Progress = Callable[[int, int, Result], None]  # tests finished, tests in all, the latest result
_IDLE_PLUGINS = ("unraisableexception", "threadexception", "junitxml", "doctest", "unittest")  # they only cost time


@dataclass(frozen=True)
class Job:
    target: Resolved
    keyword: str = ""
    checks: Sequence[str | Path] = ()
    only: Collection[str] | None = None  # result ids
    share: Share = field(default_factory=Share)
    turns: str | None = None  # a folder, through which workers take turns at a server that they share
    suspicions: Suspicions = field(default_factory=Suspicions)


def execute(job: Job, progress: Progress | None = None) -> Report | None:
    """The job's report, or None if it selects no check."""
    return _pytest(job, [], _Hooks(job, progress)).report


def collect(job: Job) -> list[Case]:
    hooks = _Hooks(job)
    _pytest(job, ["--collect-only"], hooks)
    return hooks.selected


class _Hooks:
    def __init__(self, job: Job, progress: Progress | None = None) -> None:
        self.recorder: Recorder | None = None
        self.selected: list[Case] = []
        self.broken = ""  # why a file of checks could not be collected
        self._job, self._stdout, self._stderr = job, sys.stdout, sys.stderr
        self._progress = progress

    def pytest_configure(self, config: pytest.Config) -> None:
        self.recorder = register(config, self._job.target)
        self.recorder.checking.silent, self.recorder.checking.turns = True, self._job.turns
        self.recorder.checking.suspicions, self.recorder.checking.only = self._job.suspicions, self._job.only

    def pytest_sessionstart(self) -> None:
        if self._job.target.settings.in_process:
            sys.stdout = self._stdout  # for the debugger; pytest's own writer keeps the silenced one

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.broken += report.longreprtext

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        checks = [item for item in items if CASE in item.stash]
        if self._job.only is not None:
            checks = [item for item in checks if item.stash[CASE].id in self._job.only]
        items[:] = compress(checks, self._job.share.cases([item.stash[CASE] for item in checks]))
        self.selected = [item.stash[CASE] for item in items]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        carried: Any = getattr(report, "sayback", None)
        if carried and self._progress and self.recorder:
            latest = Result.from_json(carried["results"][0])
            with contextlib.redirect_stderr(self._stderr):  # the session's own is silenced
                self._progress(self.recorder.finished + 1, self.recorder.total, latest)


def _pytest(job: Job, arguments: Sequence[str], hooks: _Hooks) -> Recorder:
    for path in map(Path, job.checks):
        if not path.exists():
            raise UsageError(f"{path}: no such file or folder of checks")
    isolation = ["-c", str(SUITES / "pytest.ini"), f"--rootdir={SUITES}", "--noconftest", "-p", "sayback.plugin"]
    isolation += [f"-pno:{plugin}" for plugin in _IDLE_PLUGINS]
    selection = [f"-k={job.keyword}", str(SUITES), *(str(Path(path).resolve()) for path in job.checks)]
    with _quiet() as output:
        flags = ["-s", "-q", "--tb=short", "--no-summary", f"--basetemp={reaper.scratch()}"]
        code = pytest.main([*isolation, *flags, *arguments, *selection], [hooks])
    if hooks.recorder and hooks.recorder.checking.misuse:
        raise hooks.recorder.checking.misuse
    if hooks.broken:
        raise UsageError("a file of checks cannot be loaded", clipped(hooks.broken, 2000))
    if code == pytest.ExitCode.INTERRUPTED and "--collect-only" in arguments:
        raise KeyboardInterrupt
    if code == pytest.ExitCode.USAGE_ERROR and not (hooks.recorder and hooks.recorder.report):
        raise UsageError(output.getvalue().rpartition("ERROR: ")[2].strip())
    if not hooks.recorder:
        raise SaybackError("pytest could not start", clipped(output.getvalue(), 2000))
    return hooks.recorder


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
