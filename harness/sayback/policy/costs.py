"""Whether NEW is slower or larger than OLD, from pairs of samples that they gave in turn."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from sayback.results.measurements import Measurement

FEWEST_ROUNDS, USUAL_PAIRS, MOST_PAIRS = 4, 80, 200
_T = {4: 5.841, 5: 4.604, 6: 4.032, 7: 3.707}  # Student's t for a two-sided 99% interval, by the number of pairs
_DOUBT = 0.005  # on each side of an interval
FAR = 2  # times the limit
SPIKE = 5  # times the limit at OLD's worst round
_ENOUGH_SPIKES = 8  # that all of them fall on NEW by chance is less likely than 1 in 250
GROSS = 10  # times the limit at OLD's worst round: more than a noisy or another machine explains


@dataclass(frozen=True)
class Cost:
    title: str
    unit: str
    scale: float  # from what is measured to the unit
    least: float = 0.0  # a smaller growth never matters, whatever its ratio
    is_steady: bool = False  # what else the machine does has no bearing on it, so one sample of each side tells

    def shown(self, value: float) -> str:
        scaled = value * self.scale
        return f"{scaled:.0f} {self.unit}" if scaled >= 100 else f"{scaled:.3g} {self.unit}"


COSTS = {
    "load": Cost("load time", "s", 1, least=1.0),
    "prompt": Cost("time for a prompt token", "ms", 1000),
    "generation": Cost("time for a generated token", "ms", 1000),
    "depth": Cost("time for a generated token after a long prompt", "ms", 1000),
    "concurrent": Cost("time for a generated token, with four requests at once", "ms", 1000),
    "memory": Cost("peak memory", "MB", 1e-6, least=1e8),
    "memory-after-use": Cost("memory after use, without mapped files", "MB", 1e-6, least=3e7, is_steady=True),
    "gpu-memory": Cost("GPU memory", "MB", 1e-6, least=1e8, is_steady=True),
}


@dataclass(frozen=True)
class Ratio:
    """NEW's cost over OLD's, with its interval."""

    value: float
    low: float
    high: float
    allowed: float
    rounds: int

    @property
    def is_worse(self) -> bool:
        return self.low > self.allowed

    @property
    def is_fine(self) -> bool:
        return self.high <= self.allowed

    def __str__(self) -> str:
        return f"{self.value:.2f} times OLD's (99%: {self.low:.2f} to {self.high:.2f}, in {self.rounds} pairs)"


def took_turns(old: Measurement, new: Measurement) -> bool:
    return bool(old.alternation) and old.alternation == new.alternation


def allowed_ratio(old: Measurement, new: Measurement) -> float:
    """The tolerance is the gate's option, which NEW's run recorded."""
    return 1 + max(new.tolerance, COSTS[old.subject].least / statistics.median(old.samples))


def ratio_of(old: Measurement, new: Measurement) -> Ratio | None:
    """None unless the sides took enough turns."""
    return _ratio(old.samples, new.samples, allowed_ratio(old, new)) if took_turns(old, new) else None


def _cpu_ratio(old: Measurement, new: Measurement) -> Ratio | None:
    return _ratio(old.cpu, new.cpu, allowed_ratio(old, new)) if took_turns(old, new) else None


def _ratio(befores: Sequence[float], afters: Sequence[float], allowed: float) -> Ratio | None:
    """The median of the pairs, with the sign test's interval. Pairs that are too few for that take Student's."""
    logs = sorted(math.log(b / a) for a, b in zip(befores, afters, strict=False) if a > 0 and b > 0)
    count = len(logs)
    if count < FEWEST_ROUNDS:
        return None
    if count in _T:
        middle, margin = statistics.fmean(logs), _T[count] * statistics.stdev(logs) / math.sqrt(count)
        low, high = min(middle - margin, logs[0]), middle + margin
    else:
        tails = itertools.accumulate(math.comb(count, below) for below in range(count))
        outside = sum(tail / 2**count <= _DOUBT for tail in tails)
        middle, low, high = statistics.median(logs), logs[outside - 1], logs[-outside]
    return Ratio(math.exp(middle), math.exp(low), math.exp(high), allowed, count)


def spikes(old: Measurement, new: Measurement, factor: float = SPIKE) -> int:
    """How many of NEW's rounds lie far beyond all of OLD's."""
    worst = max(old.samples)
    limit = max(factor * (1 + new.tolerance) * worst, worst + COSTS[old.subject].least)
    return sum(sample > limit for sample in new.samples)


def is_worse(old: Measurement, new: Measurement) -> bool:
    """Beyond doubt: by an interval, in every round by far, or far too often.

    CPU time is steadier than the clock on busy cores, and counts where the clock's median is on the same side.
    """
    if COSTS[old.subject].is_steady:
        return (new.tokens or 0) <= (old.tokens or 0) and _has_grown(old, new)
    ratio, cpu = ratio_of(old, new), _cpu_ratio(old, new)
    if ratio and (ratio.is_worse or spikes(old, new) >= _ENOUGH_SPIKES):
        return True
    if ratio and cpu and cpu.is_worse and ratio.value > ratio.allowed:
        return True
    return spikes(old, new, GROSS) == len(new.samples)


def is_fine(old: Measurement, new: Measurement) -> bool:
    if COSTS[old.subject].is_steady:
        return (new.tokens or 0) >= (old.tokens or 0) and not _has_grown(old, new)
    ratio, cpu = ratio_of(old, new), _cpu_ratio(old, new)
    if not ratio or spikes(old, new):
        return False
    return ratio.is_fine or bool(cpu and cpu.is_fine and ratio.value <= math.sqrt(ratio.allowed))


def _has_grown(old: Measurement, new: Measurement) -> bool:
    """Of a steady cost. Memory grows with use, so where the sides had time for unlike uses, this tells only one way."""
    return new.samples[0] / old.samples[0] > allowed_ratio(old, new)


def is_slower(old: Measurement, new: Measurement, margin: float) -> bool:
    """By the medians alone, which proves nothing."""
    return statistics.median(new.samples) / statistics.median(old.samples) > margin * allowed_ratio(old, new)


def is_alarming(old: Measurement, new: Measurement) -> bool:
    """Not proven worse, and yet too much so for a gate to pass over."""
    return spikes(old, new) > 1 or (took_turns(old, new) and is_slower(old, new, FAR))


def wants_another_round(old: Measurement, new: Measurement) -> bool:
    rounds = len(new.samples)
    if rounds < FEWEST_ROUNDS:
        return True
    if is_worse(old, new) or is_fine(old, new):
        return False
    return rounds < (MOST_PAIRS if is_alarming(old, new) else USUAL_PAIRS)
