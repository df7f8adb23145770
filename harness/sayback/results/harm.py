"""How a result failed, and which of two failures is the worse."""

import re
from typing import Any

from sayback.errors import Harm
from sayback.results.record import Result
from sayback.results.values import saw_the_same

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
    if result.expected == "a reply" or _SERVER_ERROR.search(f"{result.observed} {result.message}"):
        return Harm.SERVER_ERROR.value
    if _differ_in_text(result.expected, result.observed):
        return Harm.TEXT.value
    return Harm.SHAPE.value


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
