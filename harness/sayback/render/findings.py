"""One check's failures or differences, as the facts that every format shows. Those that are one fault make a cause."""

import re
import shlex
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sayback.errors import CLIENT_READS, Harm
from sayback.models.store import opt_in_specs, ref_in_report
from sayback.policy.comparison import STOPPED, Difference, Group, grouped
from sayback.policy.measurements import CHANGED
from sayback.policy.verdict import findings, variant
from sayback.results.harm import HARMS, contrast, flaws_of, harm_in_words, harm_of
from sayback.results.record import FAILED, Evidence, Result
from sayback.text import clipped, plural, shared_start, shown, some

K = TypeVar("K")
T = TypeVar("T")
FIXTURES_HINT = (
    "The commands need the model files in the current folder: `sayback fixtures .` writes them, and --for a twin."
)
_LONGEST_VALUE, _MOST_CHANGED_VALUES, _MOST_CHECKS = 600, 8, 5
_LONGEST_IN_A_GIST = 60
CUT_MARK = re.compile(r"\[\.{3} \d+ more \.{3}]")  # where the record leaves something out
_ENGINES_WORDS = re.compile(r"(?:HTTP 5\d\d: )?([^:]{10,})")  # what follows a second colon quotes the input


@dataclass(frozen=True)
class Fact:
    name: str
    text: str
    literal: bool = True  # a value, to be shown as code, and not a sentence


@dataclass(frozen=True)
class SymptomGroup:
    """One way in which a check went, and the cases and routes on which it did."""

    result: Result
    variants: tuple[str, ...]
    facts: tuple[Fact, ...]
    routes: frozenset[str]


@dataclass(frozen=True)
class Finding:
    check: str
    level: str
    claim: str
    source: str
    symptoms: tuple[SymptomGroup, ...]  # the most harmful first
    consequence: str = ""
    harm: str = ""  # the worst of its failures

    @property
    def variants(self) -> list[str]:
        return [name for symptom in self.symptoms for name in symptom.variants]


def grouped_by(key: Callable[[T], K], items: Iterable[T]) -> dict[K, list[T]]:
    """In the order in which they come."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def finding_of(results: Sequence[Result]) -> Finding:
    """One check's results."""
    return _finding(grouped_by(facts_of, results))


def facts_of(result: Result) -> tuple[Fact, ...]:
    compared = result.expected is not None or result.observed is not None
    facts = (
        Fact("expected", _value(result.expected) if compared and result.outcome != "pass" else ""),
        Fact("observed", _value(result.observed) if compared else ""),
        _sentence("note", result.message),
        Fact("harm", _harm(result) if result.outcome in FAILED else "", literal=False),
        Fact("layouts", result.drawing),
        Fact("rate", result.rate and f"{result.rate} attempts", literal=False),
        _sentence("known", result.known),
        Fact("files", _files(result)),
    )
    return tuple(fact for fact in facts if fact.text)


def _harm(result: Result) -> str:
    """With the name that a known-failures file has for it."""
    harm, words = harm_of(result), harm_in_words(result)
    return harm if words == harm.replace("-", " ") else f"{words}, which ranks as {harm}"


def _files(result: Result) -> str:
    """The command that writes a model which is not among the standard fixtures."""
    model = ref_in_report(result.model)
    is_shipped = not model.kind and (model.name in opt_in_specs() or model.launches)
    return shlex.join(["sayback", "fixtures", ".", result.model]) if result.outcome in FAILED and is_shipped else ""


def _sentence(name: str, text: str) -> Fact:
    """Backticks mark code in a sentence. Beside quotes they may be part of a quoted value, so all is kept as it is."""
    return Fact(name, text, literal="`" in text and '"' in text)


def facts_of_difference(difference: Difference) -> tuple[Fact, ...]:
    old, new = difference.old, difference.new
    facts = [Fact("what", difference.what, literal=False)]
    if old.outcome == new.outcome == "pass" and new.observed == CHANGED:
        facts += [Fact("change", new.message), Fact("layouts", new.drawing)]
    elif old.outcome == new.outcome == "pass":
        facts += [_change(old, new), *_changed_values(old.observed, new.observed)]
    else:
        if old.observed not in (None, new.observed):
            facts.append(Fact("before", _value(old.observed)))
        facts += facts_of(new)
    if difference.rate:
        facts.append(Fact("seen in", f"{difference.rate} runs", literal=False))
    return tuple(fact for fact in facts if fact.text)


def _change(old: Result, new: Result) -> Fact:
    """As a sentence: what the check observes, and how that has moved at its first difference."""
    changes = contrast(old.observed, new.observed)
    if not changes:
        return Fact("change", "")
    place, before, after = changes[0]
    was, now = ({"true": "yes", "false": "no"}.get(value) or _short(value) for value in (before, after))
    subject = f"`{clipped(place, 100)}`" if place else "It"
    return Fact("change", f"{subject} was {was}, and is now {now}. {new.claim}".strip())


def _changed_values(old: object, new: object) -> list[Fact]:
    changes = contrast(old, new)
    facts = []
    for place, before, after in changes[:_MOST_CHANGED_VALUES]:
        change = f"{clipped(before, 200)} -> {clipped(after, 200)}"
        facts.append(Fact("value", f"{clipped(place, 200)}: {change}" if place else change))
    if rest := len(changes) - len(facts):
        facts.append(Fact("value", f"and {rest} more, in the JSON record", literal=False))
    return facts


def script_line(result: Result) -> str:
    return clipped(" ".join(shown(piece.shown) for piece in at_fault(result).script), _LONGEST_VALUE)


def script_facts(result: Result, name: str = "script") -> list[Fact]:
    """The script as a fact, if there was one."""
    line = script_line(result)
    return [Fact(name, line)] if line else []


def at_fault(result: Result) -> Evidence:
    return result.evidence[-1] if result.evidence else Evidence()


def raw_reply(evidence: Evidence) -> str:
    return evidence.body or "\n".join(chunk.shown for chunk in evidence.chunks)


def _of_group(group: Group) -> Finding:
    consequence = ""
    if group.consequences:
        checks = some(list(dict.fromkeys(each.new.check_or_id for each in group.consequences)), _MOST_CHECKS)
        consequence = f"Differences that follow from this one: {plural(len(group.consequences), 'result')} of {checks}."
    alike: dict[tuple[Fact, ...], list[Result]] = {}
    for difference in group.differences:
        alike.setdefault(facts_of_difference(difference), []).append(difference.new)
    return _finding(alike, consequence)


def _finding(alike: dict[tuple[Fact, ...], list[Result]], consequence: str = "") -> Finding:
    symptoms = sorted((_symptom(results, facts) for facts, results in alike.items()), key=_harm_rank)
    first = symptoms[0].result
    harm = harm_of(first) if first.outcome in FAILED else ""
    return Finding(first.check_or_id, first.level, first.claim, first.source, tuple(symptoms), consequence, harm)


def _symptom(results: Sequence[Result], facts: tuple[Fact, ...]) -> SymptomGroup:
    """A stream shows more of what happened than a whole reply does, so one stands for the others."""
    example = max(results, key=lambda result: result.route.endswith("-stream"))
    return SymptomGroup(example, tuple(map(variant, results)), facts, frozenset(result.route for result in results))


def _harm_rank(symptom: SymptomGroup) -> int:
    return HARMS.index(harm_of(symptom.result)) if symptom.result.outcome in FAILED else len(HARMS)


def _value(value: object) -> str:
    return clipped(shown(value), _LONGEST_VALUE)


@dataclass(frozen=True)
class Cause:
    findings: tuple[Finding, ...]  # the first stands for all

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def harm(self) -> str:
        """In words. Where nothing failed, as in a fix, there is none."""
        return harm_in_words(self.first.symptoms[0].result) if self.first.harm else ""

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
    groups = grouped_by(_signature, sorted(findings, key=urgency))
    return tuple(Cause(tuple(group)) for group in groups.values())


def causes_of_results(results: Iterable[Result]) -> tuple[Cause, ...]:
    return causes_of(map(finding_of, findings(results)))


def causes_of_differences(differences: Sequence[Difference]) -> tuple[Cause, ...]:
    """What a breakdown alone kept from running is no finding: the verdict tells of that."""
    return causes_of(_of_group(group) for group in grouped(differences) if group.differences[0].cause != STOPPED)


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
        return facts.get("change", "").partition("\n")[0] or facts.get("what") or facts.get("observed", "")
    if isinstance(result.observed, str) and (result.fault or result.request_failed):
        return result.observed
    if result.expected == CLIENT_READS:
        return f"the official client raises {result.observed}"
    if flaws := flaws_of(result):
        return flaws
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
    return value if len(value) <= _LONGEST_IN_A_GIST else f"{value[:28]}…{value[-28:]}"
