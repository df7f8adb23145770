"""A case is one check on one fixture and route. Its id comes from those, never from pytest's node id."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from sayback.checks import miniatures
from sayback.checks.declaring import Check, check_of, claim_of
from sayback.exchange import CHAT, GENERATION, Api, Route
from sayback.features import FEATURE_NAMES, OPENAI_FIELDS, Feature
from sayback.models.catalogue import ECHO, ENCODER
from sayback.models.reranker import RERANKER
from sayback.models.spec_file import standard_names
from sayback.models.user_model import REAL, TWIN, user_models
from sayback.paths import SUITES
from sayback.probes.decode import Decode
from sayback.probes.embed import Embed, Rerank
from sayback.probes.logits import Logits
from sayback.probes.probe import Probe
from sayback.probes.say import Say
from sayback.probes.twin.speaking import Twin
from sayback.probes.weights.asking import RealModel
from sayback.protocols.dialects import dialects_of
from sayback.results.record import Outcome, Result
from sayback.settings import Settings

Function = Callable[..., Any]
# The other standard fixtures differ in how an engine reads the file, which is the same through every API.
_FIXTURES_FOR_EVERY_API = (ECHO, ENCODER, "echo-no-tools")
_UP_TO_THE_API = FEATURE_NAMES.union(OPENAI_FIELDS).difference([Feature.GGUF.value])


@dataclass(frozen=True)
class ProbeKind:
    """A fixture argument that makes a test function a check, with where such a check runs by default."""

    kind: type[Probe]
    model: str  # with none, the suite's miniatures
    routes: tuple[Route, ...]


PROBES = {
    "say": ProbeKind(Say, ECHO, GENERATION),
    "embed": ProbeKind(Embed, ENCODER, (Route.EMBEDDINGS,)),
    "decode": ProbeKind(Decode, ECHO, (Route.DECODE,)),
    "logits": ProbeKind(Logits, "", (Route.LOGITS,)),
    "rerank": ProbeKind(Rerank, RERANKER, (Route.RERANK,)),
    "twin": ProbeKind(Twin, TWIN, CHAT),
    "real_model": ProbeKind(RealModel, REAL, (Route.COMPLETION,)),
}


@dataclass(frozen=True)
class Place:
    model: str
    route: Route
    api: Api = Api.OPENAI

    def __str__(self) -> str:
        """The end of a result's id. The usual fixtures and the usual API go without saying."""
        parts = []
        if self.model not in (ECHO, ENCODER):
            parts.append(self.model)
        if self.api is not Api.OPENAI:
            parts.append(self.api.value)
        return "/".join([*parts, self.route.value])


@dataclass(frozen=True)
class Case:
    function: Function
    place: Place
    name: str = ""  # of the row, in a check with several

    @property
    def check(self) -> Check:
        return check_of(self.function)

    @property
    def id(self) -> str:
        return "/".join(filter(None, (check_id(self.function), self.name, str(self.place))))

    @property
    def edition(self) -> int:
        later: Mapping[str, int] = getattr(self.function, "sayback_editions", {})
        parts = (self.name, self.place.model, self.place.route.value)
        api_edition = 1 if self.place.api is Api.OPENAI else 2
        return max(self.check.edition, api_edition, *(later.get(part, 1) for part in parts))

    def result(self, outcome: Outcome, **details: Any) -> Result:
        return Result(
            id=self.id,
            suite=suite_of(self.function),
            level=self.check.level,
            outcome=outcome,
            check=check_id(self.function),
            route=self.place.route.value,
            model=self.place.model,
            claim=claim_of(self.function),
            source=self.check.source,
            revision=self.check.revision,
            edition=self.edition,
            api=self.place.api.value,
            **details,
        )


@cache
def probe_name(function: Function) -> str | None:
    return next((name for name in inspect.signature(function).parameters if name in PROBES), None)


def places_of(function: Function, instrument: ProbeKind, settings: Settings) -> list[Place]:
    check = check_of(function)
    models, routes = check.models or [instrument.model], check.routes or instrument.routes
    if not (check.models or instrument.model):
        models = miniatures.names_in(suite_of(function), settings)
    if instrument.model in (TWIN, REAL) and settings.for_models:
        models = [f"{instrument.model}-{model.name}" for model in user_models(settings.for_models)]
    places = [Place(model, route, api) for api in check.apis or Api for model in models for route in routes]
    return [place for place in places if place.api is Api.OPENAI or _is_worth_a_case(place, check)]


def _is_worth_a_case(place: Place, check: Check) -> bool:
    """For an API beside the usual one, which also stands for every protocol that is not HTTP."""
    if not check.apis and place.model in _variants():
        return False
    needs = _UP_TO_THE_API.intersection(map(str, check.needs))
    offers = [dialect.offer for dialect in dialects_of(place.api)]
    return any(place.route in offer.routes and needs <= offer.features for offer in offers)


@cache
def _variants() -> frozenset[str]:
    return frozenset(standard_names()).difference(_FIXTURES_FOR_EVERY_API)


def is_opt_in(function: Function) -> bool:
    """Whether its module sets `OPT_IN = True`, so that it runs only with --all or when --suite names it."""
    return inspect.unwrap(function).__globals__.get("OPT_IN") is True


@cache
def suite_of(function: Function) -> str:
    """The module's `SUITE`, or else its file name without `test_`."""
    module = inspect.unwrap(function).__globals__
    return str(module.get("SUITE") or Path(module["__file__"]).stem.removeprefix("test_"))


def suite_in(file: Path) -> str:
    """The suite of a file that was not asked for, and so is read and not imported."""
    named = re.search(rb"""(?m)^SUITE = ["'](.+)["']""", file.read_bytes())
    return named[1].decode(errors="replace") if named else file.stem.removeprefix("test_")


@cache
def is_shipped(function: Function) -> bool:
    """Whether the check stands in one of sayback's own suite files."""
    return Path(inspect.unwrap(function).__globals__["__file__"]).resolve().is_relative_to(SUITES)


def check_id(function: Function) -> str:
    *classes, name = function.__qualname__.split(".")
    return f"{suite_of(function)}/{'.'.join([*classes, name.removeprefix('test_')])}"
