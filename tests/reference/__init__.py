"""A correct engine for the standard fixtures, with every API, in which faults can be planted.

    with serving("stop-list-order") as url:
        ...

The engine is a chain of small functions marked `@step`, and knows nothing of faults. Each fault, in faults/, stands in
for one step and names the checks that have to catch it. variations.py does the same for ways of being correct.
"""

from contextlib import contextmanager

from reference import dialects, faults, variations
from reference.job import Engine
from reference.planting import API_FAULTS, FAULTS, VARIATIONS, Change
from reference.server import Server
from sayback.errors import UsageError, suggestion
from sayback.models.store import standard_specs

__all__ = ["API_FAULTS", "FAULTS", "VARIATIONS", "Change", "faults", "serving", "variations"]


@contextmanager
def serving(*changes, models=None, port=0, native="llama-server", errors=None):
    """The URL of an engine with these faults and variations, each a name or a `Change`.

    `models` holds specs, and `native` says whose own API it speaks. The list `errors` gets what a step raises.
    """
    specs, known = {spec.name: spec for spec in models or standard_specs()}, FAULTS | API_FAULTS | VARIATIONS
    engine = Engine(specs, (*dialects.COMMON, dialects.NATIVE[native]))
    for change in changes:
        if isinstance(change, str) and change not in known:
            raise UsageError(f"there is no fault or variation {change!r}", suggestion(change, known))
        (known[change] if isinstance(change, str) else change).plant(engine)
    with Server(engine, port, errors) as server:
        yield server.url
