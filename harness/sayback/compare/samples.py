"""The runs of one case on both sides of a gate, and how likely their difference is by chance."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sayback.compare.record import Difference
from sayback.compare.rules import Kind, is_observed, is_worse_ending
from sayback.results.record import Result
from sayback.results.repeats import VARIED, Rate, ending, endings
from sayback.results.values import saw_the_same

DOUBT = 1e-4  # Fisher's p. A shared race gives the first batch's 9 against 0, after 1 against 0, under once in 1e6


@dataclass
class Sample:
    """One case's runs on one side."""

    first: Result
    live: bool  # it can be run again
    batches: list[Result] = field(default_factory=list)

    @property
    def reruns(self) -> Counter[str]:
        return sum(map(endings, self.batches), Counter())

    @property
    def runs(self) -> Counter[str]:
        return endings(self.first) + self.reruns

    @property
    def steady(self) -> bool:
        return len(self.runs) == 1

    @property
    def same_values(self) -> bool:
        varied = any(VARIED in result.runs for result in (self.first, *self.batches))
        return not varied and all(saw_the_same(self.first, result) for result in self.batches)

    def example(self, wanted: Callable[[str], bool]) -> Result:
        return next((result for result in (self.first, *self.batches) if wanted(ending(result))), self.first)

    def add(self, batch: Result | None) -> None:
        """A side that no longer answers keeps what it has, like a saved report."""
        if not batch:
            self.live = False
        elif batch.is_blocked == self.first.is_blocked:  # or else another check's chance failure kept it from running
            self.batches.append(batch)


@dataclass
class Suspect:
    """A difference that is still being run again."""

    kind: Kind
    found: Difference
    old: Sample
    new: Sample

    @property
    def better(self) -> Sample:
        return self.new if self.kind == "fixes" else self.old

    @property
    def worse(self) -> Sample:
        return self.old if self.kind == "fixes" else self.new

    @property
    def baseline(self) -> str:
        """A side that passes at times can pass: its failure must not hide one that the other side always has."""
        return "pass" if self.better.runs["pass"] else ending(self.better.first)

    def is_bad(self, end: str) -> bool:
        return is_worse_ending(self.baseline, end, observed=is_observed(self.old.first, self.new.first))

    def bad(self, runs: Counter[str]) -> int:
        return sum(count for end, count in runs.items() if self.is_bad(end))

    def rate(self, runs: Counter[str]) -> Rate:
        return Rate(self.bad(runs), runs.total())


def bear_each_other_out(suspects: Sequence[Suspect]) -> bool:
    """Whether, over all suspected regressions, NEW is worse beyond doubt and OLD has shown no race at all."""
    if any(suspect.bad(suspect.old.runs) for suspect in suspects):
        return False
    shown = sum(suspect.bad(suspect.new.reruns) for suspect in suspects)
    new_runs = sum(suspect.new.reruns.total() for suspect in suspects)
    old_runs = sum(suspect.old.reruns.total() for suspect in suspects)
    return chance(Rate(shown, new_runs), Rate(0, old_runs or new_runs)) < DOUBT


def chance(worse: Rate, better: Rate) -> float:
    """Fisher's exact test: the chance that so many of all bad runs fall on one side, if the sides are alike."""
    bad = worse.count + better.count
    ways = 0
    for count in range(worse.count, bad + 1):
        ways += math.comb(worse.total, count) * math.comb(better.total, bad - count)
    return ways / math.comb(worse.total + better.total, bad)
