"""The pytest side of a check: its cases and its call. This part runs in each xdist worker."""

import contextlib
import inspect
from collections.abc import Collection, Generator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import pytest
from filelock import FileLock

from sayback.checks import miniatures
from sayback.checks.catalogue import PROBES, Case, check_id, is_shipped, places_of, probe_name, suite_of
from sayback.checks.evidence import kept, obstacle_of
from sayback.checks.judge import Judge, Suspicions, is_hazard
from sayback.checks.planning import Selector
from sayback.checks.prerequisites import check_after
from sayback.engine.session import Session
from sayback.errors import BadCheck, SaybackError, UsageError, suggestion
from sayback.exchange import Route
from sayback.models.catalogue import ECHO
from sayback.plugin.scope import scope_of
from sayback.plugin.sparing import may_run, rows_of
from sayback.policy.known import Known, load_known
from sayback.policy.verdict import blocks, matches, now_passes
from sayback.protocols.client import HasApis
from sayback.redaction import Mask
from sayback.render.findings import finding_of
from sayback.render.terminal import finding
from sayback.results.merging import combined
from sayback.results.record import Outcome, Result, TargetInfo
from sayback.settings import Settings
from sayback.targets.resolve import Resolved

CASE = pytest.StashKey[Case]()
_RESULTS = pytest.StashKey[list[Result]]()
_PLACE = "sayback_place"
_MOST_HANGS = 2  # of one repeated check: each costs a whole time limit


class Checking:
    def __init__(self, target: Resolved) -> None:
        self.target, self.settings = target, target.settings
        self.selector = Selector.of(self.settings)
        self.turns: str | None = None  # a folder that all workers can lock a file in
        self.cases: list[Case] = []  # those of every check that was collected, selected or not
        self.omitted: dict[str, Sequence[str]] = {}  # what other options would add, as a `Selection` names it
        self.misuse: SaybackError | None = None
        self.stale: list[str] = []
        self.silent = False  # nobody reads pytest's own outcomes, and it is slow to format a failure
        self.only: Collection[str] | None = None  # the ids to run
        self.suspicions = Suspicions()
        self.known = Known()
        self.judge: Judge | None = None
        self._spared: list[Case] = []  # of the checks for which no test was made
        self._following: pytest.Item | None = None  # the test after the current one

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        try:
            self.known = load_known(self.settings.known)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, name: str, obj: object
    ) -> list[pytest.Item] | None:
        """No tests for a shipped check that will not run. Plain pytest gets them all, to count them as deselected."""
        if not (self.silent and name.startswith("test_") and inspect.isfunction(obj) and is_shipped(obj)):
            return None
        instrument, rows = probe_name(obj), rows_of(obj)
        if not instrument or rows is None:
            return None
        places = places_of(obj, PROBES[instrument], self.settings)
        wanted = [Case(obj, place, row) for place in places if self._wanted(Case(obj, place)) for row in rows]
        if not places or may_run(wanted, collector.config.option.keyword, self.only):
            return None
        self._spared += [Case(obj, places[0], row) for row in rows]
        return []

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if name := probe_name(metafunc.function):
            places = places_of(metafunc.function, PROBES[name], self.settings)
            if not places:
                raise BadCheck(f"{check_id(metafunc.function)}: none of its `apis` has its routes and what it needs")
            # Making a test costs time, so those of other APIs and suites are not made only to be deselected.
            places = [each for each in places if self._wanted(Case(metafunc.function, each))] or places[:1]
            metafunc.fixturenames.append(_PLACE)
            metafunc.parametrize(_PLACE, places, ids=[f"@{place}" for place in places])

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        for item in items:
            _note_case(item)
        collected = [item.stash[CASE] for item in items if CASE in item.stash]
        self.cases = _on_every_api([*collected, *self._spared], self.settings)
        self.omitted = {
            "omitted_apis": self.selector.omitted_apis(self.cases, own_model=self.settings.any_model),
            "omitted_suites": self.selector.omitted_suites(self.cases),
        }
        try:
            self._check_selection()
            check_after({check_id(case.function): case.function for case in self.cases})
        except UsageError as error:
            self.misuse = error
            raise pytest.UsageError(str(error)) from None
        if self.known.entries:
            listed = [case.result("not-run") for case in self.cases]
            self.stale = self.known.stale(listed, scope_of(config, self.settings, self.cases))
        if unwanted := {item for item in items if CASE in item.stash and not self._wanted(item.stash[CASE])}:
            config.hook.pytest_deselected(items=list(unwanted))
            items[:] = [item for item in items if item not in unwanted]
        yield
        items.sort(key=_running_order)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, nextitem: pytest.Item | None) -> None:
        self._following = nextitem

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        if self.judge and op in ("==", "in"):
            self.judge.compared = (left, right if op == "==" else {"one of": right})

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if CASE not in pyfuncitem.stash or not self.judge:
            return None
        case = pyfuncitem.stash[CASE]
        arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
        try:
            with self._turn(self.judge.session):
                own, earlier = self._results(self.judge, replace(case, function=pyfuncitem.obj), arguments)
        except BadCheck as error:
            self.misuse = error
            pytest.exit(str(error), returncode=error.exit_code)
        pyfuncitem.stash[_RESULTS] = [own, *earlier]
        if not self.silent:
            crashes = [result for result in earlier if result.fault == "crash" and blocks(result, strict=False)]
            self._tell_pytest(crashes[0] if crashes and own.outcome == "pass" else own)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Results ride on pytest's own reports, which xdist carries home."""
        report = yield
        if CASE in item.stash and (report.when == "call" or (report.when == "setup" and not report.passed)):
            outcome: Outcome = "unsupported" if report.skipped else "error"
            results = item.stash.get(_RESULTS, None) or [item.stash[CASE].result(outcome, message=_why(report))]
            carried = {"results": [asdict(result) for result in results], "stale": self.stale}
            vars(report)["sayback"] = carried | self._facts()
        return report

    def _results(self, judge: Judge, case: Case, arguments: dict[str, Any]) -> tuple[Result, list[Result]]:
        """The case's result over all its runs, and the failures of earlier cases, as the known failures have them."""
        first, *earlier = judge.judge(case, arguments)
        runs = [first]
        for _ in range(1, self.settings.repeat):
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
        target = TargetInfo(label=self.settings.label, version=judge.session.version)
        own = combined([self.known.judged(run, target) for run in runs])
        return own, [self.known.judged(result, target) for result in earlier]

    def _leaves_the_engine(self, case: Case, session: Session) -> bool:
        """Whether the next test will not notice it if this case has made the engine die."""
        following = self._following.stash.get(CASE, None) if self._following else None
        if not following:
            return True
        if case.place.route is Route.LOGITS:  # a graph crashes before its reply, and there are many miniatures
            return False
        one_server = not (session.current and session.current.process) and not self.settings.embedding_url
        return following.place.model != case.place.model and not one_server

    def _wanted(self, case: Case) -> bool:
        if (
            stands := miniatures.stands_for_a_model(suite_of(case.function), case.place.model, self.settings)
        ) is not None:
            return stands and self.selector.takes_api(case.function, case.place.api)
        return self.selector.takes(case, own_model=self.settings.any_model)

    def _check_selection(self) -> None:
        suites = sorted({suite_of(case.function) for case in self.cases})
        names = [*suites, *{check_id(case.function) for case in self.cases}]
        unknown = [name for name in self.settings.suites if name not in suites]
        unknown += [name for name in self.settings.require if not any(matches(name, case.id) for case in self.cases)]
        if unknown:
            hint = f"{suggestion(unknown[0], names)} Suites: {', '.join(suites)}.".strip()
            raise UsageError(f"there is no suite or check {unknown[0]!r}", hint)

    def _turn(self, session: Session) -> contextlib.AbstractContextManager[object]:
        """Workers take turns at a server that they share: some servers cut one reply short to start the next."""
        owns_engine = session.current and session.current.process
        if owns_engine or not self.turns or not Path(self.turns).is_dir():
            return contextlib.nullcontext()
        return FileLock(Path(self.turns, "turn")).acquire(poll_interval=0.005)

    def _facts(self) -> dict[str, Any]:
        if not self.judge:
            return {}
        session = self.judge.session
        fatal = session.fatal and asdict(obstacle_of(session.fatal))
        engine = {
            "version": kept(session.version, 100, Mask(own=session.version)),
            "setup": msgspec.to_builtins(session.setup),
        }
        omitted = dict(self.omitted)
        if session.current and not isinstance(session.current.client, HasApis):
            omitted["omitted_apis"] = ()  # it has no others
        return {**engine, "omitted": omitted, "fixtures": dict(session.fingerprints), "obstacle": fatal}

    def _tell_pytest(self, result: Result) -> None:
        if result.outcome in ("unsupported", "not-run"):
            pytest.skip(f"{result.outcome}: {result.message}")
        if result.pending and result.outcome != "pass":
            pytest.xfail("newer than the known-failures file: `sayback known` adopts it")
        if result.outcome == "error":
            pytest.fail(f"no verdict: {result.message}", pytrace=False)
        if blocks(result, strict=self.settings.strict):
            pytest.fail("\n".join(line.plain for line in finding(finding_of([result]))), pytrace=False)
        if now_passes(result):
            pytest.fail(f"this passes, and is listed as a known failure: {result.known}", pytrace=False)
        if result.outcome != "pass":
            pytest.xfail(f"known: {result.known}" if result.known else f"{result.level}: {result.claim}")


CHECKING = pytest.StashKey[Checking]()


def _note_case(item: pytest.Item) -> None:
    callspec = getattr(item, "callspec", None)
    if isinstance(item, pytest.Function) and callspec and _PLACE in callspec.params:
        place = callspec.params[_PLACE]
        case = item.stash[CASE] = Case(item.function, place, callspec.id.replace(f"@{place}", "").strip("-"))
        item.extra_keyword_matches.add(case.id)


def _on_every_api(collected: Sequence[Case], settings: Settings) -> list[Case]:
    """Each row of these checks, in all of its places."""
    cases = []
    for function, name in dict.fromkeys((case.function, case.name) for case in collected):
        places = places_of(function, PROBES[probe_name(function) or ""], settings)
        cases += [Case(function, place, name) for place in places]
    return cases


def _running_order(item: pytest.Item) -> tuple[int, bool, str]:
    """By fixture, so that each is loaded once. The echo model comes first, and what may take a server down last.

    Of those the newer come after the older, so that they cannot cut off what a user's file already counts.
    """
    if CASE not in item.stash:
        return 0, False, ECHO
    case = item.stash[CASE]
    return case.edition if is_hazard(case) else 0, case.place.model != ECHO, case.place.model


def _why(report: pytest.TestReport) -> str:
    return kept(str(report.longrepr[-1]) if isinstance(report.longrepr, tuple) else report.longreprtext, 1000)
