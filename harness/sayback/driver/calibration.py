"""Measuring how many tokens an engine appends to a prompt, with a ruler that the echo model reads off."""

import string
from collections.abc import Callable
from itertools import cycle, islice

from sayback.errors import Failure
from sayback.exchange import Reply
from sayback.models.vocabulary import FINGERPRINT_MARK, Vocabulary
from sayback.script import DELAY, END, RUNNER_UP, Role, Script, spell

_MARKS = "".join(islice(cycle(string.ascii_letters + string.digits), DELAY - 2))
_SHORT = 24  # marks that the short ruler shows when the prediction holds
_ATTEMPTS = 3


def measure(play: Callable[[Script], Reply], vocabulary: Vocabulary, predicted: int) -> int:
    """Each appended token hides one mark. A reading that is not the predicted one has to come twice to count.

    The first ruler is short, for speed. If it does not give the prediction, the next ones are a whole delay long.
    """
    ending = FINGERPRINT_MARK + vocabulary.fingerprint
    readings: list[int | None] = []
    for marks in (_MARKS[: predicted + _SHORT], *[_MARKS] * _ATTEMPTS):
        text = play((*spell(marks), Role.FINGERPRINT, *[END] * (DELAY - len(marks) - 1))).text
        shown = text.removesuffix(ending)
        reading = len(marks) - len(shown) if shown != text and marks.endswith(shown) else None
        if reading is not None and (reading == predicted or reading in readings):
            return reading
        readings.append(reading)
    expected = _MARKS[predicted:] + ending
    if any(reading is not None for reading in readings):
        raise Failure(f"the ruler gave other readings each time: {readings}", expected=expected, observed="unsteady")
    raise Failure(f"the ruler script did not come back. {_diagnosis(text, expected)}", expected=expected, observed=text)


def _diagnosis(text: str, expected: str) -> str:
    if text.startswith(expected):
        return "The engine did not stop at the end token, or printed it."
    if expected.startswith(text):
        return "The reply ends early."
    if RUNNER_UP in text or sum(a != b for a, b in zip(text, expected, strict=False)) > 1:
        return "Tokens are wrong. One likely cause is a lossy KV cache, such as q4_0: use f16 or q8_0."
    return "Text was changed on its way out."
