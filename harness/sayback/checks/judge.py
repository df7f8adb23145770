"""Running one case, after whatever must pass before it, and turning how it ended into a result."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pytest

from sayback.checks import any_model, controls, outcomes
from sayback.checks.catalogue import PROBES, Case, Function, check_id, is_shipped, probe_name, suite_of
from sayback.checks.outcomes import crashed_afterwards
from sayback.checks.prerequisites import prerequisites
from sayback.engine.crashes import culprits
from sayback.engine.session import LATEST_CRASH, Death, Session
from sayback.errors import BadCheck, Failure, NoVerdict, SaybackError
from sayback.exchange import Route
from sayback.launches import DRAFTS, Launch, parted
from sayback.models.catalogue import ECHO, ENCODER
from sayback.policy.known import Known
from sayback.policy.verdict import is_control, matches
from sayback.probes import context, contract, occasions
from sayback.probes.any_model import AnyModelSay
from sayback.probes.probe import Probe
from sayback.probes.say import Say
from sayback.results.record import Result
from sayback.results.setup import Device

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
        session: Session,
        checks: Mapping[str, Function],
        known: Known | None = None,
        suspicions: Suspicions | None = None,
    ) -> None:
        self.session = session
        self.compared: tuple[object, object] | None = None  # the sides of the last `assert a == b` that failed
        self._checks = {check_id(control): control for control in controls.ALL} | dict(checks)
        self._known, self._suspicions = known or Known(), suspicions or Suspicions()
        self._watched = set(self._suspicions.crashes)
        self._results: dict[str, Result] = {}
        self._late: list[Result] = []  # earlier results that a crash has been traced to

    def probe(self, case: Case) -> Probe:
        kind = PROBES[probe_name(case.function) or ""].kind
        kind = AnyModelSay if kind is Say and self.session.settings.any_model else kind
        return kind(self.session, case.place.model, case.place.route, case.check.optional, case.place.api)

    def judge(self, case: Case, arguments: Arguments = None) -> list[Result]:
        """The case's result, then the failures of what came before it, which count even if they were not selected."""
        earlier: list[Result] = []
        if case.id not in self._results:
            self._results[case.id] = self._excused(case) or self._judged(case, arguments, earlier)
        return [self._results[case.id], *(result for result in earlier if result.outcome == "fail")]

    def again(self, case: Case, arguments: Arguments) -> Result:
        """One more run of the case. Its prerequisites keep their results."""
        self.session.forget()
        return self._excused(case) or self._judged(case, arguments, [])

    def late_crashes(self, case: Case, *, linger: bool = False, last: bool = False) -> list[Result]:
        """New results for cases that had been judged when their request turned out to kill the engine.

        With `linger`, the engine is first watched for a moment: after this case nothing is going to be sent to it.
        `last` says that the run ends here.
        """
        if linger and (death := self.session.take_death(self._watching_time(case, last))):
            self._blame(death, None)
        late, self._late = self._late, []
        return late

    def _watching_time(self, case: Case, last: bool) -> float:
        if last and self._suspicions.watch_the_end:
            return LATEST_CRASH
        return _LINGER if last or case.place.model in (ECHO, ENCODER) else _BRIEF_LINGER

    def _excused(self, case: Case) -> Result | None:
        """A result for a case that is meant for the other kind of model: the fixtures, or the user's own."""
        if not self.session.settings.any_model:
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
        model = "own" if self.session.settings.any_model else result.model
        return replace(result, model=model, edition=max(result.edition, edition))

    def _unmet(self, case: Case, earlier: list[Result]) -> tuple[Result | None, int]:
        """The first prerequisite that did not pass, and the edition from which on the case is treated as it now is."""
        edition = 1
        for prerequisite in prerequisites(case, self.session, self._checks):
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
        too_dear = cause.fault == "hang" or (is_control(cause) and (cause.fault or self.session.settings.any_model))
        if too_dear or self.session.fatal:
            return blocked
        result = self._run(case, arguments)
        if result.fault and not cause.fault:
            return replace(result, edition=max(result.edition, 2))  # edition 1 did not run it
        return result if self.session.fatal else replace(blocked, folded=result)

    def _run(self, case: Case, arguments: Arguments) -> Result:
        def elsewhere(model: str) -> Result:
            other = replace(case, place=replace(case.place, model=model))
            result = self._attempt(other, {**(arguments or {}), probe_name(case.function) or "": self.probe(other)})
            self.session.unload()  # whatever becomes of that engine is no case's result
            self.session.take_death()
            return result

        return reconsidered(case, self._outlasting_crashes(case, arguments), self.session, elsewhere)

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
        session.begin(case, patience=self._suspicions.hangs.get(case.id, 0.0))
        self.compared = None
        try:
            probe.needs(*case.check.needs)
            value = case.function(**arguments or {probe_name(case.function) or "": probe})
            if type(probe) is Say and _has_its_shapes_judged(case):
                occasions.expect_shapes_so_far(probe)
                contract.expect_kept_so_far(probe)
            result = outcomes.passed(case, value, session)
        except (AssertionError, pytest.fail.Exception) as error:
            failure = outcomes.as_failure(error, self.compared)
            result = outcomes.failed(case, failure, session)
            result = for_lack_of_context(case, result, failure, session) or result
        except BadCheck as error:
            raise BadCheck(f"{check_id(case.function)}: {error.message}", error.hint) from None
        except (Exception, pytest.skip.Exception) as error:
            result = outcomes.without_verdict(case, error, session)
        seconds = round(time.monotonic() - start, 3)
        return replace(result, seconds=seconds, edition=max(result.edition, session.edition))

    def _blame(self, death: Death, current: Result | None) -> dict[str, Result]:
        """A crash for each case that caused this death after its reply, by id."""
        blamed = {result.id: result for result in late_crashes_of(death, self.session)}
        if blamed:
            self.session.forget()  # what was being measured when the engine died has not failed
        for name, result in blamed.items():
            earlier = self._results.get(name)
            blamed[name] = result = self._stamped(result, 2 if earlier and earlier.cause else 1)
            if earlier and not (current and current.id == name):
                self._results[name] = result
                self._late.append(result)
        return blamed


def for_lack_of_context(case: Case, result: Result, failure: Failure, session: Session) -> Result | None:
    """What the result becomes, if the engine has a smaller context than the fixtures need and that explains it."""
    if result.outcome != "fail" or result.fault or case.place.model != ECHO or session.settings.any_model:
        return None
    exchanges = outcomes.up_to_fault(failure, session.trail)
    refused = bool(exchanges) and context.is_about_context(exchanges[-1].reply.problem)
    if not refused and not is_control(result):
        return None
    say = Say(session, ECHO, case.place.route.whole, api=case.place.api)
    try:
        size = session.once("context", lambda: context.small_context(say), lasting=True)
    except (Failure, SaybackError):
        return None
    if not size:
        return None
    wanted = say.vocabulary.spec.context
    if size < context.LEAST:
        hint = f"Give it a context of {wanted} tokens for each request, as with llama-server's -c {wanted}."
        session.fatal = NoVerdict(f"the engine's context of about {size} tokens is too small to judge it", hint)
        return outcomes.without_verdict(case, session.fatal, session)
    if refused:
        return case.result("not-run", message=f"it needs a context of {wanted} tokens, and the engine has about {size}")
    return None


def late_crashes_of(death: Death, session: Session) -> list[Result]:
    """None if the engine died during a request that nothing earlier is to blame for: its own check says that."""
    log, last = session.log(), death.recent[-1]
    if traced := _traced(death, session):
        return traced
    if last.crashed or not isinstance(last.owner, Case):
        return []
    return [crashed_afterwards(last.owner, death.ending, [sent.exchange for sent in death.recent], session, log)]


def _traced(death: Death, session: Session) -> list[Result]:
    if session.fatal:  # it cannot be started again
        return []
    try:
        found = culprits(session, death)
    except (Failure, SaybackError):
        return []
    return [
        crashed_afterwards(each.sent.owner, each.ending, [each.sent.exchange], session, each.log)
        for each in found
        if isinstance(each.sent.owner, Case)
    ]


Attempt = Callable[[str], Result]  # runs the same case on the model of this name


def reconsidered(case: Case, result: Result, session: Session, attempt: Attempt) -> Result:
    if result.outcome != "fail" or session.fatal:
        return result
    model, launches = parted(case.place.model)
    device = session.current and session.current.device
    if getattr(case.function, "sayback_repeats", "") and set(launches) & set(DRAFTS):
        return _without_a_draft(case, result, attempt(model))
    if case.place.route in (Route.LOGITS, Route.RERANK) and device and device.is_gpu:
        return _on_the_cpu(result, attempt(*Launch.CPU.of(case.place.model)), device)
    return result


def _without_a_draft(case: Case, result: Result, plain: Result) -> Result:
    """What fails in the same way without a draft is the finding of the check that is repeated here."""
    if plain.outcome != "fail" or (plain.harm, plain.observed) != (result.harm, result.observed):
        return result
    message = f"it fails just so without a draft, which {vars(case.function)['sayback_repeats']} reports"
    return case.result("not-run", message=message, skipped_by="sayback")


def _on_the_cpu(result: Result, on_cpu: Result, device: Device) -> Result:
    if on_cpu.outcome == "pass":
        blame = f"The same build is right on its CPU, so the fault lies in the {device.backend} back end or its driver."
    elif on_cpu.outcome == "fail":
        blame = f"The same build is wrong on its CPU too, so this is no fault of {device.backend} alone."
    else:
        blame = f"It could not be tried on this build's CPU: {on_cpu.message}."
    return replace(result, message=f"{blame}\n{result.message}".strip())
