"""Running one case, after whatever must pass before it, and turning how it ended into a result."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import pytest

from sayback.driver.any_model import AnyModelSay
from sayback.driver.caller import Caller
from sayback.driver.say import Say
from sayback.driver.supervisor import Supervisor
from sayback.errors import Failure, NotRun, SaybackError, Unsupported
from sayback.exchange import GENERATION, repro_of
from sayback.judge import any_model, controls
from sayback.judge.cases import INSTRUMENTS, Case, Function, check_id, instrument_of, suite_of
from sayback.judge.evidence import evidence_of, kept, plain
from sayback.models.catalogue import ECHO, ENCODER
from sayback.models.spec import EchoSpec, EncoderSpec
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


class Judge:
    def __init__(self, bench: Supervisor, checks: Mapping[str, Function]) -> None:
        self.bench = bench
        self.compared: tuple[object, object] | None = None  # the sides of the last `assert a == b` that failed
        self._checks = checks
        self._results: dict[str, Result] = {}

    def caller(self, case: Case) -> Caller:
        kind = INSTRUMENTS[instrument_of(case.function) or ""].kind
        kind = AnyModelSay if kind is Say and self.bench.settings.any_model else kind
        return kind(self.bench, case.place.model, case.place.route, case.check.optional)

    def judge(self, case: Case, arguments: Mapping[str, Any] | None = None) -> list[Result]:
        """The case's result, then the failures of what came before it, which count even if they were not selected."""
        earlier: list[Result] = []
        if case.id not in self._results:
            self._results[case.id] = self._excused(case) or self._judged(case, arguments, earlier)
        return [self._results[case.id], *(result for result in earlier if result.outcome == "fail")]

    def _excused(self, case: Case) -> Result | None:
        """A result for a case that is meant for the other kind of model: the fixtures, or the user's own."""
        if not self.bench.settings.any_model:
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
        return replace(result, model="own") if self.bench.settings.any_model else result

    def _blocked(self, case: Case, earlier: list[Result]) -> Result | None:
        for function, blocking in self._prerequisites(case):
            result, *others = self.judge(Case(function, case.place))
            earlier += [result, *others]
            if blocking and result.outcome == "fail":
                return case.result("not-run", cause=result.id, message=f"{result.check} fails, and this builds on it")
            if blocking and result.outcome != "pass":
                return case.result(result.outcome, cause=result.cause, message=result.message)
        return None

    def _prerequisites(self, case: Case) -> list[tuple[Function, bool]]:
        """Each with whether its failure leaves this case without a verdict."""
        first = self._controls(case)
        ids = [check_id(function) for function, _ in first]
        if check_id(case.function) in ids:
            return first[: ids.index(check_id(case.function))]
        return first + [(self._checks[name], True) for name in case.check.after if name in self._checks]

    def _controls(self, case: Case) -> list[tuple[Function, bool]]:
        model = case.place.model
        spec = self.bench.specs.get(model)
        if self.bench.settings.any_model:
            return [(any_model.CONTROLS[ENCODER if isinstance(spec, EncoderSpec) else ECHO], True)]
        if isinstance(spec, EncoderSpec):
            return [(controls.test_vector_comes_back, True)]
        if not (
            isinstance(spec, EchoSpec) and instrument_of(case.function) == "say" and case.place.route in GENERATION
        ):
            return []
        plays = (controls.test_script_comes_back, True)
        return [plays, (controls.test_prompt_ends_as_written, False)] if model == ECHO else [plays]

    def _run(self, case: Case, arguments: Mapping[str, Any] | None) -> Result:
        caller = self.caller(case)
        self.bench.trail, self.compared = [], None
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
            result = case.result("error", message=kept(error.message if error is self.bench.fatal else str(error)))
        except Exception as error:
            result = case.result("error", message=kept(f"the check itself failed: {type(error).__name__}: {error}"))
        if ending := self.bench.died():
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
        trail, engine = self.bench.trail, self.bench.current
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
            log=kept(engine.process.log()) if engine and engine.process and trail else "",
            evidence=tuple(map(evidence_of, shown[-_MOST_EXCHANGES:])),
        )
        return replace(result, level="must") if failure.fault else result
