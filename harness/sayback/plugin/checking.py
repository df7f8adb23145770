"""Calling the checks from pytest. This part runs in each xdist worker, and its results are raw."""

import contextlib
import inspect
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pytest
from filelock import FileLock

from sayback.checks.catalogue import Case
from sayback.checks.evidence import kept, obstacle_of
from sayback.checks.judge import Judge, Suspicions
from sayback.engine.session import Session
from sayback.errors import BadCheck
from sayback.exchange import Route
from sayback.plugin.collecting import CASE, Collecting
from sayback.protocols.http_client import HttpClient
from sayback.redaction import Mask
from sayback.results.merging import combined
from sayback.results.record import Outcome, Report, Result
from sayback.targets.base import Target
from sayback.targets.resolve import Resolved

RESULTS = pytest.StashKey[list[Result]]()  # a test's own, and then the failures of what came before it
_MOST_HANGS = 2  # of one repeated check: each costs a whole time limit


class Checking:
    def __init__(
        self, target: Resolved, collecting: Collecting, turns: str | None, suspicions: Suspicions | None = None
    ) -> None:
        """`turns` is a folder in which the workers that share a server lock a file."""
        self.target, self.collecting = target, collecting
        self._turns, self._suspicions = turns, suspicions
        self._judge: Judge | None = None
        self._following: pytest.Item | None = None  # the test after the current one

    def start(self, opened: Target) -> Judge:
        session = Session(opened, self.target.settings, self.target.store())
        self._judge = Judge(session, self.collecting.catalogue.checks, self._suspicions)
        return self._judge

    def heading(self) -> Report:
        """This worker's report, but for its results."""
        report = Report(self.target.info("", None), (), selection=self.collecting.selection, plan=self.collecting.plan)
        if not self._judge:
            return report
        session = self._judge.session
        if session.current and not isinstance(session.current.client, HttpClient):
            report = replace(report, selection=replace(report.selection, omitted_apis=()))
        return replace(
            report,
            target=self.target.info(kept(session.version, 100, Mask(own=session.version)), session.setup),
            fixtures=dict(session.identity.fingerprints),
            devices=session.devices,
            shapes=session.store.derived.wishes,
            obstacle=obstacle_of(session.fatal) if session.fatal else None,
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, nextitem: pytest.Item | None) -> None:
        self._following = nextitem

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        if self._judge and op in ("==", "in"):
            self._judge.compared = (left, right if op == "==" else {"one of": right})

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if CASE not in pyfuncitem.stash or not self._judge:
            return None
        case = replace(pyfuncitem.stash[CASE], function=pyfuncitem.obj)
        arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
        try:
            with self._turn(self._judge.session):
                pyfuncitem.stash[RESULTS] = self._results(self._judge, case, arguments)
        except BadCheck as error:
            self.collecting.misuse = error
            pytest.exit(str(error), returncode=error.exit_code)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Results ride on pytest's own reports, which xdist carries home."""
        report = yield
        if CASE in item.stash and (report.when == "call" or (report.when == "setup" and not report.passed)):
            outcome: Outcome = "unsupported" if report.skipped else "error"
            results = item.stash.get(RESULTS, None) or [item.stash[CASE].result(outcome, message=_why(report))]
            vars(report)["sayback"] = msgspec.to_builtins(results)
        return report

    def _results(self, judge: Judge, case: Case, arguments: dict[str, Any]) -> list[Result]:
        first, *earlier = judge.judge(case, arguments)
        runs = [first]
        for _ in range(1, self.target.settings.repeat):
            hangs = sum(run.unfolded().fault == "hang" for run in runs)
            if judge.session.fatal or hangs >= _MOST_HANGS or first.unfolded().is_blocked:
                break
            runs.append(judge.again(case, arguments))
        linger = self._leaves_the_engine(case, judge.session)
        for crash in judge.late_crashes(case, linger=linger, last=not self._following):
            if crash.id == case.id:
                runs[-1] = crash
            else:
                earlier.append(crash)
        return [combined(runs), *earlier]

    def _leaves_the_engine(self, case: Case, session: Session) -> bool:
        """Whether the next test will not notice it if this case has made the engine die."""
        following = self._following.stash.get(CASE, None) if self._following else None
        if not following:
            return True
        if case.place.route is Route.LOGITS:  # a graph crashes before its reply, and there are many miniatures
            return False
        one_server = not (session.current and session.current.process) and not session.settings.embedding_url
        return following.place.model != case.place.model and not one_server

    def _turn(self, session: Session) -> contextlib.AbstractContextManager[object]:
        """Workers take turns at a server that they share: some servers cut one reply short to start the next."""
        owns_engine = session.current and session.current.process
        if owns_engine or not self._turns or not Path(self._turns).is_dir():
            return contextlib.nullcontext()
        return FileLock(Path(self._turns, "turn")).acquire(poll_interval=0.005)


CHECKING = pytest.StashKey[Checking]()


def results_on(report: pytest.TestReport) -> list[Result]:
    return list(map(Result.from_json, getattr(report, "sayback", ())))


def _why(report: pytest.TestReport) -> str:
    return kept(str(report.longrepr[-1]) if isinstance(report.longrepr, tuple) else report.longreprtext, 1000)
