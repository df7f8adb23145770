"""Holding what NEW measured on the real weights against what OLD did. Where it is too far off, NEW's result fails."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sayback.errors import Harm
from sayback.results.measurements import MARGIN, Measurement, distance, limit
from sayback.results.record import Report, Result
from sayback.results.vectors import relative_errors
from sayback.text import shared_start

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


_BEFORE, _AFTER = 30, 90  # characters that are shown around a difference


@dataclass(frozen=True)
class _Worse:
    message: str
    expected: Any
    observed: Any
    harm: Harm = Harm.TEXT


Ruling = _Worse | str | None  # a text says why there is no verdict


def compare_measurements(old: Report, new: Report) -> tuple[Report, Report]:
    befores, afters = ({result.id: result for result in report.results} for report in (old, new))
    for name, after in afters.items():
        before = befores.get(name)
        if not (before and before.measured and after.measured and before.outcome == after.outcome == "pass"):
            continue
        ruling = _ruling(before.measured, after.measured)
        if isinstance(ruling, _Worse):
            details: dict[str, Any] = vars(ruling) | {"harm": ruling.harm.value}
            afters[name] = replace(after, outcome="fail", level="must", **details)
        elif ruling:
            befores[name], afters[name] = (_without_verdict(each, ruling) for each in (before, after))
    return replace(old, results=tuple(befores.values())), replace(new, results=tuple(afters.values()))


def odds_limit(old: Measurement, new: Measurement) -> float:
    return limit(old.floor, old.noise, new.noise)


def is_comparable(old: Measurement, new: Measurement) -> bool:
    def shape(each: Measurement) -> object:
        return each.kind, each.subject, len(each.odds), len(each.vectors)

    return shape(old) == shape(new) and (old.kind != "odds" or bool(old.odds))


def _without_verdict(result: Result, why: str) -> Result:
    return replace(result, outcome="not-run", message=why, observed=None, skipped_by="sayback")


def _ruling(old: Measurement, new: Measurement) -> Ruling:
    return _RULES[new.kind](old, new) if is_comparable(old, new) else "OLD and NEW were measured on different texts"


def _prompt(old: Measurement, new: Measurement) -> Ruling:
    if old.text and new.text and old.text != new.text:
        place = shared_start(old.text, new.text)
        shown = slice(max(place - _BEFORE, 0), place + _AFTER)
        return _Worse(f"NEW's prompt parts from OLD's at character {place}", old.text[shown], new.text[shown])
    if old.tokens and new.tokens:
        differs = old.tokens != new.tokens
        return _Worse("NEW's prompt has another number of tokens", old.tokens, new.tokens) if differs else None
    return None if old.text and new.text else "OLD and NEW tell nothing of their prompts that could be compared"


def _odds(old: Measurement, new: Measurement) -> Ruling:
    found, allowed = distance(old.odds, new.odds), odds_limit(old, new)
    if found <= allowed:
        return None
    message = f"the limit is {MARGIN} times this model's own noise"
    return _Worse(message, f"odds within {allowed:.3f} of OLD's", f"a distance of {found:.3f}")


def _vectors(old: Measurement, new: Measurement) -> Ruling:
    found, allowed = max(relative_errors(old.vectors, new.vectors), default=0), odds_limit(old, new)
    if found <= allowed:
        return None
    return _Worse("", f"each element within {allowed:.1e} of OLD's", f"an error of {found:.1e}")


def _cost(old: Measurement, new: Measurement) -> Ruling:
    if not old.alternation or old.alternation != new.alternation:
        return "speed is compared only where OLD and NEW take turns, so not with a saved report"
    ratio = ratio_of(old, new)
    if not ratio:
        return f"the time budget did not last for {FEWEST_ROUNDS} rounds; raise --time-budget"
    cost = COSTS[new.subject]
    if ratio.is_worse:
        before, after = (cost.shown(statistics.median(each.samples)) for each in (old, new))
        message = f"the {cost.title} was {before}, and is {after}"
        return _Worse(message, f"at most {ratio.allowed:.2f} times OLD's", str(ratio), Harm.SHAPE)
    return None if ratio.is_fine else f"this machine is too noisy to tell: the {cost.title} is {ratio}"


_RULES: dict[str, Callable[[Measurement, Measurement], Ruling]] = {
    "prompt": _prompt,
    "odds": _odds,
    "vectors": _vectors,
    "reply": lambda old, new: None,  # rounding alone makes greedy replies part, so they are only shown
    "cost": _cost,
}
