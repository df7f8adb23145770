"""Ollama's own API: the fields of each line, and the last line."""

import re
from collections.abc import Iterator

from sayback.exchange import Reply, Request, Verbatim
from sayback.protocols.contracts.common import Contract, Count, Name, content_type, events_in, misfits, part, parts

_LINE = {"model": Name, "created_at": str, "done": bool}
_CHAT = {**_LINE, "message": {"role": {"assistant"}, "content": str}}
_LAST = {"done_reason": {"stop", "length"}, "total_duration": Count, "prompt_eval_count": Count}
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")


def fields(reply: Reply, request: Request) -> Iterator[str]:
    yield from content_type(reply, request, "application/x-ndjson")
    for line in events_in(reply):
        yield from misfits(line, _CHAT if request.route.chat else _LINE, "an object")
        if isinstance(line.get("created_at"), str) and not _TIME.fullmatch(line["created_at"]):
            yield "created_at is no time of ISO 8601"
        if line.get("done"):
            yield from misfits(line, _LAST, "the last object")
        for call in parts(part(line, "message"), "tool_calls"):
            yield from misfits(call, {"function": {"name": Name, "arguments": dict}}, "a call")


def ending(reply: Reply, request: Request) -> Iterator[str]:
    marks = [bool(line.get("done")) for line in events_in(reply)]
    if sum(marks) != 1 or not marks[-1]:
        yield "`done` is not true in the last object, and there alone"


def _as_history(reply: Reply) -> list[Verbatim]:
    return [Verbatim(part(reply.chunks[0].json, "message"))]


CONTRACT = Contract((fields, ending), {"error": str}, as_history=_as_history)
