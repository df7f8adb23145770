"""Every check and its cases, as plain data from the declarations. A case is one row on one model, route and API."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from pathlib import Path
from typing import Any

from sayback.checks.declaring import Check, check_of, claim_of
from sayback.errors import BadCheck, suggestion
from sayback.exchange import CHAT, GENERATION, Api, Route
from sayback.features import FEATURE_NAMES, OPENAI_FIELDS, Feature
from sayback.launches import Launch
from sayback.models.derived.spec import DerivedSpec, ProjectorSpec
from sayback.models.encoder import RERANKER
from sayback.models.miniatures.design import F32
from sayback.models.miniatures.spec import PREFIX, MiniatureSpec
from sayback.models.real import RealSpec
from sayback.models.ref import ECHO, ENCODER, ModelRef
from sayback.models.spec import standard_names
from sayback.models.store import specs_with
from sayback.models.twin.spec import TwinSpec
from sayback.models.user_model import UserModel, user_models
from sayback.paths import SUITES
from sayback.probes.decode import Decode
from sayback.probes.derived import Derived
from sayback.probes.embed import Embed, Rerank
from sayback.probes.library import Library
from sayback.probes.logits import Logits
from sayback.probes.probe import Probe
from sayback.probes.say import Say
from sayback.probes.twin.speaking import Twin
from sayback.probes.weights.asking import RealModel
from sayback.protocols.dialects import dialects_of
from sayback.results.ids import matches
from sayback.results.record import Outcome, Result
from sayback.settings import Settings

Function = Callable[..., Any]
ARCHITECTURES, QUANTIZATION, VISION = "architectures", "quantization", "vision"

# The other standard fixtures differ in how an engine reads the file, which is the same through every API.
_FIXTURES_FOR_EVERY_API = (ECHO.name, ENCODER.name, "echo-no-tools")
_UP_TO_THE_API = FEATURE_NAMES.union(OPENAI_FIELDS).difference([Feature.GGUF.value])
_NO_MATRICES = {F32, "I8", "I16", "I32", "I64"}  # every miniature has F32, and whole numbers are indexes
_PACKAGE = "sayback_catalogue"  # pytest imports the same files under their own names, with their asserts rewritten


@dataclass(frozen=True)
class ProbeKind:
    """A fixture argument that makes a test function a check, with where such a check runs by default."""

    probe: type[Probe]
    model: ModelRef | None  # with None, the suite's miniatures; with a kind, that of each model of --for
    routes: tuple[Route, ...]
    about: str  # for `pytest --fixtures`


PROBES = {
    "say": ProbeKind(Say, ECHO, GENERATION, "Makes the target say a script, on each generation route."),
    "embed": ProbeKind(Embed, ENCODER, (Route.EMBEDDINGS,), "Gets vectors from the encoder model."),
    "decode": ProbeKind(Decode, ECHO, (Route.DECODE,), "Puts batches straight into the echo model, for bindings."),
    "logits": ProbeKind(Logits, None, (Route.LOGITS,), "Reads the logits of a miniature."),
    "derived": ProbeKind(Derived, None, (Route.LOGITS,), "Reads the logits of each miniature derived from a header."),
    "library": ProbeKind(Library, ECHO, (Route.CALL,), "Calls the functions of libllama by name."),
    "rerank": ProbeKind(Rerank, ModelRef(RERANKER), (Route.RERANK,), "Has the reranker score documents."),
    "twin": ProbeKind(Twin, ModelRef("", TwinSpec), CHAT, "Makes the twin of each model of --for say token ids."),
    "real_model": ProbeKind(RealModel, ModelRef("", RealSpec), (Route.COMPLETION,), "Asks the weights of --for."),
}


@dataclass(frozen=True)
class Place:
    model: ModelRef
    route: Route
    api: Api = Api.OPENAI

    def __str__(self) -> str:
        """The end of a result's id. The usual fixtures and the usual API go without saying."""
        parts = []
        if self.model not in (ECHO, ENCODER):
            parts.append(str(self.model))
        if self.api is not Api.OPENAI:
            parts.append(self.api.value)
        return "/".join([*parts, self.route.value])


@dataclass(frozen=True)
class Case:
    function: Function
    place: Place
    row: str = ""  # its name, in a check with several

    @property
    def check(self) -> Check:
        return check_of(self.function)

    @property
    def suite(self) -> str:
        return suite_of(self.function)

    @cached_property
    def id(self) -> str:
        """It never comes from pytest's node id."""
        return "/".join(filter(None, (check_id(self.function), self.row, str(self.place))))

    @property
    def edition(self) -> int:
        later: Mapping[str, int] = getattr(self.function, "sayback_editions", {})
        parts = (self.row, str(self.place.model), self.place.route.value)
        api_edition = 1 if self.place.api is Api.OPENAI else 2
        return max(self.check.edition, api_edition, *(later.get(part, 1) for part in parts))

    @property
    def is_hazardous(self) -> bool:
        return self._is_among(self.check.hazardous)

    @property
    def is_script_free(self) -> bool:
        return self._is_among(self.check.script_free)

    def _is_among(self, rows: bool | Sequence[str]) -> bool:
        return rows if isinstance(rows, bool) else self.row in rows

    def result(self, outcome: Outcome, **details: Any) -> Result:
        return Result(
            id=self.id,
            suite=self.suite,
            level=self.check.level,
            outcome=outcome,
            check=check_id(self.function),
            route=self.place.route.value,
            model=str(self.place.model),
            claim=claim_of(self.function),
            source=self.check.source,
            revision=self.check.revision,
            edition=self.edition,
            api=self.place.api.value,
            control=bool(self.check.control_for),
            fields=self.check.fields,
            compares=self.check.compares,
            **details,
        )


@dataclass(frozen=True)
class Catalogue:
    rows: Mapping[Function, Sequence[str]]  # the names of each check's rows

    @cached_property
    def checks(self) -> dict[str, Function]:
        return {check_id(function): function for function in self.rows}

    @cached_property
    def controls(self) -> list[Function]:
        return [function for function in self.rows if check_of(function).control_for]

    def cases(self, settings: Settings) -> list[Case]:
        """On every API, and on the fixtures and models that these settings add."""
        cases = []
        for function, rows in self.rows.items():
            places = places_of(function, settings)
            cases += [Case(function, place, row) for row in rows for place in places]
        return cases

    def covering(self, features: frozenset[str], symptom: str, probe: str) -> list[Function]:
        """The checks that report this symptom of a reply with just these features.

        Those that cover the most come first, so that the many faces of one fault lead to one check.
        """
        found = {}
        for function in self.rows:
            covered = getattr(function, "sayback_covers", ())
            if any(own == features and symptom in symptoms for own, symptoms in covered):
                found[function] = len(covered)
        return [function for function in sorted(found, key=lambda each: -found[each]) if probe_name(function) == probe]

    def check_after(self, *, has_every_own_check: bool) -> None:
        """Refuse an `after` that cannot work. One that names a check which was not collected is passed over."""
        existing = shipped().checks | self.checks
        shipped_suites = {suite_of(function) for function in shipped().rows}
        graph = {name: check_of(function).after for name, function in self.checks.items()}
        for name, after in graph.items():
            for earlier in after:
                if earlier in self.checks and len(inspect.signature(self.checks[earlier]).parameters) > 1:
                    raise BadCheck(
                        f"{name}: `after` names {earlier}, which has cases or fixtures", "Name a plain check."
                    )
                if earlier in existing:
                    continue
                if has_every_own_check or any(matches(suite, earlier) for suite in shipped_suites):
                    hint = suggestion(earlier, existing) or "`after` takes suite/function, as `sayback list` shows it."
                    raise BadCheck(f"{name}: `after` names {earlier!r}, and there is no such check", hint)
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            raise BadCheck(f"these checks come `after` each other: {', '.join(error.args[1][1:])}") from None


@cache
def shipped() -> Catalogue:
    """sayback's own checks."""
    spec = importlib.util.spec_from_file_location(_PACKAGE, SUITES / "__init__.py")
    assert spec
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    rows: dict[Function, list[str]] = {}
    for file in sorted(SUITES.glob("test_*.py")):
        for name, value in vars(import_module(f"{_PACKAGE}.{file.stem}")).items():
            if name.startswith("test_") and inspect.isfunction(value):
                rows[value] = list(rows_of(value))
    return Catalogue(rows)


def rows_of(function: Function) -> dict[str, dict[str, Any]]:
    """The arguments of each row of a shipped check, beside its probe."""
    for mark in getattr(function, "pytestmark", ()):
        names = [name.strip() for name in mark.args[0].split(",")]
        values = mark.args[1] if len(names) > 1 else [[value] for value in mark.args[1]]
        return {row: dict(zip(names, own, strict=True)) for row, own in zip(mark.kwargs["ids"], values, strict=True)}
    return {"": {}}


@cache
def probe_name(function: Function) -> str:
    """The argument that makes a function a check, or nothing."""
    return next((name for name in inspect.signature(function).parameters if name in PROBES), "")


def places_of(function: Function, settings: Settings) -> list[Place]:
    check = check_of(function)
    models, routes = _models_of(function, settings), check.routes or PROBES[probe_name(function)].routes
    needs = _UP_TO_THE_API.intersection(map(str, check.needs))
    places = []
    for api in check.apis or Api:
        offered = _offered(api, tuple(routes), needs)
        for model in models:
            if api is Api.OPENAI or check.apis or model not in _variants():
                places += [Place(model, route, api) for route in offered]
    return places


def _models_of(function: Function, settings: Settings) -> list[ModelRef]:
    if PROBES[probe_name(function)].probe is Derived:
        return _derived_models(function, settings)
    usual = PROBES[probe_name(function)].model
    if usual and usual.kind and settings.for_models:
        return [ModelRef(model.name, usual.kind) for model in user_models(settings.for_models)]
    if declared := check_of(function).models:
        return list(map(ModelRef.of_fixture, declared))
    if usual:
        return [usual]
    # A suite of the user's own gets those of `architectures`.
    suite = QUANTIZATION if suite_of(function) == QUANTIZATION else ARCHITECTURES
    refs = [ModelRef(spec.name) for spec in _miniatures(suite, settings.fixtures)]
    for model in user_models(settings.for_models):
        refs += miniatures_for(model, suite, settings.fixtures)
    return list(dict.fromkeys(refs))


def _derived_models(function: Function, settings: Settings) -> list[ModelRef]:
    """The catalogue's and the user's, in each way that the check's `models` name."""
    suite = suite_of(function) if suite_of(function) in (QUANTIZATION, VISION) else ARCHITECTURES
    ways = [ModelRef.of_fixture(name).launches for name in check_of(function).models] or [()]
    shelf = QUANTIZATION if (Launch.REAL_SIZES,) in ways else suite
    refs = [ModelRef(name) for name in _catalogued(shelf, settings.fixtures)]
    for model in user_models(settings.for_models):
        if model.lists_tensors and (model.architecture == "clip") == (suite == VISION):
            refs.append(ModelRef(model.name, DerivedSpec))
        if model.deployment.projector and suite == VISION:
            refs.append(ModelRef(model.name, ProjectorSpec))
    return [replace(ref, launches=launches) for ref in refs for launches in ways]


@cache
def _catalogued(suite: str, fixtures: tuple[str, ...]) -> list[str]:
    return [
        spec.name for spec in specs_with(fixtures).values() if isinstance(spec, DerivedSpec) and spec.suite == suite
    ]


@cache
def miniatures_for(model: UserModel, suite: str, fixtures: tuple[str, ...]) -> list[ModelRef]:
    """Those of a suite that stand for a user's model. What the table lacks has a name too, to be reported."""
    specs = _miniatures(suite, fixtures)
    refs: list[ModelRef] = []
    if model.architecture == "clip":
        return refs
    if suite == ARCHITECTURES and model.architecture:
        alike = [spec for spec in specs if spec.design.architecture == model.architecture]
        if alike or not model.lists_tensors:  # or else the derived one stands for it alone
            refs += _or_lacking(alike, model.architecture)
    if suite == QUANTIZATION:
        for kind in sorted(model.tensor_types - _NO_MATRICES):
            refs += _or_lacking([spec for spec in specs if spec.design.type == kind], f"type-{kind.lower()}")
    return refs


def _or_lacking(specs: Sequence[MiniatureSpec], lacking: str) -> list[ModelRef]:
    plain = "".join(letter if letter.isalnum() or letter in "._-" else "-" for letter in lacking[:60])
    return [ModelRef(spec.name) for spec in specs] or [ModelRef(PREFIX + plain)]


@cache
def _miniatures(suite: str, fixtures: tuple[str, ...]) -> list[MiniatureSpec]:
    return [spec for spec in specs_with(fixtures).values() if isinstance(spec, MiniatureSpec) and spec.suite == suite]


@cache
def _offered(api: Api, routes: tuple[Route, ...], needs: frozenset[str]) -> Sequence[Route]:
    """The usual API has them all, since it also stands for every protocol that is not HTTP."""
    if api is Api.OPENAI:
        return routes
    offers = [dialect.offer for dialect in dialects_of(api) if needs <= dialect.offer.features]
    return [route for route in routes if any(route in offer.routes for offer in offers)]


@cache
def _variants() -> set[ModelRef]:
    return {ModelRef(name) for name in standard_names() if name not in _FIXTURES_FOR_EVERY_API}


def is_opt_in(function: Function) -> bool:
    """Whether its module sets `OPT_IN = True`, so that it runs only with --all or when --suite names it."""
    return inspect.unwrap(function).__globals__.get("OPT_IN") is True


@cache
def suite_of(function: Function) -> str:
    """The module's `SUITE`, or else its file name without `test_`."""
    module = inspect.unwrap(function).__globals__
    return str(module.get("SUITE") or Path(module["__file__"]).stem.removeprefix("test_"))


@cache
def is_shipped(function: Function) -> bool:
    """Whether the check stands in one of sayback's own suite files."""
    return Path(inspect.unwrap(function).__globals__["__file__"]).resolve().is_relative_to(SUITES)


@cache
def check_id(function: Function) -> str:
    *classes, name = function.__qualname__.split(".")
    return f"{suite_of(function)}/{'.'.join([*classes, name.removeprefix('test_')])}"
