"""The executable specification: from tokens, stop strings and a budget to every reply that is allowed.

Where the API reference is silent, each reasonable reading is allowed:

- an invalid or unfinished byte may be dropped or replaced, and a stop string may match across one that was dropped;
- when one token completes overlapping stop strings, any of them may end the text, if no whole one is left in it;
- a stop string may be noticed only once the character that shares its token is complete;
- an ending on the last allowed token may be called `stop` or `length`;
- the end token, and the tokens of a stop string, may be counted or not.
"""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from sayback.script import text_of, undamaged


@dataclass(frozen=True)
class Allowed:
    text: str  # without the marks of invalid bytes
    finish_reasons: frozenset[str]
    counts: frozenset[int]


def allowed(tokens: Sequence[bytes], stops: Sequence[str] = (), budget: int | None = None) -> set[Allowed]:
    """The allowed replies when the model says these tokens and then its end token."""
    return {reply for drop in (False, True) for reply in _replies(tokens, stops, budget or len(tokens) + 2, drop)}


def ends_inside_a_character(data: bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(data)
    return bool(decoder.getstate()[0])


def _replies(tokens: Sequence[bytes], stops: Sequence[str], budget: int, drop: bool) -> Iterator[Allowed]:
    said = list(accumulate(tokens[:budget], initial=b""))
    texts = [undamaged(text_of(data)) if drop else text_of(data) for data in said]
    for count, text in enumerate(texts):
        if cuts := _cuts(text, stops):
            # An engine that waits for whole characters has noticed by the first token that ends on one.
            whole = (later for later in range(count, len(said)) if not ends_inside_a_character(said[later]))
            latest = next(whole, min(len(tokens) + 1, budget))
            reasons = frozenset({"stop", "length"} if latest == budget else {"stop"})
            for cut in cuts:
                if not _cuts(cut, stops):
                    shown = max(earlier for earlier in range(count) if len(texts[earlier]) <= len(cut))
                    yield Allowed(undamaged(cut), reasons, frozenset(range(shown, latest + 1)))
            return
    yield _unstopped(undamaged(texts[-1]), len(tokens) + 1, budget)


def _cuts(text: str, stops: Sequence[str]) -> list[str]:
    """The text before each stop string that it holds."""
    return [text[: text.index(stop)] for stop in stops if stop in text]


def _unstopped(text: str, ending: int, budget: int) -> Allowed:
    """`ending` is the count with the end token."""
    if budget < ending:
        return Allowed(text, frozenset({"length"}), frozenset({budget}))
    reasons = {"stop", "length"} if budget == ending else {"stop"}
    return Allowed(text, frozenset(reasons), frozenset({ending - 1, ending}))
