"""What the contracts share. A rule's sentences hold no id, count or time, because a gate compares them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sayback.exchange import Reply, Request, Verbatim
from sayback.protocols import sse
from sayback.protocols.json_values import Json, Malformed, parse

Rule = Callable[[Reply, Request], Iterable[str]]
NUMBER = (int, float)
_TYPE_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    list: "a list",
    dict: "an object",
}


@dataclass(frozen=True)
class Contract:
    rules: tuple[Rule, ...]  # every generated reply keeps these
    error: Mapping[str, Any] | None = None  # the form of an error's body
    error_event: Rule | None = None  # judges an error within a stream, where that has another form
    as_history: Callable[[Reply], list[Verbatim]] | None = None  # a whole chat reply, as a client sends it back


class Name:
    """In a form: a string that is not empty."""


class Count:
    """In a form: an integer that is not negative."""


def misfits(value: object, form: Any, place: str) -> Iterator[str]:
    """How a JSON value departs from a form: a type, a set of allowed values, or a dict of forms for required keys."""
    if isinstance(form, dict):
        if not isinstance(value, dict):
            yield f"{place} is not an object"
            return
        for key, inner in form.items():
            if key in value:
                yield from misfits(value[key], inner, f"{place}.{key}")
            else:
                yield f"{place} lacks `{key}`"
    elif wanted := _unmet(value, form):
        yield f"{place} is not {wanted}"


def _unmet(value: object, form: Any) -> str:
    if form is Name:
        return "" if value and isinstance(value, str) else "a name"
    if form is Count:
        return "" if type(value) is int and value >= 0 else "a count"
    if isinstance(form, set):
        fits = any(type(value) is type(each) and value == each for each in form)
        return "" if fits else " or ".join(sorted(map(json.dumps, form)))
    kinds = form if isinstance(form, tuple) else (form,)
    return "" if type(value) in kinds else " or ".join(_TYPE_NAMES[kind] for kind in kinds)


def part(value: object, key: str) -> Json:
    """An object within another, or an empty one."""
    inner = value.get(key) if isinstance(value, dict) else None
    return inner if isinstance(inner, dict) else {}


def parts(value: object, key: str) -> list[Json]:
    """The objects in a list within another."""
    inner = value.get(key) if isinstance(value, dict) else None
    return [item for item in inner if isinstance(item, dict)] if isinstance(inner, list) else []


def kind_of(value: Json) -> str:
    """The `type` of an event, a block or an item, fit to stand in a sentence."""
    kind = value.get("type")
    return kind[:60] if isinstance(kind, str) else "untyped"


def index_of(value: Json, key: str) -> int | None:
    index = value.get(key)
    return index if type(index) is int else None


def events_in(reply: Reply, *kinds: str) -> list[Json]:
    return [chunk.json for chunk in reply.chunks if not kinds or chunk.json.get("type") in kinds]


def content_type(reply: Reply, request: Request, of_a_stream: str = "text/event-stream") -> Iterator[str]:
    wanted = of_a_stream if request.route.streamed else "application/json"
    if reply.content_type.partition(";")[0].strip().lower() != wanted:
        yield f"the content type is not {wanted}"


def closed_events(reply: Reply, request: Request) -> Iterator[str]:
    yield from content_type(reply, request)
    if request.route.streamed and not reply.body.endswith(b"\n\n"):
        last = sse.events(reply.body)[-1:]
        if last and last[0].data and not last[0].complete:
            yield "no blank line closes the last event"


def named_events(reply: Reply, request: Request) -> Iterator[str]:
    yield from closed_events(reply, request)
    for chunk in reply.chunks if request.route.streamed else ():
        if chunk.event != chunk.json.get("type"):
            yield f"an event of the type {kind_of(chunk.json)} does not have that name"


def last_event(reply: Reply) -> tuple[bytes, object]:
    """The name and the value of the last event that is a JSON object."""
    for event in reversed(sse.events(reply.body)):
        with suppress(Malformed):
            return event.name, parse(event.data or b"")
    return b"", None


def error_flaws(contract: Contract, reply: Reply, request: Request) -> Iterator[str]:
    """How an error departs from the API's form for it."""
    assert reply.problem
    if reply.problem.status is None and contract.error_event:
        yield from contract.error_event(reply, request)
        return
    lines = [line for line in reply.body.splitlines() if line.strip()]
    raw = reply.body if reply.problem.status else lines[-1].removeprefix(b"data:")
    try:
        yield from misfits(parse(raw), contract.error, "the error's body")
    except Malformed:
        yield "the error's body is no JSON object"
