"""Gathering results into the report. This part runs once, also under xdist."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import pytest

from sayback.errors import UsageError
from sayback.files import write_atomically
from sayback.plugin.checking import CASE, Checking
from sayback.policy.verdict import verdict_of
from sayback.render.outline import outline_of
from sayback.results.merging import worst_that_ran
from sayback.results.record import Obstacle, Report, Result, Selection, Stopwatch, in_order
from sayback.results.setup import Setup
from sayback.targets import reaper
from sayback.text import visible


class Recorder:
    def __init__(self, checking: Checking, json_path: str | None) -> None:
        self.checking = checking
        self.report: Report | None = None
        self.total = 0  # tests to run, once they are collected
        self.finished = 0
        self._json_path = json_path
        self._results: dict[str, Result] = {}
        self._version = ""
        self._setup: Setup | None = None
        self._fixtures: dict[str, str] = {}
        self._obstacle: Obstacle | None = None
        self._stale: tuple[str, ...] = ()
        self._omitted: dict[str, Any] = {}
        self._other_failures = 0
        self._folder: Path | None = None
        self._stopwatch = Stopwatch()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._folder = self._folder or reaper.scratch()
        node.workerinput["sayback_folder"] = str(self._folder)
        if engine := self.checking.target.installable:
            node.workerinput["sayback_latest"] = engine.version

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
            self._results[result.id] = worst_that_ran([result, self._results.get(result.id, result)])
        self._stale = tuple(carried["stale"])
        self._omitted |= {key: tuple(names) for key, names in carried.get("omitted", {}).items()}
        self._version = self._version or carried.get("version", "")
        if carried.get("setup") and not (self._setup and self._setup.device):
            self._setup = msgspec.convert(carried["setup"], Setup)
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
        target, settings = self.checking.target, self.checking.settings
        report = Report(
            target=target.info(self._version, self._setup),
            results=in_order(results.values()),
            fixtures=dict(sorted(self._fixtures.items())),
            selection=Selection(
                keyword=config.option.keyword,
                require=settings.require,
                strict=settings.strict,
                known=settings.known,
                **self.checking.selector.settings,
                **self._omitted,
            ),
            partial=self.finished < self.total or session.exitstatus == pytest.ExitCode.INTERRUPTED,
            obstacle=self._obstacle,
            stale=self._stale,
        )
        self.report = self._stopwatch.stamped(report)
        if results and not self._other_failures and not self.report.partial:
            session.exitstatus = verdict_of(self.report).exit_code
        try:
            if self._json_path:
                write_atomically(Path(self._json_path), self.report.dumps())
        except UsageError as error:
            pytest.exit(str(error), returncode=error.exit_code)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.report and self.report.results:
            outline = outline_of(self.report)
            verdict = outline.verdict
            terminalreporter.write_sep("=", f"sayback: {verdict.word}")
            lines = [verdict.reason, outline.hint, outline.summary, *outline.not_covered, *outline.notes]
            terminalreporter.write_line(visible("\n".join(filter(None, lines)), keep="\n"))
