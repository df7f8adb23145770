"""From a report to its verdict and its findings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sayback.exchange import GENERATION
from sayback.results.record import JUDGED, OUTCOMES, Report, Result
from sayback.text import plural

OUT_OF_DATE = "the known-failures file is out of date"


@dataclass(frozen=True)
class Verdict:
    exit_code: int
    reason: str

    @property
    def word(self) -> str:
        return {0: "PASS", 1: "FAIL"}.get(self.exit_code, "NO VERDICT")


def blocks(result: Result, *, strict: bool) -> bool:
    return result.outcome == "fail" and not result.pending and (strict or result.level != "should")


def is_error(result: Result) -> bool:
    """Whether the result keeps the run from a verdict."""
    return result.outcome == "error" and not result.pending


def verdict_of(report: Report) -> Verdict:
    """The first rule that has something to say gives the verdict."""
    rules = (
        (3, _interrupted),
        (3, _stopped_through_no_fault),
        (1, _failed_checks),
        (1, _outdated_known_failures),
        (3, _errors),
        (3, _nothing_judged),
        (3, _unmet),
    )
    of_models = report.coverage.of_models
    for exit_code, rule in rules:
        if reason := rule(report):
            return Verdict(exit_code, reason + of_models if exit_code == 1 else reason)
    return Verdict(0, (_warnings(report) or "nothing unexpected") + _scope(report) + of_models)


def _scope(report: Report) -> str:
    """What a pass leaves out."""
    coverage = report.coverage
    if not coverage.gaps:
        return ""
    if newer := findings(result for result in report.results if result.pending and result.outcome == "fail"):
        return f" ({coverage}; {plural(len(newer), 'newer check')} failed, and did not count)"
    return f" ({coverage})"


def _interrupted(report: Report) -> str:
    return "the run was interrupted, so this report is partial" if report.partial else ""


def _stopped_through_no_fault(report: Report) -> str:
    """A run that a crash or a hang ended has that failure as its verdict."""
    if not report.obstacle:
        return ""
    faults = [result for result in report.results if result.fault and result.outcome == "fail"]
    return "" if faults else report.obstacle.message or "the run stopped early"


def _failed_checks(report: Report) -> str:
    failed = findings(result for result in report.results if blocks(result, strict=report.selection.strict))
    return f"{plural(len(failed), 'check')} failed" if failed else ""


def _outdated_known_failures(report: Report) -> str:
    return OUT_OF_DATE if surprises(report) else ""


def _errors(report: Report) -> str:
    errors = list(filter(is_error, report.results))
    return f"{plural(len(errors), 'result')} ended in an error" if errors else ""


def _nothing_judged(report: Report) -> str:
    if not any(result.outcome in JUDGED for result in report.results):
        return "nothing ran"
    if only_controls_failed(report):
        return "nothing ran: the controls fail, and listing them as known does not excuse that"
    return ""


def _unmet(report: Report) -> str:
    return next(iter(report.coverage.unmet), "")


def _warnings(report: Report) -> str:
    warned = findings(result for result in report.results if blocks(result, strict=True))
    return f"no `must` check failed; {plural(len(warned), '`should` check')} did" if warned else ""


def only_controls_failed(report: Report) -> bool:
    """Whether failed controls kept every other check from a verdict, or every check that generates text."""
    routes = [route.value for route in GENERATION]
    generating = [result for result in report.results if result.route in routes]
    return _only_controls_failed(report.results) or _only_controls_failed(generating)


def _only_controls_failed(results: Sequence[Result]) -> bool:
    judged = [result for result in results if result.outcome in JUDGED]
    blocked = any(result.cause for result in results)
    return blocked and bool(judged) and all(result.is_control and result.outcome != "pass" for result in judged)


def now_passes(result: Result) -> bool:
    """Whether the result is listed as a known failure, and passed."""
    return result.outcome == "pass" and bool(result.known)


def surprises(report: Report) -> list[str]:
    """A sentence for each way in which the known-failures file is out of date."""
    fixed = findings(filter(now_passes, report.results))
    passing = [
        f"{group[0].check} is listed as a known failure, and passes on {', '.join(map(variant, group))}"
        for group in fixed
    ]
    return [*passing, *report.stale]


def findings(results: Iterable[Result]) -> list[list[Result]]:
    """Results grouped by check, with `must` first."""
    groups: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: result.level == "should"):
        groups.setdefault(result.check_or_id, []).append(result)
    return list(groups.values())


def tally(results: Iterable[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome]) or "no results"


def variant(result: Result) -> str:
    """The part of an id that tells a check's results apart."""
    return result.id.removeprefix(result.check).lstrip("/")
