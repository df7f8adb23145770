"""Server-sent events, and how a stream reports an error."""

from typing import Any

from sayback import STREAMED, Failure, Feature, NotRun, Reply, Say, cases, expect, must
from sayback.driver.prompts import filler
from sayback.protocols import sse
from sayback.sources import OPENAI_CHUNK, SSE, report

SUITE = "stream"


def framing_faults(reply: Reply) -> list[str]:
    events = sse.events(reply.body)
    names = {name for event in events for name, _ in event.fields} - {b"data", b"event", b"id", b"retry"}
    faults = [f"a field named {name[:20].decode(errors='replace')!r}, which clients ignore" for name in sorted(names)]
    return faults + ["no blank line after the last event" for event in events if event.fields and not event.complete]


def assert_ends_openly(reply: Reply) -> None:
    """A client must be able to tell how the stream went: by an error that it can read, or by a finish reason."""
    if reply.problem and reply.problem.status in (None, 200) and reply.problem.kind == "error":
        raise Failure(expected="an error status, or an error event", observed=str(reply.problem))
    if not reply.problem and not reply.finish_reason:
        faults = "".join(f"; {fault}" for fault in framing_faults(reply))
        raise Failure(expected="an error or a finish reason", observed=f"a stream with neither{faults}")


@must(SSE, needs=Feature.HTTP, routes=STREAMED)
def test_content_type_is_event_stream(say: Say) -> None:
    """A stream has the content type text/event-stream."""
    assert say("one").content_type.partition(";")[0].strip().lower() == "text/event-stream"


@must(report("localai", "commit/34bc1bda1e3b8a1d6df72fc77c9a65a34e1d17b0"), needs=Feature.HTTP, routes=STREAMED)
def test_events_are_well_framed(say: Say) -> None:
    """A stream holds only comments and the fields that SSE defines, and a blank line closes each event."""
    assert framing_faults(say("one", " two")) == []


@must(OPENAI_CHUNK, needs=Feature.HTTP, routes=STREAMED)
@cases(
    "options",
    {"end-token": {}, "budget": {"max_tokens": 1}, "stop-string": {"stop": ["two"]}, "usage": {"usage": True}},
)
def test_done_is_the_last_event(say: Say, options: dict[str, Any]) -> None:
    """However a stream ends, `data: [DONE]` comes once, as its last event."""
    payloads = [event.data.strip() for event in sse.events(say("one", " two", **options).body) if event.data]
    after = payloads[payloads.index(b"[DONE]") :] if b"[DONE]" in payloads else []
    assert ["[DONE]" if payload == b"[DONE]" else "another event" for payload in after] == ["[DONE]"]


@must(report("llama.cpp", "pull/16109"), needs=Feature.FINISH_REASON, routes=STREAMED)
@cases("cause", {"oversized-prompt": "prompt", "bad-grammar": "grammar"})
def test_error_before_a_stream_reaches_the_client(say: Say, cause: str) -> None:
    """A streamed request that cannot be served gets an error that a client can read, never a silent empty stream."""
    if cause == "grammar":  # an extension of llama.cpp's: a server that ignores it gives an ordinary reply
        say.needs(Feature.HTTP)
        if not (say.has("ignore_eos") or say.supervisor.engine(say.model).process):
            raise NotRun("a bad grammar crashes some servers, so it needs llama.cpp's or one that sayback can restart")
        reply = say.tries("one", grammar="root ::= (")
    else:
        reply = say.tries("one", before=filler(say.vocabulary.spec.context + 600))
    assert_ends_openly(reply)
    if not reply.problem:
        expect(reply, "one")


@must(
    report("EricLBuehler/mistral.rs", "commit/279a8b3aebe2359ccb160ebacc09d3aa53fc956f"),
    needs=Feature.FINISH_REASON,
    routes=STREAMED,
)
def test_error_during_a_stream_reaches_the_client(say: Say) -> None:
    """A stream that runs into an invalid byte halfway ends, with an error event or a finish reason."""
    assert_ends_openly(say.tries("one", b"\xff", " two"))
