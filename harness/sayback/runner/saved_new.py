"""A saved report as a gate's NEW. No engine is going to see the gate's models and texts, so it must be made of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sayback.errors import NoMiniature, NotRun, NoVerdict
from sayback.models.real import RealSpec
from sayback.models.ref import ModelRef
from sayback.models.store import ModelStore, ref_in_report
from sayback.models.user_model import UserModel, user_models
from sayback.probes.weights import requests
from sayback.probes.weights.texts import digest, own_texts
from sayback.results.plan import Line, Plan, merged_plan
from sayback.results.record import Report, Result
from sayback.runner.cases import every_case
from sayback.selection import Selection
from sayback.settings import Settings
from sayback.targets import reaper

_HINT = "Give NEW as a target."


def as_new(saved: Report, selection: Selection, settings: Settings) -> Report:
    """The report, which now also owes what the gate's own options name."""
    models = user_models(selection.for_models)
    _check_files(saved, models, settings)
    _check_requests(saved, models)
    _check_texts(saved, models, settings)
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


def _check_files(saved: Report, models: Sequence[UserModel], settings: Settings) -> None:
    store = ModelStore(replace(settings, any_model=False), reaper.scratch())
    names = [model.name for model in models]
    for text, fingerprint in saved.fixtures.items():
        ref = ref_in_report(text)
        if not ref.kind or ref.launches or ref.name not in names:
            continue
        with suppress(NotRun, NoMiniature):
            spec = store.model(ref).spec
            if spec and spec.fingerprint != fingerprint:
                raise NoVerdict(f"NEW's report was made with another file for {ref.name}", _HINT)


def _check_requests(saved: Report, models: Sequence[UserModel]) -> None:
    replayed = {each.model: each.measured.subject for each in saved.results if each.measured and each.measured.lines}
    for model in models:
        subject = replayed.get(str(ModelRef(model.name, RealSpec)))
        if (file := model.deployment.requests) and subject and subject != requests.digest(file):
            raise NoVerdict(f"NEW's report was made with other requests for {model.name}", _HINT)


def _check_texts(saved: Report, models: Sequence[UserModel], settings: Settings) -> None:
    of_a_model = {str(ModelRef(model.name, RealSpec)): model.texts for model in models if model.texts}
    subjects = defaultdict(set)  # by the file of texts that they should have come from
    for result in saved.results:
        counts = not of_a_model or ref_in_report(result.model).kind is RealSpec
        if counts and result.measured and result.measures("odds", "vectors"):
            subjects[of_a_model.get(result.model, settings.texts)].add(result.measured.subject)
    if any(file and digest(own_texts(file)) not in found for file, found in subjects.items()):
        raise NoVerdict("NEW's report was not made with these --texts", _HINT)
