"""Running one case, after whatever must pass before it, and turning how it ended into a result."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pytest

from sayback.driver.any_model import AnyModelSay
from sayback.driver.caller import Caller
from sayback.driver.say import Say
from sayback.driver.supervisor import Supervisor
from sayback.errors import Failure, NotRun, SaybackError, Unsupported
from sayback.exchange import repro_of
from sayback.judge import any_model, controls
from sayback.judge.cases import INSTRUMENTS, Case, Function, check_id, instrument_of, suite_of
from sayback.judge.evidence import evidence_of, kept, plain
from sayback.models.catalogue import ECHO
from sayback.models.spec import Purpose
from sayback.redaction import redact
from sayback.results.record import Result
from sayback.results.verdict import matches

_MOST_EXCHANGES, _MOST_COMMANDS = 3, 8  # of a sequence: shown in full, and in the commands that reproduce it
# These have crashed or wedged released engines. A running server cannot be restarted, so they come after all else.
_HAZARDS = (
    "embeddings/oversized_input_*",
    "state/next_request_is_served_after_a_client_leaves",
    "stream/*/bad-grammar",
)


def is_hazard(case: Case) -> bool:
    return any(matches(pattern, case.id) for pattern in _HAZARDS)


@dataclass(frozen=True)
class _Prerequisite:
    function: Function
    blocks: bool = True  # unless it passes, the case gets no verdict


class Judge:
    def __init__(self, supervisor: Supervisor, checks: Mapping[str, Function]) -> None:
        self.supervisor = supervisor
        self.compared: tuple[object, object] | None = None  # the sides of the last `assert a == b` that failed
        self._checks = {check_id(control): control for control in controls.ALL} | dict(checks)
        self._results: dict[str, Result] = {}

    def caller(self, case: Case) -> Caller:
        kind = INSTRUMENTS[instrument_of(case.function) or ""].kind
        kind = AnyModelSay if kind is Say and self.supervisor.settings.any_model else kind
        return kind(self.supervisor, case.place.model, case.place.route, case.check.optional, case.place.api)

    def judge(self, case: Case, arguments: Mapping[str, Any] | None = None) -> list[Result]:
        """The case's result, then the failures of what came before it, which count even if they were not selected."""
        earlier: list[Result] = []
        if case.id not in self._results:
            self._results[case.id] = self._excused(case) or self._judged(case, arguments, earlier)
        return [self._results[case.id], *(result for result in earlier if result.outcome == "fail")]

    def _excused(self, case: Case) -> Result | None:
        """A result for a case that is meant for the other kind of model: the fixtures, or the user's own."""
        if not self.supervisor.settings.any_model:
            mine = suite_of(case.function) == any_model.SUITE
            return case.result("not-run", message="it needs --any-model") if mine else None
        if any_model.can_run(case.id):
            return None
        return case.result("not-run", message=self._untested)

    @cached_property
    def _untested(self) -> str:
        suites = sorted({suite_of(function) for function in self._checks.values()} - {any_model.SUITE, controls.SUITE})
        return f"untested without the fixtures: the exact checks of {', '.join(suites)}"

    def _judged(self, case: Case, arguments: Mapping[str, Any] | None, earlier: list[Result]) -> Result:
        result = self._blocked(case, earlier) or self._run(case, arguments)
        return replace(result, model="own") if self.supervisor.settings.any_model else result

    def _blocked(self, case: Case, earlier: list[Result]) -> Result | None:
        for prerequisite in self._prerequisites(case):
            result, *others = self.judge(Case(prerequisite.function, case.place))
            earlier += [result, *others]
            if result.outcome == "pass" or not prerequisite.blocks:
                continue
            if result.outcome == "fail":
                return case.result("not-run", cause=result.id, message=f"{result.check} fails, and this builds on it")
            return case.result(result.outcome, cause=result.cause, message=result.message)
        return None

    def _prerequisites(self, case: Case) -> list[_Prerequisite]:
        first = self._controls(case)
        ids = [check_id(control.function) for control in first]
        if check_id(case.function) in ids:
            return first[: ids.index(check_id(case.function))]
        return first + [_Prerequisite(self._checks[name]) for name in case.check.after if name in self._checks]

    def _controls(self, case: Case) -> list[_Prerequisite]:
        spec = self.supervisor.specs.get(case.place.model)
        if self.supervisor.settings.any_model:
            return [_Prerequisite(any_model.CONTROLS[spec.purpose if spec else Purpose.GENERATE])]
        if not spec or not spec.control:
            return []
        control = self._checks[spec.control]
        instrument = instrument_of(control)
        if instrument != instrument_of(case.function) or case.place.route not in INSTRUMENTS[instrument or ""].routes:
            return []
        if case.place.model == ECHO:
            return [_Prerequisite(control), _Prerequisite(controls.test_prompt_ends_as_written, blocks=False)]
        return [_Prerequisite(control)]

    def _run(self, case: Case, arguments: Mapping[str, Any] | None) -> Result:
        caller = self.caller(case)
        self.supervisor.trail, self.compared = [], None
        try:
            caller.needs(*case.check.needs)
            value = case.function(**arguments or {instrument_of(case.function) or "": caller})
            result = case.result("pass", observed=plain(value))
        except (AssertionError, pytest.fail.Exception) as error:
            result = self._failed(case, error if isinstance(error, Failure) else self._from_assertion(error))
        except (Unsupported, pytest.skip.Exception) as error:
            result = case.result("unsupported", message=plain(str(error)))
        except NotRun as error:
            result = case.result("not-run", message=plain(f"{error.message}. {error.hint}".strip(". ")))
        except SaybackError as error:
            result = case.result("error", message=kept(error.message if error is self.supervisor.fatal else str(error)))
        except Exception as error:
            result = case.result("error", message=kept(f"the check itself failed: {type(error).__name__}: {error}"))
        if ending := self.supervisor.died():
            return self._failed(case, Failure(expected="it lives on", observed=f"the engine {ending}", fault="crash"))
        return result

    def _from_assertion(self, error: BaseException) -> Failure:
        if self.compared is None:
            return Failure(str(error) or "an assertion failed")
        observed, expected = self.compared
        return Failure(re.split(r"(?m)^assert ", str(error))[0].strip(), expected=expected, observed=observed)

    def _failed(self, case: Case, failure: Failure) -> Result:
        if case.check.level == "observed" and not failure.fault:
            return case.result("pass", observed=plain(failure.observed or failure.message))
        trail, engine = self.supervisor.trail, self.supervisor.current
        end = next((place + 1 for place, exchange in enumerate(trail) if exchange.reply is failure.reply), len(trail))
        shown = trail[:end][-(_MOST_COMMANDS if case.check.sequence else 1) :]
        result = case.result(
            "fail",
            expected=plain(failure.expected),
            observed=plain(failure.observed),
            message=plain(failure.message),
            fault=failure.fault,
            rate=failure.rate,
            repro=redact(repro_of([exchange.reply for exchange in shown])),
            launch=engine.launch if engine and trail else "",
            log=kept(self.supervisor.log()) if trail else "",
            evidence=tuple(map(evidence_of, shown[-_MOST_EXCHANGES:])),
        )
        return replace(result, level="must") if failure.fault else result
