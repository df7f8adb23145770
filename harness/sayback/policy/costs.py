"""Whether NEW is slower or larger than OLD, from the rounds in which they took turns."""

import math
import statistics
from dataclasses import dataclass

from sayback.results.measurements import Measurement

FEWEST_ROUNDS, USUAL_ROUNDS, MOST_ROUNDS = 4, 12, 40
# Student's t for a two-sided 99% interval, by the number of rounds. More rounds take the last.
_T = {4: 5.841, 5: 4.604, 6: 4.032, 7: 3.707, 8: 3.499, 9: 3.355, 10: 3.250, 11: 3.169, 12: 3.106}
SPIKE = 5  # times the limit at OLD's worst round
_ENOUGH_SPIKES = 8  # that all of them fall on NEW by chance is less likely than 1 in 250
GROSS = 10  # times the limit at OLD's worst round: more than a noisy or another machine explains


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


def took_turns(old: Measurement, new: Measurement) -> bool:
    return bool(old.alternation) and old.alternation == new.alternation


def allowed_ratio(old: Measurement, new: Measurement) -> float:
    """The tolerance is the gate's option, which NEW's run recorded."""
    return 1 + max(new.tolerance, COSTS[old.subject].least / statistics.median(old.samples))


def ratio_of(old: Measurement, new: Measurement) -> Ratio | None:
    """None unless the sides took enough turns."""
    rounds = min(len(old.samples), len(new.samples))
    if not took_turns(old, new) or rounds < FEWEST_ROUNDS or min(old.samples + new.samples) <= 0:
        return None
    logs = [math.log(after / before) for before, after in zip(old.samples, new.samples, strict=False)]
    mean, margin = statistics.fmean(logs), _T[min(rounds, USUAL_ROUNDS)] * statistics.stdev(logs) / math.sqrt(rounds)
    low, high = math.exp(mean - margin), math.exp(mean + margin)
    return Ratio(math.exp(mean), low, high, allowed_ratio(old, new), rounds, min(logs) > 0)


def spikes(old: Measurement, new: Measurement, factor: float = SPIKE) -> int:
    """How many of NEW's rounds lie far beyond all of OLD's."""
    worst = max(old.samples)
    limit = max(factor * (1 + new.tolerance) * worst, worst + COSTS[old.subject].least)
    return sum(sample > limit for sample in new.samples)


def is_worse(old: Measurement, new: Measurement) -> bool:
    """Beyond doubt: by the interval, in every round by far, or far too often."""
    ratio = ratio_of(old, new)
    if ratio and (ratio.is_worse or spikes(old, new) >= _ENOUGH_SPIKES):
        return True
    return spikes(old, new, GROSS) == len(new.samples)


def is_fine(old: Measurement, new: Measurement) -> bool:
    ratio = ratio_of(old, new)
    return bool(ratio and ratio.is_fine) and not spikes(old, new)


def is_far_slower(old: Measurement, new: Measurement) -> bool:
    return statistics.median(new.samples) / statistics.median(old.samples) > 2 * allowed_ratio(old, new)


def is_alarming(old: Measurement, new: Measurement) -> bool:
    """Not proven worse, and yet too much so for a gate to pass over."""
    return spikes(old, new) > 1 or (took_turns(old, new) and is_far_slower(old, new))


def wants_another_round(old: Measurement, new: Measurement) -> bool:
    rounds = len(new.samples)
    if rounds < FEWEST_ROUNDS:
        return True
    if is_worse(old, new) or is_fine(old, new):
        return False
    return rounds < (MOST_ROUNDS if is_alarming(old, new) else USUAL_ROUNDS)
