"""The smallest JSON request that still shows a fault."""

from collections.abc import Callable, Iterator
from typing import Any

Fields = dict[str, Any]
_KEPT = ("model", "temperature", "seed")  # without them a server may refuse the request, or answer by chance
_MOST_TRIALS = 80


def smallest(fields: Fields, still_shows: Callable[[Fields], bool]) -> Fields:
    """Leaves out one key or list item at a time, at any depth, until none can go."""
    trials = 0
    while True:
        for candidate in _smaller(fields):
            if any(name in fields and name not in candidate for name in _KEPT):
                continue
            trials += 1
            if trials > _MOST_TRIALS:
                return fields
            if still_shows(candidate):
                fields = candidate
                break
        else:
            return fields


def _smaller(value: Any) -> Iterator[Any]:
    """The value with one part left out, the outermost first."""
    if isinstance(value, dict):
        for key in value:
            yield {other: item for other, item in value.items() if other != key}
        for key, item in value.items():
            yield from (value | {key: less} for less in _smaller(item))
    if isinstance(value, list):
        for place in range(len(value) if len(value) > 1 else 0):
            yield value[:place] + value[place + 1 :]
        for place, item in enumerate(value):
            yield from ([*value[:place], less, *value[place + 1 :]] for less in _smaller(item))
