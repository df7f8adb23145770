"""What every format says about a run or a gate, apart from how each of them spells it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sayback.policy.comparison import Comparison, grouped
from sayback.policy.verdict import Verdict, findings, surprises, tally, variant, verdict_of
from sayback.render import advice, measured, setup
from sayback.render.advice import Step
from sayback.render.causes import Cause, causes_of
from sayback.render.findings import Finding, findings_of, findings_of_differences
from sayback.results.coverage import Coverage, Gap
from sayback.results.harm import may_have_worsened
from sayback.results.record import FAILED, JUDGED, Report, Result
from sayback.text import plural, some


@dataclass(frozen=True)
class Section:
    title: str
    causes: tuple[Cause, ...]  # the most harmful first
    urgent: bool = False  # shown in full; the others are there to be looked up
    label: str = ""  # what a terminal puts before each finding; by default its level
    aside: bool = False  # the summary leaves it out

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for cause in self.causes for finding in cause.findings)

    @property
    def heading(self) -> str:
        checks = plural(len(self.findings), "check")
        if len(self.causes) == len(self.findings):
            return f"{self.title} ({checks})"
        return f"{self.title} ({plural(len(self.causes), 'cause')}, {checks})"


@dataclass(frozen=True)
class Outline:
    """Each format opens with the verdict, a line for each cause, what was not covered, and the next steps."""

    subject: str
    verdict: Verdict
    coverage: Coverage
    summary: str
    notes: tuple[str, ...]
    sections: tuple[Section, ...]
    omissions: tuple[Step, ...]  # what the run did not try, each with the option that would
    steps: tuple[Step, ...]  # what to run next
    hint: str = ""  # the next step after a run that could not go on; it may hold the end of a log
    uses_fixtures: bool = False  # and not a model of the user's own

    @property
    def gaps(self) -> list[Gap]:
        """Why results were not judged, but for what the verdict says. What does not apply comes last."""
        gaps = [gap for gap in self.coverage.gaps if gap.reason != self.verdict.reason]
        harmless = sorted((gap for gap in gaps if gap.is_harmless), key=lambda gap: -gap.count)
        shown = [gap for gap in gaps if not gap.is_harmless] + harmless
        return [gap if gap.applies else replace(gap, kind="inapplicable") for gap in shown]

    @property
    def not_covered(self) -> list[str]:
        """As plain lines."""
        gaps = [f"{gap.count} {gap.kind}: {reason_of(gap)}" for gap in self.gaps]
        return gaps + [f"Not covered: {each.purpose} ({each.command})" for each in self.omissions]

    @property
    def summarised(self) -> list[Section]:
        return [section for section in self.sections if not section.aside]


def outline_of(subject: Report | Comparison) -> Outline:
    return _of_report(subject) if isinstance(subject, Report) else _of_comparison(subject)


def reason_of(gap: Gap) -> str:
    return f"{gap.reason}; {gap.failing} failing" if gap.failing else gap.reason


def _of_report(report: Report) -> Outline:
    verdict, results = verdict_of(report), report.results
    failed = [result for result in results if result.outcome == "fail"]
    found = _causes(result for result in failed if not result.pending)
    newer = _causes(result for result in failed if result.pending)
    known = _causes(result for result in results if result.outcome == "known")
    observed = _causes(result for result in results if result.level == "observed" and result.outcome == "pass")
    sections = (
        Section("Findings", found, urgent=True),
        Section("Failures of newer checks", newer, label="NEWER"),
        Section("Known failures", known, label="KNOWN", aside=bool(failed)),
        Section("Observed behaviour", observed, label="OBSERVED", aside=True),
    )
    notes = _unmet(report.coverage, verdict)
    if report.obstacle and report.obstacle.message != verdict.reason:
        notes.append(f"The run stopped early: {report.obstacle.message}")
    if outdated := surprises(report):
        notes += ["The known-failures file is out of date. `sayback known` updates it.", *outdated]
    if any(result.pending and result.outcome in JUDGED for result in results):
        notes.append(advice.on_adopting(report))
    return Outline(
        subject=str(report.target),
        verdict=verdict,
        coverage=report.coverage,
        summary=f"{report.coverage}: {tally(results)}, in {report.seconds:.1f} s",
        notes=(*notes, *_worsenings(results), *measured.notes_of(report), *setup.of_run(report.target.setup)),
        sections=tuple(section for section in sections if section.causes),
        omissions=() if verdict.exit_code == 3 else advice.omissions(report),
        steps=advice.after_run(report, found or known),
        hint=report.obstacle.hint if report.obstacle else "",
        uses_fixtures=bool(report.fixtures),
    )


def _of_comparison(comparison: Comparison) -> Outline:
    verdict, old, new = comparison.verdict, comparison.old, comparison.new
    regressions, changes, accepted, fixes, unconfirmed, races = (
        causes_of(findings_of_differences(differences))
        for differences in (
            comparison.regressions,
            comparison.confirmed_changes,
            comparison.accepted,
            comparison.fixes,
            comparison.unconfirmed,
            comparison.races,
        )
    )
    shared = [result for result in comparison.same if result.outcome in FAILED]
    sections = (
        Section("Regressions", regressions, urgent=True, label="REGRESSION"),
        Section("Changes", changes, urgent=comparison.strict, label="CHANGE"),
        Section("Accepted regressions", accepted, label="ACCEPTED"),
        Section("Fixes", fixes, label="FIX"),
        Section("Differences that did not repeat", unconfirmed, label="UNCONFIRMED"),
        Section("Failures that were not compared", _causes(comparison.uncompared_failures), label="NOT COMPARED"),
        Section("Races, which are no difference", races, label="RACE", aside=True),
        Section("Failures on both sides", _causes(shared), label="SHARED", aside=True),
    )
    summary = f"{comparison.coverage} on both sides"
    if shared:
        summary += f"; both sides fail {plural(len(findings(shared)), 'check')} alike, which does not block"
    if comparison.races:
        summary += f"; {plural(len(grouped(comparison.races)), 'check')} varied from run to run, and NEW is no worse"
    hints = [report.obstacle.hint for report in (old, new) if report.obstacle and report.obstacle.hint]
    return Outline(
        subject=f"{old.target} -> {new.target}",
        verdict=verdict,
        coverage=comparison.coverage,
        summary=summary,
        notes=tuple(_gate_notes(comparison)),
        sections=tuple(section for section in sections if section.causes),
        omissions=() if verdict.exit_code == 3 else advice.omissions(new, old),
        steps=advice.after_gate(comparison, regressions),
        hint="\n".join(dict.fromkeys(hints)),
        uses_fixtures=bool(new.fixtures),
    )


def _gate_notes(comparison: Comparison) -> list[str]:
    old, new = comparison.old, comparison.new
    notes = _unmet(comparison.coverage, comparison.verdict)
    for name, report in (("OLD", old), ("NEW", new)):
        if report.obstacle and report.obstacle.message not in comparison.verdict.reason:
            notes.append(f"{name} stopped: {report.obstacle.message}")
    if old.sayback != new.sayback and old.sayback and new.sayback:
        notes.append(f"The reports were made by different versions of sayback: {old.sayback} and {new.sayback}.")
    notes += advice.on_renewing(comparison)
    notes += measured.notes_of(comparison)
    if outdated := surprises(new):
        notes += ["These entries of the known-failures file can go. `sayback known` removes them.", *outdated]
    return [*notes, *_worsenings(new.results), *setup.of_gate(old.target.setup, new.target.setup)]


def _worsenings(results: Iterable[Result]) -> list[str]:
    return [
        f"{group[0].check_or_id} may have got worse: it is a server error on {some(list(map(variant, group)), 3)}, and "
        "its known failure neither names a harm nor mentions one. `sayback known` records each entry's harm."
        for group in findings(filter(may_have_worsened, results))
    ]


def _causes(results: Iterable[Result]) -> tuple[Cause, ...]:
    return causes_of(findings_of(results))


def _unmet(coverage: Coverage, verdict: Verdict) -> list[str]:
    """What else is owed, beside what the verdict says. Where nothing was judged at all, the verdict says why."""
    return [f"No verdict: {each}" for each in coverage.unmet if each != verdict.reason and coverage.judged]
