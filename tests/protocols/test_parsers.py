"""Properties of the parsers that read what a target sends."""

import contextlib
import json
import subprocess
from itertools import pairwise

import pytest
from hypothesis import given, settings, strategies

from sayback import Route
from sayback.protocols import sse
from sayback.protocols.address import Address
from sayback.protocols.json_values import Malformed, parse
from sayback.protocols.openai_objects import error_message, read_chunk
from sayback.script import bytes_of, text_of

STREAMS = strategies.lists(
    strategies.sampled_from(
        [b"data: a", b"data:", b": c", b"\n", b"\r", b"\r\n", b"\xff", b"\xef\xbb\xbf", b"error: x"]
    )
).map(b"".join)
KEYS = strategies.sampled_from([
    "choices", "delta", "message", "content", "text", "index", "finish_reason", "role", "tool_calls", "function",
    "name", "arguments", "logprobs", "tokens", "token_logprobs", "top_logprobs", "bytes", "logprob", "token", "usage",
    "prompt_tokens", "prompt_tokens_details", "data", "embedding", "error",
])  # fmt: skip
VALUES = strategies.recursive(
    strategies.sampled_from([None, True, 0, 300, -1.5, 10**400, "", "x", "\ud800", "AAAA"]),
    lambda inner: strategies.lists(inner, max_size=2) | strategies.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@given(STREAMS, strategies.lists(strategies.integers(0, 60)))
def test_events_do_not_depend_on_how_the_bytes_arrive(body, cuts):
    places = [0, *sorted(cuts), len(body) + 60]
    decoder = sse.Decoder()
    events = [event for start, end in pairwise(places) for event in decoder.decode(body[start:end])]
    assert events + decoder.flush() == sse.events(body)


@given(
    strategies.lists(strategies.binary().map(lambda data: data.replace(b"\r", b""))),
    strategies.sampled_from([b"\n", b"\r", b"\r\n"]),
)
def test_any_data_survives_framing(payloads, end):
    body = b"".join(b"".join(b"data: " + line + end for line in data.split(b"\n")) + end for data in payloads)
    assert [(event.data, event.complete) for event in sse.events(body)] == [(data, True) for data in payloads]


def test_framing_is_not_mended():
    comment, unknown, unclosed = sse.events(b": ping\n\nerror: {}\n\ndata:a\xe2\x80\xa8b\n")
    assert (comment.fields, unknown.data, unknown.fields) == ([], None, [(b"error", b"{}")])
    assert (unclosed.data, unclosed.complete) == (b"a\xe2\x80\xa8b", False)


@settings(max_examples=400)
@given(VALUES, strategies.sampled_from(Route), strategies.sampled_from(["choices", "data", "usage", "error"]))
def test_any_json_is_read_or_called_malformed(value, route, key):
    raw = json.dumps({key: value if key in ("usage", "error") else [value]}).encode()
    with contextlib.suppress(Malformed):
        assert isinstance(error_message(parse(raw)), str | None)
        assert read_chunk(raw, parse(raw), route).raw == raw


@pytest.mark.parametrize(
    "raw", [b"", b"[]", b'{"a": NaN}', b'{"a":' * 40 + b"1" + b"}" * 40, b"[" * 10**5, b"1" * 5000]
)
def test_unreadable_json_is_malformed(raw):
    with pytest.raises(Malformed):
        parse(raw)


@given(strategies.binary())
def test_bytes_survive_being_text(data):
    assert bytes_of(text_of(data)) == data


@pytest.mark.slow
@settings(max_examples=25)
@given(
    strategies.lists(strategies.sampled_from([b"'", b"$(x)", b"`", b"\\", b"%s", b"\n", b"\0", b"\xff", b"@", b"-"]))
)
def test_curl_command_sends_exactly_the_body(parts):
    body = b"".join(parts)
    curl = 'curl() { while [ "$1" != -d ] && [ "$1" != --data-binary ]; do shift; done; '
    curl += 'if [ "$2" = @- ]; then cat; else printf %s "$2"; fi; }; '
    command = Address("http://127.0.0.1:1/v1").curl("/completions", body)
    assert subprocess.run(["sh", "-c", curl + command], capture_output=True, check=True).stdout == body
