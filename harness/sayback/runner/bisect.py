"""Judging builds one at a time, for a search over a list of them or for `git bisect run`."""

import os
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rich.text import Text

from sayback.errors import NoVerdict, UsageError
from sayback.policy.bisection import Boundary, Mark, Standing, boundary, standing
from sayback.policy.comparison import Comparison
from sayback.policy.gate import compare, concluded
from sayback.render import terminal
from sayback.results.ids import matches
from sayback.results.record import JUDGED, Report, Result
from sayback.runner.cases import blank_results, ids_named
from sayback.runner.run import Runner
from sayback.runner.sides import Side, reports_of, side_of
from sayback.selection import Selection
from sayback.settings import Settings
from sayback.targets.resolve import configured
from sayback.text import plural, visible

_CANNOT_RUN = (126, 127)  # a shell's own exit statuses


@dataclass(frozen=True)
class Ending:
    exit_code: int
    lines: Sequence[Text]
    subject: Report | Comparison  # the last good build against the first bad one, if there are both


def mark_commit(
    settings: Settings,
    select: Callable[[Sequence[Side]], Selection],
    patterns: Sequence[str],
    build: str | None,
    good: Report | None,
    tell: Callable[[str], None],
) -> Mark:
    """The mark of whatever the checkout now builds. The build may write the file of settings."""
    if build and (not settings.config or Path(settings.config).exists()):
        unbuilt = Side(configured(settings, judging=True))
        _ids_to_mark(unbuilt, select([unbuilt]), patterns, good)  # a mistake is told before a long build
    if build and not _builds(build):
        tell("skip  the build failed")
        return "skip"
    side = side_of(settings)
    selection = select([side])
    ids = _ids_to_mark(side, selection, patterns, good)
    report = _report(side, selection, ids)
    found = standing(report, ids, good)
    tell(_line(report, found))
    return found.mark


def _ids_to_mark(side: Side, selection: Selection, patterns: Sequence[str], good: Report | None) -> set[str]:
    cases = _followed(side.settings, selection, patterns)
    ids = {case.id for case in cases}
    if not good and all(case.level == "observed" or case.compares for case in cases):
        raise UsageError(
            "an `observed` check, or one that only measures, never fails alone",
            "Give a good build's report with --good.",
        )
    if good and not any(result.id in ids for result in good.results):
        raise UsageError("the --good report holds no result of this check")
    return ids


def _builds(command: str) -> bool:
    """Whether the command succeeds. One that cannot even be run would have every commit skipped."""
    hint = "For a script that only some commits have, write: test -x ./build.sh && ./build.sh"
    if os.name == "posix" and subprocess.run(["sh", "-n", "-c", command]).returncode:
        raise UsageError("--build is not a valid shell command")
    code = subprocess.run(command, shell=True).returncode
    if code in _CANNOT_RUN:
        raise UsageError(f"--build exited {code}: the shell cannot find or execute one of its commands", hint)
    return code == 0


class Bisection:
    def __init__(
        self, sides: Sequence[Side], selection: Selection, patterns: Sequence[str], tell: Callable[[str], None]
    ):
        self._sides, self._selection, self._tell = sides, selection, tell
        self._ids = {case.id for case in _followed(sides[0].settings, selection, patterns)}
        self._reports: dict[int, Report] = {}
        self._marks: dict[int, Mark] = {}
        self._baseline: Report | None = None

    def run(self, *, scan: bool = True) -> Ending:
        found = boundary(len(self._sides), self._mark, scan=scan)
        runs = plural(len(self._reports), "run")
        if found.bad is None:
            return self._without_change(found, runs)
        bad = self._reports[found.bad]
        if found.good is None:
            summary = f"The first build that starts, {bad.target}, is already bad ({runs})."
            return Ending(1, [Text(), *terminal.render(bad), Text(), Text(visible(summary), "bold")], bad)
        comparison = concluded(compare(self._reports[found.good], bad))
        summary = f"First bad build: {bad.target}\nLast good build: {comparison.old.target}\nFound in {runs}."
        if skipped := [str(side) for side in self._sides[found.good + 1 : found.bad]]:
            summary += f" The fault may have come earlier, in a build that was skipped: {', '.join(skipped)}"
        lines = [Text(), *terminal.render(comparison), Text(), Text(visible(summary, keep="\n"), "bold")]
        return Ending(1, lines, comparison)

    def _without_change(self, found: Boundary, runs: str) -> Ending:
        if found.good is None or self._baseline is None:
            raise NoVerdict("no build could be judged", "The lines above say why.")
        first, last = self._baseline, self._reports[found.good]
        if any(result.outcome == "fail" and result.id in self._ids for result in first.results):
            summary = f"The check already fails on the first build, {first.target}, and none is worse ({runs})."
            return Ending(1, [Text(), *terminal.render(first), Text(), Text(visible(summary), "bold")], first)
        if found.good < len(self._sides) - 1:
            raise NoVerdict(f"no build is bad up to {last.target}, and the later ones could not be judged")
        chosen = (each for report in self._reports.values() for each in report.results if each.id in self._ids)
        if not any(result.outcome in JUDGED for result in chosen):
            raise NoVerdict("no build supports this check")
        return Ending(0, [Text(f"No build that was judged is bad ({runs}).", "bold")], last)

    def _mark(self, place: int) -> Mark:
        if place not in self._marks:
            report = _report(self._sides[place], self._selection, self._ids)
            found = standing(report, self._ids, self._baseline)
            passes = any(result.outcome == "pass" and result.id in self._ids for result in report.results)
            # What the first build already fails must not hide what a later one breaks on another route.
            if not self._baseline and passes and not report.obstacle:
                found = standing(report, self._ids, report)
            if not self._baseline and found.mark == "good":
                self._baseline = report
            self._reports[place], self._marks[place] = report, found.mark
            self._tell(_line(report, found))
        return self._marks[place]


def _followed(settings: Settings, selection: Selection, patterns: Sequence[str]) -> list[Result]:
    """A check of another API or of an opt-in suite is followed when it is named, with no further option."""
    cases = blank_results(selection, settings)
    beyond = [pattern for pattern in patterns if not any(matches(pattern, case.id) for case in cases)]
    ids = set(ids_named([pattern for pattern in patterns or ["*"] if pattern not in beyond], cases))
    if beyond:
        cases = blank_results(replace(selection, all=True), settings)
        ids.update(ids_named(beyond, cases))
    return [case for case in cases if case.id in ids]


def _report(side: Side, selection: Selection, ids: set[str]) -> Report:
    (report,) = reports_of([side], selection.only(sorted(ids)), Runner())
    if report.partial and not side.saved:
        raise KeyboardInterrupt
    return report


def _line(report: Report, found: Standing) -> str:
    line = f"{found.mark:5} {report.target}"
    return f"{line}: {found.why}" if found.why else line
