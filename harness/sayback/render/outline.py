"""What the written formats say about a run or a gate, apart from how each of them spells it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sayback.compare.record import Comparison, Difference, Group, grouped
from sayback.results.record import Evidence, Report, Result
from sayback.results.verdict import Verdict, findings, plural, reasons, surprises, tally, variant, verdict_of
from sayback.text import clipped, shown

FIXTURES_HINT = "The commands need the model files in the current folder: `sayback fixtures .` writes them."
_LONGEST_VALUE = 600


@dataclass(frozen=True)
class Fact:
    name: str
    text: str
    literal: bool = True  # a value, to be shown as code, and not a sentence


@dataclass(frozen=True)
class Symptom:
    """One way in which a check went, and the cases and routes on which it did."""

    result: Result
    variants: tuple[str, ...]
    facts: tuple[Fact, ...]


@dataclass(frozen=True)
class Finding:
    check: str
    level: str
    claim: str
    source: str
    symptoms: tuple[Symptom, ...]
    consequence: str = ""

    @property
    def variants(self) -> list[str]:
        return [name for symptom in self.symptoms for name in symptom.variants]


@dataclass(frozen=True)
class Section:
    title: str
    findings: tuple[Finding, ...]
    urgent: bool = False  # shown in full; the others are there to be looked up


@dataclass(frozen=True)
class Outline:
    subject: str
    verdict: Verdict
    summary: str
    notes: tuple[str, ...]
    sections: tuple[Section, ...]
    hint: str = ""  # the next step after a run that could not go on; it may hold the end of a log
    uses_fixtures: bool = False  # and not a model of the user's own
    unjudged: tuple[tuple[int, str, str], ...] = ()  # how many results, their outcome, and why


def outline_of(subject: Report | Comparison) -> Outline:
    return _of_report(subject) if isinstance(subject, Report) else _of_comparison(subject)


def finding_of(results: Sequence[Result]) -> Finding:
    """One check's results."""
    return _finding((result, facts_of(result)) for result in results)


def facts_of(result: Result) -> tuple[Fact, ...]:
    compared = result.expected is not None or result.observed is not None
    facts = (
        Fact("expected", _value(result.expected) if compared and result.outcome != "pass" else ""),
        Fact("observed", _value(result.observed) if compared else ""),
        Fact("note", result.message, literal=False),
        Fact("fault", result.fault, literal=False),
        Fact("rate", result.rate and f"{result.rate} attempts", literal=False),
        Fact("known", result.known, literal=False),
    )
    return tuple(fact for fact in facts if fact.text)


def facts_of_difference(difference: Difference) -> tuple[Fact, ...]:
    old, new = difference.old, difference.new
    facts = (
        Fact("what", difference.what, literal=False),
        Fact("before", _value(old.observed) if old.observed not in (None, new.observed) else ""),
        *facts_of(new),
        Fact("seen in", difference.rate and f"{difference.rate} runs", literal=False),
    )
    return tuple(fact for fact in facts if fact.text)


def script_line(result: Result) -> str:
    return clipped(" ".join(shown(piece.shown) for piece in at_fault(result).script), _LONGEST_VALUE)


def at_fault(result: Result) -> Evidence:
    return result.evidence[-1] if result.evidence else Evidence()


def raw_reply(evidence: Evidence) -> str:
    return evidence.body or "\n".join(chunk.shown for chunk in evidence.chunks)


def _of_report(report: Report) -> Outline:
    verdict, results = verdict_of(report), report.results
    stopped = report.obstacle and report.obstacle.message != verdict.reason and report.obstacle.message
    observed = [result for result in results if result.level == "observed" and result.outcome == "pass"]
    sections = (
        _section("Findings", (result for result in results if result.outcome == "fail"), urgent=True),
        _section("Known failures", (result for result in results if result.outcome == "known")),
        _section("Observed behaviour", observed),
    )
    return Outline(
        subject=str(report.target),
        verdict=verdict,
        summary=f"{tally(results)}, in {report.seconds:.1f} s",
        notes=(*([f"The run stopped early: {stopped}"] if stopped else []), *surprises(report)),
        sections=tuple(section for section in sections if section.findings),
        hint=report.obstacle.hint if report.obstacle else "",
        uses_fixtures=bool(report.fixtures),
        unjudged=tuple(
            (count, outcome, reason)
            for outcome in ("error", "not-run", "unsupported")
            for reason, count in reasons(results, outcome)
        ),
    )


def _of_comparison(comparison: Comparison) -> Outline:
    changes = [change for change in comparison.changes if not change.accepted]
    shared = [result for result in comparison.same if result.outcome in ("fail", "known")]
    sections = (
        _differences("Regressions", comparison.regressions, urgent=True),
        _differences("Changes", [change for change in changes if change.confirmed], urgent=comparison.strict),
        _differences("Accepted regressions", [change for change in comparison.changes if change.accepted]),
        _differences("Fixes", comparison.fixes),
        _differences("Differences that did not repeat", [change for change in changes if not change.confirmed]),
        _section("Failures on both sides", shared),
    )
    obstacles = [side.obstacle for side in (comparison.old, comparison.new) if side.obstacle]
    return Outline(
        subject=f"{comparison.old.target} → {comparison.new.target}",
        verdict=comparison.verdict,
        summary=f"{plural(comparison.compared, 'result')} compared",
        notes=comparison.notes,
        sections=tuple(section for section in sections if section.findings),
        hint="\n".join(dict.fromkeys(obstacle.hint for obstacle in obstacles if obstacle.hint)),
        uses_fixtures=bool(comparison.new.fixtures),
    )


def _section(title: str, results: Iterable[Result], *, urgent: bool = False) -> Section:
    return Section(title, tuple(map(finding_of, findings(results))), urgent)


def _differences(title: str, differences: Sequence[Difference], *, urgent: bool = False) -> Section:
    return Section(title, tuple(map(_of_group, grouped(differences))), urgent)


def _of_group(group: Group) -> Finding:
    following = len(group.consequences)
    consequence = f"Differences that follow from this one: {following}." if following else ""
    return _finding(((each.new, facts_of_difference(each)) for each in group.differences), consequence)


def _finding(entries: Iterable[tuple[Result, tuple[Fact, ...]]], consequence: str = "") -> Finding:
    alike: dict[tuple[Fact, ...], list[Result]] = {}
    for result, facts in entries:
        alike.setdefault(facts, []).append(result)
    symptoms = tuple(
        # A stream shows more of what happened than a whole reply does.
        Symptom(max(results, key=lambda result: result.route.endswith("-stream")), tuple(map(variant, results)), facts)
        for facts, results in alike.items()
    )
    first = symptoms[0].result
    return Finding(first.check or first.id, first.level, first.claim, first.source, symptoms, consequence)


def _value(value: object) -> str:
    return clipped(shown(value), _LONGEST_VALUE)
