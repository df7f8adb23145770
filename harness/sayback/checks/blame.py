"""Who is at fault? A crash may be an earlier request's, and a failure that of a GPU, a draft or too small a context."""

import string
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

from sayback.checks import outcomes
from sayback.checks.catalogue import Case, probe_name
from sayback.engine.crashes import Death, Sent
from sayback.engine.session import Session
from sayback.errors import Failure, Harm, NoVerdict, SaybackError
from sayback.exchange import Reply, Route
from sayback.launches import DRAFTS, Launch
from sayback.models.prompts import filler
from sayback.models.ref import ECHO, ModelRef
from sayback.probes.say import Say
from sayback.results.record import Result
from sayback.results.setup import Device

# CUDA's flash attention has had no kernel for the first one's heads, of 512 with two to a key, and aborts on them.
_JUDGED_ON_CUDA_BY = {"mini-gemma4": "mini-gemma4-gqa4"}
_MARGIN = 0.2  # seconds that a replay waits beyond twice the time that the first death took
_LEAST_CONTEXT = 1024  # tokens, without which not even the controls can pass
_STEP = 16  # the size of a context is found to within this


def late_crashes_of(death: Death, session: Session) -> list[Result]:
    """A crash for each check whose request made the engine die after it had replied.

    There is none if the engine died during a request that nothing earlier is to blame for: its own check says that.
    """
    log, last = session.engine_log(), death.recent[-1]
    if traced := _traced(death, session):
        return traced
    if last.fault == "crash" or not isinstance(last.owner, Case):
        return []
    return [
        outcomes.crashed_afterwards(last.owner, death.ending, [sent.exchange for sent in death.recent], session, log)
    ]


def _traced(death: Death, session: Session) -> list[Result]:
    """By sending the last requests to fresh engines, until single ones kill them."""
    if session.fatal:  # it cannot be started again
        return []
    last = death.recent[-1]
    try:
        if last.fault == "crash" and (len(death.recent) == 1 or _send(session, last)):
            return []
        return list(_search(session, [sent for sent in death.recent if sent.fault != "hang"], death, set()))
    except (Failure, SaybackError):
        return []


def _search(session: Session, suspects: Sequence[Sent], death: Death, blamed: set[object]) -> Iterator[Result]:
    suspects = [sent for sent in suspects if sent.owner not in blamed]
    if not suspects or not (ending := _replay(session, suspects, death)):
        return
    if half := len(suspects) // 2:
        yield from _search(session, suspects[:half], death, blamed)
        yield from _search(session, suspects[half:], death, blamed)
        return
    (sent,) = suspects
    blamed.add(sent.owner)
    if isinstance(sent.owner, Case):
        yield outcomes.crashed_afterwards(sent.owner, ending, [sent.exchange], session, session.engine_log())


def _replay(session: Session, suspects: Sequence[Sent], death: Death) -> str:
    """How the engine ended on these requests, if it did."""
    for sent in suspects:
        if ending := _send(session, sent):
            return ending
    again = session.take_death(wait=2 * (death.at - suspects[0].at) + _MARGIN)
    return again.ending if again else ""


def _send(session: Session, sent: Sent) -> str:
    with session.privately() if sent.exchange.private else nullcontext():
        reply = session.send(sent.model, sent.exchange.request, api=sent.exchange.api)
    death = session.take_death() if reply.problem and reply.problem.kind == "crash" else None
    return death.ending if death else ""


def with_second_opinion(case: Case, result: Result, session: Session, attempt: Callable[[ModelRef], Result]) -> Result:
    """A case that fails on a GPU, or with a draft, is run again without that. `attempt` runs it on another model."""
    if result.outcome != "fail" or session.fatal:
        return result
    model, device = case.place.model, session.current and session.current.device
    if case.check.repeats and set(model.launches) & set(DRAFTS):
        return _without_a_draft(case, result, attempt(model.plain))
    if not (device and device.is_gpu and _is_numeric(case, result)) or session.settings.any_model:
        return result
    on_cpu = attempt(model.started_with(Launch.CPU))
    if (
        device.backend == "CUDA"
        and model.name in _JUDGED_ON_CUDA_BY
        and on_cpu.outcome == "pass"
        and not result.parting
    ):
        message = f"CUDA gives no logits for this model's heads, so {_JUDGED_ON_CUDA_BY[model.name]} stands for it"
        return case.result("not-run", message=message, skipped_by="sayback")
    return _on_the_cpu(result, on_cpu, device)


def _is_numeric(case: Case, result: Result) -> bool:
    """Whether a back end's arithmetic can be the cause. Each second opinion costs two starts of the engine."""
    if case.place.route in (Route.LOGITS, Route.RERANK):
        return True
    return result.harm == Harm.TEXT and (case.check.numeric or probe_name(case.function) in ("embed", "decode"))


def _without_a_draft(case: Case, result: Result, plain: Result) -> Result:
    """What fails in the same way without a draft is the finding of the check that is repeated here."""
    if plain.outcome != "fail" or (plain.harm, plain.observed) != (result.harm, result.observed):
        return result
    message = f"it fails just so without a draft, which {case.check.repeats} reports"
    return case.result("not-run", message=message, skipped_by="sayback")


def _on_the_cpu(result: Result, on_cpu: Result, device: Device) -> Result:
    if on_cpu.outcome == "pass":
        blame = f"The same build is right on its CPU, so the fault lies in the {device.backend} back end or its driver."
    elif on_cpu.load_failed:
        blame = "This build's CPU gives no second opinion, because the model does not load there."
    elif on_cpu.outcome == "fail" and on_cpu.harm != result.harm:  # such as an engine that loads at the first request
        blame = f"This build's CPU gives no second opinion, because it fails in another way there: {on_cpu.observed}."
    elif on_cpu.outcome == "fail":
        blame = f"The same build is wrong on its CPU too, so this is no fault of {device.backend} alone."
    else:
        blame = f"It could not be tried on this build's CPU: {on_cpu.message}."
    return replace(result, message=f"{blame}\n{result.message}".strip())


def for_lack_of_context(case: Case, result: Result, failure: Failure, session: Session) -> Result | None:
    """What the result becomes, if the engine has a smaller context than the fixtures need and that explains it."""
    if result.outcome != "fail" or result.fault or case.place.model != ECHO or session.settings.any_model:
        return None
    exchanges = session.log.up_to(failure.reply)
    refused = bool(exchanges) and _is_about_context(exchanges[-1].reply)
    if not refused and not result.is_control:
        return None
    say = Say(session, ECHO, case.place.route.whole, api=case.place.api)
    try:
        size = session.memo.once("context", lambda: _small_context(say), lasting=True)
    except (Failure, SaybackError):
        return None
    if not size:
        return None
    wanted = say.vocabulary.spec.context
    if size < _LEAST_CONTEXT:
        hint = f"Give it a context of {wanted} tokens for each request, as with llama-server's -c {wanted}."
        session.fatal = NoVerdict(f"the engine's context of about {size} tokens is too small to judge it", hint)
        return outcomes.without_verdict(case, session.fatal, session)
    if refused:
        return case.result("not-run", message=f"it needs a context of {wanted} tokens, and the engine has about {size}")
    return None


def _is_about_context(reply: Reply) -> bool:
    return bool(reply.problem and reply.problem.is_about_context)


def _small_context(say: Say) -> int | None:
    """The size of the context, if the engine refuses or cuts prompts that the fixture's would hold."""
    low, high = 4 * _STEP, say.vocabulary.spec.context - 4 * _STEP
    if _taken(say, high) or not (size := _taken(say, low)):
        return None
    while high - low > _STEP // 2:
        middle = (low + high) // 2
        if taken := _taken(say, middle):
            low, size = middle, taken
        else:
            high = middle
    return round((size + _STEP // 4) / _STEP) * _STEP


def _taken(say: Say, tokens: int) -> int:
    """How long a prompt with this much text was, or 0 if it is known to have been too long."""
    unlike_the_last = string.ascii_letters[tokens % 52] + string.ascii_letters[tokens // 52 % 52]  # so none is cached
    reply = say.attempt(say.asking(unlike_the_last + filler(tokens - 2), limit=1))
    if _is_about_context(reply):
        return 0
    counted = (reply.usage and reply.usage.prompt_tokens) or tokens
    return counted if counted >= tokens else 0
