"""Running a difference again, until it is known to be the engine's and not luck.

An engine can race. One run of each side then shows a "regression" whenever OLD was lucky and NEW was not, and running
both once more only halves that risk. So the cases that differ are run in growing batches, and the sides' counts are
compared, until NEW is worse beyond doubt or OLD has shown the same fault.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sayback.compare.pairing import is_broken, is_cut_off
from sayback.compare.record import STOPPED, Comparison, Difference
from sayback.compare.rules import KINDS, Kind, difference, intermittent, is_observed, is_worse, kind_of
from sayback.results.record import Report, Result
from sayback.results.repeats import VARIED, ending, is_intermittent
from sayback.results.values import saw_the_same

# Runs these ids this many times each, or with None the whole selection. A side that is a saved report gives None.
Rerun = Callable[[Sequence[str] | None, int], Sequence[Report | None]]
Found = tuple[Kind, Difference]

_BATCHES = (9, 30, 160, 600)
_MANY, _FIRST_OF_MANY = 8, 4  # many differences bear each other out, so each needs fewer runs
_DOUBT = 1e-4  # Fisher's p. A shared race gives the first batch's 9 against 0, after 1 against 0, under once in 1e6
_ROUNDS = 3  # of judging afresh what a chance failure had blocked


@dataclass
class _Sample:
    """One case's runs on one side."""

    first: Result
    live: bool
    batches: list[Result] = field(default_factory=list)

    @property
    def reruns(self) -> Counter[str]:
        return sum(map(_endings, self.batches), Counter())

    @property
    def runs(self) -> Counter[str]:
        return _endings(self.first) + self.reruns

    @property
    def steady(self) -> bool:
        return len(self.runs) == 1

    @property
    def same_values(self) -> bool:
        varied = any(VARIED in result.runs for result in (self.first, *self.batches))
        return not varied and all(saw_the_same(self.first, result) for result in self.batches)

    def example(self, wanted: Callable[[str], bool]) -> Result:
        return next((result for result in (self.first, *self.batches) if wanted(ending(result))), self.first)


@dataclass
class _Trial:
    kind: Kind
    found: Difference
    old: _Sample
    new: _Sample

    @property
    def baseline(self) -> str:
        """A side that passes at times can pass: its failure must not hide one that the other side always has."""
        good = self.new if self.kind == "fixes" else self.old
        return "pass" if good.runs["pass"] else ending(good.first)

    def is_bad(self, end: str) -> bool:
        return is_worse(self.baseline, end, observed=is_observed(self.old.first, self.new.first))

    def bad(self, runs: Counter[str]) -> int:
        return sum(count for end, count in runs.items() if self.is_bad(end))

    @property
    def sides(self) -> tuple[_Sample, _Sample]:
        """The side that is said to be better, then the other."""
        return (self.new, self.old) if self.kind == "fixes" else (self.old, self.new)

    def rate(self, side: _Sample) -> str:
        return f"{self.bad(side.runs)} of {side.runs.total()}"


def confirmed(comparison: Comparison, rerun: Rerun, live: tuple[bool, bool]) -> Comparison:
    """The comparison with each difference borne out, or else marked as unconfirmed."""
    waiting = [(kind, each) for kind in KINDS for each in getattr(comparison, kind)]
    if comparison.refusal or not waiting or not any(live):
        return comparison
    inquiry = _Inquiry(rerun, live)
    for remaining in reversed(range(_ROUNDS)):
        inquiry.settle([found for found in waiting if not found[1].cause])
        orphans = inquiry.adopt([found for found in waiting if found[1].cause])
        waiting = inquiry.afresh(orphans) if remaining else orphans
    inquiry.settled += [_dismissed(each, "a chance failure blocked it each time") for _, each in waiting]
    inquiry.try_in_order()
    lists = {kind: [each for of, each in inquiry.settled if of == kind] for kind in KINDS}
    order = {result.id: place for place, result in enumerate(comparison.new.results)}
    regressions, fixes, changes = (tuple(sorted(lists[k], key=lambda each: order.get(each.id, -1))) for k in KINDS)
    return replace(
        comparison,
        regressions=regressions,
        fixes=fixes,
        changes=changes,
        same=(*comparison.same, *inquiry.same),
        gap=comparison.gap or next(iter(inquiry.doubts), ""),
    )


class _Inquiry:
    def __init__(self, rerun: Rerun, live: tuple[bool, bool]) -> None:
        self.settled: list[Found] = []
        self.same: list[Result] = []
        self.doubts: list[str] = []  # why the gate cannot pass, though nothing is proven
        self._rerun, self._live = rerun, live
        self._seen_once: list[Difference] = []

    def settle(self, differences: Sequence[Found]) -> None:
        trials = [
            _Trial(kind, each, _Sample(each.old, self._live[0]), _Sample(each.new, self._live[1]))
            for kind, each in differences
        ]
        suspects, pending = [trial for trial in trials if trial.kind == "regressions"], trials
        for number, size in enumerate((_FIRST_OF_MANY if len(trials) > _MANY else _BATCHES[0], *_BATCHES[1:]), 1):
            if not pending:
                return
            reports = self._rerun([trial.found.id for trial in pending], size)
            for side, report in zip(("old", "new"), reports, strict=True):
                _note([getattr(trial, side) for trial in pending], report)
            borne_out = _bear_each_other_out(suspects)
            proven = any(kind == "regressions" and each.new.outcome != "known" for kind, each in self.settled)
            last = number == len(_BATCHES) or (number > 1 and proven)  # more runs could not change the verdict
            decisions = [(trial, self._decision(trial, number, borne_out, last)) for trial in pending]
            self.settled += [decision for _, decision in decisions if decision]
            pending = [trial for trial, decision in decisions if not decision]

    def adopt(self, following: Sequence[Found]) -> list[Found]:
        """Settle the differences whose cause held up, and give back the others."""
        causes = {each.id for _, each in self.settled if each.confirmed and not _is_by_chance(each)}
        if any(kind == "regressions" and each.new.fault for kind, each in self.settled):
            causes.add(STOPPED)
        self.settled += [found for found in following if found[1].cause in causes]
        return [found for found in following if found[1].cause not in causes]

    def afresh(self, orphans: Sequence[Found]) -> list[Found]:
        """How these cases differ when they are judged again: what blocked them may have been chance."""
        if not orphans:
            return []
        reports = self._rerun([each.id for _, each in orphans], 1)
        olds, news = map(_results, reports)
        waiting: list[Found] = []
        for kind, each in orphans:
            old, new = olds.get(each.id, each.old), news.get(each.id, each.new)
            if each.cause == STOPPED and new is each.new:
                self.settled.append((kind, each))
            elif fresh := kind_of(old, new):
                waiting.append((fresh, difference(old, new)))
            else:
                self.same.append(new)
        if reports[1] and not is_broken(reports[1]) and any(each.cause == STOPPED for _, each in orphans) and news:
            self.doubts.append(f"NEW broke down once, and not again: {orphans[0][1].new.message}")
        return waiting

    def try_in_order(self) -> None:
        """A fault that needs what earlier checks left behind never shows alone, so run everything once more."""
        if not self._seen_once or any(kind == "regressions" for kind, _ in self.settled):
            return
        olds, news = map(_results, self._rerun(None, 1))
        for each in self._seen_once:
            if each.id in news and kind_of(olds.get(each.id, each.old), news[each.id]) == "regressions":
                self.settled = [found for found in self.settled if found[1].id != each.id]
                self.settled.append(("regressions", replace(each, what=f"{each.what}, after other checks have run")))

    def _decision(self, trial: _Trial, number: int, borne_out: bool, last: bool) -> Found | None:
        """None while more runs are needed."""
        good, bad = trial.sides
        if not bad.live and not good.live:
            return trial.kind, trial.found
        if good.steady and bad.steady:
            return self._steady_decision(trial, borne_out or last)
        shown, shown_too = trial.bad(bad.runs), trial.bad(good.runs)
        again = trial.bad(bad.reruns)
        every_time = number >= 3 and len(bad.batches) >= 3 and all(trial.bad(_endings(each)) for each in bad.batches)
        good_runs = good.reruns if good.live else good.runs
        chance = _chance(again, bad.reruns.total(), trial.bad(good_runs), good_runs.total())
        together = borne_out and again and trial.kind == "regressions"
        if chance < _DOUBT or (not shown_too and good.live and (every_time or together)):
            return _proven(trial)
        if not shown:
            return _dismissed(trial.found, "this varies from run to run")
        if shown_too and (last or not bad.live or (not bad.steady and _within_twice(trial))):
            rates = f"OLD {trial.rate(trial.old)} runs, NEW {trial.rate(trial.new)}"
            return _dismissed(trial.found, f"both sides do so at times: {rates}", trial.rate(trial.new))
        if not (last or (number >= 3 and not (again and good.live)) or (number >= 2 and trial.kind != "regressions")):
            return None
        if trial.kind == "regressions" and not again:
            self._seen_once.append(trial.found)
        elif trial.kind == "regressions" and not good.live and trial.found.new.outcome != "known":
            self.doubts.append(
                f"{trial.found.id} fails in {trial.rate(bad)} runs on NEW, and OLD cannot be run again to see whether "
                "it does too: give OLD as a target, or save its report with --repeat 40"
            )
        return _dismissed(trial.found, f"seen in {trial.rate(bad)} runs, too few to tell from chance", trial.rate(bad))

    def _steady_decision(self, trial: _Trial, enough: bool) -> Found | None:
        old, new = trial.old, trial.new
        if trial.kind == "changes" and ending(old.first) == ending(new.first):
            if not (old.same_values and new.same_values):
                return _dismissed(trial.found, "the value varies from run to run")
        elif trial.kind == "regressions" and not enough and ending(new.first) != "hang":
            # A side that cannot be run again has only its one sample, so the other needs more.
            wanted = _BATCHES[0] if new.live else sum(_BATCHES[:2])
            if any(side.live and side.reruns.total() < wanted for side in (old, new)):
                return None
        return trial.kind, trial.found


def _proven(trial: _Trial) -> Found:
    good, bad = trial.sides
    best, worst = good.example(lambda end: end == trial.baseline), bad.example(trial.is_bad)
    if trial.kind == "fixes":
        return "fixes", replace(
            trial.found, what=f"failed in {trial.rate(bad)} runs, and now passes", rate=trial.rate(bad)
        )
    if ending(best) != trial.baseline:
        best = replace(best, outcome="pass", observed=None, expected=None, message="", fault="", known="", evidence=())
    found = difference(best, worst)
    if trial.bad(good.runs):
        found = replace(found, what=f"failed in {trial.rate(good)} runs, and now in {trial.rate(bad)}")
    return "regressions", found if bad.steady else intermittent(found, trial.rate(bad))


def _dismissed(found: Difference, why: str, rate: str = "") -> Found:
    what = found.what.removesuffix(", intermittently")
    return "changes", replace(found, what=f"{what}; unconfirmed: {why}", rate=rate, cause="", confirmed=False)


def _is_by_chance(found: Difference) -> bool:
    """An accepted race blocks nothing, so what it kept from running still has to be judged."""
    return found.new.outcome == "known" and bool(found.rate) and not is_intermittent(found.new)


def _within_twice(trial: _Trial) -> bool:
    good, bad = trial.sides
    return trial.bad(bad.runs) * good.runs.total() <= 2 * trial.bad(good.runs) * bad.runs.total()


def _bear_each_other_out(suspects: Sequence[_Trial]) -> bool:
    """Whether, over all suspected regressions, NEW is worse beyond doubt and OLD has shown no race at all."""
    if any(trial.bad(trial.old.runs) for trial in suspects):
        return False
    shown = sum(trial.bad(trial.new.reruns) for trial in suspects)
    news, olds = (sum(getattr(trial, side).reruns.total() for trial in suspects) for side in ("new", "old"))
    return _chance(shown, news, 0, olds or news) < _DOUBT


def _chance(bad: int, runs: int, other_bad: int, other_runs: int) -> float:
    """Fisher's exact test: the chance that so many of all bad runs fall on one side, if the sides are alike."""
    total = bad + other_bad
    ways = sum(math.comb(runs, count) * math.comb(other_runs, total - count) for count in range(bad, total + 1))
    return ways / math.comb(runs + other_runs, total)


def _note(samples: Sequence[_Sample], report: Report | None) -> None:
    """Add a batch to each sample. A side that no longer answers keeps what it has, like a saved report."""
    results = _results(report)
    for sample in samples:
        result = results.get(sample.first.id)
        if not result:
            sample.live = False
        elif result.cause == sample.first.cause:  # or else another check's chance failure kept it from running
            sample.batches.append(result)


def _results(report: Report | None) -> Mapping[str, Result]:
    return {result.id: result for result in report.results if not is_cut_off(result, report)} if report else {}


def _endings(result: Result) -> Counter[str]:
    runs = Counter(result.runs or {ending(result): 1})
    runs["pass"] += runs.pop(VARIED, 0)
    return +runs
