"""What was measured on a model's real weights. A measurement means little alone: a gate holds it against OLD's."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Odds = Mapping[str, float]  # the logprobs of the likeliest next tokens
Kind = Literal["prompt", "odds", "vectors", "reply", "cost"]
_NOTHING_IN_COMMON = 2.0


@dataclass(frozen=True)
class Measurement:
    kind: Kind
    subject: str = ""  # a hash of the texts, or the name of a cost. Only measurements of one subject are compared
    text: str = ""  # a prompt as the engine shows it, or a greedy reply
    tokens: int | None = None  # of a prompt
    odds: tuple[Odds, ...] = ()  # at each place in the texts
    vectors: tuple[tuple[float, ...], ...] = ()
    noise: float = 0.0  # how far these odds or vectors are from those of the same texts, batched in another way
    floor: float = 0.0  # the noise that sound builds show between them, even where each is exact in itself
    samples: tuple[float, ...] = ()  # a cost in each round
    alternation: str = ""  # the same on both sides, if their rounds took turns
    tolerance: float = 0.0  # by how much a cost may grow, such as 0.2


def spread(one: Odds, other: Odds) -> float:
    """The standard deviation of the differences of the logprobs, which leaves out a shift of them all."""
    differences = [one[token] - other[token] for token in one if token in other]
    if len(differences) < max(min(len(one), len(other)) / 3, 2):
        return _NOTHING_IN_COMMON
    return statistics.pstdev(differences)


def spreads(ones: Sequence[Odds], others: Sequence[Odds]) -> list[float]:
    return [spread(one, other) for one, other in zip(ones, others, strict=True)]


def distance(ones: Sequence[Odds], others: Sequence[Odds]) -> float:
    """The median over the places, because rounding alone throws a few of them far off."""
    return statistics.median(spreads(ones, others))


MARGIN = 2.5  # times the noise
_MOST_NOISE = 4  # times the floor. A broken engine is noisy too, and must not widen its own limit without bound


def limit(floor: float, *noises: float) -> float:
    return MARGIN * min(max(floor, *noises), _MOST_NOISE * floor)
