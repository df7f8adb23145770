"""A side is a target or a saved report. The commands that take either get their reports here."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sayback.checks.evidence import obstacle_of
from sayback.checks.judge import Suspicions
from sayback.checks.planning import Selector
from sayback.errors import NoVerdict, UsageError, suggestion
from sayback.models.user_model import user_models
from sayback.policy.known import Known
from sayback.policy.pairing import narrowed
from sayback.policy.verdict import matches, only_controls_failed
from sayback.results.loading import load_report
from sayback.results.record import Report, Result
from sayback.runner.pytest_session import Progress
from sayback.runner.run import Work, catalogue, run_together, unstarted
from sayback.settings import Settings
from sayback.targets.resolve import Resolved, resolve


@dataclass(frozen=True)
class Side:
    target: Resolved
    saved: Report | None = None

    def __str__(self) -> str:
        return str(self.target)

    @property
    def settings(self) -> Settings:
        return self.target.settings

    @property
    def files(self) -> list[Path]:
        """What the side reads, and so no output may replace."""
        settings = self.settings
        names = [settings.known, settings.config, self.target.config.place, *settings.fixtures]
        names += [settings.model, settings.embedding_model] if settings.any_model else []
        names += [settings.target] if self.saved else []
        own = [file for model in user_models(settings.for_models) for file in model.files]
        return [*(Path(name) for name in names if name), *own]

    def stand_in(self, error: NoVerdict | None) -> Report:
        """The side's report where the work ended without one: through this error, or else by an interrupt."""
        return unstarted(self.target, obstacle_of(error) if error else None)


def side_of(settings: Settings) -> Side:
    """A saved report is read at once, so that a bad one is refused before any engine starts."""
    if not names_a_report(settings.target):
        return Side(resolve(settings))
    return saved_side(settings, load_report(Path(settings.target)))


def saved_side(settings: Settings, report: Report) -> Side:
    if settings.label:
        report = replace(report, target=replace(report.target, label=settings.label))
    return Side(Resolved(settings.target, settings), report)


def names_a_report(name: str) -> bool:
    is_json = name.lower().endswith(".json")
    if not os.access(name, os.F_OK):
        return is_json and not re.search(r":|@\S+ ", name)  # a target's last flag may name a JSON file
    looks_like_a_path = "." in name or os.sep in name
    return is_json or (looks_like_a_path and not os.access(name, os.X_OK))


@dataclass(frozen=True)
class CheckSet:
    """Which checks to judge, and how to run them."""

    selector: Selector = field(default_factory=Selector)
    keyword: str = ""
    checks: Sequence[str | Path] = ()
    workers: str = ""
    suspicions: Suspicions = field(default_factory=Suspicions)

    @classmethod
    def of(cls, sides: Sequence[Side], **more: Any) -> "CheckSet":
        """What the sides' settings select. Without --api, that reaches as far as their saved reports do."""
        selector = Selector.of(*(side.settings for side in sides))
        return cls(selector.as_wide_as([side.saved.selection for side in sides if side.saved]), **more)

    @property
    def suites(self) -> tuple[str, ...]:
        return self.selector.suites

    def selected(self, settings: Settings) -> list[Result]:
        """The cases that a run with these settings would have."""
        return catalogue(replace(settings, **self.selector.settings), keyword=self.keyword, checks=self.checks)

    @property
    def files(self) -> list[Path]:
        """The user's own files of checks."""
        paths = list(map(Path, self.checks))
        return [*paths, *(file for path in paths if path.is_dir() for file in path.rglob("*.py"))]

    @cached_property
    def catalogue(self) -> list[Result]:
        """Every case that this sayback has, selected or not."""
        return catalogue(self._every_suite, checks=self.checks)

    def reports(
        self, sides: Sequence[Side], progress: Progress | None = None, only: Sequence[str] | None = None
    ) -> list[Report]:
        """A report for each side, on the chosen checks alone. `only` lists ids in place of the selection."""
        live = [side.target.changed(**self.selector.settings) for side in sides if not side.saved]
        work = Work(self.keyword, self.workers, self.checks, suspicions=self.suspicions)
        if only is not None:
            live = [target.changed(**self.selector.for_ids(only).settings, require=()) for target in live]
            work = replace(work, keyword="", only=only)
        fresh = run_together(live, work, progress)
        reports = [side.saved or fresh.pop(0) for side in sides]
        if len(live) == len(sides):
            return reports
        if only is not None:
            listed = set(only)
            return narrowed(reports, lambda result: result.id in listed)
        if self.selector == Selector() and not self.keyword:
            return reports
        reports = narrowed(reports, self._wanted(reports))
        if not any(report.results for report in reports):
            raise NoVerdict("nothing to judge: no result matches the selection", "`sayback list` shows the checks.")
        return reports

    def whole_report(self, side: Side, progress: Progress, only: Sequence[str] | None = None) -> Report:
        """A report that is fit to write a file from. What a faulty set-up caused must never get on record."""
        report = Known().applied(self.reports([side], progress, only)[0])
        errors = [result for result in report.results if result.outcome == "error"]
        if report.partial:
            raise NoVerdict("the run was interrupted, so its report is partial")
        if report.obstacle:
            raise NoVerdict(report.obstacle.message, report.obstacle.hint)
        if errors:
            raise NoVerdict(
                f"{errors[0].id} ended in an error: {errors[0].message}", "Mend it, or leave it out with -k."
            )
        if only_controls_failed(report):
            raise NoVerdict("the target fails its controls, so nothing else ran", "`sayback run` shows how.")
        return report

    def cases(self, *reports: Report) -> list[Result]:
        """The catalogue, and the cases of saved reports that come from checks which it does not hold."""
        suites = {case.suite for case in self.catalogue}
        return self.catalogue + [result for each in reports for result in each.results if result.suite not in suites]

    def scope(self, *reports: Report) -> Callable[[str], bool]:
        """Whether an id in this suite that matches none of `cases` is stale, and not just out of the selection."""
        selections = [(self.suites, self.keyword), *((r.selection.suites, r.selection.keyword) for r in reports)]
        known = {case.suite for case in self.catalogue}

        def covers(suite: str, suites: Sequence[str], keyword: str) -> bool:
            if suites:
                return suite in suites and suite in known
            return not keyword or suite in known

        return lambda suite: all(covers(suite, suites, keyword) for suites, keyword in selections)

    @property
    def _every_suite(self) -> Settings:
        return Settings(any_model=True, all=True, for_models=self.selector.for_models)

    def _wanted(self, reports: Sequence[Report]) -> Callable[[Result], bool]:
        suites = sorted({result.suite for report in reports for result in report.results})
        for name in self.suites:
            if name not in suites and name not in {case.suite for case in self.catalogue}:
                raise UsageError(f"there is no suite {name!r}", suggestion(name, suites))
        chosen = catalogue(self._every_suite, keyword=self.keyword, checks=self.checks) if self.keyword else []
        ids = {case.id for case in chosen}
        return lambda result: self.selector.keeps(result) and (not self.keyword or result.id in ids)


def ids_named(patterns: Sequence[str], cases: Sequence[Result], noun: str = "check") -> list[str]:
    """The ids that the patterns match. A pattern that matches none is a mistake."""
    ids: dict[str, None] = {}
    for pattern in patterns:
        found = [case.id for case in cases if matches(pattern, case.id)]
        if not found:
            names = {name for case in cases for name in (case.suite, case.check, case.id)}
            hint = suggestion(pattern, sorted(names)) or "`sayback list --ids` prints the ids."
            raise UsageError(f"there is no {noun} {pattern!r}", hint)
        ids |= dict.fromkeys(found)
    return list(ids)
