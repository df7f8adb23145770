"""Measuring how many tokens an engine appends to a prompt, with a ruler that the echo model reads off."""

import string
from collections.abc import Callable
from itertools import cycle, islice

from sayback.errors import Failure
from sayback.exchange import Reply
from sayback.models.vocabulary import FINGERPRINT_MARK, Vocabulary
from sayback.script import DELAY, END, RUNNER_UP, Role, Script, spell

_MARKS = "".join(islice(cycle(string.ascii_letters + string.digits), DELAY - 2))
_ATTEMPTS = 3
RULER: Script = (*spell(_MARKS), Role.FINGERPRINT, END)


def measure(play: Callable[[Script], Reply], vocabulary: Vocabulary, predicted: int) -> int:
    """Each appended token hides one mark. A reading that is not the predicted one has to come twice to count."""
    readings: list[int | None] = []
    for _ in range(_ATTEMPTS):
        text = play(RULER).text
        reading = _reading(text, vocabulary)
        if reading is not None and (reading == predicted or reading in readings):
            return reading
        readings.append(reading)
    expected = _MARKS[predicted:] + FINGERPRINT_MARK + vocabulary.fingerprint
    if any(reading is not None for reading in readings):
        raise Failure(f"the ruler gave other readings each time: {readings}", expected=expected, observed="unsteady")
    raise Failure(f"the ruler script did not come back. {_diagnosis(text, expected)}", expected=expected, observed=text)


def _reading(text: str, vocabulary: Vocabulary) -> int | None:
    marks, found, rest = text.partition(FINGERPRINT_MARK + vocabulary.fingerprint)
    return len(_MARKS) - len(marks) if found and not rest and _MARKS.endswith(marks) else None


def _diagnosis(text: str, expected: str) -> str:
    if text.startswith(expected):
        return "The engine did not stop at the end token, or printed it."
    if expected.startswith(text):
        return "The reply ends early."
    if RUNNER_UP in text or sum(a != b for a, b in zip(text, expected, strict=False)) > 1:
        return "Tokens are wrong. One likely cause is a lossy KV cache, such as q4_0: use f16 or q8_0."
    return "Text was changed on its way out."
