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

    def plant(self, engine):
        correct = engine.planted.get(self.step, self.step.__wrapped__)
        changed = partial(self.function, correct)

        def either(job, *arguments):
            return (changed if job.route in self.routes else correct)(job, *arguments)

        engine.planted[self.step] = either if self.routes else changed


FAULTS: dict[str, Change] = {}
VARIATIONS: dict[str, Change] = {}


def routes_of(on):
    return (on,) if isinstance(on, Route) else on


def _register(table, step, routes, *details):
    def register(function):
        name = function.__name__.replace("_", "-")
        assert name not in FAULTS | VARIATIONS, f"{name} is declared twice"
        table[name] = Change(step, function, routes_of(routes), *details)
        return function

    return register


def fault(step, source, *caught_by, on=()):
    return _register(FAULTS, step, on, source, caught_by)


def variation(step, *, on=()):
    return _register(VARIATIONS, step, on)
