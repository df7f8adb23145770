"""A side is a target or a saved report. The commands that take either get their reports here."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sayback.checks.evidence import obstacle_of
from sayback.errors import NoVerdict, UsageError, suggestion
from sayback.exchange import Api
from sayback.models.store import ref_in_report
from sayback.models.user_model import FOR_SUITES
from sayback.policy.gate import new_side_of
from sayback.policy.joining import joined
from sayback.policy.pairing import narrowed
from sayback.results.loading import raw
from sayback.results.record import Report, Result
from sayback.runner.cases import blank_results, every_case
from sayback.runner.run import Runner, unstarted
from sayback.selection import Selection, Shard
from sayback.settings import Settings
from sayback.targets.by_name import from_upstream
from sayback.targets.install import upstream
from sayback.targets.resolve import Resolved, configured, resolve


@dataclass(frozen=True)
class Side:
    target: Resolved
    saved: Report | None = None  # raw

    def __str__(self) -> str:
        return str(self.target)

    @property
    def settings(self) -> Settings:
        return self.target.settings

    def stand_in(self, error: NoVerdict | None) -> Report:
        """The side's report where the work ended without one: through this error, or else by an interrupt."""
        return unstarted(self.target, obstacle_of(error) if error else None)


def side_of(settings: Settings) -> Side:
    """A saved report is read at once, so that a bad one is refused before any engine starts."""
    if not names_a_report(settings.target):
        return Side(resolve(settings, judging=True))
    return saved_side(settings, saved_report(Path(settings.target)))


def from_one_source(sides: Sequence[Side]) -> list[Side]:
    """Two packagers' builds differ in more than their version. So if one side is upstream's, the other is too."""
    sources = [side.saved.target.source if side.saved else side.target.info("", None).source for side in sides]
    if upstream.SOURCE not in sources:
        return list(sides)
    return [
        replace(side, target=replace(side.target, installable=from_upstream(side.target.installable)))
        if side.target.installable
        else side
        for side in sides
    ]


def saved_report(path: Path) -> Report:
    """A gate's record stands for its NEW."""
    record = joined([path])
    return record if isinstance(record, Report) else new_side_of(record)


def saved_side(settings: Settings, report: Report) -> Side:
    if settings.label:
        report = replace(report, target=replace(report.target, label=settings.label))
    return Side(configured(settings, judging=True), raw(report))


def names_a_report(name: str) -> bool:
    is_json = name.lower().endswith(".json")
    if not os.access(name, os.F_OK):
        return is_json and not re.search(r":|@\S+ ", name)  # a target's last flag may name a JSON file
    looks_like_a_path = "." in name or os.sep in name
    return is_json or (looks_like_a_path and not os.access(name, os.X_OK))


def selection_of(sides: Sequence[Side], keyword: str = "", checks: Sequence[str] = (), shard: str = "") -> Selection:
    """What the sides' settings select. Without --api, that reaches as far as their saved reports do."""
    selection = Selection.of(
        *(side.settings for side in sides), keyword=keyword, checks=checks or sides[-1].target.config.checks
    )
    if shard:
        if sides[-1].saved:
            raise UsageError("--shard is for a NEW that is a target, and no saved report")
        selection = replace(selection, shard=Shard.parsed(shard))
    return selection.as_wide_as([side.saved.selection for side in sides if side.saved])


def reports_of(sides: Sequence[Side], selection: Selection, runner: Runner) -> list[Report]:
    """A raw report for each side, on the selected checks alone."""
    fresh = runner.raw_reports([side.target for side in sides if not side.saved], selection)
    reports = [side.saved or fresh.pop(0) for side in sides]
    if any(side.saved for side in sides):
        return _selected(reports, selection, sides[-1].settings)
    return reports


def _selected(reports: list[Report], selection: Selection, settings: Settings) -> list[Report]:
    if selection.ids is not None:
        return narrowed(reports, set(selection.ids))
    if selection.shard:
        return narrowed(reports, {name for line in reports[-1].plan.lines for name in line.ids})
    if not (selection.suites or selection.named_apis or selection.keyword):
        return reports
    results = [result for report in reports for result in report.results]
    reports = narrowed(reports, _selected_ids(results, selection, settings))
    if not any(report.results for report in reports):
        raise NoVerdict("nothing to judge: no result matches the selection", "`sayback list` shows the checks.")
    return reports


def _selected_ids(results: Sequence[Result], selection: Selection, settings: Settings) -> set[str]:
    """Of saved results, what no option leaves out."""
    suites = sorted({result.suite for result in results})
    for name in selection.suites:
        if name not in suites and all(case.suite != name for case in every_case(selection, settings)):
            raise UsageError(f"there is no suite {name!r}", suggestion(name, suites))
    apis = [api.value for api in selection.named_apis or Api]
    ids = {result.id for result in results if result.suite in (selection.suites or suites) and result.api in apis}
    return ids & _matching_ids(results, selection, settings) if selection.keyword else ids


def _matching_ids(results: Sequence[Result], selection: Selection, settings: Settings) -> set[str]:
    """Those that -k selects, even if the models that they were made for are not at hand."""
    cases = every_case(selection, settings, selection.keyword)
    if any(result.suite in FOR_SUITES for result in results):
        cases += blank_results(Selection(suites=FOR_SUITES, all=True, keyword=selection.keyword), settings)
    matching = {case.id for case in cases}
    return {result.id for result in results if result.id in matching or _for_any_model(result) in matching}


def _for_any_model(result: Result) -> str:
    """The id that the case has where --for names no model."""
    kind = ref_in_report(result.model).kind
    return result.id.replace(f"/{result.model}/", f"/{kind.kind}/") if kind else result.id
