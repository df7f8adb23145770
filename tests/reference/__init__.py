"""A correct OpenAI-style engine for the standard fixtures, in which faults can be planted.

    with serving("stop-list-order") as url:
        ...

The engine is a chain of small functions marked `@step`, and knows nothing of faults. Each fault, in faults/, stands in
for one step and names the checks that have to catch it. variations.py does the same for ways of being correct.
"""

from contextlib import contextmanager

from reference import faults, variations
from reference.job import Engine
from reference.planting import FAULTS, VARIATIONS, Change
from reference.server import Server
from sayback.errors import UsageError, suggestion
from sayback.models.catalogue import standard_specs

__all__ = ["FAULTS", "VARIATIONS", "Change", "faults", "serving", "variations"]


@contextmanager
def serving(*changes, models=None, port=0):
    """The URL of an engine with these faults and variations, each a name or a `Change`. `models` holds specs."""
    engine, known = Engine({spec.name: spec for spec in models or standard_specs()}), FAULTS | VARIATIONS
    for change in changes:
        if isinstance(change, str) and change not in known:
            raise UsageError(f"there is no fault or variation {change!r}", suggestion(change, known))
        (known[change] if isinstance(change, str) else change).plant(engine)
    with Server(engine, port) as server:
        yield server.url
