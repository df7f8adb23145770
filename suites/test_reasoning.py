"""Reasoning between <think> tags. An engine may split it off or leave it in the text, but may lose none of it."""

from typing import Any

from sayback import CHAT, Reply, Route, Say, cases, expect, must, observed, spell
from sayback.sources import report

Tokens = tuple[Any, ...]
THINKING = ("<think>", "one", " two", "</think>", "Hello")


def parts(reply: Reply) -> dict[str, str]:
    return {"reasoning": reply.choice.reasoning, "text": reply.text}


@must(report("llama.cpp", "issues/14060"), routes=CHAT)
@cases(
    "tokens, reasoning, answer",
    {
        "whole-tags": (THINKING, "one two", "Hello"),
        "every-byte": (spell("<think>é人</think>😀!"), "é人", "😀!"),
        "tags-in-halves": (("<th", "ink>", "one", "</th", "ink>", "Hello"), "one", "Hello"),
        "less-than": (("<think>", *"a <b </t", "</think>", *"c <d"), "a <b </t", "c <d"),
    },
)
def test_reasoning_and_answer_are_both_kept(say: Say, tokens: Tokens, reasoning: str, answer: str) -> None:
    """Reasoning is split off whole, or left in the text with its tags; the answer is kept either way."""
    inline = {"reasoning": "", "text": f"<think>{reasoning}</think>{answer}"}
    assert parts(say(*tokens)) in ({"reasoning": reasoning, "text": answer}, inline)


@must(report("ollama", "commit/97013a190c84a9385b8953e7fcfa4f5560d4c5f2"), routes=Route.CHAT_STREAM)
def test_streamed_reasoning_equals_whole(say: Say) -> None:
    """A stream splits reasoning from the answer just as the whole reply does."""
    whole = parts(say.on(Route.CHAT)(*THINKING))
    assert parts(say(*THINKING)) == whole


@observed(report("llama.cpp", "issues/27661"), routes=CHAT)
def test_reasoning_is_split_off(say: Say) -> bool:
    """Whether reasoning comes in a field of its own."""
    return bool(say(*THINKING).choice.reasoning)


@must(
    report("localai", "commit/28d7397743abe986b4778c5ebaf2a0eb2e1c1bde"),
    routes=CHAT,
    after="usage/limit_is_exact_every_time",
)
def test_budget_ends_inside_reasoning(say: Say) -> None:
    """When max_tokens runs out inside reasoning, what was said is kept and the finish reason is `length`."""
    reply = say(*THINKING, max_tokens=3)
    assert parts(reply) in ({"reasoning": "one two", "text": ""}, {"reasoning": "", "text": "<think>one two"})
    expect(reply, reply.text, "length")


@must(report("ollama", "commit/2cb0a580f34377c8b014ce20d8fdb370cfc2a12e"), routes=CHAT)
@cases("tokens", {"then-text": ("<th", "e", " two"), "at-the-end": ("<th",)})
def test_text_that_starts_like_the_tag_stays_text(say: Say, tokens: tuple[str, ...]) -> None:
    """A reply that only starts like <think> is all answer."""
    assert parts(say(*tokens)) == {"reasoning": "", "text": "".join(tokens)}
