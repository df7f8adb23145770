"""What every format says about a run or a gate, apart from how each of them spells it, and what to run next."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sayback.config import SHIPPED_LIST
from sayback.exchange import Api
from sayback.policy.comparison import STOPPED, Comparison, Difference, LeftOut, grouped
from sayback.policy.model_verdicts import ModelVerdict, of_a_run
from sayback.policy.verdict import Verdict, findings, surprises, tally, variant, verdict_of
from sayback.render import measured
from sayback.render.findings import Cause, Finding, causes_of_differences, causes_of_results, grouped_by
from sayback.results.coverage import Coverage, Gap
from sayback.results.harm import may_have_worsened
from sayback.results.record import FAILED, JUDGED, Report, Result
from sayback.results.setup import Setup, differences
from sayback.selection import Selection
from sayback.text import clipped, plural, some

_LONGEST_SETTING, _MOST_REASONS = 300, 2
_OF_OTHER_COMMANDS = ("fuzz", "golden")  # suites that `run` cannot select


@dataclass(frozen=True)
class Step:
    purpose: str
    command: str  # or an option to add


@dataclass(frozen=True)
class Section:
    title: str
    causes: tuple[Cause, ...]  # the most harmful first
    urgent: bool = False  # shown in full; the others are there to be looked up
    label: str = ""  # what a terminal puts before each finding; by default its level
    aside: bool = False  # the summary leaves it out
    model: str = ""  # the user's model that it is about, whose row stands for it in the summary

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
    models: tuple[ModelVerdict, ...] = ()  # the worst first

    @property
    def gaps(self) -> list[Gap]:
        """Why results that apply were not judged, but for what the verdict says."""
        return [gap for gap in self.coverage.gaps if gap.reason != self.verdict.reason and not gap.is_harmless]

    @property
    def inapplicable(self) -> list[Gap]:
        """Why results do not apply, the commonest first."""
        return sorted((gap for gap in self.coverage.gaps if gap.is_harmless), key=lambda gap: -gap.count)

    @property
    def inapplicable_in_a_line(self) -> str:
        gaps = self.inapplicable
        if not gaps:
            return ""
        count, reasons = sum(gap.count for gap in gaps), [clipped(gap.reason, 100) for gap in gaps[:_MOST_REASONS]]
        rest = f"; and {plural(len(gaps) - len(reasons), 'more reason')}" if len(gaps) > len(reasons) else ""
        return f"{count} {'does' if count == 1 else 'do'} not apply: {'; '.join(reasons)}{rest}"

    @property
    def not_covered(self) -> list[str]:
        """As plain lines."""
        gaps = [f"{gap.count} {gap.kind}: {reason_of(gap)}" for gap in self.gaps]
        gaps += [f"{gap.count} do not apply: {gap.reason}" for gap in self.inapplicable]
        return gaps + [f"Not covered: {each.purpose} ({each.command})" for each in self.omissions]

    @property
    def summarised(self) -> list[Section]:
        return [section for section in self.sections if not section.aside and not section.model]


def outline_of(subject: Report | Comparison) -> Outline:
    return _of_report(subject) if isinstance(subject, Report) else _of_comparison(subject)


def reason_of(gap: Gap) -> str:
    return f"{gap.reason}; {gap.failing} failing" if gap.failing else gap.reason


def _of_report(report: Report) -> Outline:
    verdict, results = verdict_of(report), report.results
    by_outcome = grouped_by(lambda result: result.outcome, results)
    failed = by_outcome.get("fail", [])
    found = causes_of_results(result for result in failed if not result.pending)
    newer = causes_of_results(result for result in failed if result.pending)
    known = causes_of_results(by_outcome.get("known", []))
    observed = causes_of_results(result for result in by_outcome.get("pass", []) if result.level == "observed")
    sections = (
        Section("Findings", found, urgent=True),
        Section("Failures of newer checks", newer, label="NEWER"),
        Section("Known failures", known, label="KNOWN", aside=bool(failed)),
        Section("Observed behaviour", observed, label="OBSERVED", aside=True),
    )
    return Outline(
        subject=_with_shard(str(report.target), report),
        verdict=verdict,
        coverage=report.coverage,
        summary=f"{report.coverage}: {tally(results)}, in {report.seconds:.1f} s",
        notes=tuple(_run_notes(report, verdict)),
        sections=tuple(section for section in sections if section.causes),
        omissions=() if verdict.exit_code == 3 else _omissions(report),
        steps=_steps_after_run(report, found or known),
        hint=report.obstacle.hint if report.obstacle else "",
        uses_fixtures=bool(report.fixtures),
        models=tuple(of_a_run(report)),
    )


def _with_shard(subject: str, report: Report) -> str:
    return f"{subject}, {report.selection.shard}" if report.selection.shard else subject


def _run_notes(report: Report, verdict: Verdict) -> list[str]:
    notes = _unmet(report.coverage, verdict)
    if report.obstacle and report.obstacle.message != verdict.reason:
        notes.append(f"The run stopped early: {report.obstacle.message}")
    if outdated := surprises(report):
        notes += ["The known-failures file is out of date. `sayback known` updates it.", *outdated]
    if pending := [result for result in report.results if result.pending and result.outcome in JUDGED]:
        notes.append(_adopting_note(report, pending))
    notes += _worsenings(report.results)
    notes += measured.notes_of(report)
    notes += [f"The build is from {report.target.source}."] if report.target.source else []
    setup = report.target.setup
    return [*notes, *_setup_facts(setup, "Set-up"), *_ignored(setup, "The engine"), *_withheld(setup)]


def _of_comparison(comparison: Comparison) -> Outline:
    verdict, old, new = comparison.verdict, comparison.old, comparison.new
    shared = [result for result in comparison.same if result.outcome in FAILED]
    sections = (
        *_by_model(comparison, comparison.regressions, Section("Regressions", (), urgent=True, label="REGRESSION")),
        *_by_model(comparison, comparison.confirmed_changes, Section("Changes", (), comparison.strict, "CHANGE")),
        *_by_model(comparison, comparison.accepted, Section("Accepted regressions", (), label="ACCEPTED")),
        *_by_model(comparison, comparison.fixes, Section("Fixes", (), label="FIX")),
        Section("Differences that did not repeat", causes_of_differences(comparison.unconfirmed), label="UNCONFIRMED"),
        Section(
            "Failures that were not compared", causes_of_results(comparison.uncompared_failures), label="NOT COMPARED"
        ),
        Section("Races, which are no difference", causes_of_differences(comparison.races), label="RACE", aside=True),
        Section("Failures on both sides", causes_of_results(shared), label="SHARED", aside=True),
    )
    summary = comparison.coverage.in_words("on both sides")
    if comparison.recorded:
        summary = f"{plural(comparison.recorded.compared, 'result')} compared; this record holds only those that differ"
    if shared:
        summary += f"; both sides fail {plural(len(findings(shared)), 'check')} alike, which does not block"
    if comparison.races:
        summary += f"; {plural(len(grouped(comparison.races)), 'check')} varied from run to run, and NEW is no worse"
    hints = [report.obstacle.hint for report in (old, new) if report.obstacle and report.obstacle.hint]
    return Outline(
        subject=_with_shard(f"{old.target} -> {new.target}", new),
        verdict=verdict,
        coverage=comparison.coverage,
        summary=summary,
        notes=tuple(_gate_notes(comparison)),
        sections=tuple(section for section in sections if section.causes),
        omissions=() if verdict.exit_code == 3 else _omissions(new, old),
        steps=_steps_after_gate(comparison),
        hint="\n".join(dict.fromkeys(hints)),
        uses_fixtures=bool(new.fixtures),
        models=tuple(comparison.models),
    )


def _by_model(comparison: Comparison, listed: Sequence[Difference], blank: Section) -> Iterator[Section]:
    """The engine's own differences, and then each model's, so that no check stands for two models at once."""
    yield replace(blank, causes=causes_of_differences(comparison.about("", listed)))
    for model in comparison.models:
        causes = causes_of_differences(comparison.about(model.name, listed))
        yield replace(blank, title=f"{blank.title} for {model.name}", causes=causes, model=model.name)


def _gate_notes(comparison: Comparison) -> list[str]:
    old, new = comparison.old, comparison.new
    notes = list(comparison.recorded.notes) if comparison.recorded else _unmet(comparison.coverage, comparison.verdict)
    for name, report in (("OLD", old), ("NEW", new)):
        if report.obstacle and report.obstacle.message not in comparison.verdict.reason:
            notes.append(f"{name} stopped: {report.obstacle.message}")
    if old.sayback != new.sayback and old.sayback and new.sayback:
        notes.append(f"The reports were made by different versions of sayback: {old.sayback} and {new.sayback}.")
    if old.reused:
        count = f"{old.reused} of OLD's {len(old.results)} results"
        notes.append(f"{count} were kept from an earlier gate. Differences were run again on both sides.")
    notes += _source_notes(old.target.source, new.target.source)
    notes += _renewing_notes(comparison)
    notes += measured.notes_of(comparison)
    if outdated := surprises(new):
        notes += ["These entries of the known-failures file can go. `sayback known` removes them.", *outdated]
    notes += _worsenings(new.results)
    before, after = old.target.setup, new.target.setup
    notes += _setup_facts(after, "NEW's set-up") + differences(before, after)
    return [*notes, *_ignored(before, "OLD"), *_ignored(after, "NEW"), *_withheld(after)]


def _source_notes(old: str, new: str) -> list[str]:
    if old == new:
        return [f"Both builds are from {old}."] if old else []
    return [f"{side}'s build is from {source}." for side, source in (("OLD", old), ("NEW", new)) if source]


def _worsenings(results: Iterable[Result]) -> list[str]:
    return [
        f"{group[0].check_or_id} may have got worse: it is a server error on {some(list(map(variant, group)), 3)}, and "
        "its known failure neither names a harm nor mentions one. `sayback known` records each entry's harm."
        for group in findings(filter(may_have_worsened, results))
    ]


def _unmet(coverage: Coverage, verdict: Verdict) -> list[str]:
    """What else is owed, beside what the verdict and the models' rows say."""
    in_a_row = tuple(f" for {model.name}: {model.unmet}" for model in coverage.models if model.unmet)
    rest = [each for each in coverage.unmet if each != verdict.reason and not each.endswith(in_a_row)]
    return [f"No verdict: {each}" for each in rest if coverage.judged]


def _setup_facts(setup: Setup | None, title: str) -> list[str]:
    if not setup:
        return []
    facts = {
        "device": str(setup.device or ""),
        "flags": setup.flags,
        "variables": " ".join(setup.variables),
        "settings from": ", ".join(setup.files),
        "only for the weights of --for or --any-model:": setup.model_flags,
    }
    parts = [f"{name} {clipped(text, _LONGEST_SETTING)}" for name, text in facts.items() if text]
    return [f"{title}: {'; '.join(parts)}"] if parts else []


def _ignored(setup: Setup | None, who: str) -> list[str]:
    return [f"{who} ignores {name}: this version does not read it." for name in setup.ignored] if setup else []


def _withheld(setup: Setup | None) -> list[str]:
    if not (setup and setup.withheld):
        return []
    names = clipped(", ".join(setup.withheld), _LONGEST_SETTING)
    return [f"Kept from the engine: {names}. To give it a variable, write NAME=value in the target."]


def _omissions(*reports: Report) -> tuple[Step, ...]:
    """What other options would add to a verdict that rests on all these runs."""
    selections = [report.selection for report in reports]
    apis = dict.fromkeys(api for selection in selections for api in selection.omitted_apis)
    suites = dict.fromkeys(suite for selection in selections for suite in selection.omitted_suites)
    found = []
    if apis:
        found.append(Step(f"the {'API' if len(apis) == 1 else 'APIs'} {', '.join(apis)}", "--api all"))
    if suites:
        found.append(Step(f"the {'suite' if len(suites) == 1 else 'suites'} {', '.join(suites)}", "--all"))
    if _is_from_run(reports[0]) and not any(each.for_models or each.suites for each in selections):
        found.append(Step("your own model's template, tokenizer and weights", "--for MODEL"))
    return tuple(found)


def _steps_after_run(report: Report, causes: Sequence[Cause]) -> tuple[Step, ...]:
    verdict, target, selection = verdict_of(report), report.target.name, report.selection
    again = [*_options(selection), *report.target.options]
    if verdict.exit_code == 3 or not _is_from_run(report):
        return ()
    steps = []
    if causes:
        one = shlex.join(["sayback", "run", target, *_options_for(causes[0], selection), *report.target.options])
        steps.append(Step("see the worst in full", one))
    if verdict.exit_code == 0:
        steps.append(Step("gate an upgrade", shlex.join(["sayback", "gate", target, "NEW", *again])))
    else:
        words = ["sayback", "known", target, _own_known(selection) or "known-failures.toml", *again]
        steps.append(Step("accept them, for --known", shlex.join(words)))
    return tuple(steps)


def _steps_after_gate(comparison: Comparison) -> tuple[Step, ...]:
    if not any(each.cause != STOPPED and each.new.outcome != "error" for each in comparison.regressions):
        return ()
    record, new = comparison.saved_as or "gate.json", comparison.new
    steps = [] if comparison.saved_as else [Step("save this gate, by adding", f"--json {record}")]
    fixtures = [word for word in new.target.options if word.startswith("--fixture=")]
    regressions = causes_of_differences(comparison.regressions)
    if regressions and regressions[0].first.harm:
        worst = regressions[0].first.check
        steps.append(Step("report the worst", shlex.join(["sayback", "bundle", record, worst, *fixtures])))
    known = filter(None, [_own_known(new.selection)])
    own = [*fixtures, *_options(Selection(checks=new.selection.checks))]
    return (*steps, Step("or accept them all", shlex.join(["sayback", "known", record, *known, *own])))


def _own_known(selection: Selection) -> str:
    """The known-failures file, unless it is a shipped one, which cannot be written."""
    return "" if SHIPPED_LIST.fullmatch(selection.known) else selection.known


def _adopting_note(report: Report, pending: Sequence[Result]) -> str:
    failed = sum(result.outcome == "fail" for result in pending)
    command = shlex.join(["sayback", "known", report.target.name, report.selection.known or "FILE"])
    return (
        f"Newer than the known-failures file, and not counted: {plural(len(pending), 'result')}, {failed} failing. "
        f"To adopt them, run `{command}` with this run's options."
    )


def _renewing_notes(comparison: Comparison) -> list[str]:
    """For a gate with a saved report that is older than the checks."""
    if LeftOut.NEWER not in comparison.left_out:
        return []
    old, new = comparison.old, comparison.new
    name, older = ("OLD", old) if old.edition < new.edition else ("NEW", new)
    command = shlex.join(["sayback", "run", older.target.name, *_options(older.selection), *older.target.options])
    return [
        f"{name}'s report is of edition {older.edition}, so newer checks are not compared. "
        f"To adopt them, save it again: `{command} --json FILE`."
    ]


def _is_from_run(report: Report) -> bool:
    return bool(report.results) and not any(result.suite in _OF_OTHER_COMMANDS for result in report.results)


def _options(selection: Selection) -> list[str]:
    """Those that make the same selection again."""
    words = ["--all"] if selection.all else []
    lists = {"--suite": selection.suites, "--api": selection.apis, "--for": selection.for_models}
    for flag, values in (lists | {"--checks": selection.checks}).items():
        for value in values:
            words += [flag, value]
    return [*words, "-k", selection.keyword] if selection.keyword else words


def _options_for(cause: Cause, selection: Selection) -> list[str]:
    """Those that select this cause's first check alone."""
    result = cause.first.symptoms[0].result
    apis = () if result.api == Api.OPENAI.value else (result.api,)
    name = result.check_or_id.rpartition("/")[2]
    return _options(replace(selection, suites=(result.suite,), keyword=name, apis=apis, all=False))
