"""Reasoning. An engine may split it off or leave it in the text with its tags, but may lose none of it."""

from typing import Any

from sayback import (
    CHAT,
    Cut,
    Failure,
    Harm,
    Marker,
    Reply,
    Route,
    Say,
    Unsupported,
    cases,
    expect,
    expect_effect,
    must,
    observed,
    should,
    spell,
)
from sayback.checks.declaring import covers
from sayback.fuzzing.symptoms import ENDING, Symptom
from sayback.script import Script
from sayback.sources import LLAMA_SERVER, OPENAI_OBJECT, openai, report

Tokens = tuple[Any, ...]


def thinks_and_answers(say: Say) -> Script:
    return (*say.thinking("one", " two"), b"Hello")


def parts(reply: Reply) -> dict[str, str]:
    return {"reasoning": reply.choice.reasoning, "text": reply.text}


def form_of(reply: Reply) -> str:
    return "split off" if reply.choice.reasoning else "left in the text"


@must(report("llama.cpp", "issues/14060"), routes=CHAT, harm=Harm.TEXT)
@cases(
    "thoughts, answer, cut",
    {
        "whole-tags": (("one", " two"), ("Hello",), Cut.NOWHERE),
        "every-byte": (spell("é人"), spell("😀!"), Cut.EVERY_BYTE),
        "tags-in-halves": (("one",), ("Hello",), Cut.IN_HALVES),
        "less-than": (spell("a <b </t"), spell("c <d"), Cut.NOWHERE),
    },
)
@covers("reasoning", *ENDING)
def test_reasoning_and_answer_are_both_kept(say: Say, thoughts: Tokens, answer: Tokens, cut: Cut) -> str:
    """Reasoning is split off whole, or left in the text with its tags; the answer is kept either way."""
    tokens = (*say.thinking(*thoughts, cut=cut), *answer)
    split = {"reasoning": say.text(*thoughts), "text": say.text(*answer)}
    reply = say(*tokens)
    assert parts(reply) in (split, {"reasoning": "", "text": say.text(*tokens)})
    return form_of(reply)


@should(
    report("ollama", "commit/97013a190c84a9385b8953e7fcfa4f5560d4c5f2"),
    routes=Route.CHAT_STREAM,
    harm=Harm.SHAPE,
)
@covers("reasoning", *ENDING)
def test_streamed_reasoning_equals_whole(say: Say) -> None:
    """A stream splits reasoning from the answer just as the whole reply does."""
    whole = parts(say.on(Route.CHAT)(*thinks_and_answers(say)))
    assert parts(say(*thinks_and_answers(say))) == whole


@observed(report("llama.cpp", "issues/27661"), routes=CHAT)
def test_reasoning_is_split_off(say: Say) -> bool:
    """Whether reasoning comes in a field of its own."""
    return bool(say(*thinks_and_answers(say)).choice.reasoning)


@must(
    report("localai", "commit/28d7397743abe986b4778c5ebaf2a0eb2e1c1bde"),
    routes=CHAT,
    after="usage/limit_is_exact_every_time",
)
@covers("budget reasoning", *ENDING)
def test_budget_ends_inside_reasoning(say: Say) -> str:
    """When max_tokens runs out inside reasoning, what was said is kept and the finish reason is `length`."""
    unclosed = say.thinking("one", " two")[:-1]
    reply = say(*thinks_and_answers(say), max_tokens=len(unclosed))
    allowed = ({"reasoning": "one two", "text": ""}, {"reasoning": "", "text": say.text(*unclosed)})
    if parts(reply) not in allowed:
        raise Failure(expected={"one of": allowed}, observed=parts(reply), harm=Harm.TEXT)
    expect(reply, reply.text, "length")
    return form_of(reply)


@must(report("ollama", "commit/2cb0a580f34377c8b014ce20d8fdb370cfc2a12e"), routes=CHAT, harm=Harm.TEXT)
@cases("tokens", {"then-text": (Marker.THINK_PREFIX, "e", " two"), "at-the-end": (Marker.THINK_PREFIX,)})
def test_text_that_starts_like_the_tag_stays_text(say: Say, tokens: Tokens) -> None:
    """A reply that only starts like the tag that opens reasoning is all answer."""
    assert parts(say(*tokens)) == {"reasoning": "", "text": say.text(*tokens)}


@should(
    LLAMA_SERVER,
    routes=Route.CHAT,
    optional=True,
    after="prompt/prompt_is_what_was_sent",
    edition=2,
    needs="tools",  # a protocol without them has only a role and a text for each message
)
def test_earlier_reasoning_reaches_the_model(say: Say) -> None:
    """Reasoning that the engine split off can be sent back with its message, and the template renders it."""
    if not say(*thinks_and_answers(say)).choice.reasoning:
        raise Unsupported("the target leaves reasoning in the text")
    # Engines know the field by one name or the other.
    earlier = {"role": "assistant", "content": "Yes.", "reasoning_content": "Hmm.", "reasoning": "Hmm."}
    heard = say.reads_back.turns([earlier]).heard
    found = {"reasoning": heard.count("Hmm."), "answer": heard.count("Yes.")}
    expect_effect(found, {"reasoning": 1, "answer": 1}, without={"reasoning": 0, "answer": 1})


@should(openai("reasoning_effort"), routes=Route.CHAT, models="echo-no-tools", optional=True, edition=2)
def test_effort_reaches_the_model(say: Say) -> None:
    """Where the template renders `reasoning_effort`, the model sees the level that was asked for."""
    heard = say.reads_back.turns([{"role": "assistant", "content": "Yes."}], reasoning_effort="low").heard
    if "effort=low" not in heard:
        raise Failure(expected="effort=low in the prompt", observed=heard, harm=Harm.IGNORED)


@must(openai("reasoning_effort"), routes=CHAT, optional=True, edition=2)
def test_effort_leaves_the_answer_whole(say: Say) -> None:
    """A request with `reasoning_effort` is refused, or gets the model's answer."""
    expect(say("Hello", " world", reasoning_effort="high"), "Hello world", "stop")


@must(OPENAI_OBJECT, routes=CHAT, after="usage/counts_are_reported", harm=Harm.SHAPE, edition=2)
@covers("reasoning", Symptom.REASONING_COUNT)
def test_reasoning_tokens_are_counted(say: Say) -> int:
    """Where usage gives `reasoning_tokens`, it counts the reasoning that was split off, with or without its tags."""
    thinking = say.thinking(*"abcde")
    reply = say(*thinking, *"fghij", usage=True)
    counted = reply.usage.reasoning_tokens if reply.usage else None
    if counted is None:
        raise Unsupported("the target does not count reasoning tokens")
    allowed = list(range(5, len(thinking) + 1))
    assert counted in (allowed if reply.choice.reasoning else [0, *allowed])
    return counted
