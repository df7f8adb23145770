"""Running a difference again, until it is known to be the engine's and not luck.

An engine can race. One run of each side then shows a "regression" whenever OLD was lucky and NEW was not, and running
both once more only halves that risk. So the cases that differ are run in growing batches, and the sides' counts are
compared, until NEW is worse beyond doubt or OLD has shown the same fault.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from sayback.models.store import ref_in_report
from sayback.policy.comparison import STOPPED, Comparison, Difference
from sayback.policy.gate_rules import KINDS, Kind, difference, kind_of
from sayback.policy.pairing import is_broken, is_cut_off
from sayback.policy.rerun_rules import BATCHES, Ruling, SideRuns, Stage, Suspect, bear_each_other_out, race, ruling
from sayback.results.merging import ending, is_intermittent
from sayback.results.record import Report, Result

# Runs these ids this many times each, or with None the whole selection. A side that is a saved report gives None.
Rerun = Callable[[Sequence[str] | None, int], Sequence[Report | None]]
_MANY, _FIRST_OF_MANY = 8, 4  # many differences bear each other out, so each needs fewer runs
_FEW = 2
_ROUNDS = 3  # of judging afresh what a chance failure had blocked


def confirmed(comparison: Comparison, rerun: Rerun, live: tuple[bool, bool]) -> Comparison:
    """The comparison with each difference confirmed, or else marked as unconfirmed."""
    waiting = [Ruling(kind, each) for kind in KINDS for each in getattr(comparison, kind)]
    if comparison.refusal or not waiting or not any(live):
        return comparison
    reruns = _Reruns(rerun, live)
    reruns.settle_all(waiting)
    order = {result.id: place for place, result in enumerate(comparison.new.results)}

    def listed(kind: str) -> tuple[Difference, ...]:
        return tuple(sorted(reruns.of_kind(kind), key=lambda each: order.get(each.id, -1)))

    return replace(
        comparison,
        regressions=listed("regressions"),
        fixes=listed("fixes"),
        changes=listed("changes"),
        races=listed("races"),
        same=(*comparison.same, *reruns.same),
        gap=comparison.gap or reruns.doubt,
    )


class _Reruns:
    def __init__(self, rerun: Rerun, live: tuple[bool, bool]) -> None:
        self.settled: list[Ruling] = []
        self.same: list[Result] = []
        self._rerun, self._live = rerun, live
        self._breakdown = ""

    @property
    def doubt(self) -> str:
        return next((each.doubt for each in self.settled if each.doubt), self._breakdown)

    @property
    def _is_red(self) -> bool:
        return any(not each.new.is_listed for each in self.of_kind("regressions"))

    def of_kind(self, kind: str) -> list[Difference]:
        return [each.difference for each in self.settled if each.kind == kind]

    def settle_all(self, waiting: Sequence[Ruling]) -> None:
        for rounds_left in reversed(range(_ROUNDS)):
            self._settle([each for each in waiting if not each.difference.cause])
            waiting = self._settle_consequences([each for each in waiting if each.difference.cause])
            if rounds_left:
                waiting = self._judge_afresh(waiting)
        self.settled += [race(each.difference, "a chance failure blocked it each time") for each in waiting]
        self._try_in_order()

    def _settle(self, waiting: Sequence[Ruling]) -> None:
        """A few of a check's alike differences go first. If each of them repeats every time, they prove the rest."""
        families: dict[Hashable, list[Ruling]] = {}
        logits = []
        for each in waiting:
            old, new = each.difference.old.measured, each.difference.new.measured
            if not (old and new):
                families.setdefault(_family(each), []).append(each)
            elif new.kind == "logits":
                logits.append(each)
            else:  # its noise has been measured already
                self.settled.append(each)
        self._measure_again(logits)
        self._settle_families([family for family in families.values() if family[0].kind == "regressions"])
        self._settle_families([family for family in families.values() if family[0].kind != "regressions"])

    def _measure_again(self, waiting: Sequence[Ruling]) -> None:
        """Once is enough, since arithmetic does not race. A side that is wrong at times stays a finding."""
        if not waiting or not all(self._live):
            self.settled += waiting
            return
        olds, news = map(_results, self._rerun([each.difference.id for each in waiting], 1))
        for each in waiting:
            old, new = olds.get(each.difference.id), news.get(each.difference.id)
            is_same = old and new and not kind_of(old, new)
            was_olds_doing = is_same and old and old.measured != each.difference.old.measured
            self.settled.append(race(each.difference, "OLD did not repeat its logits") if was_olds_doing else each)

    def _settle_families(self, families: Sequence[Sequence[Ruling]]) -> None:
        self._run_again([each for family in families for each in family[:_FEW]])
        unproven: list[Ruling] = []
        for family in families:
            if all(each in self.settled for each in family[:_FEW]):
                self.settled += family[_FEW:]
            else:
                unproven += family[_FEW:]
        self._run_again(unproven)

    def _run_again(self, waiting: Sequence[Ruling]) -> None:
        pending = [self._suspect(each.kind, each.difference) for each in waiting if each.kind != "races"]
        regressions = [suspect for suspect in pending if suspect.kind == "regressions"]
        first = _FIRST_OF_MANY if len(pending) > _MANY else BATCHES[0]
        is_moot = self._is_red and not regressions
        if is_moot:
            first = 1
        for batch, size in enumerate((first, *BATCHES[1:]), 1):
            if not pending:
                return
            self._add_a_batch(pending, size)
            last = batch == len(BATCHES) or is_moot or (batch > 1 and self._is_red)
            pending = self._rule_on(pending, Stage(batch, last, bear_each_other_out(regressions)))

    def _add_a_batch(self, suspects: Sequence[Suspect], size: int) -> None:
        olds, news = map(_results, self._rerun([suspect.found.id for suspect in suspects], size))
        for suspect in suspects:
            suspect.old.add(olds.get(suspect.found.id))
            suspect.new.add(news.get(suspect.found.id))

    def _settle_consequences(self, waiting: Sequence[Ruling]) -> list[Ruling]:
        """Settle the differences whose cause held up, and give back the others."""
        differences = [each.difference for each in self.settled]
        causes = {each.id for each in differences if each.confirmed and not _is_accepted_race(each)}
        if any(each.new.fault for each in self.of_kind("regressions")):
            causes.add(STOPPED)
        self.settled += [each for each in waiting if each.difference.cause in causes]
        return [each for each in waiting if each.difference.cause not in causes]

    def _judge_afresh(self, blocked: Sequence[Ruling]) -> list[Ruling]:
        """How these cases differ when they are judged again: what blocked them may have been chance."""
        if not blocked:
            return []
        old_report, new_report = self._rerun([each.difference.id for each in blocked], 1)
        olds, news = _results(old_report), _results(new_report)
        waiting = []
        for each in blocked:
            found = each.difference
            old, new = olds.get(found.id, found.old), news.get(found.id, found.new)
            if found.cause == STOPPED and found.id not in news:
                self.settled.append(each)
            elif kind := kind_of(old, new):
                waiting.append(Ruling(kind, difference(old, new)))
            else:
                self.same.append(new)
        had_stopped = any(each.difference.cause == STOPPED for each in blocked)
        if had_stopped and news and new_report and not is_broken(new_report):
            self._breakdown = (
                self._breakdown or f"NEW broke down once, and not again: {blocked[0].difference.new.message}"
            )
        return waiting

    def _try_in_order(self) -> None:
        """A fault that needs what earlier checks left behind never shows alone, so run everything once more."""
        if self.of_kind("regressions") or not any(each.seen_once for each in self.settled):
            return
        olds, news = map(_results, self._rerun(None, 1))
        for place, each in enumerate(self.settled):
            found = each.difference
            if not each.seen_once or found.id not in news:
                continue
            old = olds.get(found.id, found.old)
            if ending(old) == ending(found.new):
                first_seen = difference(found.old, found.new)
                self.settled[place] = race(first_seen, "both sides do so at times, after other checks have run")
            elif kind_of(old, news[found.id]) == "regressions":
                again = difference(found.old, found.new)
                self.settled[place] = Ruling(
                    "regressions", replace(again, what=f"{again.what}, after other checks have run")
                )

    def _suspect(self, kind: Kind, found: Difference) -> Suspect:
        return Suspect(kind, found, SideRuns(found.old, self._live[0]), SideRuns(found.new, self._live[1]))

    def _rule_on(self, suspects: Sequence[Suspect], stage: Stage) -> list[Suspect]:
        """Those that need more runs."""
        pending = []
        for suspect in suspects:
            if ruled := ruling(suspect, stage):
                self.settled.append(ruled)
            else:
                pending.append(suspect)
        return pending


def _family(ruling: Ruling) -> Hashable:
    """Differences that give the same verdict, so that one more or less of them cannot change the gate's."""
    old, new = ruling.difference.old, ruling.difference.new
    model = new.model if ref_in_report(new.model).kind else ""
    return ruling.kind, new.check_or_id, model, old.outcome, new.outcome, new.harm, new.is_listed


def _is_accepted_race(found: Difference) -> bool:
    """It blocks nothing, so what it kept from running still has to be judged."""
    return found.new.is_listed and bool(found.rate) and not is_intermittent(found.new)


def _results(report: Report | None) -> Mapping[str, Result]:
    if not report:
        return {}
    return {result.id: result.unfolded() for result in report.results if not is_cut_off(result, report)}
