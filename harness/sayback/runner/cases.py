"""Which cases exist, and which a selection takes. pytest is asked only about its own -k, and the user's files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sayback.checks.catalogue import Case, shipped
from sayback.checks.planning import Planner, running_order
from sayback.errors import UsageError, suggestion
from sayback.policy.known import Known
from sayback.results.ids import matches
from sayback.results.record import Report, Result
from sayback.runner.pytest_session import Job, collect
from sayback.selection import Selection
from sayback.settings import Settings
from sayback.targets.resolve import Resolved


def cases_of(selection: Selection, settings: Settings) -> list[Case]:
    settings = replace(settings, for_models=selection.for_models)
    if selection.keyword or selection.checks:
        return sorted(collect(Job(Resolved(settings.target, settings), selection)), key=running_order)
    planner, cases = Planner(selection, settings), shipped().cases(settings)
    planner.check_names(cases)
    return sorted(filter(planner.takes, cases), key=running_order)


def blank_results(selection: Selection, settings: Settings) -> list[Result]:
    """A result for each case that a run would have, marked as not run."""
    return [case.result("not-run") for case in cases_of(selection, settings)]


def every_case(selection: Selection, settings: Settings, keyword: str = "") -> list[Result]:
    """Those of every suite and API, with the selection's models and the user's own checks."""
    widest = Selection(all=True, keyword=keyword, for_models=selection.for_models, checks=selection.checks)
    return blank_results(widest, replace(settings, any_model=True))


@dataclass(frozen=True)
class Existing:
    """All that an id in a user's file can name."""

    cases: list[Result]
    suites: set[str]  # those of which this sayback has the checks
    selections: list[Selection]

    @classmethod
    def of(cls, selection: Selection, settings: Settings, *reports: Report) -> "Existing":
        """A saved report may come from checks that were not given now."""
        cases = every_case(selection, settings)
        suites = {case.suite for case in cases}
        cases += [result for report in reports for result in report.results if result.suite not in suites]
        return cls(cases, suites, [selection, *(report.selection for report in reports)])

    def has_all_of(self, suite: str) -> bool:
        return all(each.has_seen_all_of(suite, exists=suite in self.suites) for each in self.selections)


def stale_entries(known: Known, selection: Selection, settings: Settings, report: Report) -> list[str]:
    if not known.entries or not report.results:
        return []
    existing = Existing.of(selection, settings, report)
    return known.stale(existing.cases, existing.has_all_of)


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
