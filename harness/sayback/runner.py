"""Running the suites through pytest, shut off from the user's own pytest settings and plugins."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from sayback.bench.bench import specs_for
from sayback.errors import NoVerdict, SaybackError, UsageError
from sayback.paths import SUITES
from sayback.plugin.checking import CASE
from sayback.plugin.recording import Recorder
from sayback.results.record import Report, Result
from sayback.results.text import clipped
from sayback.settings import Settings, options
from sayback.targets.resolve import open_target

Progress = Callable[[int, int, Result], None]  # tests finished, tests in all, the latest result


def run(
    settings: Settings,
    *,
    keyword: str = "",
    workers: str = "",
    checks: Sequence[str | Path] = (),
    only: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> Report:
    """Judge a target. `keyword` and `workers` are pytest's -k and -n, `checks` adds files, `only` lists result ids."""
    specs_for(settings)
    with contextlib.suppress(NoVerdict):  # that is for the report to say; wrong usage is raised here
        open_target(settings).close()
    arguments = [f"-k{keyword}"] if keyword else []
    if workers not in ("", "0"):
        if not (workers.isdecimal() or workers in ("auto", "logical")):
            raise UsageError(f"-n takes a number of workers or `auto`, not {workers!r}")
        _pytest(settings, [*arguments, "--collect-only"], checks, _Hooks(only))  # a worker cannot report wrong usage
        arguments += ["-p", "xdist.plugin", "-n", workers] if only is None else []
    recorder = _pytest(settings, arguments, checks, _Hooks(only, progress))
    if not recorder.report:
        raise NoVerdict("nothing ran: no check matches the selection", "`sayback list` shows the checks.")
    return recorder.report


def catalogue(settings: Settings, *, keyword: str = "", checks: Sequence[str | Path] = ()) -> list[Result]:
    """A result for each case that a run would have, marked as not run."""
    hooks = _Hooks(None)
    _pytest(settings, ["--collect-only", *([f"-k{keyword}"] if keyword else [])], checks, hooks)
    return hooks.selected


class _Hooks:
    def __init__(self, only: Sequence[str] | None, progress: Progress | None = None) -> None:
        self.recorder: Recorder | None = None
        self.selected: list[Result] = []
        self.broken = ""  # why a file of checks could not be collected
        self._only = None if only is None else set(only)
        self._progress = progress

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.recorder = session.config.pluginmanager.get_plugin("sayback-recorder")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.broken += report.longreprtext if report.failed else ""

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        items[:] = [i for i in items if CASE in i.stash and (self._only is None or i.stash[CASE].id in self._only)]
        if config.option.collectonly:
            self.selected = [item.stash[CASE].result("not-run") for item in items]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        carried: Any = getattr(report, "sayback", None)
        if carried and self._progress and self.recorder:
            self._progress(self.recorder.finished + 1, self.recorder.total, Result.from_json(carried["results"][0]))


def _pytest(settings: Settings, arguments: Sequence[str], checks: Sequence[str | Path], hooks: _Hooks) -> Recorder:
    for path in map(Path, checks):
        if not path.exists():
            raise UsageError(f"{path}: no such file or folder of checks")
    isolation = ["-c", str(SUITES / "pytest.ini"), f"--rootdir={SUITES}", "--noconftest", "-p", "sayback.plugin"]
    paths = [str(SUITES), *(str(Path(path).resolve()) for path in checks)]
    with _quiet() as output:
        code = pytest.main([*isolation, "-s", "-q", "--tb=short", *_flags(settings), *arguments, *paths], [hooks])
    if hooks.recorder and hooks.recorder.checking.misuse:
        raise hooks.recorder.checking.misuse
    if hooks.broken:
        raise UsageError("a file of checks cannot be loaded", clipped(hooks.broken, 2000))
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
