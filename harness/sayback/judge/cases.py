"""A case is one check on one fixture and route. Its id comes from those, never from pytest's node id."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from sayback.checks import Check, check_of, claim_of
from sayback.driver.caller import Caller
from sayback.driver.decode import Decode
from sayback.driver.embed import Embed
from sayback.driver.say import Say
from sayback.exchange import GENERATION, Route
from sayback.models.catalogue import ECHO, ENCODER
from sayback.results.record import Result

Function = Callable[..., Any]


@dataclass(frozen=True)
class Instrument:
    """A fixture argument that makes a test function a check, with where such a check runs by default."""

    kind: type[Caller]
    model: str
    routes: tuple[Route, ...]


INSTRUMENTS = {
    "say": Instrument(Say, ECHO, GENERATION),
    "embed": Instrument(Embed, ENCODER, (Route.EMBEDDINGS,)),
    "decode": Instrument(Decode, ECHO, (Route.DECODE,)),
}


@dataclass(frozen=True)
class Place:
    model: str
    route: Route

    def __str__(self) -> str:
        return self.route.value if self.model in (ECHO, ENCODER) else f"{self.model}/{self.route.value}"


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

    def result(self, outcome: str, **details: Any) -> Result:
        check = self.check
        facts: dict[str, Any] = {"level": check.level, "source": check.source, "revision": check.revision}
        facts |= {"route": self.place.route.value, "model": self.place.model, "claim": claim_of(self.function)}
        return Result(
            self.id, suite_of(self.function), outcome=outcome, check=check_id(self.function), **facts | details
        )


@cache
def instrument_of(function: Function) -> str | None:
    return next((name for name in inspect.signature(function).parameters if name in INSTRUMENTS), None)


def places_of(function: Function, instrument: Instrument) -> list[Place]:
    check = check_of(function)
    models, routes = check.models or [instrument.model], check.routes or instrument.routes
    return [Place(model, route) for model in models for route in routes]


def suite_of(function: Function) -> str:
    """The module's `SUITE`, or else its file name without `test_`."""
    module = inspect.unwrap(function).__globals__
    return str(module.get("SUITE") or Path(module["__file__"]).stem.removeprefix("test_"))


def check_id(function: Function) -> str:
    *classes, name = function.__qualname__.split(".")
    return f"{suite_of(function)}/{'.'.join([*classes, name.removeprefix('test_')])}"
