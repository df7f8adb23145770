"""One pytest session over the suites, shut off from the user's own pytest settings and plugins."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from sayback.errors import SaybackError, UsageError
from sayback.judge.cases import Case
from sayback.paths import SUITES
from sayback.plugin.checking import CASE, CHECKING
from sayback.plugin.recording import Recorder
from sayback.results.record import Report, Result
from sayback.settings import Settings, options
from sayback.targets import keeper
from sayback.text import clipped

Progress = Callable[[int, int, Result], None]  # tests finished, tests in all, the latest result
_IDLE_PLUGINS = ("unraisableexception", "threadexception", "junitxml", "doctest", "unittest")  # they only cost time


@dataclass(frozen=True)
class Job:
    settings: Settings
    keyword: str = ""
    checks: Sequence[str | Path] = ()
    wanted: Callable[[Case], bool] = lambda case: True
    workers: str = ""


def execute(job: Job, progress: Progress | None = None) -> Report | None:
    """The job's report, or None if it selects no check."""
    parallel = ["-p", "xdist.plugin", "-n", job.workers] if job.workers else []
    return _pytest(job, parallel, _Hooks(job, progress)).report


def collect(job: Job) -> list[Result]:
    hooks = _Hooks(job)
    _pytest(job, ["--collect-only"], hooks)
    return hooks.selected


class _Hooks:
    def __init__(self, job: Job, progress: Progress | None = None) -> None:
        self.recorder: Recorder | None = None
        self.selected: list[Result] = []
        self.broken = ""  # why a file of checks could not be collected
        self._job, self._stdout = job, sys.stdout
        self._progress = progress

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.recorder = session.config.pluginmanager.get_plugin("sayback-recorder")
        session.config.stash[CHECKING].silent = True
        if self._job.settings.in_process:
            sys.stdout = self._stdout  # for the debugger; pytest's own writer keeps the silenced one

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.broken += report.longreprtext if report.failed else ""

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if CASE in item.stash and self._job.wanted(item.stash[CASE])]
        if config.option.collectonly:
            self.selected = [item.stash[CASE].result("not-run") for item in items]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        carried: Any = getattr(report, "sayback", None)
        if carried and self._progress and self.recorder:
            self._progress(self.recorder.finished + 1, self.recorder.total, Result.from_json(carried["results"][0]))


def _pytest(job: Job, arguments: Sequence[str], hooks: _Hooks) -> Recorder:
    for path in map(Path, job.checks):
        if not path.exists():
            raise UsageError(f"{path}: no such file or folder of checks")
    isolation = ["-c", str(SUITES / "pytest.ini"), f"--rootdir={SUITES}", "--noconftest", "-p", "sayback.plugin"]
    isolation += [f"-pno:{plugin}" for plugin in _IDLE_PLUGINS]
    selection = [f"-k={job.keyword}", str(SUITES), *(str(Path(path).resolve()) for path in job.checks)]
    with _quiet() as output:
        flags = ["-s", "-q", "--tb=short", "--no-summary", f"--basetemp={keeper.scratch()}", *_flags(job.settings)]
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


def _flags(settings: Settings) -> Iterator[str]:
    for option in options():
        value = getattr(settings, option.name)
        for each in value if isinstance(value, tuple | list) else [value]:
            if each is True:
                yield f"--sayback-{option.flag}"
            elif each not in (False, ""):
                yield f"--sayback-{option.flag}={each}"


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
