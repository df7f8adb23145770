"""Tracing an engine's death to its request. That need not be the last one: an engine can die after it has replied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sayback.engine.session import Death, Sent, Session

_MARGIN = 0.2  # seconds that a replay waits beyond twice the time that the first death took


@dataclass(frozen=True)
class Culprit:
    sent: Sent
    ending: str
    log: str


def culprits(session: Session, death: Death) -> list[Culprit]:
    """For each check that sent one, a request that alone kills a fresh engine after its reply.

    There is none if the last request kills it outright, or if no single request does.
    """
    last = death.recent[-1] if death.recent else None
    if last and last.crashed and (len(death.recent) == 1 or _send(session, last)):
        return []
    suspects = [sent for sent in death.recent if not sent.stalled]
    return list(_search(session, suspects, death, set()))


def _search(session: Session, suspects: Sequence[Sent], death: Death, blamed: set[object]) -> Iterator[Culprit]:
    suspects = [sent for sent in suspects if sent.owner not in blamed]
    if not suspects or not (ending := _replay(session, suspects, death)):
        return
    if len(suspects) == 1:
        blamed.add(suspects[0].owner)
        yield Culprit(suspects[0], ending, session.log())
        return
    half = len(suspects) // 2
    yield from _search(session, suspects[:half], death, blamed)
    yield from _search(session, suspects[half:], death, blamed)


def _replay(session: Session, suspects: Sequence[Sent], death: Death) -> str:
    """How the engine ended on these requests, if it did."""
    for sent in suspects:
        if ending := _send(session, sent):
            return ending
    again = session.take_death(wait=2 * (death.at - suspects[0].at) + _MARGIN)
    return again.ending if again else ""


def _send(session: Session, sent: Sent) -> str:
    reply = session.send(sent.model, sent.exchange.request, api=sent.exchange.api)
    death = session.take_death() if reply.problem and reply.problem.kind == "crash" else None
    return death.ending if death else ""
