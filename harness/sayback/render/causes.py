"""Findings that the evidence shows to be one fault, and the line that stands for each fault."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from sayback.errors import AS_DESCRIBED, Harm
from sayback.render.findings import Finding, SymptomGroup
from sayback.results.harm import HARMS, contrast, harm_of
from sayback.results.record import FAILED, Result
from sayback.text import shared_start, shown, some

_LONGEST_VALUE = 60
_ENGINES_WORDS = re.compile(r"(?:HTTP 5\d\d: )?([^:]{10,})")  # what follows a second colon quotes the input


@dataclass(frozen=True)
class Cause:
    findings: tuple[Finding, ...]  # the first stands for all

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def harm(self) -> str:
        """In words. Where nothing failed, as in a fix, there is none."""
        return self.first.harm.replace("-", " ")

    @property
    def name(self) -> str:
        others = len(self.findings) - 1
        return f"{self.first.check} +{others}" if others else self.first.check

    @property
    def gist(self) -> str:
        """What went wrong, in a few words."""
        gist = _gist(self.first.symptoms[0])
        return f"(should) {gist}" if self.first.level == "should" and self.first.harm else gist


def causes_of(findings: Iterable[Finding]) -> tuple[Cause, ...]:
    groups: dict[Hashable, list[Finding]] = {}
    for finding in sorted(findings, key=urgency):
        groups.setdefault(_signature(finding), []).append(finding)
    return tuple(Cause(tuple(group)) for group in groups.values())


def urgency(finding: Finding) -> tuple[int, bool]:
    """Sorts the most harmful first, and of those alike in harm, the ones that fail a run."""
    return HARMS.index(finding.harm) if finding.harm else len(HARMS), finding.level != "must"


def _signature(finding: Finding) -> Hashable:
    """Findings have one cause only if every way in which one of them fails is also the other's."""
    signs = {_sign(symptom) for symptom in finding.symptoms}
    return finding.check if None in signs else frozenset(signs)


def _sign(symptom: SymptomGroup) -> Hashable | None:
    """What tells this failure from unrelated ones. docs/reports.md lists the rules under "Causes"."""
    result = symptom.result
    if result.outcome not in FAILED or result.fault or result.observed is None:
        return None
    if result.request_failed and (words := _ENGINES_WORDS.match(str(result.observed))):
        return "the same error", re.sub(r"\d+", "N", words[1])
    if _lost_its_end(result):
        return "the end is lost", result.model, symptom.routes
    if isinstance(result.observed, bool | int | float):  # too little to tell faults apart
        return None
    return "the same values", result.suite, shown(result.expected), shown(result.observed)


def _lost_its_end(result: Result) -> bool:
    expected, observed = result.expected, result.observed
    if isinstance(expected, dict) and isinstance(observed, dict):
        if [place for place, _, _ in contrast(expected, observed)] != ["text"]:
            return False
        expected, observed = expected.get("text"), observed.get("text")
    if not (isinstance(expected, str) and isinstance(observed, str)):
        return False
    return harm_of(result) == Harm.TEXT and expected.startswith(observed)


def _gist(symptom: SymptomGroup) -> str:
    result = symptom.result
    facts = {fact.name: fact.text for fact in reversed(symptom.facts)}
    if result.outcome not in FAILED:
        return facts.get("value") or facts.get("what") or facts.get("observed", "")
    if isinstance(result.observed, str) and (result.fault or result.request_failed):
        return result.observed
    if result.expected == AS_DESCRIBED and isinstance(result.observed, list):
        return some(list(map(str, result.observed)), 2)
    changes = contrast(result.expected, result.observed)
    if not changes:
        return result.message.partition("\n")[0]
    place, expected, observed = changes[0]
    subject = f"{place}: " if place else ""
    if _short(expected) == _short(observed):  # they differ only in what would be left out
        start = shared_start(expected, observed)
        expected, observed = f"…{expected[start:]}", f"…{observed[start:]}"
    return f"{subject}expected {_short(expected)}, got {_short(observed)}"


def _short(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:28]}…{value[-28:]}"
