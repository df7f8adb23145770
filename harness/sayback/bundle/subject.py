"""The finding that a bundle is about. Its request is tried again, and made as small as the engines at hand allow."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from sayback.bundle.signs import FAILS, Fault, Traits, fault_of, recorded_traits
from sayback.bundle.verdict import hold, traits_of
from sayback.checks.evidence import evidence_of
from sayback.engine.log import Exchange
from sayback.engine.session import Session, session_with
from sayback.errors import Failure, NotRun, NoVerdict, Unsupported
from sayback.exchange import Api, Route
from sayback.models.store import ref_in_report
from sayback.models.twin.spec import TwinSpec
from sayback.protocols.client import minimal_request
from sayback.protocols.http_client import HttpClient
from sayback.render.findings import at_fault
from sayback.results.record import Report, Result, TargetInfo
from sayback.settings import Settings
from sayback.targets.install.packages import FROM_CONDA
from sayback.targets.resolve import resolve

Fields = dict[str, Any]
_KEPT = ("model", "temperature", "seed")  # without them a server may refuse the request, or answer by chance
_MOST_TRIALS = 80


@dataclass(frozen=True)
class Subject:
    report: Report
    result: Result
    fault: Fault
    good: str = ""  # the name of a version without the fault
    good_reply: str = ""
    untried: str = ""  # why the request is as the run sent it


def subject_of(
    report: Report, result: Result, good: TargetInfo | None, bad_target: str, good_target: str, shared: Settings
) -> Subject:
    """The targets are those that the user gave. `good` is a gate's OLD, if that passed."""
    old = str(good or "")
    recorded = Subject(report, result, fault_of(result, recorded_traits(result)), good_target or old)
    bad, sound = bad_target or _safe_to_start(report.target), good_target or _safe_to_start(good)
    try:
        _check_can_be_sent(result, shared)
        if not bad:
            return replace(recorded, untried="give the engine with --bad TARGET, and one without the fault with --good")
        found = _tried(recorded, replace(shared, target=bad), replace(shared, target=sound) if sound else None)
    except SameReply as error:
        return replace(recorded, fault=Fault(), good=old, untried=str(error))
    except CannotTry as error:
        return replace(recorded, good=old, untried=str(error))
    except NoVerdict as error:
        if bad_target or good_target:
            raise
        return replace(recorded, untried=error.message)
    if sound or found.fault.signs == FAILS:
        return found
    return replace(found, untried="give an engine without the fault with --good TARGET")


def _check_can_be_sent(result: Result, shared: Settings) -> None:
    if not result.evidence:
        raise CannotTry("the result holds none")
    if (kind := ref_in_report(result.model).kind) and not shared.for_models:
        raise CannotTry("give the twin's model with --for MODEL" if kind is TwinSpec else "it went to your own weights")


def _safe_to_start(target: TargetInfo | None) -> str:
    """A report may come from anyone. So of the targets that it names, only a plain release is started unasked."""
    if not target or (target.setup and (target.setup.flags or target.setup.model_flags)):
        return ""
    name, _, version = target.name.partition("@")
    return target.name if name in FROM_CONDA and re.fullmatch(r"b?[\d.]+", version) else ""


class CannotTry(Exception):
    """The bundle is made from the record alone, for this reason."""


class SameReply(CannotTry):
    """The fault is not in one reply, so no script can find it there."""


@dataclass(frozen=True)
class _Replayer:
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


def _tried(subject: Subject, bad: Settings, good: Settings | None) -> Subject:
    """The subject with the smallest request."""
    result = subject.result
    if result.route == Route.LOGITS.value:
        raise CannotTry("the fault is in the values of logits, which depend on every token of the request")
    fields = _fields(result)
    with contextlib.ExitStack() as stack:
        faulty = _Replayer(stack.enter_context(session_with(resolve(bad))), result)
        first = faulty.exchange(fields)
        if _path(first.reply.sent) != _path(at_fault(result).request):
            raise CannotTry("the fault is in a request to another path than its check's")
        recorded = fault_of(result, recorded_traits(replace(result, evidence=result.evidence[-1:])))
        if not (recorded.signs and hold(recorded.signs, _traits(first))):
            raise CannotTry(f"the last request alone does not show the fault on {bad.target}")
        if len(result.evidence) > 1 and not good and recorded.signs != FAILS:
            raise CannotTry("the fault takes several requests")
        sound = _Replayer(stack.enter_context(session_with(resolve(good))), result) if good else None
        return _shrunk(subject, fields, faulty, sound)


def _shrunk(subject: Subject, fields: Fields, faulty: _Replayer, sound: _Replayer | None) -> Subject:
    """Without the option that it ignores, a faulty engine gives the same reply, and rightly so. Only a sound engine
    can tell that apart. So without one, only a request that fails outright is made smaller."""
    result = subject.result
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
    smaller = replace(result, repro=evidence.repro, evidence=(evidence,))
    return replace(subject, result=smaller, fault=fault, good_reply=good_reply)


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


def smallest(fields: Fields, still_shows: Callable[[Fields], bool]) -> Fields:
    """Leaves out one key or list item at a time, at any depth, until none can go."""
    trials = 0
    while True:
        for candidate in _smaller(fields):
            if any(name in fields and name not in candidate for name in _KEPT):
                continue
            trials += 1
            if trials > _MOST_TRIALS:
                return fields
            if still_shows(candidate):
                fields = candidate
                break
        else:
            return fields


def _smaller(value: Any) -> Iterator[Any]:
    """The value with one part left out, the outermost first."""
    if isinstance(value, dict):
        for key in value:
            yield {other: item for other, item in value.items() if other != key}
        for key, item in value.items():
            yield from (value | {key: less} for less in _smaller(item))
    if isinstance(value, list):
        for place in range(len(value) if len(value) > 1 else 0):
            yield value[:place] + value[place + 1 :]
        for place, item in enumerate(value):
            yield from ([*value[:place], less, *value[place + 1 :]] for less in _smaller(item))
