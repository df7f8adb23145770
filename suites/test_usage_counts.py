"""Token counts. Every token of the prompt and the reply is known, so every count has one right value."""

import secrets
from typing import Any

from sayback import (
    CHAT,
    END,
    STREAMED,
    Chunk,
    Failure,
    Feature,
    Harm,
    Marker,
    Reply,
    Route,
    Say,
    Unsupported,
    Usage,
    cases,
    expect_effect,
    must,
    observed,
    spell,
)
from sayback.checks.declaring import covers
from sayback.fuzzing.symptoms import ENDING, Symptom
from sayback.models.prompts import filler
from sayback.probes.say import two_choices
from sayback.sources import OPENAI_CHUNK, OPENAI_OBJECT, openai, report

SUITE = "usage"
REPORTED = "usage/counts_are_reported"
EXACT_LIMIT = "usage/limit_is_exact_every_time"
AS_SENT = "prompt/prompt_is_what_was_sent"
CHOICES = "usage/n_gives_that_many_choices"
SPLIT = "utf8/split_characters_arrive_whole"
STOPS = "stop/stop_string_ends_the_reply"
ONE_FINISH = "stream/exactly_one_finish_reason_and_nothing_after_it"
ENDINGS: dict[str, dict[str, Any]] = {"end-token": {}, "budget": {"max_tokens": 2}, "stop-string": {"stop": ["STOP"]}}


def counts(reply: Reply) -> Usage:
    if reply.usage is None:
        raise Failure(expected="usage", observed=None)
    return reply.usage


def assert_prompt_counted(say: Say, **options: Any) -> None:
    request = say.request("one", usage=True, **options)
    expected = say.prompt_tokens(request)
    assert counts(say.send(request, say.script("one"))).prompt_tokens == expected


def needs_sums(say: Say) -> None:
    if say.has(Feature.USAGE_BY_CHOICE):
        raise Unsupported("this API counts each choice by itself")


@must(report("localai", "issues/1920"), harm=Harm.SHAPE, script_free=True)
def test_counts_are_reported(say: Say) -> None:
    """A reply states its prompt and completion tokens, and so does a stream with include_usage."""
    usage = say("one", " two", usage=True).usage
    found = {name: getattr(usage, name, None) for name in ("prompt_tokens", "completion_tokens")}
    if missing := {name: count for name, count in found.items() if not count}:
        harm = Harm.IGNORED if say.route.streamed and not usage else None
        raise Failure(expected=dict.fromkeys(missing, "a count above 0"), observed=missing, harm=harm)


@must(OPENAI_OBJECT, after=(REPORTED, AS_SENT))
@cases("before", {"short": "", "long": filler(700), "non-ascii": "ñ語🎉 " * 5})
def test_prompt_tokens_are_exact(say: Say, before: str) -> None:
    """prompt_tokens is the length of the prompt that the model saw, with its template and BOS."""
    assert_prompt_counted(say, before=before)


@must(OPENAI_OBJECT, routes=CHAT, after=(REPORTED, AS_SENT))
def test_prompt_tokens_cover_every_message(say: Say) -> None:
    """prompt_tokens counts the system message and the earlier turns too."""
    turns = {"system": "Be brief.", "user": "First?", "assistant": "Yes."}
    assert_prompt_counted(say, history=[{"role": role, "content": text} for role, text in turns.items()])


@must(report("ollama", "pull/16428"), after=REPORTED, sequence=True)
@covers("cached", Symptom.PROMPT_COUNT, Symptom.CACHED_COUNT)
def test_cached_prompt_is_counted_in_full(say: Say) -> None:
    """A prompt that the engine has just seen counts the same as a new one of its length."""
    say("one", before="a" + say.padding(300), usage=True)
    new = counts(say("one", before="b" + say.padding(300), usage=True))
    again = counts(say("one", before="b" + say.padding(300), usage=True))
    assert again.prompt_tokens == new.prompt_tokens
    assert 0 <= (again.cached_tokens or 0) <= (again.prompt_tokens or 0), "cached_tokens is part of prompt_tokens"


@must(OPENAI_OBJECT, routes=(Route.COMPLETION, Route.CHAT_STREAM), after=REPORTED, harm=Harm.SHAPE, edition=2)
def test_new_prompt_is_not_counted_as_cached(say: Say) -> None:
    """Where usage gives `cached_tokens`, it counts none of a text that the engine has never seen."""
    unseen = secrets.token_hex(8)
    usage = counts(say("one", before=unseen, usage=True))
    if usage.cached_tokens is None:
        raise Unsupported("the target does not count cached tokens")
    if not 0 <= usage.cached_tokens <= (usage.prompt_tokens or 0) - say.reach:
        raise Failure(expected="at most the tokens before the script", observed="more, or fewer than none")


@must(OPENAI_OBJECT, routes=Route.COMPLETION, after=(REPORTED, "prompt/list_of_prompts"), edition=2)
def test_list_of_prompts_counts_them_all(say: Say) -> None:
    """The counts for a list of prompts are the sums over its prompts."""
    needs_sums(say)
    one = counts(say("one", usage=True))
    both = counts(say.send(say.asking("", prompt=[say.prompt(say.script(word)) for word in ("one", "x")], usage=True)))
    doubled = {"prompt_tokens": 2 * (one.prompt_tokens or 0), "completion_tokens": 2 * (one.completion_tokens or 0)}
    assert {"prompt_tokens": both.prompt_tokens, "completion_tokens": both.completion_tokens} == doubled


@must(OPENAI_OBJECT, after=REPORTED)
@cases("options", ENDINGS)
@covers("budget", Symptom.PROMPT_COUNT)
@covers("stop", Symptom.PROMPT_COUNT)
def test_prompt_tokens_do_not_depend_on_the_ending(say: Say, options: dict[str, Any]) -> None:
    """Prompts of one length count the same, however the reply ends."""
    expected = counts(say("x", usage=True)).prompt_tokens
    assert counts(say("one", " two", "STOP", usage=True, **options)).prompt_tokens == expected


@observed(OPENAI_OBJECT, after=REPORTED)
def test_end_token_is_counted(say: Say) -> bool:
    """Whether completion_tokens includes the end token."""
    return counts(say("one", " two", usage=True)).completion_tokens == 3


@must(report("vllm", "issues/8625"), after=REPORTED)
@cases(
    "tokens",
    {
        "nothing": (),
        "words": ("Hello", " world", "!"),
        "split-characters": spell("é人😀"),
        "text-that-tokenizes-otherwise": ("a", "a", "aab", "one", *"one"),
        "white-space": ("x", " ", "\n", "  ", "y"),
        "reasoning": (Marker.THINK, "one", " two", Marker.THINK_END, "Hello"),
        "long": tuple(filler(140)),
    },
)
@covers("", Symptom.COUNT)
@covers("split", Symptom.COUNT)
def test_completion_tokens_at_the_end_token(say: Say, tokens: tuple[Any, ...]) -> None:
    """completion_tokens is the number of tokens sampled, always with the end token or always without it."""
    one = counts(say("x", usage=True)).completion_tokens
    assert one in (1, 2), "the count for a reply of one token"
    assert counts(say(*tokens, END, usage=True)).completion_tokens == len(tokens) + (one == 2)


@must(OPENAI_OBJECT, after=(REPORTED, EXACT_LIMIT))
@cases("limit", {"one": 1, "three": 3})
@covers("budget", Symptom.COUNT)
@covers("budget split", *Symptom)
def test_completion_tokens_at_the_budget(say: Say, limit: int) -> None:
    """A reply that max_tokens ends counts exactly that many tokens."""
    assert counts(say("Hello", " world", *"abc", max_tokens=limit, usage=True)).completion_tokens == limit


@must(OPENAI_OBJECT, after=(REPORTED, STOPS))
@covers("stop", Symptom.COUNT)
def test_completion_tokens_at_a_stop_string(say: Say) -> None:
    """A reply that a stop string ends counts the tokens sampled (4), or just those shown (2)."""
    assert counts(say("one", " two", "ST", "OP", *"abc", stop=["STOP"], usage=True)).completion_tokens in (4, 2)


@observed(OPENAI_OBJECT, after=REPORTED)
def test_stop_string_is_counted(say: Say) -> bool:
    """Whether completion_tokens includes the tokens of the stop string."""
    return counts(say("one", " two", "ST", "OP", stop=["STOP"], usage=True)).completion_tokens == 4


@must(OPENAI_OBJECT, needs=Feature.OPENAI, after=REPORTED, script_free=("budget",))
@cases("options", ENDINGS)
def test_total_is_the_sum(say: Say, options: dict[str, Any]) -> None:
    """total_tokens is prompt_tokens plus completion_tokens."""
    usage = counts(say("one", " two", "STOP", usage=True, **options))
    assert usage.total_tokens == (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)


@must(report("vllm", "issues/8625"), routes=STREAMED, after=REPORTED)
@cases("options", ENDINGS)
def test_streamed_counts_equal_whole(say: Say, options: dict[str, Any]) -> None:
    """A stream reports the same counts as the same request unstreamed."""
    whole, streamed = (counts(s("one", " two", "STOP", usage=True, **options)) for s in (say.on(say.route.whole), say))
    assert (streamed.prompt_tokens, streamed.completion_tokens) == (whole.prompt_tokens, whole.completion_tokens)


@must(openai("stream_options.include_usage"), needs=Feature.OPENAI, routes=STREAMED, after=REPORTED, script_free=True)
def test_usage_comes_in_a_last_chunk_of_its_own(say: Say) -> None:
    """With include_usage, only the last chunk has usage, and its `choices` is an empty list."""
    *earlier, last = say("one", " two", usage=True).chunks or [Chunk(b"")]
    where = {
        "earlier chunks with usage": sum(bool(chunk.usage) for chunk in earlier),
        "last has usage": bool(last.usage),
    }
    where["last has choices: []"] = last.json.get("choices") == []
    assert where == {"earlier chunks with usage": 0, "last has usage": True, "last has choices: []": True}


@must(OPENAI_CHUNK, needs=Feature.OPENAI, routes=STREAMED, after=REPORTED, harm=Harm.SHAPE)
def test_usage_chunk_belongs_to_the_reply(say: Say) -> None:
    """The chunk with the usage has the same `id`, `object` and `model` as the one before it."""
    last_two = say("one", " two", usage=True).chunks[-2:]
    differing = [key for key in ("id", "object", "model") if len({str(chunk.json.get(key)) for chunk in last_two}) > 1]
    assert differing == [], "keys that differ"


@must(openai("stream_options.include_usage"), needs=Feature.OPENAI, routes=STREAMED, after=(REPORTED, EXACT_LIMIT))
@cases("options", ENDINGS)
@covers("usage", *ENDING)
def test_asking_for_usage_changes_nothing_else(say: Say, options: dict[str, Any]) -> None:
    """With include_usage a stream has the same text and finish reasons as without."""
    plain, counted = (say("one", " two", "STOP", usage=usage, **options) for usage in (False, True))
    reasons = [[delta.finish_reason for delta in reply.deltas if delta.finish_reason] for reply in (plain, counted)]
    assert (counted.text, reasons[1]) == (plain.text, reasons[0])


@observed(openai("stream_options.include_usage"), needs=Feature.OPENAI, routes=STREAMED, script_free=True)
def test_usage_is_sent_unasked(say: Say) -> bool:
    """Whether a stream carries usage without include_usage."""
    return say("one").usage is not None


@must(openai("n"), optional=True)
@covers("n", *ENDING, Symptom.CHOICES)
def test_n_gives_that_many_choices(say: Say) -> None:
    """With n=2 there are two whole choices, with the indexes 0 and 1."""
    choices = say("Hello", " world", **two_choices(say)).choices
    found = {index: (choice.text, choice.finish_reason) for index, choice in choices.items()}
    whole = ("Hello world", "stop")
    expect_effect(found, {0: whole, 1: whole}, without={0: whole})


@must(openai("n"), optional=True, after=(REPORTED, CHOICES))
@covers("n", Symptom.COUNT, Symptom.PROMPT_COUNT)
def test_n_counts_the_prompt_once_and_every_choice(say: Say) -> None:
    """With n=2, prompt_tokens stays the same and completion_tokens doubles."""
    needs_sums(say)
    one, two = (counts(say("Hello", " world", usage=True, **options)) for options in ({}, two_choices(say)))
    assert (two.prompt_tokens, two.completion_tokens) == (one.prompt_tokens, 2 * (one.completion_tokens or 0))
    if one.total_tokens:
        assert two.total_tokens == one.total_tokens + (one.completion_tokens or 0), "total_tokens"


@must(openai("n"), after=(CHOICES, EXACT_LIMIT, STOPS, SPLIT), optional=True)
@cases("options, finish", {"budget": ({"max_tokens": 5}, "length"), "stop-string": ({"stop": ["STOP"]}, "stop")})
@covers("n stop", *ENDING)
@covers("budget n", *ENDING)
@covers("n split", *ENDING)
def test_each_choice_ends_by_itself(say: Say, options: dict[str, Any], finish: str) -> None:
    """With n=2 each choice has its own budget, its own watch for stop strings and its own unfinished character."""
    choices = say.insisting("one", *spell("😀"), "STOP", " two", **two_choices(say), **options).choices
    assert [(choice.text, choice.finish_reason) for choice in choices.values()] == [("one😀", finish)] * 2


@must(
    OPENAI_CHUNK,
    routes=STREAMED,
    after=(CHOICES, ONE_FINISH),
    needs=Feature.FINISH_REASON,
    harm=Harm.SHAPE,
    optional=True,
)
@covers("n", *ENDING, Symptom.CHOICES)
def test_each_streamed_choice_finishes_once(say: Say) -> None:
    """With n=2 each choice has one finish reason, in its last chunk."""
    deltas = say("one", " two", **two_choices(say)).deltas
    for index in (0, 1):
        *earlier, last = [delta.finish_reason for delta in deltas if delta.index == index] or [None]
        assert {"earlier": list(filter(None, earlier)), "last": last} == {"earlier": [], "last": "stop"}
