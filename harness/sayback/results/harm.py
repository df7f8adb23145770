"""How a result failed, and whether two results differ: in their harm, or in what they observed."""

import glob
import math
import re
from fnmatch import fnmatchcase
from typing import Any

from sayback.errors import AS_DESCRIBED, CLIENT_READS, USUAL_SHAPE, Harm
from sayback.redaction import MASK
from sayback.results.record import Result
from sayback.text import shown, some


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


HARMS = tuple(harm.value for harm in Harm)  # the most harmful first
FAULTS = (Harm.CRASH.value, Harm.HANG.value)
_SERVER_ERROR = re.compile(r"\bHTTP 5\d\d\b|\b(?:refusal|error) 5xx\b")
_LABELS = ("finish_reason", "role", "object", "type")  # keys whose text is no text of the model's


def is_worse(harm: str, than: str) -> bool:
    return HARMS.index(harm) < HARMS.index(than)


def harm_of(result: Result) -> str:
    """Of a failure. A report of edition 1 records none, so there it is inferred."""
    if result.harm in HARMS:
        return result.harm
    return inferred_harm(result)


def inferred_harm(result: Result) -> str:
    """From the values that were compared."""
    if result.fault in FAULTS:
        return result.fault
    if result.request_failed or _SERVER_ERROR.search(f"{result.observed} {result.message}"):
        return Harm.SERVER_ERROR.value
    if _differ_in_text(result.expected, result.observed):
        return Harm.TEXT.value
    return Harm.SHAPE.value


def harm_in_words(result: Result) -> str:
    """For a reader. Some failures rank with a harm whose name would mislead."""
    harm = harm_of(result)
    if result.measured and result.measures("cost") and harm == Harm.SHAPE:
        return "larger" if result.measured.subject == "memory" else "slower"
    if harm == Harm.SERVER_ERROR and result.expected == CLIENT_READS:
        return "unreadable"
    if harm == Harm.SERVER_ERROR and result.request_failed and re.match(r"HTTP 4\d\d\b", str(result.observed)):
        return "refused"
    return harm.replace("-", " ")


def flaws_of(result: Result) -> str:
    """What a reply does against its contract, where that is what a check observed."""
    if result.expected in (AS_DESCRIBED, USUAL_SHAPE) and isinstance(result.observed, list):
        return some(list(map(str, result.observed)), 2)
    return ""


def has_worsened(old: Result, new: Result) -> bool:
    """Of two failures. A check that has only come to declare its harm since OLD's report must not look worse."""
    if not is_worse(harm_of(new), harm_of(old)):
        return False
    if new.fault:
        return True
    if saw_the_same(old, new):
        return False
    if old.harm and new.harm:
        return True
    return is_worse(inferred_harm(new), inferred_harm(old))


def may_have_worsened(result: Result) -> bool:
    """Whether a known failure is a server error, under an entry that names no harm and whose reason mentions none."""
    if not result.any_harm or harm_of(result) != Harm.SERVER_ERROR:
        return False
    return not re.search(r'(?i)\b5(\d\d|xx)\b|server error|^expected "a reply"', result.known)


def _differ_in_text(expected: Any, observed: Any) -> bool:
    if isinstance(expected, dict) and isinstance(observed, dict):
        return any(_differ_in_text(expected[key], observed.get(key)) for key in expected if key not in _LABELS)
    if isinstance(expected, list) and isinstance(observed, list):
        return any(map(_differ_in_text, expected, observed))
    return isinstance(observed, str) and expected != observed
