"""Gathering the raw results of a pytest session into a report. Under xdist this part runs at home."""

from collections.abc import Sequence
from dataclasses import replace

import pytest

from sayback.plugin import fixtures
from sayback.plugin.checking import CHECKING, Checking, results_on
from sayback.plugin.collecting import CASE
from sayback.results.merging import merged, worst_that_ran
from sayback.results.record import Report, Result, Stopwatch


def register(config: pytest.Config, checking: Checking) -> "Recorder":
    """Add sayback's hooks and fixtures to a pytest session."""
    config.stash[CHECKING], recorder = checking, Recorder()
    config.pluginmanager.register(fixtures, "sayback-fixtures")
    config.pluginmanager.register(checking.collecting, "sayback-collecting")
    config.pluginmanager.register(checking, "sayback-checks")
    config.pluginmanager.register(recorder, "sayback-recorder")
    return recorder


class Recorder:
    def __init__(self) -> None:
        self.total = 0  # tests to run, once they are collected
        self.finished = 0
        self._results: dict[str, Result] = {}
        self._stopwatch = Stopwatch()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self.total = len(ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.total = len(session.items)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.finished += report.when == "teardown"
        for result in results_on(report):
            # Each worker runs the controls for itself, and a failure in any of them counts.
            self._results[result.id] = worst_that_ran([result, self._results.get(result.id, result)])

    def report(self, session: pytest.Session, headings: Sequence[Report]) -> Report | None:
        """At the session's end, from the heading of each worker. None if nothing was to run."""
        if session.config.option.collectonly or session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return None
        interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        cases = [item.stash[CASE] for item in getattr(session, "items", ()) if CASE in item.stash]
        unfinished = [case for case in cases if case.id not in self._results]
        results = (
            *self._results.values(),
            *(case.result("error", message="the run was interrupted") for case in unfinished),
        )
        if not results and not self.total and not interrupted:
            return None
        first = replace(headings[0], results=results, partial=interrupted or self.finished < self.total)
        return self._stopwatch.stamped(merged([first, *headings[1:]]))
