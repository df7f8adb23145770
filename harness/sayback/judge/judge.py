"""Running one case, after whatever must pass before it, and turning how it ended into a result."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pytest

from sayback.driver import contract, occasions
from sayback.driver.any_model import AnyModelSay
from sayback.driver.caller import Caller
from sayback.driver.say import Say
from sayback.driver.supervisor import LATEST_CRASH, Death, Supervisor
from sayback.errors import BadCheck
from sayback.judge import any_model, controls, outcomes
from sayback.judge.cases import INSTRUMENTS, Case, Function, check_id, instrument_of, is_shipped, suite_of
from sayback.judge.context import for_lack_of_context
from sayback.judge.late_crashes import late_crashes_of
from sayback.judge.prerequisites import prerequisites
from sayback.judge.second_opinion import reconsidered
from sayback.known.entries import Known
from sayback.models.catalogue import ECHO, ENCODER
from sayback.results.record import Result
from sayback.results.verdict import is_control, matches

Arguments = Mapping[str, Any] | None
# Seconds for which an engine is watched after its last request. Echo and the encoder get every kind of request. The
# other models are many, and get the same kinds.
_LINGER, _BRIEF_LINGER = 0.3, 0.05
# These have crashed or wedged released engines. A running server cannot be restarted, so they come after all else.
_HAZARDS = (
    "embeddings/oversized_input_*",
    "state/next_request_is_served_after_a_client_leaves",
    "stream/*/bad-grammar",
    "structured/*/pattern*",
    "tools/every_spelling_gives_the_same_arguments",
)


def is_hazard(case: Case) -> bool:
    return any(matches(pattern, case.id) for pattern in _HAZARDS)


def _has_its_shapes_judged(case: Case) -> bool:
    """A user's own check, a control and an observed value end just as their own code has it."""
    return case.place.model == ECHO and case.check.level != "observed" and is_shipped(case.function)


@dataclass(frozen=True)
class Suspicions:
    """Where a gate looks harder: mostly at what an earlier run saw of the cases that it now runs again, by id."""

    hangs: Mapping[str, float] = field(default_factory=dict)  # the time limit that is ample for each
    crashes: frozenset[str] = frozenset()  # the engine is watched for longer after these
    watch_the_end: bool = False  # and after the very last case too


class Judge:
    def __init__(
        self,
        supervisor: Supervisor,
        checks: Mapping[str, Function],
        known: Known | None = None,
        suspicions: Suspicions | None = None,
    ) -> None:
        self.supervisor = supervisor
        self.compared: tuple[object, object] | None = None  # the sides of the last `assert a == b` that failed
        self._checks = {check_id(control): control for control in controls.ALL} | dict(checks)
        self._known, self._suspicions = known or Known(), suspicions or Suspicions()
        self._watched = set(self._suspicions.crashes)
        self._results: dict[str, Result] = {}
        self._late: list[Result] = []  # earlier results that a crash has been traced to

    def caller(self, case: Case) -> Caller:
        kind = INSTRUMENTS[instrument_of(case.function) or ""].kind
        kind = AnyModelSay if kind is Say and self.supervisor.settings.any_model else kind
        return kind(self.supervisor, case.place.model, case.place.route, case.check.optional, case.place.api)

    def judge(self, case: Case, arguments: Arguments = None) -> list[Result]:
        """The case's result, then the failures of what came before it, which count even if they were not selected."""
        earlier: list[Result] = []
        if case.id not in self._results:
            self._results[case.id] = self._excused(case) or self._judged(case, arguments, earlier)
        return [self._results[case.id], *(result for result in earlier if result.outcome == "fail")]

    def again(self, case: Case, arguments: Arguments) -> Result:
        """One more run of the case. Its prerequisites keep their results."""
        self.supervisor.forget()
        return self._excused(case) or self._judged(case, arguments, [])

    def late_crashes(self, case: Case, *, linger: bool = False, last: bool = False) -> list[Result]:
        """New results for cases that had been judged when their request turned out to kill the engine.

        With `linger`, the engine is first watched for a moment: after this case nothing is going to be sent to it.
        `last` says that the run ends here.
        """
        if linger and (death := self.supervisor.take_death(self._watching_time(case, last))):
            self._blame(death, None)
        late, self._late = self._late, []
        return late

    def _watching_time(self, case: Case, last: bool) -> float:
        if last and self._suspicions.watch_the_end:
            return LATEST_CRASH
        return _LINGER if last or case.place.model in (ECHO, ENCODER) else _BRIEF_LINGER

    def _excused(self, case: Case) -> Result | None:
        """A result for a case that is meant for the other kind of model: the fixtures, or the user's own."""
        if not self.supervisor.settings.any_model:
            mine = suite_of(case.function) == any_model.SUITE
            return case.result("not-run", message="it needs --any-model") if mine else None
        if any_model.can_run(case.id):
            return None
        return case.result("not-run", message=any_model.UNTESTED)

    def _judged(self, case: Case, arguments: Arguments, earlier: list[Result]) -> Result:
        unmet, edition = self._unmet(case, earlier)
        if not unmet:
            result = self._run(case, arguments)
        elif unmet.outcome == "fail" or unmet.is_blocked:
            result = self._behind(unmet, case, arguments)
        else:
            result = case.result(unmet.outcome, message=unmet.message, skipped_by=unmet.skipped_by)
        if result.folded:
            result = replace(result, folded=self._stamped(result.folded, edition))
        return self._stamped(result, edition)

    def _stamped(self, result: Result, edition: int) -> Result:
        model = "own" if self.supervisor.settings.any_model else result.model
        return replace(result, model=model, edition=max(result.edition, edition))

    def _unmet(self, case: Case, earlier: list[Result]) -> tuple[Result | None, int]:
        """The first prerequisite that did not pass, and the edition from which on the case is treated as it now is."""
        edition = 1
        for prerequisite in prerequisites(case, self.supervisor, self._checks):
            before = Case(prerequisite.function, case.place)
            result, *others = self.judge(before)
            earlier += [result, *others]
            unadopted = not self._known.editions.cover(before.result("not-run"))
            if not prerequisite.blocks or (unadopted and before.check.revision == 1):
                continue  # a check that the user's file has never heard of takes no verdict away
            if result.outcome != "pass":
                return result, max(edition, result.edition)
            if unadopted and self._known.listing(result.id):  # it failed before its correction, and so hid this case
                edition = result.edition
        return None, edition

    def _behind(self, unmet: Result, case: Case, arguments: Arguments) -> Result:
        """A case whose prerequisite fails is one finding with that. It runs all the same, for a gate to compare."""
        cause = self._results[unmet.cause or unmet.id]
        blocked = case.result("not-run", cause=cause.id, message=f"{cause.check} fails, and this builds on it")
        too_dear = cause.fault == "hang" or (is_control(cause) and (cause.fault or self.supervisor.settings.any_model))
        if too_dear or self.supervisor.fatal:
            return blocked
        result = self._run(case, arguments)
        if result.fault and not cause.fault:
            return replace(result, edition=max(result.edition, 2))  # edition 1 did not run it
        return result if self.supervisor.fatal else replace(blocked, folded=result)

    def _run(self, case: Case, arguments: Arguments) -> Result:
        def elsewhere(model: str) -> Result:
            other = replace(case, place=replace(case.place, model=model))
            result = self._attempt(other, {**(arguments or {}), instrument_of(case.function) or "": self.caller(other)})
            self.supervisor.unload()  # whatever becomes of that engine is no case's result
            self.supervisor.take_death()
            return result

        return reconsidered(case, self._outlasting_crashes(case, arguments), self.supervisor, elsewhere)

    def _outlasting_crashes(self, case: Case, arguments: Arguments) -> Result:
        result = self._attempt(case, arguments)
        while death := self.supervisor.take_death(LATEST_CRASH if case.id in self._watched else 0):
            blamed = self._blame(death, result)
            if case.id in blamed:
                return blamed[case.id]
            if not blamed or self.supervisor.fatal:
                return result
            result = self._attempt(case, arguments)  # it only ran when an earlier request's crash came
        self._watched.discard(case.id)
        return result

    def _attempt(self, case: Case, arguments: Arguments) -> Result:
        supervisor, caller, start = self.supervisor, self.caller(case), time.monotonic()
        supervisor.begin(case, patience=self._suspicions.hangs.get(case.id, 0.0))
        self.compared = None
        try:
            caller.needs(*case.check.needs)
            value = case.function(**arguments or {instrument_of(case.function) or "": caller})
            if type(caller) is Say and _has_its_shapes_judged(case):
                occasions.expect_shapes_so_far(caller)
                contract.expect_kept_so_far(caller)
            result = outcomes.passed(case, value, supervisor)
        except (AssertionError, pytest.fail.Exception) as error:
            failure = outcomes.as_failure(error, self.compared)
            result = outcomes.failed(case, failure, supervisor)
            result = for_lack_of_context(case, result, failure, supervisor) or result
        except BadCheck as error:
            raise BadCheck(f"{check_id(case.function)}: {error.message}", error.hint) from None
        except (Exception, pytest.skip.Exception) as error:
            result = outcomes.without_verdict(case, error, supervisor)
        seconds = round(time.monotonic() - start, 3)
        return replace(result, seconds=seconds, edition=max(result.edition, supervisor.edition))

    def _blame(self, death: Death, current: Result | None) -> dict[str, Result]:
        """A crash for each case that caused this death after its reply, by id."""
        blamed = {result.id: result for result in late_crashes_of(death, self.supervisor)}
        if blamed:
            self.supervisor.forget()  # what was being measured when the engine died has not failed
        for name, result in blamed.items():
            earlier = self._results.get(name)
            blamed[name] = result = self._stamped(result, 2 if earlier and earlier.cause else 1)
            if earlier and not (current and current.id == name):
                self._results[name] = result
                self._late.append(result)
        return blamed
