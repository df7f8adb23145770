"""Running one case, after whatever must pass before it, and turning how it ended into a raw result."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pytest

from sayback.checks import blame, outcomes
from sayback.checks.catalogue import PROBES, Case, Function, check_id, is_shipped, probe_name, shipped
from sayback.checks.declaring import check_of
from sayback.checks.planning import ANY_MODEL
from sayback.engine.crashes import LATEST_CRASH, Death
from sayback.engine.session import Session
from sayback.errors import BadCheck
from sayback.exchange import Api
from sayback.models.real import RealSpec
from sayback.models.ref import ECHO, ENCODER, ModelRef
from sayback.probes import contract
from sayback.probes.any_model import AnyModelSay
from sayback.probes.probe import Probe
from sayback.probes.say import Say
from sayback.results.record import Result

Arguments = Mapping[str, Any]  # beside the probe

# Seconds for which an engine is watched after its last request. Echo and the encoder get every kind of request. The
# other models are many, and get the same kinds.
_LINGER, _BRIEF_LINGER = 0.3, 0.05
_UNTESTED = "untested without the fixtures: the exact checks of stop, utf8, sampling, tools and the other suites"


@dataclass(frozen=True)
class Suspicions:
    """Where a gate looks harder: mostly at what an earlier run saw of the cases that it now runs again, by id."""

    hangs: Mapping[str, float] = field(default_factory=dict)  # the time limit that is ample for each
    crashes: frozenset[str] = frozenset()  # the engine is watched for longer after these
    watch_the_end: bool = False  # and after the very last case too
    states: Mapping[str, str] = field(default_factory=dict)  # the state that OLD saved in each, to go on from


class Judge:
    def __init__(self, session: Session, checks: Mapping[str, Function], suspicions: Suspicions | None = None) -> None:
        """`checks` holds those that an `after` can bring in."""
        self.session = session
        self.results: dict[str, Result] = {}
        self.compared: tuple[object, object] | None = None  # the sides of the last `assert a == b` that failed
        self._checks = checks
        self._suspicions = suspicions or Suspicions()
        self._watched = set(self._suspicions.crashes)
        self._late: list[Result] = []  # earlier results that a crash has been traced to

    def probe(self, case: Case) -> Probe:
        kind = PROBES[probe_name(case.function)].probe
        if kind is Say and self.session.settings.any_model:
            kind = AnyModelSay
        return kind(self.session, case.place.model, case.place.route, case.check.optional, case.place.api)

    def judge(self, case: Case, arguments: Arguments | None = None) -> list[Result]:
        """The case's result, then the failures of what came before it, which count even if they were not selected."""
        earlier: list[Result] = []
        if case.id not in self.results:
            self.results[case.id] = self._judged(case, arguments or {}, earlier)
        return [self.results[case.id], *(result for result in earlier if result.outcome == "fail")]

    def again(self, case: Case, arguments: Arguments) -> Result:
        """One more run of the case. Its prerequisites keep their results."""
        self.session.memo.forget()
        return self._judged(case, arguments, [])

    def late_crashes(self, case: Case, *, linger: bool = False, last: bool = False) -> list[Result]:
        """New results for cases that had been judged when their request turned out to kill the engine.

        With `linger`, the engine is first watched for a moment: after this case nothing is going to be sent to it.
        `last` says that the run ends here.
        """
        if linger and (death := self.session.take_death(self._watching_time(case, last))):
            self._blame(death, None)
        late, self._late = self._late, []
        return late

    def controls_of(self, case: Case) -> list[Function]:
        """Those of its model, if that is started as usual: a launch's suite has a control of its own."""
        model, probe = case.place.model, probe_name(case.function)
        if self.session.settings.any_model:
            subjects: list[object] = [RealSpec]
        elif model.kind or model.launches or case.place.route not in PROBES[probe].routes:
            subjects = []
        else:
            subjects = [model, type(self.session.store.fixtures.get(model.name))]
        controls = [each for each in shipped().controls if check_of(each).control_for in subjects]
        return [control for control in controls if probe_name(control) == probe]

    def _prerequisites(self, case: Case) -> list[Function]:
        controls = self.controls_of(case)
        ids = list(map(check_id, controls))
        if check_id(case.function) in ids:
            return controls[: ids.index(check_id(case.function))]
        earlier = [self._checks[name] for name in case.check.after if name in self._checks]
        return controls + [function for function in earlier if case.place.api in (check_of(function).apis or Api)]

    def _watching_time(self, case: Case, last: bool) -> float:
        if last and self._suspicions.watch_the_end:
            return LATEST_CRASH
        return _LINGER if last or case.place.model in (ECHO, ENCODER) else _BRIEF_LINGER

    def _judged(self, case: Case, arguments: Arguments, earlier: list[Result]) -> Result:
        any_model = self.session.settings.any_model
        if case.suite == ANY_MODEL and not any_model:
            return case.result("not-run", message="it needs --any-model")
        if any_model and case.suite != ANY_MODEL and not case.is_script_free:
            return case.result("not-run", message=_UNTESTED)
        for function in self._prerequisites(case):
            before, *others = self.judge(Case(function, case.place))
            earlier += [before, *others]
            is_needed = not check_of(function).advisory or check_id(function) in case.check.after
            if before.outcome != "pass" and is_needed:
                return self._named(self._behind(before, case, arguments))
        return self._named(self._run(case, arguments))

    def _named(self, result: Result) -> Result:
        """With --any-model, no fixture took part."""
        if not self.session.settings.any_model:
            return result
        return replace(result, model="own", folded=result.folded and self._named(result.folded))

    def _behind(self, unmet: Result, case: Case, arguments: Arguments) -> Result:
        """A case whose prerequisite fails is one finding with that. It runs all the same, for a gate to compare."""
        if unmet.outcome != "fail" and not unmet.is_blocked:
            why = {name: getattr(unmet, name) for name in ("message", "skipped_by", "lacks", "applies")}
            return case.result(unmet.outcome, **why)
        cause = self.results[unmet.cause or unmet.id]
        blocked = case.result("not-run", cause=cause.id, message=f"{cause.check} fails, and this builds on it")
        too_dear = cause.fault == "hang" or (cause.is_control and (cause.fault or self.session.settings.any_model))
        if too_dear or cause.load_failed or self.session.fatal:
            return blocked
        result = self._run(case, arguments)
        if self.session.fatal or (result.fault and not cause.fault):
            return result
        return replace(blocked, folded=result)

    def _run(self, case: Case, arguments: Arguments) -> Result:
        def on_another_model(model: ModelRef) -> Result:
            result = self._attempt(replace(case, place=replace(case.place, model=model)), arguments)
            self.session.unload()  # whatever becomes of that engine is no case's result
            self.session.take_death()
            return result

        return blame.with_second_opinion(
            case, self._outlasting_crashes(case, arguments), self.session, on_another_model
        )

    def _outlasting_crashes(self, case: Case, arguments: Arguments) -> Result:
        result = self._attempt(case, arguments)
        while death := self.session.take_death(LATEST_CRASH if case.id in self._watched else 0):
            blamed = self._blame(death, result)
            if case.id in blamed:
                return blamed[case.id]
            if not blamed or self.session.fatal:
                return result
            result = self._attempt(case, arguments)  # it only ran when an earlier request's crash came
        self._watched.discard(case.id)
        return result

    def _attempt(self, case: Case, arguments: Arguments) -> Result:
        session, probe, start = self.session, self.probe(case), time.monotonic()
        session.begin(case, self._suspicions.hangs.get(case.id, 0.0))
        session.olds_state = self._suspicions.states.get(case.id, "")
        self.compared = None
        try:
            probe.needs(*case.check.needs)
            value = case.function(**{**arguments, probe_name(case.function): probe})
            if type(probe) is Say and _has_its_shapes_judged(case):
                contract.expect_kept_so_far(probe)
            result = outcomes.passed(case, value, session)
        except (AssertionError, pytest.fail.Exception) as error:
            failure = outcomes.as_failure(error, self.compared)
            result = outcomes.failed(case, failure, session)
            result = blame.for_lack_of_context(case, result, failure, session) or result
        except BadCheck as error:
            raise BadCheck(f"{check_id(case.function)}: {error.message}", error.hint) from None
        except (Exception, pytest.skip.Exception) as error:
            result = outcomes.without_verdict(case, error, session)
        return replace(result, seconds=round(time.monotonic() - start, 3))

    def _blame(self, death: Death, current: Result | None) -> dict[str, Result]:
        """A crash for each case that caused this death after its reply, by id."""
        blamed = {result.id: self._named(result) for result in blame.late_crashes_of(death, self.session)}
        if blamed:
            self.session.memo.forget()  # what was being measured when the engine died has not failed
        for name, result in blamed.items():
            if name in self.results and not (current and current.id == name):
                self.results[name] = result
                self._late.append(result)
        return blamed


def _has_its_shapes_judged(case: Case) -> bool:
    """A user's own check, a control and an observed value end just as their own code has it."""
    is_ordinary = case.check.level != "observed" and not case.check.control_for
    return is_ordinary and case.place.model == ECHO and is_shipped(case.function)
