"""Gating an upgrade: judge both sides, compare them, and run what differs again."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

from sayback.checks.judge import Suspicions
from sayback.errors import NoMiniature, NotRun, NoVerdict
from sayback.models.derived.spec import DerivedSpec, ProjectorSpec
from sayback.models.real import RealSpec
from sayback.models.ref import ModelRef
from sayback.models.store import ModelStore, ref_in_report
from sayback.models.twin.spec import TwinSpec
from sayback.models.user_model import UserModel, user_models
from sayback.policy.comparison import Comparison
from sayback.policy.gate import compare, concluded, contrasted
from sayback.policy.known import load_known
from sayback.policy.reruns import confirmed
from sayback.probes.weights import requests
from sayback.probes.weights.texts import digest, own_texts
from sayback.results.ids import matches
from sayback.results.plan import Line, Plan, merged_plan
from sayback.results.record import Report, Result
from sayback.runner.cases import Existing, every_case, ids_named, stale_entries
from sayback.runner.pytest_session import Progress
from sayback.runner.run import Reuse, Runner
from sayback.runner.sides import Side, from_one_source, reports_of
from sayback.selection import Selection
from sayback.settings import Settings
from sayback.targets import reaper
from sayback.text import plural

Watch = Callable[[str], AbstractContextManager[Progress | None]]  # shows the progress of a stage, given its title
_LEAST_PATIENCE, _MARGIN = 3.0, 20  # seconds; and how many times longer than the other side a rerun may take


def run_gate(
    old: Side,
    new: Side,
    selection: Selection,
    workers: str = "",
    watch: Watch = lambda title: nullcontext(),
    *,
    fresh: bool = False,
) -> Comparison:
    """NEW's settings say how to judge: its known failures, requirements and strictness."""
    old, new = sides = from_one_source([old, new])
    rules = new.settings
    known = load_known(rules.known)
    reuse = Reuse.KEEP if fresh or old.saved or new.saved else Reuse.FOR_THE_FIRST
    with watch("OLD and NEW") as progress:
        reports = reports_of(sides, selection, Runner(workers, progress, Suspicions(watch_the_end=True), reuse))
    if any(report.partial for report in reports):
        return compare(*reports)
    states = {each.id: each.measured.state for each in reports[0].results if each.measured and each.measured.state}
    if not new.saved:
        reports[1] = _from_olds_states(reports[1], new, selection, states)
    if unmet := [name for name in rules.require if not any(matches(name, each.id) for each in reports[1].results)]:
        ids_named(unmet, Existing.of(selection, rules, *reports).cases)
    before, after = contrasted(reports[0], _owing(reports[1], selection, rules) if new.saved else reports[1])
    judged = known.applied_to_gate(before), known.applied_to_gate(after, stale_entries(known, selection, rules, after))
    comparison = compare(*judged, require=rules.require, strict=rules.strict)
    suspicions = replace(_suspicions(comparison), states=states)

    def rerun(ids: Sequence[str] | None, times: int) -> list[Report | None]:
        title = f"{plural(len(ids), 'difference')}, {plural(times, 'time')} more" if ids else "all again"
        live = [side.target.changed(repeat=times) for side in sides if not side.saved]
        with watch(title) as shown:
            again = Runner(workers, shown, suspicions).raw_reports(live, selection.only(ids) if ids else selection)
        if any(report.partial for report in again):
            raise KeyboardInterrupt
        both = contrasted(*(side.saved or again.pop(0) for side in sides))
        return [None if side.saved else known.applied_to_gate(each) for side, each in zip(sides, both, strict=True)]

    try:
        comparison = confirmed(comparison, rerun, (not old.saved, not new.saved))
    except KeyboardInterrupt:
        comparison = replace(comparison, refusal="the gate was interrupted before the differences were confirmed")
    except NoVerdict as error:
        comparison = replace(comparison, refusal=f"the differences could not be run again: {error.message}")
    return concluded(comparison)


def unfinished_gate(old: Side, new: Side, error: NoVerdict | None) -> Comparison:
    """What is saved of a gate that ended without a comparison: through this error, or else by an interrupt."""
    before, after = old.stand_in(error), new.stand_in(error)
    return Comparison(before, after, refusal=after.obstacle.message if after.obstacle else "the gate was interrupted")


def _from_olds_states(report: Report, new: Side, selection: Selection, states: Mapping[str, str]) -> Report:
    """NEW has gone on from its own saved states. Where OLD's are others, it now goes on from those."""
    own = {each.id: each.measured.state for each in report.results if each.measured}
    ids = [name for name in states if name in own and own[name] != states[name]]
    if not ids:
        return report
    (again,) = Runner(suspicions=Suspicions(states=states)).raw_reports([new.target], selection.only(ids))
    if again.partial:
        raise KeyboardInterrupt
    renewed = {each.id: each for each in again.results if each.id in ids}
    return replace(report, results=tuple(renewed.get(each.id, each) for each in report.results))


def _suspicions(comparison: Comparison) -> Suspicions:
    """A hang is run again under a shorter time limit, which the side that did not hang shows to be ample."""
    hangs, crashes = {}, set()
    for each in (*comparison.regressions, *comparison.fixes, *comparison.changes):
        for result, other in ((each.old, each.new), (each.new, each.old)):
            if result.fault == "crash":
                crashes.add(each.id)
            if result.fault == "hang" and other.outcome == "pass" and other.seconds:
                hangs[each.id] = max(_LEAST_PATIENCE, _MARGIN * other.seconds)
    return Suspicions(hangs, frozenset(crashes))


def _owing(saved: Report, selection: Selection, settings: Settings) -> Report:
    """A saved NEW also owes what the gate's own options name."""
    models = user_models(selection.for_models)
    _check_inputs(saved, models, settings)
    own, lacking = saved.selection, []
    if (selection.suites or selection.apis) and not selection.keyword:
        lacking = list(_lacking(saved, selection, every_case(selection, settings)))
    lines = tuple(Line(each.suite, each.api, ids=(each.id,)) for each in lacking)
    is_narrowed = any(each.suites or each.keyword for each in (own, selection))
    named = tuple(model.name for model in models if model.is_named or not is_narrowed)
    return replace(
        saved,
        results=(*saved.results, *lacking),
        selection=replace(own, suites=selection.suites or own.suites, apis=selection.apis or own.apis),
        plan=merged_plan([saved.plan, Plan(lines, named=named)]),
    )


def _lacking(saved: Report, selection: Selection, cases: Sequence[Result]) -> Iterator[Result]:
    """One unjudged result for each named suite and API of which the report has nothing."""
    suites, apis = {each.suite for each in saved.results}, {each.api for each in saved.results}
    firsts: dict[str, Result] = {}
    for case in cases:
        if case.suite in selection.suites and case.suite not in suites:
            firsts.setdefault(case.suite, case)
        elif case.suite in suites and case.api in selection.apis and case.api not in apis:
            firsts.setdefault(f"--api {case.api}", case)
    for case in firsts.values():
        yield replace(case, message="the saved report lacks it", skipped_by="sayback")


def _check_inputs(saved: Report, models: Sequence[UserModel], settings: Settings) -> None:
    """No engine is going to see these models and texts, so the report must have been made of them."""
    store, hint = ModelStore(replace(settings, any_model=False), reaper.scratch()), "Give NEW as a target."
    for model in models:
        for ref in (ModelRef(model.name, kind) for kind in (TwinSpec, RealSpec, DerivedSpec, ProjectorSpec)):
            with suppress(NotRun, NoMiniature):
                spec = store.model(ref).spec if str(ref) in saved.fixtures else None
                if spec and spec.fingerprint != saved.fixtures[str(ref)]:
                    raise NoVerdict(f"NEW's report was made with another file for {model.name}", hint)
    replayed = {each.model: each.measured.subject for each in saved.results if each.measured and each.measured.lines}
    for model in models:
        subject = replayed.get(str(ModelRef(model.name, RealSpec)))
        if (file := model.deployment.requests) and subject and subject != requests.digest(file):
            raise NoVerdict(f"NEW's report was made with other requests for {model.name}", hint)
    of_a_model = {str(ModelRef(model.name, RealSpec)): model.texts for model in models if model.texts}
    subjects = defaultdict(set)  # by the file of texts that they should have come from
    for result in saved.results:
        if (
            result.measured
            and result.measured.kind in ("odds", "vectors")
            and (not of_a_model or ref_in_report(result.model).kind is RealSpec)
        ):
            subjects[of_a_model.get(result.model, settings.texts)].add(result.measured.subject)
    if any(file and digest(own_texts(file)) not in found for file, found in subjects.items()):
        raise NoVerdict("NEW's report was not made with these --texts", hint)
