"""Under plain pytest: the known failures applied, and the verdict as pytest's own outcomes and exit status."""

from collections.abc import Generator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pytest

from sayback.errors import UsageError
from sayback.files import check_spared, write_atomically
from sayback.plugin.checking import RESULTS, Checking
from sayback.plugin.collecting import Collecting
from sayback.plugin.recording import register
from sayback.policy.known import load_known
from sayback.policy.verdict import blocks, now_passes, verdict_of
from sayback.render.findings import finding_of
from sayback.render.outline import outline_of
from sayback.render.terminal import finding
from sayback.results.record import Report, Result
from sayback.selection import Selection
from sayback.targets import reaper
from sayback.targets.resolve import Resolved
from sayback.text import visible


class Showing:
    def __init__(self, config: pytest.Config, target: Resolved) -> None:
        selection = Selection.of(target.settings, keyword=config.option.keyword)
        collecting = Collecting(selection, target.settings, counts_deselected=True)
        if path := config.getoption("sayback_json"):
            given = [Path(argument.partition("::")[0]) for argument in config.args]
            check_spared(Path(path), "--sayback-json", [*target.files, *given])
        self._known = load_known(selection.known)
        self._checking = Checking(target, collecting, getattr(config, "workerinput", {}).get("sayback_folder"))
        self._recorder = register(config, self._checking)
        self._headings: list[Report] = []  # of xdist's workers
        self._folder: Path | None = None
        self._other_failures = 0
        self._report: Report | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._folder = self._folder or reaper.scratch()
        node.workerinput["sayback_folder"] = str(self._folder)
        if engine := self._checking.target.installable:
            node.workerinput["sayback_latest"] = engine.version

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if heading := getattr(node, "workeroutput", {}).get("sayback"):
            self._headings.append(Report.from_json(heading))

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        called = yield
        if RESULTS in pyfuncitem.stash:
            raw = replace(self._checking.heading(), results=tuple(pyfuncitem.stash[RESULTS]))
            own, *earlier = self._known.applied(raw).results
            crashes = [result for result in earlier if result.fault == "crash" and blocks(result, strict=False)]
            _tell_pytest(crashes[0] if crashes and own.outcome == "pass" else own, strict=raw.selection.strict)
        return called

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._other_failures += report.failed and not hasattr(report, "sayback")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = session.config
        if hasattr(config, "workeroutput"):
            config.workeroutput["sayback"] = asdict(self._heading(config))
            return
        raw = self._recorder.report(session, self._headings or [self._heading(config)])
        if not raw:
            return
        self._report = self._known.applied(raw, raw.stale)
        if raw.results and not self._other_failures and not raw.partial:
            session.exitstatus = verdict_of(self._report).exit_code
        try:
            if path := config.getoption("sayback_json"):
                write_atomically(Path(path), self._report.dumps())
        except UsageError as error:
            pytest.exit(str(error), returncode=error.exit_code)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report and self._report.results:
            outline = outline_of(self._report)
            verdict = outline.verdict
            terminalreporter.write_sep("=", f"sayback: {verdict.word}")
            lines = [
                verdict.reason,
                *map(str, outline.models),
                outline.hint,
                outline.summary,
                *outline.not_covered,
                *outline.notes,
            ]
            terminalreporter.write_line(visible("\n".join(filter(None, lines)), keep="\n"))

    def _heading(self, config: pytest.Config) -> Report:
        """With the stale entries, which only a process that has collected the checks can tell."""
        heading, collecting = self._checking.heading(), self._checking.collecting
        if not self._known.entries or not collecting.catalogue.rows:
            return heading
        cases = [case.result("not-run") for case in collecting.existing_cases()]
        stale = self._known.stale(cases, lambda suite: collecting.has_seen_all_of(suite, config))
        return replace(heading, stale=tuple(stale))


def _tell_pytest(result: Result, *, strict: bool) -> None:
    if result.outcome in ("unsupported", "not-run"):
        pytest.skip(f"{result.outcome}: {result.message}")
    if result.pending and result.outcome != "pass":
        pytest.xfail("newer than the known-failures file: `sayback known` adopts it")
    if result.outcome == "error":
        pytest.fail(f"no verdict: {result.message}", pytrace=False)
    if blocks(result, strict=strict):
        pytest.fail("\n".join(line.plain for line in finding(finding_of([result]))), pytrace=False)
    if now_passes(result):
        pytest.fail(f"this passes, and is listed as a known failure: {result.known}", pytrace=False)
    if result.outcome != "pass":
        pytest.xfail(f"known: {result.known}" if result.known else f"{result.level}: {result.claim}")
