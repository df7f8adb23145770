"""Server-sent events, and how a stream reports an error."""

from contextlib import suppress
from typing import Any

from sayback import STREAMED, Failure, Feature, Harm, Reply, Say, Unsupported, cases, expect, must
from sayback.errors import Declined
from sayback.protocols import sse
from sayback.protocols.json_values import Malformed, parse
from sayback.sources import OPENAI_CHUNK, SSE, report

SUITE = "stream"
FIELDS = {b"data", b"event", b"id", b"retry"}
EVENTS = (Feature.HTTP, Feature.SSE)


def unknown_fields(reply: Reply) -> list[str]:
    names = {name for event in sse.events(reply.body) for name, _ in event.fields}
    return [name[:20].decode(errors="replace") for name in sorted(names - FIELDS)]


def unclosed_events(reply: Reply) -> list[str]:
    events = sse.events(reply.body)
    return ["no blank line after the last event" for event in events if event.fields and not event.complete]


def has_error_key(reply: Reply) -> bool:
    """The openai clients raise on an event whose `error` is set. Any other they take for a chunk."""
    for event in sse.events(reply.body):
        with suppress(Malformed):
            if parse(event.data or b"").get("error"):
                return True
    return False


def open_ending(say: Say, reply: Reply) -> str:
    """How a stream went. A client must be able to tell: by an error that it can read, or by a finish reason."""
    problem = reply.problem
    if not problem:
        if reply.finish_reason:
            return "a finish reason"
        faults = [f"a field named {name!r}, which clients ignore" for name in unknown_fields(reply)]
        details = "".join(f"; {fault}" for fault in faults + unclosed_events(reply))
        raise Failure(expected="an error or a finish reason", observed=f"a stream with neither{details}")
    if problem.status not in (None, 200):
        return f"HTTP {problem.status}"
    if problem.kind == "error":
        raise Failure(expected="an error status, or an error event", observed=str(problem))
    if say.has(Feature.OPENAI) and say.has(Feature.HTTP) and not has_error_key(reply):
        raise Failure(expected="an event with the key `error`", observed="an error that clients take for a chunk")
    return "an error event"


@must(SSE, routes=STREAMED, needs=EVENTS, harm=Harm.SHAPE, script_free=True)
def test_content_type_is_event_stream(say: Say) -> None:
    """A stream has the content type text/event-stream."""
    assert say("one").content_type.partition(";")[0].strip().lower() == "text/event-stream"


@must(SSE, needs=EVENTS, routes=STREAMED, harm=Harm.SHAPE, revision=2, edition=2, script_free=True)
def test_events_are_well_framed(say: Say) -> dict[str, list[str]]:
    """A blank line closes each event, the last one too, because a client drops an event that is not closed."""
    reply = say("one", " two")
    assert unclosed_events(reply) == []
    return {"fields that clients ignore": unknown_fields(reply)}


@must(OPENAI_CHUNK, routes=STREAMED, needs=(*EVENTS, Feature.OPENAI), harm=Harm.SHAPE, script_free=("budget", "usage"))
@cases(
    "options",
    {"end-token": {}, "budget": {"max_tokens": 1}, "stop-string": {"stop": ["two"]}, "usage": {"usage": True}},
)
def test_done_is_the_last_event(say: Say, options: dict[str, Any]) -> None:
    """However a stream ends, `data: [DONE]` comes once, as its last event."""
    payloads = [event.data.strip() for event in sse.events(say("one", " two", **options).body) if event.data]
    after = payloads[payloads.index(b"[DONE]") :] if b"[DONE]" in payloads else []
    assert ["[DONE]" if payload == b"[DONE]" else "another event" for payload in after] == ["[DONE]"]


@must(
    report("llama.cpp", "pull/16109"),
    needs=Feature.FINISH_REASON,
    routes=STREAMED,
    harm=Harm.TEXT,
    revision=2,
    edition=2,
    hazardous=("bad-grammar",),
)
@cases("cause", {"oversized-prompt": "prompt", "bad-grammar": "grammar"})
def test_error_before_a_stream_reaches_the_client(say: Say, cause: str) -> str:
    """A streamed request that cannot be served gets an error that a client can read, never silence or other text."""
    if cause == "grammar":
        return refusal_of_a_bad_grammar(say)
    reply = say.tries("one", before=say.oversized)
    ending = open_ending(say, reply)
    if not reply.problem:  # the engine cut the prompt, and so could serve it
        expect(reply, "one")
    return ending


def refusal_of_a_bad_grammar(say: Say) -> str:
    """`grammar` is an extension of llama.cpp's, which another server may ignore altogether."""
    say.needs(Feature.HTTP)
    if not (say.has("ignore_eos") or say.session.engine(say.model).process):
        raise Declined("a bad grammar crashes some servers, so it needs llama.cpp's or one that sayback can restart")
    reply = say.tries("one", grammar="root ::= (")
    ending = open_ending(say, reply)
    if reply.problem:
        return ending
    if say.tries("one", grammar='root ::= "x"').text != "x":
        raise Unsupported("the target does not offer grammar")
    harm = Harm.IGNORED if reply.text == "one" else None
    raise Failure("a valid grammar is obeyed", expected="an error", observed=reply.text, harm=harm, reply=reply)


@must(
    report("EricLBuehler/mistral.rs", "commit/279a8b3aebe2359ccb160ebacc09d3aa53fc956f"),
    needs=Feature.FINISH_REASON,
    routes=STREAMED,
    harm=Harm.TEXT,
    revision=2,
    edition=2,
)
def test_error_during_a_stream_reaches_the_client(say: Say) -> str:
    """A stream that runs into an invalid byte halfway ends, with an error event or a finish reason."""
    return open_ending(say, say.tries("one", b"\xff", " two"))
