"""From the catalogue and a selection to the cases that run, and the plan of what they owe."""

from collections.abc import Sequence
from dataclasses import replace

from sayback.checks.catalogue import ARCHITECTURES, QUANTIZATION, Case, check_id, is_opt_in, is_shipped, miniatures_for
from sayback.errors import UsageError, suggestion
from sayback.exchange import Api, Route
from sayback.models.ref import ECHO
from sayback.models.user_model import user_models
from sayback.results.ids import matches
from sayback.results.plan import Line, Plan, plan_of
from sayback.selection import Selection
from sayback.settings import Settings
from sayback.targets.install.packages import LIBLLAMA

ANY_MODEL = "any-model"  # the suite


class Planner:
    def __init__(self, selection: Selection, settings: Settings) -> None:
        self._selection, self._settings = selection, settings
        self._ids = None if selection.ids is None else set(selection.ids)
        self._models, self._apis = user_models(selection.for_models), selection.named_apis
        self._is_a_library = any(each.startswith(LIBLLAMA.kind) for each in (settings.target, settings.build_target))

    def takes(self, case: Case) -> bool:
        """pytest's -k may still leave the case out."""
        if self._ids is not None:
            return case.id in self._ids
        return self._takes_suite(case) and self._takes_api(case)

    def plan(self, cases: Sequence[Case]) -> Plan:
        """Of the cases that are to run."""
        lines = []
        for case in cases:
            for model in self._models_of(case) or [""]:
                lines.append(Line(case.suite, case.place.api.value, model, (case.id,), case.check.preliminary))
        guessed = [model.name for model in self._models if model.is_bare_template]
        return plan_of(lines, guessed, [model.name for model in self._models if model.is_named])

    def as_recorded(self, cases: Sequence[Case]) -> Selection:
        """The selection, with what other options would add to it. `cases` are all that exist."""
        selection = replace(self._selection, ids=None)
        if self._ids is not None:
            return selection
        omitted = {case.place.api for case in cases if self._takes_suite(case) and not self._takes_api(case)}
        selection = replace(selection, omitted_apis=tuple(api.value for api in Api if api in omitted))
        if selection.suites or selection.all:
            return selection
        opt_in = {case.suite for case in cases if is_opt_in(case.function)}
        if self._is_a_library:
            opt_in -= {case.suite for case in cases if case.place.route is Route.CALL}
        return replace(selection, omitted_suites=tuple(sorted(opt_in)))

    def check_names(self, cases: Sequence[Case]) -> None:
        """Refuse a suite or a requirement that names none of the cases."""
        suites = sorted({case.suite for case in cases})
        unknown = [name for name in self._selection.suites if name not in suites]
        unknown += [name for name in self._selection.require if not any(matches(name, case.id) for case in cases)]
        if unknown:
            names = [*suites, *{check_id(case.function) for case in cases}]
            hint = f"{suggestion(unknown[0], names)} Suites: {', '.join(suites)}.".strip()
            raise UsageError(f"there is no suite or check {unknown[0]!r}", hint)

    def _models_of(self, case: Case) -> list[str]:
        """The names of the user's models that a case is about. A miniature can stand for several."""
        model, fixtures = case.place.model, self._settings.fixtures
        if model.kind:
            return [model.name] if model.name else []
        return [each.name for each in self._models if model in miniatures_for(each, case.suite, fixtures)]

    def _takes_suite(self, case: Case) -> bool:
        selection, model = self._selection, case.place.model
        if selection.suites and case.suite not in selection.suites:
            return False
        if self._models and case.suite in (ARCHITECTURES, QUANTIZATION) and (selection.suites or not selection.all):
            return bool(self._models_of(case))
        if selection.suites:
            return True
        if model.kind and is_shipped(case.function):
            return bool(self._models)
        if case.place.route is Route.CALL and self._is_a_library:
            return True
        if case.suite == ANY_MODEL:
            return self._settings.any_model
        return selection.all or not is_opt_in(case.function)

    def _takes_api(self, case: Case) -> bool:
        """With no API named, a suite that was asked for also brings its checks that are for other APIs alone."""
        if self._apis:
            return case.place.api in self._apis
        is_for_others = bool(case.check.apis) and Api.OPENAI not in case.check.apis
        return case.place.api is Api.OPENAI or (is_for_others and case.suite in self._selection.suites)


def running_order(case: Case) -> tuple[bool, bool, str]:
    """By model, so that each is loaded once. The echo model comes first, and what may take a server down last."""
    return case.is_hazardous, case.place.model != ECHO, str(case.place.model)
