"""Which cases a run takes: by suite, by API, and those of the suites that have to be asked for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sayback.checks import any_model
from sayback.checks.catalogue import Case, Function, is_opt_in, is_shipped, suite_of
from sayback.checks.declaring import check_of
from sayback.exchange import Api
from sayback.models.user_model import FOR_SUITES, UserModel, user_models
from sayback.results.record import Result, Selection
from sayback.settings import Settings, apis_named


@dataclass(frozen=True)
class Selector:
    """The settings that select, under their names in `Settings`. pytest's -k narrows what they take."""

    suites: tuple[str, ...] = ()
    apis: tuple[str, ...] = ()
    all: bool = False
    for_models: tuple[str, ...] = ()

    @classmethod
    def of(cls, *sides: Settings) -> "Selector":
        """All that any of the sides asks for, because they have to run the same cases."""
        return cls(
            suites=_distinct(suite for side in sides for suite in side.suites),
            apis=_distinct(api for side in sides for api in side.apis),
            all=any(side.all for side in sides),
            for_models=_distinct(model for side in sides for model in side.for_models),
        )

    def for_ids(self, ids: Sequence[str]) -> "Selector":
        """One that takes these results, and not many more."""
        parts = {part for name in ids for part in name.split("/")[2:]}
        apis = [api.value for api in Api if api is Api.OPENAI or api.value in parts]
        suites = tuple(sorted({name.partition("/")[0] for name in ids}))
        return Selector(suites, tuple(apis), for_models=self.for_models)

    @property
    def models(self) -> list[UserModel]:
        """Those that --for names."""
        return user_models(self.for_models)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(vars(self))

    @property
    def named_apis(self) -> list[Api]:
        return apis_named(self.apis, everything=self.all)

    def as_wide_as(self, saved: Sequence[Selection]) -> "Selector":
        """Unless APIs were named, one that reaches as far as these saved runs did, so that all of them is compared."""
        if self.named_apis or not any(each.apis or each.all for each in saved):
            return self
        apis = _distinct(api for each in saved for api in each.apis or [Api.OPENAI.value])
        return replace(self, apis=apis, all=any(each.all for each in saved))

    def takes_api(self, function: Function, api: Api) -> bool:
        """With no API named, a suite that was asked for also brings its checks that are for other APIs alone."""
        if named := self.named_apis:
            return api in named
        declared = check_of(function).apis
        is_for_others = bool(declared) and Api.OPENAI not in declared
        return api is Api.OPENAI or (is_for_others and suite_of(function) in self.suites)

    def takes_suite(self, function: Function, *, own_model: bool) -> bool:
        suite = suite_of(function)
        if self.suites:
            return suite in self.suites
        if suite in FOR_SUITES and is_shipped(function):
            return bool(self.for_models)
        if suite == any_model.SUITE:
            return own_model
        return self.all or not is_opt_in(function)

    def takes(self, case: Case, *, own_model: bool) -> bool:
        return self.takes_suite(case.function, own_model=own_model) and self.takes_api(case.function, case.place.api)

    def keeps(self, result: Result) -> bool:
        """Of a saved report, what no option leaves out."""
        apis = [api.value for api in self.named_apis]
        return (not self.suites or result.suite in self.suites) and (not apis or result.api in apis)

    def omitted_apis(self, cases: Iterable[Case], *, own_model: bool) -> tuple[str, ...]:
        """The APIs on which the chosen suites have cases that this does not take."""
        chosen = [case for case in cases if self.takes_suite(case.function, own_model=own_model)]
        omitted = {case.place.api for case in chosen if not self.takes_api(case.function, case.place.api)}
        return tuple(api.value for api in Api if api in omitted)

    def omitted_suites(self, cases: Iterable[Case]) -> tuple[str, ...]:
        """The opt-in suites, unless the user took them all or named suites."""
        if self.suites or self.all:
            return ()
        return tuple(sorted({suite_of(case.function) for case in cases if is_opt_in(case.function)}))


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
