"""The runs of one case on both sides of a gate, and how likely their difference is by chance."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from sayback.policy.comparison import Difference
from sayback.policy.gate_rules import Kind, difference, intermittent, is_observed, is_worse_ending
from sayback.results.harm import saw_the_same
from sayback.results.merging import VARIED, Rate, ending, endings
from sayback.results.record import FAILED, Result

DOUBT = 1e-4  # Fisher's p. A shared race gives the first batch's 9 against 0, after 1 against 0, under once in 1e6
_DOUBT_OF_A_SAVED_SIDE = 1 / 11  # the p of ten failures in ten runs, against one saved pass


@dataclass
class SideRuns:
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
    old: SideRuns
    new: SideRuns

    @property
    def better(self) -> SideRuns:
        return self.new if self.kind == "fixes" else self.old

    @property
    def worse(self) -> SideRuns:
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


BATCHES = (9, 30, 160, 600)


@dataclass(frozen=True)
class Stage:
    """How far the reruns have come."""

    batch: int  # from 1
    last: bool  # no batch follows
    jointly_proven: bool  # the suspected regressions bear each other out


@dataclass(frozen=True)
class Ruling:
    kind: Kind | Literal["races"]
    difference: Difference
    seen_once: bool = False  # it may need what other checks leave behind
    doubt: str = ""  # why the gate cannot pass, though nothing is proven


def ruling(suspect: Suspect, stage: Stage) -> Ruling | None:
    """None while more runs are needed."""
    if not suspect.old.live and not suspect.new.live:
        return Ruling(suspect.kind, suspect.found)
    if _value_varies(suspect):
        return race(suspect.found, "the value varies from run to run")
    if _same_each_time(suspect):
        return Ruling(suspect.kind, suspect.found) if _has_enough_runs(suspect, stage) else None
    if _worse_beyond_doubt(suspect) or _one_side_keeps_failing(suspect, stage) or _nearly_always(suspect):
        return _proven(suspect)
    if _never_worse(suspect):
        return race(suspect.found, "this varies from run to run")
    if _both_sides_at_times(suspect, stage):
        old, new = suspect.rate(suspect.old.runs), suspect.rate(suspect.new.runs)
        return race(suspect.found, f"both sides do so at times: OLD {old} runs, NEW {new}", str(new))
    if _more_runs_could_tell(suspect, stage):
        return None
    return _too_rare(suspect)


def race(found: Difference, why: str, rate: str = "") -> Ruling:
    what = found.what.removesuffix(", intermittently")
    return Ruling("races", replace(found, what=f"{what}; {why}", rate=rate, cause="", confirmed=False))


def _value_varies(suspect: Suspect) -> bool:
    old, new = suspect.old, suspect.new
    if suspect.kind != "changes" or not _same_each_time(suspect):
        return False
    both_pass = old.first.outcome == new.first.outcome == "pass"
    both_fail = old.first.outcome in FAILED and new.first.outcome in FAILED and old.first.fault == new.first.fault
    return (both_pass or both_fail) and not (old.same_values and new.same_values)


def _same_each_time(suspect: Suspect) -> bool:
    return suspect.old.steady and suspect.new.steady


def _has_enough_runs(suspect: Suspect, stage: Stage) -> bool:
    if stage.last:
        return True
    if "hang" in (ending(suspect.old.first), ending(suspect.new.first)):
        return stage.batch > 1  # a batch ends at its second hang, and two in a row may be chance
    if suspect.kind != "regressions" or stage.jointly_proven:
        return True
    wanted = BATCHES[0] if suspect.new.live else sum(BATCHES[:2])  # a saved side has one sample, so OLD needs more
    return all(side.reruns.total() >= wanted for side in (suspect.old, suspect.new) if side.live)


def _never_worse(suspect: Suspect) -> bool:
    return not suspect.bad(suspect.worse.runs)


def _worse_beyond_doubt(suspect: Suspect) -> bool:
    better = suspect.better.reruns if suspect.better.live else suspect.better.runs
    return chance(suspect.rate(suspect.worse.reruns), suspect.rate(better)) < DOUBT


def _one_side_keeps_failing(suspect: Suspect, stage: Stage) -> bool:
    if not suspect.better.live or suspect.bad(suspect.better.runs):
        return False
    batches = suspect.worse.batches
    if len(batches) >= 3 and all(suspect.bad(endings(batch)) for batch in batches):
        return True
    return stage.jointly_proven and suspect.kind == "regressions" and _failed_again(suspect)


def _nearly_always(suspect: Suspect) -> bool:
    """One saved pass is all that OLD can give. It counts as it does against a NEW that fails every time."""
    if suspect.kind != "regressions" or suspect.old.live or suspect.bad(suspect.old.runs):
        return False
    runs = suspect.rate(suspect.new.runs)
    return runs.total > BATCHES[0] and chance(runs, suspect.rate(suspect.old.runs)) <= _DOUBT_OF_A_SAVED_SIDE


def _both_sides_at_times(suspect: Suspect, stage: Stage) -> bool:
    better, worse = suspect.rate(suspect.better.runs), suspect.rate(suspect.worse.runs)
    if not better.count:
        return False
    if stage.last or not suspect.worse.live:
        return True
    at_most_twice_as_often = worse.count * better.total <= 2 * better.count * worse.total
    return at_most_twice_as_often and not suspect.worse.steady


def _more_runs_could_tell(suspect: Suspect, stage: Stage) -> bool:
    if stage.last:
        return False
    if suspect.kind != "regressions":  # it blocks nothing, so it is not worth many runs
        return stage.batch < 2
    return stage.batch < 3 or (_failed_again(suspect) and suspect.better.live)


def _failed_again(suspect: Suspect) -> bool:
    return suspect.bad(suspect.worse.reruns) > 0


def _too_rare(suspect: Suspect) -> Ruling:
    rate = suspect.rate(suspect.worse.runs)
    if suspect.kind == "fixes":
        return race(suspect.found, f"OLD did so in {rate} runs, too few to call this a fix", str(rate))
    what = suspect.found.what.removesuffix(", intermittently")
    what += f"; unconfirmed: seen in {rate} runs, too few to tell from chance"
    unconfirmed = Ruling("changes", replace(suspect.found, what=what, rate=str(rate), cause="", confirmed=False))
    if suspect.kind != "regressions":
        return unconfirmed
    unconfirmed = replace(unconfirmed, seen_once=not _failed_again(suspect))
    if suspect.found.new.is_listed:
        return unconfirmed
    if ending(suspect.found.new) == "crash":
        return replace(unconfirmed, doubt=f"NEW crashed in {rate} runs of {suspect.found.id}, and OLD never did")
    if suspect.old.live or unconfirmed.seen_once:
        return unconfirmed
    doubt = (
        f"{suspect.found.id} fails in {rate} runs on NEW, and OLD cannot be run again to see whether "
        "it does too: give OLD as a target, or save its report with --repeat 40"
    )
    return replace(unconfirmed, doubt=doubt)


def _proven(suspect: Suspect) -> Ruling:
    better, worse = suspect.rate(suspect.better.runs), suspect.rate(suspect.worse.runs)
    if suspect.kind == "fixes":
        return Ruling("fixes", replace(suspect.found, what=f"failed in {worse} runs, and now passes", rate=str(worse)))
    best = suspect.better.example(lambda end: end == suspect.baseline)
    if ending(best) != suspect.baseline:
        best = best.as_pass()
    found = difference(best, suspect.worse.example(suspect.is_bad))
    if better.count:
        found = replace(found, what=f"failed in {better} runs, and now in {worse}")
    return Ruling("regressions", found if worse.count == worse.total else intermittent(found, str(worse)))
