"""How much more a cost is on NEW, from rounds in which the sides took turns."""

import math
import statistics
from dataclasses import dataclass

from sayback.results.measurements import Measurement

FEWEST_ROUNDS, MOST_ROUNDS = 4, 12
# Student's t for a two-sided 99% interval, by the number of rounds.
_T = {4: 5.841, 5: 4.604, 6: 4.032, 7: 3.707, 8: 3.499, 9: 3.355, 10: 3.250, 11: 3.169, 12: 3.106}


@dataclass(frozen=True)
class Cost:
    title: str
    unit: str
    scale: float  # from what is measured to the unit
    least: float = 0.0  # a smaller growth never matters, whatever its ratio

    def shown(self, value: float) -> str:
        scaled = value * self.scale
        return f"{scaled:.0f} {self.unit}" if scaled >= 100 else f"{scaled:.3g} {self.unit}"


COSTS = {
    "load": Cost("load time", "s", 1, least=1.0),
    "prompt": Cost("time for a prompt token", "ms", 1000),
    "generation": Cost("time for a generated token", "ms", 1000),
    "memory": Cost("peak memory", "MB", 1e-6, least=1e8),
}


@dataclass(frozen=True)
class Ratio:
    """NEW's cost over OLD's, with its interval."""

    value: float
    low: float
    high: float
    allowed: float
    rounds: int
    worse_each_time: bool

    @property
    def is_worse(self) -> bool:
        return self.low > self.allowed and self.worse_each_time

    @property
    def is_fine(self) -> bool:
        return self.high <= self.allowed

    def __str__(self) -> str:
        return f"{self.value:.2f} times OLD's (99%: {self.low:.2f} to {self.high:.2f}, in {self.rounds} rounds)"


def ratio_of(old: Measurement, new: Measurement) -> Ratio | None:
    """None unless the sides took enough turns."""
    rounds = min(len(old.samples), len(new.samples))
    took_turns = old.alternation and old.alternation == new.alternation
    if not took_turns or rounds not in _T or new.subject not in COSTS or min(old.samples + new.samples) <= 0:
        return None
    logs = [math.log(after / before) for before, after in zip(old.samples, new.samples, strict=False)]
    mean, margin = statistics.fmean(logs), _T[rounds] * statistics.stdev(logs) / math.sqrt(rounds)
    allowed = 1 + max(new.tolerance, COSTS[new.subject].least / statistics.median(old.samples))
    return Ratio(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin), allowed, rounds, min(logs) > 0)
