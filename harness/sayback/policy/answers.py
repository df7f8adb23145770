"""How far NEW's logprobs or vectors are from OLD's, text by text. Only OLD's noise sets the limits."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sayback.results.measurements import NOTHING_IN_COMMON, PARTIAL, Measurement, Odds, distance
from sayback.results.vectors import relative_errors

# Rounding throws single prefixes much further off than the median of many, most where it picks another expert.
_LEAST_FOR_ONE, _MOST_FOR_ONE = 0.4, 1.5
_NEAR_THE_TOP = 1.0


@dataclass(frozen=True)
class TextDistance:
    number: int
    distances: tuple[float, ...]  # after each prefix for which OLD has logprobs; for a vector, its one error
    silent: int = 0  # prefixes for which OLD has logprobs, and NEW has none

    @property
    def all(self) -> list[float]:
        return [*self.distances, *[NOTHING_IN_COMMON] * self.silent]

    @property
    def typical(self) -> float:
        return statistics.median(self.all)

    @property
    def largest(self) -> float:
        return max(self.all)


def text_distances(old: Measurement, new: Measurement) -> list[TextDistance]:
    """Of the texts for which OLD has anything."""
    numbers = _numbers(old, new)
    if old.kind == "vectors":
        errors = zip(numbers, old.vectors, relative_errors(old.vectors, new.vectors), strict=True)
        return [TextDistance(number, (error,)) for number, vector, error in errors if vector]
    by_text = defaultdict(list)
    for number, before, after in zip(numbers, old.odds, new.odds, strict=True):
        if len(before) > 1 and (after or not _may_give_none(before)):
            by_text[number].append((before, after))
    found = []
    for number, pairs in by_text.items():
        distances = tuple(distance(before, after) for before, after in pairs if after)
        found.append(TextDistance(number, distances, len(pairs) - len(distances)))
    return found


def overall(texts: Sequence[TextDistance]) -> float:
    return statistics.median([each for text in texts for each in text.all] or [0.0])


def limit_for(old: Measurement, prefixes: int) -> float:
    """Of the median over so many prefixes. The fewer they are, the more it varies."""
    limit = old.limit * (1 + 3 / prefixes)
    return min(max(limit, _LEAST_FOR_ONE) if prefixes == 1 else limit, _MOST_FOR_ONE)


def passed_over(old: Measurement, new: Measurement) -> list[int]:
    """The numbers of the texts that fit, and of which nothing could be compared."""
    compared = {text.number for text in text_distances(old, new)}
    return sorted(set(new.texts) - compared - set(new.too_long))


def _numbers(old: Measurement, new: Measurement) -> Sequence[int]:
    """As NEW's file has them. A report of version 0.1 records none."""
    count = len(old.odds) or len(old.vectors)
    if len(new.texts) == count:
        return new.texts
    return [1] * count if old.odds else range(1, count + 1)


def _may_give_none(odds: Odds) -> bool:
    """Some engines give no logprobs where they pick an end token or a part of a character, as rounding may have it."""
    near_the_top = max(odds.values()) - _NEAR_THE_TOP
    return any(token.startswith(PARTIAL) and logprob > near_the_top for token, logprob in odds.items())
