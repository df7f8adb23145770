"""Trying a finding's request again, on the engine that has the fault and on one that has not."""

import contextlib
import json
import re
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from sayback.bundle.shrinking import Fields, smallest
from sayback.bundle.signs import FAILS, Fault, Traits, fault_of, recorded_traits
from sayback.bundle.verdict import hold, traits_of
from sayback.checks.evidence import evidence_of
from sayback.engine.log import Exchange
from sayback.engine.session import Session, session_with
from sayback.errors import Failure, NotRun, Unsupported
from sayback.exchange import Api, Route
from sayback.models.store import ref_in_report
from sayback.protocols.client import minimal_request
from sayback.protocols.http_client import HttpClient
from sayback.render.findings import at_fault
from sayback.results.record import Result
from sayback.settings import Settings
from sayback.targets.resolve import resolve


class CannotTry(Exception):
    """The bundle is made from the record alone, for this reason."""


class SameReply(CannotTry):
    """The fault is not in one reply, so no script can find it there."""


@dataclass(frozen=True)
class Tried:
    result: Result  # with the smallest request
    fault: Fault
    good_reply: str = ""


@dataclass(frozen=True)
class _Engine:
    session: Session
    result: Result

    def exchange(self, fields: Fields) -> Exchange:
        model, api = ref_in_report(self.result.model), Api(self.result.api)
        try:
            client = self.session.engine(model).client_for(api)
        except (Failure, NotRun, Unsupported) as error:
            raise CannotTry(f"{self.session.settings.target}: {error}") from None
        if not isinstance(client, HttpClient):
            raise CannotTry(f"{self.session.settings.target} is no HTTP server")
        body = json.dumps(fields | {"model": client.model} if "model" in fields else fields).encode()
        self.session.begin(self)
        self.session.send(model, replace(minimal_request(Route(self.result.route)), body=body), api=api)
        return self.session.log.last

    def traits(self, fields: Fields) -> Traits:
        return _traits(self.exchange(fields))


def tried(result: Result, bad: Settings, good: Settings | None) -> Tried:
    if result.route == Route.LOGITS.value:
        raise CannotTry("the fault is in the values of logits, which depend on every token of the request")
    fields = _fields(result)
    with contextlib.ExitStack() as stack:
        faulty = _Engine(stack.enter_context(session_with(resolve(bad))), result)
        first = faulty.exchange(fields)
        if _path(first.reply.sent) != _path(at_fault(result).request):
            raise CannotTry("the fault is in a request to another path than its check's")
        recorded = fault_of(result, recorded_traits(replace(result, evidence=result.evidence[-1:])))
        if not (recorded.signs and hold(recorded.signs, _traits(first))):
            raise CannotTry(f"the last request alone does not show the fault on {bad.target}")
        if len(result.evidence) > 1 and not good and recorded.signs != FAILS:
            raise CannotTry("the fault takes several requests")
        sound = _Engine(stack.enter_context(session_with(resolve(good))), result) if good else None
        return _shrunk(result, fields, faulty, sound)


def _shrunk(result: Result, fields: Fields, faulty: _Engine, sound: _Engine | None) -> Tried:
    """Without the option that it ignores, a faulty engine gives the same reply, and rightly so. Only a sound engine
    can tell that apart. So without one, only a request that fails outright is made smaller."""
    wrong, right = faulty.traits(fields), sound.traits(fields) if sound else None
    fault = fault_of(result, wrong, right)
    if right and hold(fault.signs, right):
        raise SameReply("the good engine gives the same reply to the last request")

    def still_shows(candidate: Fields) -> bool:
        traits = faulty.traits(candidate)
        if not hold(fault.signs, traits) or _error(traits) != _error(wrong):
            return False
        if not (sound and right):
            return True
        return hold({path: right.get(path) for path in (*fault.signs, "failed", "text")}, sound.traits(candidate))

    is_twin = ref_in_report(result.model).kind  # each token of its prompt has its place
    if (right or fault.signs == FAILS) and not is_twin:
        fields = smallest(fields, still_shows)
    evidence = replace(evidence_of(faulty.exchange(fields)), script=at_fault(result).script)
    good_reply = evidence_of(sound.exchange(fields)).body if sound else ""
    return Tried(replace(result, repro=evidence.repro, evidence=(evidence,)), fault, good_reply)


def _fields(result: Result) -> Fields:
    if result.rate or result.fault == "hang":
        raise CannotTry("a race or a hang takes too long to try again")
    first, _, body = at_fault(result).request.partition("\n")
    with contextlib.suppress(ValueError):
        fields = json.loads(body)
        if first.startswith("POST ") and isinstance(fields, dict) and result.route in {each.value for each in Route}:
            return fields
    raise CannotTry("the request is no JSON object that was sent over HTTP")


def _path(sent: str) -> str:
    return urlsplit(sent.partition("\n")[0].partition(" ")[2]).path


def _traits(exchange: Exchange) -> Traits:
    reply = exchange.reply
    traits = traits_of(reply.body.decode(errors="backslashreplace"))
    return traits | {"failed": True} if reply.problem and reply.problem.kind in ("crash", "broken") else traits


def _error(traits: Traits) -> str:
    """The engine's words, without the places that a shorter request moves."""
    return re.sub(r"\d+", "N", str([value for path, value in traits.items() if ".error" in path]))
