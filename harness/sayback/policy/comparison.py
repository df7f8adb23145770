"""What a gate found: the differences between two reports, what it could not compare, the verdict, and its file."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import Enum
from functools import cached_property

import msgspec

from sayback.models.store import ref_in_report
from sayback.models.user_model import SPEED
from sayback.policy.model_verdicts import ModelVerdict, Moves, of_a_gate, worst_first
from sayback.policy.verdict import OUT_OF_DATE, Verdict, surprises
from sayback.results import setup
from sayback.results.coverage import NOT_COMPARED, Coverage, Found, Gap, Judgement, ModelCoverage, coverage_of
from sayback.results.record import FAILED, FORMAT, JUDGED, SETUP, Report, Result
from sayback.text import plural

STOPPED = "stopped"  # the cause of a difference that is there because NEW's run could not go on
_MOST_NAMES = 4


class LeftOut(str, Enum):
    """Why a result is not compared."""

    OLD_ALONE = "in OLD alone"
    NEW_ALONE = "in NEW alone"
    OTHER_FIXTURE = "made with different fixture files"
    NEWER = "newer than the saved report"
    REVISED = "of a check that was revised in between"
    PREREQUISITE = "whose prerequisite is not compared"
    DECLINED = "that sayback itself does not try on one side"
    NOT_SERVED = "of a fixture that the running server was not given"
    CUT_OFF = "that a stopped run did not reach"


@dataclass(frozen=True)
class Difference:
    id: str
    old: Result
    new: Result
    what: str = ""  # in a few words, such as "passed, and now fails"
    cause: str = ""  # the id of the difference that explains this one, or STOPPED
    rate: str = ""  # of an intermittent one: the runs that showed it, such as "3 of 10"
    confirmed: bool = True  # False if it did not hold up when it was run again; that never blocks
    accepted: bool = False  # a regression that the known-failures file lists; it is a change, and never blocks


@dataclass(frozen=True)
class Group:
    """One check's differences, and those of other checks that only follow from them."""

    differences: tuple[Difference, ...]
    consequences: tuple[Difference, ...] = ()

    @property
    def check(self) -> str:
        return self.differences[0].new.check_or_id


@dataclass(frozen=True)
class Recorded:
    """The first release saved a gate without its runs, so its verdict cannot be worked out again."""

    verdict: Verdict
    compared: int
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    old: Report
    new: Report
    regressions: tuple[Difference, ...] = ()
    fixes: tuple[Difference, ...] = ()
    changes: tuple[Difference, ...] = ()
    races: tuple[Difference, ...] = ()  # they differed by chance, and NEW is no worse
    same: tuple[Result, ...] = ()  # NEW's results that are as they were, shared failures included
    left_out: Mapping[LeftOut, tuple[Result, ...]] = field(default_factory=dict)  # NEW's results, or else OLD's
    refusal: str = ""  # why the sides cannot be judged at all
    gap: str = ""  # why a gate without regressions is still no pass
    strict: bool = False
    recorded: Recorded | None = None
    saved_as: str = field(default="", compare=False)  # the JSON file that holds it, for the commands that follow

    @property
    def accepted(self) -> list[Difference]:
        return [change for change in self.changes if change.accepted]

    @property
    def confirmed_changes(self) -> list[Difference]:
        return [change for change in self.changes if change.confirmed and not change.accepted]

    @property
    def unconfirmed(self) -> list[Difference]:
        return [change for change in self.changes if not change.confirmed]

    @property
    def uncompared_failures(self) -> list[Result]:
        """What NEW fails, where OLD has nothing to hold that against."""
        left_out = [result for results in self.left_out.values() for result in results]
        return [result for result in left_out if result.id in self.new.by_id and result.outcome in FAILED]

    @cached_property
    def judgements(self) -> dict[str, Judgement]:
        """By id."""
        judgements = {result.id: self._as_before(result) for result in self.same}
        lists = {Found.WORSE: self.regressions, Found.BETTER: self.fixes, Found.CHANGED: self.changes}
        for found, differences in (*lists.items(), (Found.AS_BEFORE, self.races)):
            judgements |= {each.id: _judgement_of(each, found) for each in differences}
        for why, results in self.left_out.items():
            reason = f"{why.value} ({names_of(results)})"
            judgements |= {result.id: self._not_compared(result, why, reason) for result in results}
        return judgements

    @cached_property
    def coverage(self) -> Coverage:
        return coverage_of(self.new.plan, self.new.selection, self.judgements)

    @cached_property
    def models(self) -> list[ModelVerdict]:
        return worst_first(map(self._verdict_for, self.coverage.models))

    def about(self, model: str, differences: Sequence[Difference]) -> list[Difference]:
        """Those that concern one of the user's models, or with no name the engine itself."""
        return [each for each in differences if model in self._models_by_id.get(each.id, [""])]

    @cached_property
    def unexplained(self) -> list[Result]:
        """NEW's failures that may be regressions, since OLD has no result for them. No known failure lists them."""
        failures = [each.new for each in self.changes if each.old.outcome == "not-run" and not each.old.cause]
        for why, results in self.left_out.items():
            is_of_another_sayback = why in (LeftOut.NEWER, LeftOut.REVISED)
            if why is not LeftOut.OLD_ALONE:
                failures += [result for result in results if result.unfolded().fault or not is_of_another_sayback]
        return [result.unfolded() for result in failures if _is_unlisted_failure(result)]

    @property
    def verdict(self) -> Verdict:
        if self.recorded:
            return self.recorded.verdict
        verdict = self._ruled()
        if verdict.exit_code == 3:
            return verdict
        return Verdict(verdict.exit_code, verdict.reason + self.coverage.of_models)

    def _ruled(self) -> Verdict:
        """The first rule that applies. docs/gate-rules.md lists them under "The verdict"."""
        if self.refusal:
            return Verdict(3, self.refusal)
        if self.regressions and all(difference.cause == STOPPED for difference in self.regressions):
            return Verdict(1, f"NEW is broken: {self.regressions[0].new.message}")
        found = self._found()
        if self.regressions:
            return Verdict(1, found + self._scope() if self.left_out else found)
        if self.strict and self.confirmed_changes:
            return Verdict(1, f"{found}{self._scope()}; with --strict a change fails the gate")
        if self.strict and surprises(self.new):
            return Verdict(1, OUT_OF_DATE)
        if why := self._missing_evidence():
            return Verdict(3, why)
        return Verdict(0, (f"no regression; {found}" if found else "no difference") + self._scope())

    def _missing_evidence(self) -> str:
        if self.gap:
            return self.gap + self._scope()
        if self.coverage.unmet:
            return self.coverage.unmet[0]
        if failures := self.unexplained:
            return f"NEW fails {counted(failures)}, and OLD has nothing to hold that against"
        return ""

    def dumps(self) -> str:
        lists = {"regressions": self.regressions, "fixes": self.fixes, "changes": self.changes, "races": self.races}
        coverage = self.coverage
        notes = [f"Not compared: {counted(results)} {why.value}." for why, results in self.left_out.items()]
        data = {
            "format": FORMAT,
            "old": asdict(self.old.target),
            "new": asdict(self.new.target),
            "fixtures": dict(self.new.fixtures),
            "verdict": asdict(self.verdict),
            "models": list(map(asdict, self.models)),
            "compared": coverage.judged,
            "coverage": asdict(coverage),
            "notes": [*notes, *surprises(self.new), *setup.differences(self.old.target.setup, self.new.target.setup)],
            **lists,
            "same": [result.id for result in self.same],
            "left_out": {why.value: [result.id for result in results] for why, results in self.left_out.items()},
            "refusal": self.refusal,
            "gap": self.gap,
            "strict": self.strict,
            "reports": {"old": self.old, "new": self.new},
        }
        if self.recorded:
            del data["reports"], data["coverage"]
            data |= asdict(self.recorded)
        return json.dumps(msgspec.to_builtins(data), indent=1) + "\n"

    @cached_property
    def _models_by_id(self) -> dict[str, list[str]]:
        models = defaultdict(list)
        for line in self.new.plan.lines:
            for name in line.ids:
                models[name].append(line.model)
        for result in self.new.results:
            if result.suite == SETUP and (name := ref_in_report(result.model).name) in self.new.plan.models:
                models[result.id].append(name)
        return dict(models)

    def _verdict_for(self, model: ModelCoverage) -> ModelVerdict:
        def news(differences: Sequence[Difference]) -> list[Result]:
            return [each.new for each in self.about(model.name, differences) if each.cause != STOPPED]

        ids = self.new.plan.ids_of(model.name)
        own = [result for result in (*self.new.results, *self.old.results) if result.id in ids]
        doubts = [self.refusal, *(result.message for result in own if result.outcome == "error")]
        doubts += [f"NEW fails {each.id}, and OLD has no result for it" for each in self.unexplained if each.id in ids]
        doubts += [f"NEW crashed once, in {each.id}" for each in news(self.unconfirmed) if each.fault == "crash"]
        failing = {each.id for each in self.changes if each.old.outcome in FAILED and each.new.outcome in FAILED}
        moves = Moves(
            news(self.regressions), news(self.accepted), news(self.confirmed_changes), news(self.fixes), failing
        )
        return of_a_gate(model, Moves() if self.refusal else moves, next(filter(None, doubts), ""))

    def _as_before(self, result: Result) -> Judgement:
        own = result.judgement
        if own.found and result.compares and not result.measured:
            return replace(_unmeasured(result, "both sides fail", own), hides=True)
        if own.found:
            return replace(own, found=Found.AS_BEFORE)
        return replace(own, accepted=self.new.judgements.get(result.id, own).accepted)

    def _not_compared(self, result: Result, why: LeftOut, reason: str) -> Judgement:
        after = self.new.judgements.get(result.id, Judgement())
        if why is LeftOut.DECLINED and (declined := after.gap or self.old.judgements[result.id].gap):
            reason = f"on {'NEW' if after.gap else 'OLD'}: {declined.reason}"
        failing = int(why is not LeftOut.OLD_ALONE and result.outcome in FAILED)
        # NEW has the gate's options, so it tells what applies. But no engine may talk itself out of being timed.
        is_moot = not after.applies or not self.old.judgements.get(result.id, after).applies
        gap = Gap(1, NOT_COMPARED, reason, failing, applies=after.applies or result.suite == SPEED)
        return Judgement(gap=gap, accepted=after.accepted, unloaded=after.unloaded, undecided=is_moot)

    def _found(self) -> str:
        kinds = {
            "regression": self.regressions,
            "fix": self.fixes,
            "change": self.confirmed_changes,
            "accepted regression": self.accepted,
            "unconfirmed difference": self.unconfirmed,
        }
        return ", ".join(plural(len(grouped(differences)), noun) for noun, differences in kinds.items() if differences)

    def _scope(self) -> str:
        """What the verdict leaves out."""
        coverage = self.coverage
        if not coverage.gaps:
            return ""
        if left_out := sum(map(len, self.left_out.values())):
            return f" ({coverage}; {left_out} not compared, of which NEW fails {len(self.uncompared_failures)})"
        return f" ({coverage})"


def _judgement_of(difference: Difference, found: Found) -> Judgement:
    """What OLD could not serve and NEW does is better, though there is nothing to compare it with."""
    old, new = difference.old, difference.new
    before, after = old.judgement, replace(new.judgement, accepted=difference.accepted or new.is_listed)
    if difference.accepted:
        found = Found.WORSE
    if found is not Found.WORSE and _lacks_a_measurement(old, new):
        if old.measured:
            return replace(_unmeasured(new, "NEW gives nothing for", after), undecided=False)
        return _unmeasured(old, "OLD fails", after)
    if after.gap:
        return replace(after, gap=replace(after.gap, reason=f"on NEW: {after.gap.reason}"))
    if before.gap and found is not Found.WORSE and not (old.is_blocked or before.unloaded):
        gap = replace(before.gap, reason=f"on OLD: {before.gap.reason}", failing=int(new.outcome in FAILED))
        return Judgement(gap=gap, accepted=after.accepted, no_route=before.no_route, caveat=after.caveat)
    return replace(after, found=found if difference.confirmed else Found.AS_BEFORE)


def _lacks_a_measurement(old: Result, new: Result) -> bool:
    """Though OLD had the model loaded, and so could have given one."""
    had_its_chance = old.outcome in JUDGED and not old.load_failed and not old.cause
    return new.compares and had_its_chance and not (old.measured and new.measured)


def _unmeasured(result: Result, what: str, judgement: Judgement) -> Judgement:
    """A failure ends a measurement, so it hides whatever the rest would have shown."""
    why = result.observed if result.outcome in FAILED else result.message
    gap = Gap(1, NOT_COMPARED, f"{what} {result.check_or_id} ({why}), so nothing of it is compared")
    return Judgement(gap=gap, accepted=judgement.accepted, unloaded=judgement.unloaded, undecided=True)


def _is_unlisted_failure(result: Result) -> bool:
    """Behind a failed prerequisite, only a crash or a hang is a finding of its own."""
    return result.outcome == "fail" or (result.unfolded().outcome == "fail" and bool(result.unfolded().fault))


def grouped(differences: Sequence[Difference]) -> list[Group]:
    """One fault, one finding: by check, with `must` first, and with what follows from a difference under it."""
    check_of = {each.id: each.new.check_or_id for each in differences if not each.cause}
    groups: dict[str, tuple[list[Difference], list[Difference]]] = {}
    for each in sorted(differences, key=lambda each: (bool(each.cause), each.new.level != "must")):
        if each.cause in check_of:
            groups[check_of[each.cause]][1].append(each)
        elif each.cause == STOPPED and groups:
            next(iter(groups.values()))[1].append(each)
        else:
            groups.setdefault(each.new.check_or_id, ([], []))[0].append(each)
    return [Group(tuple(own), tuple(following)) for own, following in groups.values()]


def counted(results: Sequence[Result]) -> str:
    """Such as "12 results (stop, utf8)"."""
    return f"{plural(len(results), 'result')} ({names_of(results)})"


def names_of(results: Sequence[Result]) -> str:
    """Their checks where there are few, and else their suites."""
    names = sorted({result.check_or_id for result in results})
    if len(names) > _MOST_NAMES:
        names = sorted({result.suite for result in results})
    return ", ".join(names)
