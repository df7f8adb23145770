"""Judging builds one at a time, for a search over a list of them or for `git bisect run`."""

import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.text import Text

from sayback.compare.bisection import Boundary, Mark, boundary, standing
from sayback.compare.pairing import compare, concluded
from sayback.compare.record import Comparison
from sayback.errors import NoVerdict, UsageError
from sayback.known.entries import Known
from sayback.render import gate_terminal, terminal
from sayback.results.record import JUDGED, Report
from sayback.results.verdict import plural
from sayback.runner.run import catalogue
from sayback.runner.sides import Choice, Side, ids_named
from sayback.text import visible


@dataclass(frozen=True)
class Ending:
    exit_code: int
    lines: Sequence[Text]
    subject: (
        Report | Comparison | None
    )  # the evidence: the last good build against the first bad one, if there are both


class Search:
    def __init__(self, sides: Sequence[Side], choice: Choice, patterns: Sequence[str], tell: Callable[[str], None]):
        self._sides, self._choice, self._tell = sides, choice, tell
        cases = catalogue(sides[0].settings, keyword=choice.keyword, checks=choice.checks)
        self._ids = set(ids_named(patterns or ["*"], cases))
        self._only_observes = all(case.level == "observed" for case in cases if case.id in self._ids)
        self._reports: dict[int, Report] = {}
        self._marks: dict[int, Mark] = {}
        self._baseline: Report | None = None

    def commit(self, build: str | None, good: Report | None) -> Mark:
        """The mark of the one side, which is whatever the checkout now builds."""
        if not good and self._only_observes:
            raise UsageError("an `observed` check never fails", "Give a good build's report with --good.")
        if good and not any(result.id in self._ids for result in good.results):
            raise UsageError("the --good report holds no result of this check")
        if build and subprocess.run(build, shell=True).returncode:
            self._tell("skip  the build failed")
            return "skip"
        self._baseline = good and Known().applied(good)
        return self._mark(0)

    def run(self) -> Ending:
        found = boundary(len(self._sides), self._mark)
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
        lines = [Text(), *gate_terminal.render(comparison), Text(), Text(visible(summary, keep="\n"), "bold")]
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
            side = self._sides[place]
            report = Known().applied(self._choice.reports([side], only=sorted(self._ids))[0])
            if report.partial and not side.saved:
                raise KeyboardInterrupt
            found = standing(report, self._ids, self._baseline)
            passes = any(result.outcome == "pass" and result.id in self._ids for result in report.results)
            # What the first build already fails must not hide what a later one breaks on another route.
            if len(self._sides) > 1 and not self._baseline and passes and not report.obstacle:
                found = standing(report, self._ids, report)
            self._baseline = self._baseline or (report if found.mark == "good" else None)
            self._reports[place], self._marks[place] = report, found.mark
            self._tell(f"{found.mark:5} {report.target}" + f": {found.why}" * bool(found.why))
        return self._marks[place]
