"""Whether two recorded values mean the same, and where they do not."""

import glob
import math
from fnmatch import fnmatchcase
from typing import Any

from sayback.redaction import MASK
from sayback.results.record import Result
from sayback.text import shown


def alike(one: Any, other: Any) -> bool:
    """Equality, except that true is not 1, and that floats may differ as much as two builds' arithmetic does.

    A masked secret stands for any text: one side may have been saved by a run that did not have that secret.
    """
    if isinstance(one, str) and isinstance(other, str):
        return one == other or _may_stand_for(one, other) or _may_stand_for(other, one)
    if isinstance(one, dict) and isinstance(other, dict):
        if one.keys() == other.keys():
            return all(alike(item, other[key]) for key, item in one.items())
        return alike([list(pair) for pair in one.items()], [list(pair) for pair in other.items()])
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(alike, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-3, abs_tol=1e-3) or (math.isnan(one) and math.isnan(other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def _may_stand_for(masked: str, text: str) -> bool:
    return MASK in masked and fnmatchcase(text, "????*".join(map(glob.escape, masked.split(MASK))))


def saw_the_same(one: Result, other: Result) -> bool:
    """The message stands in for the value where a failure recorded none."""
    if one.observed is None and other.observed is None:
        return alike(one.message, other.message)
    return alike(one.observed, other.observed)


def contrast(one: Any, other: Any, place: str = "") -> list[tuple[str, str, str]]:
    """Each place at which two values differ, with what each has there."""
    if alike(one, other):
        return []
    if isinstance(one, list) and isinstance(other, list) and any(isinstance(item, dict) for item in one + other):
        ones, others = ({f"[{index}]": item for index, item in enumerate(side)} for side in (one, other))
    elif isinstance(one, dict) and isinstance(other, dict):
        ones, others = ({f".{key}": item for key, item in side.items()} for side in (one, other))
    else:
        return [(place.lstrip("."), shown(one), shown(other))]
    found = []
    for key in ones | others:
        if key in ones and key in others:
            found += contrast(ones[key], others[key], place + key)
        else:
            before, after = (shown(side[key]) if key in side else "absent" for side in (ones, others))
            found.append(((place + key).lstrip("."), before, after))
    return found
