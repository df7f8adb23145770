"""Gathering results into the report. This part runs once, also under xdist."""

import time
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import pytest

from sayback import __version__
from sayback.files import write_atomically
from sayback.plugin.checking import CASE, Checking
from sayback.redaction import public_name
from sayback.results.record import Obstacle, Report, Result, Selection, TargetInfo
from sayback.results.verdict import surprises, tally, verdict_of
from sayback.settings import Settings
from sayback.targets import keeper
from sayback.text import visible


class Recorder:
    def __init__(self, settings: Settings, checking: Checking) -> None:
        self.checking = checking
        self.report: Report | None = None
        self.total = 0  # tests to run, once they are collected
        self.finished = 0
        self._settings = settings
        self._results: dict[str, Result] = {}
        self._version = ""
        self._fixtures: dict[str, str] = {}
        self._obstacle: Obstacle | None = None
        self._stale: tuple[str, ...] = ()
        self._other_failures = 0
        self._folder: Path | None = None
        self._start = time.monotonic()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._folder = self._folder or keeper.scratch()
        node.workerinput["sayback_folder"] = str(self._folder)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self.total = len(ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.total = len(session.items)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.finished += report.when == "teardown"
        carried = getattr(report, "sayback", None)
        if carried is None:
            self._other_failures += report.failed
            return
        for result in map(Result.from_json, carried["results"]):
            # Each worker runs the controls for itself, and a failure in any of them counts.
            if result.id not in self._results or _weight(result) >= _weight(self._results[result.id]):
                self._results[result.id] = result
        self._stale = tuple(carried["stale"])
        self._version = self._version or carried.get("version", "")
        self._fixtures |= carried.get("fixtures", {})
        if carried.get("obstacle") and not self._obstacle:
            self._obstacle = Obstacle(**carried["obstacle"])

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = session.config
        if config.option.collectonly or session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        cases = [item.stash[CASE] for item in getattr(session, "items", ()) if CASE in item.stash]
        unfinished = [case.result("error", message="the run was interrupted") for case in cases]
        results = {result.id: result for result in unfinished} | self._results
        if not results and not self.total and session.exitstatus != pytest.ExitCode.INTERRUPTED:
            return
        settings = self._settings
        self.report = Report(
            target=TargetInfo(public_name(settings.target), settings.label, self._version),
            results=tuple(sorted(results.values(), key=lambda result: (result.suite != "control", result.id))),
            sayback=__version__,
            created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            seconds=round(time.monotonic() - self._start, 2),
            fixtures=dict(sorted(self._fixtures.items())),
            selection=Selection(settings.suites, config.option.keyword, settings.require, settings.strict),
            partial=self.finished < self.total or session.exitstatus == pytest.ExitCode.INTERRUPTED,
            obstacle=self._obstacle,
            stale=self._stale,
        )
        if path := config.getoption("sayback_json"):
            write_atomically(Path(path), self.report.dumps())
        if results and not self._other_failures and not self.report.partial:
            session.exitstatus = verdict_of(self.report).exit_code

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.report and self.report.results:
            verdict = verdict_of(self.report)
            terminalreporter.write_sep("=", f"sayback: {verdict.word}")
            lines = [verdict.reason, self._obstacle.hint if self._obstacle else "", tally(self.report.results)]
            lines += surprises(self.report)
            terminalreporter.write_line(visible("\n".join(filter(None, lines)), keep="\n"))


def _weight(result: Result) -> tuple[bool, bool, bool]:
    return result.outcome == "fail", result.outcome == "known", bool(result.runs)
