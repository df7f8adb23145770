"""Declaring a change to one step of the engine: a fault, or a variation that is just as correct."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sayback.exchange import Route


@dataclass(frozen=True)
class Change:
    """`function` takes the correct step, and then that step's own arguments."""

    step: Callable
    function: Callable
    routes: Sequence[Route] = ()  # default: all
    source: str = ""  # the public report or released engine that it is modelled on, if in another place or parameter
    caught_by: Sequence[str] = ()  # each of these checks, or leading parts of result ids, has to fail
    dialects: Sequence[str] = ()  # the APIs on which it shows, by their names in dialects/; default: all

    def plant(self, engine):
        correct = engine.planted.get(self.step, self.step.__wrapped__)
        changed = partial(self.function, correct)

        def either(job, *arguments):
            on_route = not self.routes or job.route in self.routes
            in_dialect = not self.dialects or (job.dialect and job.dialect.name in self.dialects)
            return (changed if on_route and in_dialect else correct)(job, *arguments)

        engine.planted[self.step] = either


FAULTS: dict[str, Change] = {}
API_FAULTS: dict[str, Change] = {}  # those that OpenAI's chat, completions and embeddings do not show
VARIATIONS: dict[str, Change] = {}


def routes_of(on):
    return (on,) if isinstance(on, Route) else on


def _register(table, step, routes, *details):
    def register(function):
        name = function.__name__.replace("_", "-")
        assert name not in FAULTS | API_FAULTS | VARIATIONS, f"{name} is declared twice"
        table[name] = Change(step, function, routes_of(routes), *details)
        return function

    return register


def fault(step, source, *caught_by, on=()):
    return _register(FAULTS, step, on, source, caught_by)


def api_fault(dialects, step, source, *caught_by, on=()):
    """`dialects` holds their names, between spaces."""
    return _register(API_FAULTS, step, on, source, caught_by, tuple(dialects.split()))


def variation(step, *, on=()):
    return _register(VARIATIONS, step, on)
