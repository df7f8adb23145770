"""From how a check ended to its result."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pytest

from sayback.checks.catalogue import Case
from sayback.checks.evidence import evidence_of, kept, mask_for, plain
from sayback.engine.log import Exchange
from sayback.engine.session import Session
from sayback.errors import (
    Declined,
    Failure,
    Harm,
    Inapplicable,
    NoMiniature,
    NotRun,
    SaybackError,
    Unsupported,
    is_about_loading,
)
from sayback.exchange import repro_of
from sayback.models.real import RealSpec
from sayback.policy import replay
from sayback.redaction import redact_own
from sayback.results.harm import inferred_harm
from sayback.results.measurements import Caveat, Measurement
from sayback.results.record import Result

_LONGEST_KEPT_COMMAND = 150_000
_MOST_EXCHANGES, _MOST_COMMANDS = 3, 8  # of a sequence: shown in full, and in the commands that reproduce it


def passed(case: Case, value: object, session: Session) -> Result:
    if isinstance(value, Measurement):
        text = kept(value.text, mask=mask_for(session.log.exchanges))
        result = case.result("pass", observed="measured", measured=replace(value, text=text))
        result = replace(result, caveat="; ".join(replay.limits_of(value)))
        return _with_commands(result, session) if value.kind == "logits" else result
    if isinstance(value, Caveat):
        return case.result("pass", caveat=value.text)
    return case.result("pass", observed=plain(value, mask_for(session.log.exchanges)))


def _with_commands(result: Result, session: Session) -> Result:
    """Those of the last row, for the gate that finds it moved."""
    exchanges = session.log.exchanges[-1:]
    repro = mask_for(exchanges)(repro_of([exchange.reply for exchange in exchanges]))
    if not (repro and session.current) or len(repro) > _LONGEST_KEPT_COMMAND:
        return result
    return replace(result, repro=repro, launch=session.current.launch)


def as_failure(error: BaseException, compared: tuple[object, object] | None) -> Failure:
    """`compared` holds the sides of a plain `assert a == b`."""
    if isinstance(error, Failure):
        return error
    if compared is None:
        return Failure(str(error) or "an assertion failed")
    observed, expected = compared
    return Failure(re.split(r"(?m)^assert ", str(error))[0].strip(), expected=expected, observed=observed)


def without_verdict(case: Case, error: BaseException, session: Session) -> Result:
    if isinstance(error, Unsupported | pytest.skip.Exception):
        asked = "target" if session.log.exchanges else ""
        message, lacks = plain(str(error), mask_for(session.log.exchanges)), getattr(error, "lacks", "")
        caveat = message if isinstance(error, NoMiniature) else ""
        return case.result("unsupported", message=message, skipped_by=asked, lacks=lacks, caveat=caveat)
    if isinstance(error, NotRun):
        message = plain(f"{error.message}. {error.hint}".strip(". "), mask_for(session.log.exchanges))
        skipped_by = "sayback" if isinstance(error, Declined) else ""
        return case.result(
            "not-run", message=message, skipped_by=skipped_by, applies=not isinstance(error, Inapplicable)
        )
    if isinstance(error, SaybackError):
        return case.result(
            "error", message=kept(error.message if error is session.fatal else str(error), mask=redact_own)
        )
    return case.result("error", message=kept(f"the check itself failed: {type(error).__name__}: {error}"))


def failed(case: Case, failure: Failure, session: Session) -> Result:
    is_unserved = is_about_loading(failure.expected) or case.place.model.kind is RealSpec
    if case.check.level == "observed" and not failure.fault and not is_unserved:
        return passed(case, failure.observed or failure.message, session)
    shown = session.log.up_to(failure.reply)[-(_MOST_COMMANDS if case.check.sequence else 1) :]
    return _failed(case, failure, shown, session, session.engine_log() if shown else "")


def crashed_afterwards(case: Case, ending: str, exchanges: Sequence[Exchange], session: Session, log: str) -> Result:
    """For an engine that died after its reply. Any of these exchanges may be the cause."""
    note = "the reply came first, and the crash shortly after it"
    if len(exchanges) > 1:
        note += "; any of the last requests may be its cause, and the command repeats them"
    failure = Failure(note, expected="it lives on", observed=ending, fault="crash")
    return _failed(case, failure, exchanges[-_MOST_COMMANDS:], session, log)


def _failed(case: Case, failure: Failure, shown: Sequence[Exchange], session: Session, log: str) -> Result:
    shown = [exchange for exchange in shown if not exchange.private]
    engine, mask = session.current, mask_for([*session.log.exchanges, *shown])
    result = case.result(
        "fail",
        expected=plain(failure.expected, mask),
        observed=plain(failure.observed, mask),
        message=plain(failure.message, mask),
        fault=failure.fault,
        rate=failure.rate,
        parting=failure.parting,
        drawing=kept(failure.drawing, 20_000),
        repro=mask(repro_of([exchange.reply for exchange in shown])),
        launch=engine.launch if engine and shown else "",
        log=kept(log),
        evidence=tuple(map(evidence_of, shown[-_MOST_EXCHANGES:])),
    )
    if failure.fault:
        return replace(result, level="must", harm=failure.fault)
    if result.level == "observed":  # which it fails only if its model is not served
        result = replace(result, level="must")
    harm = _harm_of_reply(shown) or failure.harm or case.check.harm
    return replace(result, harm=Harm(harm).value if harm else inferred_harm(result))


def _harm_of_reply(shown: Sequence[Exchange]) -> Harm | None:
    problem = shown[-1].reply.problem if shown else None
    if problem and (problem.is_server_error or not problem.is_answer):
        return Harm.SERVER_ERROR
    return None
