"""What every format says about a run or a gate, apart from how each of them spells it."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sayback.compare.record import STOPPED, Comparison, Difference, Group, LeftOut, grouped
from sayback.render import setup
from sayback.results.coverage import Coverage, Gap
from sayback.results.harm import HARMS, harm_of, may_have_worsened
from sayback.results.record import FAILED, JUDGED, Evidence, Report, Result, Selection
from sayback.results.values import contrast
from sayback.results.verdict import Verdict, findings, plural, surprises, tally, variant, verdict_of
from sayback.text import clipped, shown, some

FIXTURES_HINT = "The commands need the model files in the current folder: `sayback fixtures .` writes them."
_LONGEST_VALUE, _MOST_CHANGED_VALUES, _MOST_CHECKS = 600, 8, 5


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
    harm: str = ""  # the worst of its failures

    @property
    def variants(self) -> list[str]:
        return [name for symptom in self.symptoms for name in symptom.variants]


@dataclass(frozen=True)
class Section:
    title: str
    findings: tuple[Finding, ...]
    urgent: bool = False  # shown in full; the others are there to be looked up
    label: str = ""  # what a terminal puts before each finding; by default its level
    aside: bool = False  # a terminal shows it only on request


@dataclass(frozen=True)
class Outline:
    subject: str
    verdict: Verdict
    coverage: Coverage
    summary: str
    notes: tuple[str, ...]
    sections: tuple[Section, ...]
    hint: str = ""  # the next step after a run that could not go on; it may hold the end of a log
    uses_fixtures: bool = False  # and not a model of the user's own

    @property
    def gaps(self) -> list[Gap]:
        """Why results were not judged, but for what the verdict already says."""
        return [gap for gap in self.coverage.gaps if gap.reason != self.verdict.reason]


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
        _sentence("note", result.message),
        Fact("harm", harm_of(result) if result.outcome in FAILED else "", literal=False),
        Fact("rate", result.rate and f"{result.rate} attempts", literal=False),
        _sentence("known", result.known),
    )
    return tuple(fact for fact in facts if fact.text)


def _sentence(name: str, text: str) -> Fact:
    """Backticks mark code in a sentence. Beside quotes they may be part of a quoted value, so all is kept as it is."""
    return Fact(name, text, literal="`" in text and '"' in text)


def facts_of_difference(difference: Difference) -> tuple[Fact, ...]:
    old, new = difference.old, difference.new
    facts = [Fact("what", difference.what, literal=False)]
    if old.outcome == new.outcome == "pass":
        facts += _changed_values(old.observed, new.observed)
    else:
        if old.observed not in (None, new.observed):
            facts.append(Fact("before", _value(old.observed)))
        facts += facts_of(new)
    if difference.rate:
        facts.append(Fact("seen in", f"{difference.rate} runs", literal=False))
    return tuple(fact for fact in facts if fact.text)


def _changed_values(old: object, new: object) -> list[Fact]:
    changes = contrast(old, new)
    facts = []
    for place, before, after in changes[:_MOST_CHANGED_VALUES]:
        change = f"{clipped(before, 200)} -> {clipped(after, 200)}"
        facts.append(Fact("value", f"{clipped(place, 200)}: {change}" if place else change))
    if rest := len(changes) - len(facts):
        facts.append(Fact("value", f"and {rest} more, in the JSON record", literal=False))
    return facts


def reason_of(gap: Gap) -> str:
    return f"{gap.reason}; {gap.failing} failing" if gap.failing else gap.reason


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


def _of_report(report: Report) -> Outline:
    verdict, results = verdict_of(report), report.results
    observed = [result for result in results if result.level == "observed" and result.outcome == "pass"]
    failed = [result for result in results if result.outcome == "fail"]
    sections = (
        Section("Findings", _findings(result for result in failed if not result.pending), urgent=True),
        Section("Failures of newer checks", _findings(result for result in failed if result.pending), label="NEWER"),
        Section(
            "Known failures",
            _findings(result for result in results if result.outcome == "known"),
            label="KNOWN",
            aside=True,
        ),
        Section("Observed behaviour", _findings(observed), label="OBSERVED", aside=True),
    )
    notes = []
    if report.obstacle and report.obstacle.message != verdict.reason:
        notes.append(f"The run stopped early: {report.obstacle.message}")
    if outdated := surprises(report):
        notes += ["The known-failures file is out of date. `sayback known` updates it.", *outdated]
    if any(result.pending and result.outcome in JUDGED for result in results):
        notes.append(_adoption_note(report))
    notes += _worsenings(results)
    notes += _not_covered(report.selection)
    notes += setup.of_run(report.target.setup)
    return Outline(
        subject=str(report.target),
        verdict=verdict,
        coverage=report.coverage,
        summary=f"{report.coverage}: {tally(results)}, in {report.seconds:.1f} s",
        notes=tuple(notes),
        sections=tuple(section for section in sections if section.findings),
        hint=report.obstacle.hint if report.obstacle else "",
        uses_fixtures=bool(report.fixtures),
    )


def _worsenings(results: Iterable[Result]) -> list[str]:
    return [
        f"{group[0].check_or_id} may have got worse: it is a server error on {some(list(map(variant, group)), 3)}, and "
        "its known failure neither names a harm nor mentions one. `sayback known` records each entry's harm."
        for group in findings(filter(may_have_worsened, results))
    ]


def _not_covered(*selections: Selection) -> list[str]:
    """What other options would add to a verdict that rests on all these runs."""
    apis = dict.fromkeys(api for selection in selections for api in selection.omitted_apis)
    suites = dict.fromkeys(suite for selection in selections for suite in selection.omitted_suites)
    parts = []
    if apis:
        parts.append(f"the {'API' if len(apis) == 1 else 'APIs'} {', '.join(apis)} (`--api all`)")
    if suites:
        parts.append(f"the {'suite' if len(suites) == 1 else 'suites'} {', '.join(suites)} (`--all`)")
    return [f"Not covered: {'; '.join(parts)}."] if parts else []


def _adoption_note(report: Report) -> str:
    pending = [result for result in report.results if result.pending and result.outcome in JUDGED]
    failed = sum(result.outcome == "fail" for result in pending)
    command = shlex.join(["sayback", "known", report.target.name, report.selection.known or "FILE"])
    return (
        f"Newer than the known-failures file, and not counted: {plural(len(pending), 'result')}, {failed} failing. "
        f"To adopt them, run `{command}` with this run's options."
    )


def _of_comparison(comparison: Comparison) -> Outline:
    verdict = comparison.verdict
    shared = _findings(result for result in comparison.same if result.outcome in FAILED)
    sections = (
        Section("Regressions", _differences(comparison.regressions), urgent=True, label="REGRESSION"),
        Section("Changes", _differences(comparison.confirmed_changes), urgent=comparison.strict, label="CHANGE"),
        Section("Accepted regressions", _differences(comparison.accepted), label="ACCEPTED"),
        Section("Fixes", _differences(comparison.fixes), label="FIX"),
        Section("Differences that did not repeat", _differences(comparison.unconfirmed), label="UNCONFIRMED"),
        Section("Failures that were not compared", _findings(comparison.uncompared_failures), label="NOT COMPARED"),
        Section("Races, which are no difference", _differences(comparison.races), label="RACE", aside=True),
        Section("Failures on both sides", shared, label="SHARED", aside=True),
    )
    summary = f"{comparison.coverage} on both sides"
    if shared:
        summary += f"; both sides fail {plural(len(shared), 'check')} alike, which does not block"
    if comparison.races:
        summary += f"; {plural(len(grouped(comparison.races)), 'check')} varied from run to run, and NEW is no worse"
    notes, hints = [], []
    for name, report in (("OLD", comparison.old), ("NEW", comparison.new)):
        if report.obstacle:
            hints.append(report.obstacle.hint)
            if report.obstacle.message not in verdict.reason:
                notes.append(f"{name} stopped: {report.obstacle.message}")
    return Outline(
        subject=f"{comparison.old.target} -> {comparison.new.target}",
        verdict=verdict,
        coverage=comparison.coverage,
        summary=summary,
        notes=(*notes, *_gate_notes(comparison)),
        sections=tuple(section for section in sections if section.findings),
        hint="\n".join(dict.fromkeys(filter(None, hints))),
        uses_fixtures=bool(comparison.new.fixtures),
    )


def _gate_notes(comparison: Comparison) -> list[str]:
    old, new = comparison.old, comparison.new
    notes = []
    if old.sayback != new.sayback and old.sayback and new.sayback:
        notes.append(f"The reports were made by different versions of sayback: {old.sayback} and {new.sayback}.")
    if LeftOut.NEWER in comparison.left_out:
        name, older = ("OLD", old) if old.edition < new.edition else ("NEW", new)
        command = shlex.join(["sayback", "run", older.target.name, "--json", "FILE"])
        notes.append(
            f"{name}'s report is of edition {older.edition}, so newer checks are not compared. "
            f"To adopt them, save it again: `{command}`."
        )
    if any(each.cause != STOPPED and each.new.outcome != "error" for each in comparison.regressions):
        notes.append(
            "To accept the regressions, save the gate with `--json gate.json`, and run `sayback known gate.json`."
        )
    notes += [*surprises(new), *_worsenings(new.results), *_not_covered(new.selection, old.selection)]
    return [*notes, *setup.of_gate(old.target.setup, new.target.setup)]


def _findings(results: Iterable[Result]) -> tuple[Finding, ...]:
    return tuple(map(finding_of, findings(results)))


def _differences(differences: Sequence[Difference]) -> tuple[Finding, ...]:
    """What a breakdown alone kept from running is no finding: the verdict tells of that."""
    return tuple(_of_group(group) for group in grouped(differences) if group.differences[0].cause != STOPPED)


def _of_group(group: Group) -> Finding:
    consequence = ""
    if group.consequences:
        checks = some(list(dict.fromkeys(each.new.check_or_id for each in group.consequences)), _MOST_CHECKS)
        consequence = f"Differences that follow from this one: {plural(len(group.consequences), 'result')} of {checks}."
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
    harms = [harm_of(symptom.result) for symptom in symptoms if symptom.result.outcome in FAILED]
    harm = min(harms, key=HARMS.index, default="")
    return Finding(first.check_or_id, first.level, first.claim, first.source, symptoms, consequence, harm)


def _value(value: object) -> str:
    return clipped(shown(value), _LONGEST_VALUE)
