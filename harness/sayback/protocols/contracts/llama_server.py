"""llama-server's own API: the fields of each event, and the last event."""

from collections.abc import Iterator

from sayback.exchange import Reply, Request
from sayback.protocols.contracts.common import Contract, Count, closed_events, events_in, index_of, misfits

_EVENT = {"content": str, "tokens": list, "stop": bool}
_LAST = {
    "stop_type": {"eos", "word", "limit"},
    "stopping_word": str,
    "tokens_evaluated": Count,
    "tokens_cached": Count,
    "truncated": bool,
    "model": str,
    "prompt": (str, list),
    "generation_settings": dict,
    "timings": dict,
}


def fields(reply: Reply, request: Request) -> Iterator[str]:
    yield from closed_events(reply, request)
    for event in events_in(reply):
        yield from misfits(event, _EVENT, "an object")
        if event.get("stop"):
            yield from misfits(event, _LAST, "the last object")
            if event.get("stop_type") == "word" and not event.get("stopping_word"):
                yield "stop_type is `word`, and there is no stopping_word"
            if event.get("stop_type") == "eos" and event.get("stopping_word"):
                yield "stop_type is `eos`, and there is a stopping_word"


def ending(reply: Reply, request: Request) -> Iterator[str]:
    marks: dict[int | None, list[bool]] = {}
    for event in events_in(reply):
        marks.setdefault(index_of(event, "index"), []).append(bool(event.get("stop")))
    if not marks or any(sum(each) != 1 or not each[-1] for each in marks.values()):
        yield "`stop` is not true in the last object, and there alone"


CONTRACT = Contract((fields, ending), {"error": {"code": int, "message": str, "type": str}})
