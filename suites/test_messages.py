"""Anthropic's Messages API: its objects, its events, its reasons for stopping and its errors."""

from dataclasses import asdict, replace
from typing import Any

from sayback import CHAT, OMIT, Api, Failure, Harm, Route, Say, cases, expect, must, observed, should
from sayback.checks.declaring import covers
from sayback.errors import A_REPLY, PathClosed
from sayback.fuzzing.symptoms import Symptom
from sayback.probes import clients
from sayback.probes.clients import ClientMessage
from sayback.probes.contract import Occasion, expect_always_kept, expect_kept, occasions, played
from sayback.probes.tools import GET
from sayback.protocols.contracts import common, messages
from sayback.protocols.contracts.common import events_in, part
from sayback.protocols.dialects.messages import NEWER
from sayback.sources import ANTHROPIC_CLIENT, MESSAGES, MESSAGES_ERRORS, MESSAGES_STREAM

IN_A_STREAM: dict[str, Any] = {"apis": Api.MESSAGES, "routes": Route.CHAT_STREAM}
each_occasion = cases("occasion", occasions())


@must(MESSAGES, apis=Api.MESSAGES)
@each_occasion
def test_message_has_its_fields(say: Say, occasion: Occasion) -> None:
    """A message has an id, its type, role and model, a list as content, a known stop_reason and both counts."""
    expect_kept(say, occasion, messages.message_fields)


@must(MESSAGES, apis=Api.MESSAGES)
@each_occasion
def test_blocks_have_their_fields(say: Say, occasion: Occasion) -> None:
    """Each block has the keys that its type requires, and each delta is of its block's type."""
    expect_kept(say, occasion, messages.block_fields)


@must(MESSAGES_STREAM, apis=Api.MESSAGES)
def test_events_are_named_by_their_type(say: Say) -> None:
    """A reply has its content type, and each event of a stream is closed and has its `type` as its name."""
    expect_always_kept(say, common.named_events)


@must(MESSAGES_STREAM, **IN_A_STREAM)
@each_occasion
@covers("split", Symptom.PROMPT_COUNT)
def test_stream_opens_and_closes_once(say: Say, occasion: Occasion) -> None:
    """A stream is one message_start, then the blocks, then message_delta, and one message_stop."""
    expect_kept(say, occasion, messages.opening_and_closing)


@must(MESSAGES_STREAM, **IN_A_STREAM)
@each_occasion
def test_blocks_are_numbered_from_zero(say: Say, occasion: Occasion) -> None:
    """Blocks are numbered from 0, and each is started before its deltas and stopped once after them."""
    expect_kept(say, occasion, messages.block_numbers)


@must(MESSAGES_STREAM, **IN_A_STREAM)
@each_occasion
def test_blocks_come_one_at_a_time(say: Say, occasion: Occasion) -> None:
    """Each block is stopped before the next one starts."""
    expect_kept(say, occasion, messages.block_overlap)


@must(ANTHROPIC_CLIENT, apis=Api.MESSAGES, harm=Harm.TEXT)
@each_occasion
def test_anthropic_client_accumulates_the_reply(say: Say, occasion: Occasion) -> None:
    """The anthropic client makes of a reply the text, the reasoning, the calls and the counts that are on the wire."""
    reply = played(say, occasion)
    found, wanted = clients.anthropic_message(reply, say.route), ClientMessage.of(reply)
    if any(not isinstance(arguments, dict) for _, arguments in wanted.calls):  # the client mends a call that was cut
        found = replace(found, calls=wanted.calls)
    assert asdict(found) == asdict(wanted)


@must(MESSAGES, apis=Api.MESSAGES, after="stop/stop_string_ends_the_reply", harm=Harm.SHAPE)
def test_stop_sequence_is_the_reason(say: Say) -> None:
    """The stop_reason is `stop_sequence` when one ends the reply, and `end_turn` when the model does."""
    replies = [say("one", " ST", *rest, stop=["zz", "STOP"]) for rest in (("OP", " two"), ())]
    endings = [
        part(event, "delta") or event
        for reply in replies
        for event in events_in(reply, "message", "message_delta")[-1:]
    ]
    assert [ending.get("stop_reason") for ending in endings] == ["stop_sequence", "end_turn"]


@observed(MESSAGES_STREAM, **IN_A_STREAM)
def test_first_event_counts_the_prompt(say: Say) -> bool:
    """Whether the counts of message_start already add up to the prompt's length."""
    reply = say("one")
    counts = [part(part(event, "message"), "usage") for event in events_in(reply, "message_start")]
    total = sum(n for usage in counts for key, n in usage.items() if key.endswith("input_tokens") and type(n) is int)
    return bool(reply.usage and total == reply.usage.prompt_tokens)


@must(MESSAGES, apis=Api.MESSAGES, routes=CHAT, optional=True, harm=Harm.TEXT)
@cases(
    "thinking",
    {
        "enabled": {"type": "enabled", "budget_tokens": 1024},
        "adaptive": {"type": "adaptive"},
        "disabled": {"type": "disabled"},
    },
)
def test_thinking_setting_loses_no_answer(say: Say, thinking: dict[str, Any]) -> str:
    """With any `thinking`, the answer is kept; unless it is disabled, so is the reasoning, split off or in the text."""
    tokens = (*say.thinking("one", " two"), "Hello")
    choice = say(*tokens, max_tokens=2000, temperature=OMIT, extra={"thinking": thinking}).choice
    forms = {("one two", "Hello"): "split off", ("", say.text(*tokens)): "left in the text"}
    if thinking["type"] == "disabled":
        forms["", "Hello"] = "dropped"
    assert (choice.reasoning, choice.text) in list(forms)
    return forms[choice.reasoning, choice.text]


@must(MESSAGES_ERRORS, apis=Api.MESSAGES, routes=Route.CHAT, harm=Harm.SHAPE)
def test_request_without_messages_gets_a_4xx(say: Say) -> None:
    """A request that has no `messages` gets a 4xx."""
    problem = say.tries("one", extra={"messages": OMIT}).problem
    assert (f"{(problem.status or 0) // 100}xx" if problem else "accepted") == "4xx"


@should(MESSAGES_ERRORS, apis=Api.MESSAGES, routes=Route.CHAT)
@cases(
    "extra",
    {
        "no-max-tokens": {"max_tokens": OMIT},
        "no-turn": {"messages": []},
        "unknown-role": {"messages": [{"role": "narrator", "content": "Hi."}]},
        "unknown-block": {"messages": [{"role": "user", "content": [{"type": "smell"}]}]},
        "block-without-text": {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
        "result-of-no-call": {"messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x"}]}]},
        "tool-without-a-name": {"tools": [{"input_schema": GET["function"]["parameters"]}]},
    },
)
def test_invalid_request_is_no_server_error(say: Say, extra: dict[str, Any]) -> object:
    """A request that the reference forbids is served or gets a 4xx, and no 5xx."""
    return say.refusal(say.tries("one", extra=extra)) or "served"


def expect_let_in(say: Say) -> None:
    __tracebackhide__ = True
    try:
        expect(say("one"), "one")
    except PathClosed:
        raise Failure(expected=A_REPLY, observed="the key is refused", harm=Harm.SERVER_ERROR) from None


@should(MESSAGES, apis=Api.MESSAGES, routes=Route.CHAT)
def test_key_is_taken_in_its_own_header(say: Say) -> None:
    """A server that wants a key takes it as `x-api-key`, which is how older official clients send it."""
    expect_let_in(say.without_key_in("authorization"))


@should(ANTHROPIC_CLIENT, apis=Api.MESSAGES, routes=Route.CHAT, edition=3)
def test_key_is_taken_as_a_bearer_token(say: Say) -> None:
    """A server that wants a key takes it as a bearer token, which is how newer official clients send it."""
    expect_let_in(say.without_key_in("x-api-key"))


@should(ANTHROPIC_CLIENT, apis=Api.MESSAGES, routes=CHAT, edition=3)
def test_newer_version_is_served(say: Say) -> None:
    """A request of the version 2026-10-21, which has no temperature, gets its reply."""
    expect(say.in_version(NEWER)("Hello", " world"), "Hello world", "stop")
