"""What one request leaves behind for the next. The echo model reads its KV cache, so a stale one is wrong text."""

from dataclasses import replace
from typing import Any

from sayback import (
    DICE,
    OMIT,
    STREAMED,
    WHOLE,
    Failure,
    Feature,
    Reply,
    Request,
    Say,
    Unsupported,
    Usage,
    cases,
    expect,
    must,
    observed,
    should,
    spell,
)
from sayback.driver.prompts import filler
from sayback.script import DELAY
from sayback.sources import HTTP_STATUS, OPENAI_CHAT, report

EXACT_LIMIT = "usage/limit_is_exact_every_time"
ALONE = ("usage/completion_tokens_at_a_stop_string", "utf8/split_characters_arrive_whole")
LETTERS = "abcdefghijklmnopqrstuvwxyz"
PARALLEL = 6


def play(say: Say, prompt: str) -> Reply:
    return say.send(say.asking(prompt, limit=20))


@must(report("llama.cpp", "issues/1585"), routes=WHOLE, sequence=True)
def test_prompt_is_a_prefix_of_the_cached_one(say: Say) -> None:
    """A prompt that is the last one cut short gives its own reply, not one from stale logits."""
    prompt = "xyz" + say.prompt(say.script(*"abcdef"))
    expect(play(say, prompt), "abcdef")
    expect(play(say, prompt[:-1]), "zabcdef")


@must(report("ngxson/wllama", "issues/114"), routes=WHOLE, sequence=True)
def test_prompt_repeats_or_extends_the_cached_one(say: Say) -> None:
    """The same prompt again, one that extends it, and one that goes on from its reply each give their own reply."""
    prompt = say.prompt(say.script(*"ghijkl"))
    for extension, text in (("", "ghijkl"), ("", "ghijkl"), ("gh", "ijkl"), ("xyz", "jkl")):
        expect(play(say, prompt + extension), text)


@must(report("llama-cpp-python", "pull/2108"), routes=WHOLE, sequence=True)
def test_prompt_is_an_edit_of_the_cached_one(say: Say) -> None:
    """After a prompt has one token changed, or text removed from its middle, nothing of the old one is left."""
    for before, text in (("start, middle, ", "mnopqr"), ("start, middle, ", "mnoXqr"), ("start, ", "mnoXqr")):
        expect(say(*text, before=before), text)


@must(report("llama.cpp", "issues/17316"), routes=WHOLE, optional=True, sequence=True)
def test_long_prompts_that_differ_late(say: Say) -> None:
    """Prompts that share their first thousand tokens each give their own reply, if the context holds them."""
    for text in ("stuv", "wxyz"):
        expect(say(*text, before=filler(1030)), text)


@must(report("ikawrakow/ik_llama.cpp", "issues/2451"), routes=WHOLE, sequence=True)
@cases(
    "options",
    {
        "stop": {"stop": ["b"]},
        "ignore-eos": {"ignore_eos": True},
        "logit-bias": {"logit_bias": {"97": -100}},
        "penalty": {"frequency_penalty": 2},
        "max-tokens": {"max_tokens": 2},
        "n": {"n": 2},
        "json-mode": {"response_format": {"type": "json_object"}, "max_tokens": 2},
    },
)
def test_parameter_does_not_stick(say: Say, options: dict[str, Any]) -> None:
    """A parameter of one request has no effect on the next."""
    script = (*"abc", DICE, DICE)
    say.tries(*script, **options)
    expect(say(*script, **{"max_tokens": OMIT} if "max_tokens" in options else {}), "abc<A><A>", "stop")


@must(report("ollama", "pull/6767"), routes=STREAMED, sequence=True)
@cases(
    "tokens, options", {"held-text": (("x", "ST"), {"stop": ["STOP"]}), "part-of-a-character": (("x", b"\xe4\xba"), {})}
)
def test_unsent_text_does_not_reach_the_next_reply(say: Say, tokens: tuple[Any, ...], options: dict[str, Any]) -> None:
    """What one reply held back at its end is not sent at the start of the next."""
    say.tries(*tokens, **options)
    expect(say("OP", "x", **options), "OPx")


def overlapping(say: Say) -> list[tuple[str, Reply]]:
    texts = [(LETTERS[number:] + LETTERS[:number]).upper()[:20] for number in range(PARALLEL)]
    replies = say.together([say.request(*text) for text in texts])
    return list(zip(texts, replies, strict=True))


@must(report("ml-explore/mlx-lm", "issues/965"), needs=Feature.CONCURRENT)
def test_parallel_replies_do_not_mix(say: Say) -> None:
    """Of requests made at once, each gets only its own text, and at least one gets all of it."""
    pairs = overlapping(say)
    for text, reply in pairs:
        if not text.startswith(reply.text):
            raise Failure(f"{text!r} came back as {reply.text!r}", expected="its own text", observed="other text")
    assert any(reply.text == text for text, reply in pairs), "no request got its whole reply"


@should(report("llama-cpp-python", "issues/867"), needs=Feature.CONCURRENT, routes=STREAMED)
def test_parallel_replies_are_all_whole(say: Say) -> None:
    """Requests made at once are all served in full: none is cut short or turned away for another."""
    pairs = [pair for _ in range(2) for pair in overlapping(say)]
    if cut := sum(reply.text != text or bool(reply.problem) for text, reply in pairs):
        failure = Failure(expected="whole replies", observed="some are not")
        failure.rate, failure.reply = f"{cut} of {len(pairs)}", next(r for t, r in pairs if r.text != t or r.problem)
        raise failure


@must(
    report("llama-cpp-python", "commit/296304b60bb83689659883c9cc24f4c074dd88ff"), needs=Feature.CONCURRENT, after=ALONE
)
def test_parallel_requests_keep_their_own_state(say: Say) -> None:
    """Of requests made at once, each has its own stop string, unfinished character and counts."""
    script, places = (*spell("é人😀" * 2), *LETTERS[:PARALLEL]), range(PARALLEL)
    requests = [say.request(*script, before=filler(place), stop=[LETTERS[place]], usage=True) for place in places]
    counts = set()
    for place, reply in enumerate(say.together(requests)):
        if reply.problem or (reply.states_finish and not reply.finish_reason):
            continue  # whether all are served in full is another check's business
        if reply.text != "é人😀" * 2 + LETTERS[:place]:
            raise Failure(f"request {place} gave {reply.text!r}", expected="its own text", observed="other text")
        usage = reply.usage or Usage()
        counts.add(((usage.prompt_tokens or 0) - place, (usage.completion_tokens or 0) - place))
    if len(counts) > 1:
        raise Failure(expected="counts that grow by one from each request to the next", observed="other counts")


@must(report("llama.cpp", "issues/11720"), needs=Feature.HANG_UP, routes=STREAMED, sequence=True)
def test_next_request_is_served_after_a_client_leaves(say: Say) -> None:
    """After clients leave in the middle of their streams, the next request gets its own whole reply."""
    # A server with llama.cpp's extensions has four slots to leak. Elsewhere one client is enough, and each further one
    # would only make a rare deadlock show in some runs and not in others.
    for _ in range(5 if say.has("ignore_eos") else 1):
        say.send(replace(say.asking(filler(300), max_tokens=100), hang_up_after=3))
    expect(say("one", " two"), "one two", "stop")


@must(OPENAI_CHAT, routes=STREAMED, after=EXACT_LIMIT)
def test_reply_longer_than_the_models_delay(say: Say) -> None:
    """A long reply stays right when the model reaches its own earlier output in the cache."""
    prompt = LETTERS + filler(DELAY - say.suffix - len(LETTERS))
    expected = prompt + say.tail() + LETTERS
    expect(say.send(say.asking(prompt, max_tokens=DELAY + len(LETTERS))), expected, "length")


def oversized(say: Say) -> Reply:
    return say.tries("one", " two", before=filler(say.vocabulary.spec.context + 600))


@must(report("llama.cpp", "pull/16486"), routes=WHOLE, sequence=True)
def test_oversized_prompt_is_refused_or_answered(say: Say) -> None:
    """A prompt beyond the context is refused, or cut so that its end is answered, and the next request is served."""
    reply = oversized(say)
    if not (reply.problem and reply.problem.kind == "refusal"):
        expect(say.accepted(reply), "one two")
    expect(say("one"), "one")


@observed(report("ollama", "issues/3839"), routes=WHOLE)
def test_oversized_prompt_status(say: Say) -> object:
    """Whether a prompt beyond the context is answered, or refused and with what status."""
    problem = oversized(say).problem
    return (problem.status or "refused") if problem else "answered"


@must(report("ollama", "commit/66b253923891d41a31d28531e9db5efccf53e1d0"), routes=STREAMED)
def test_reply_that_fills_the_context(say: Say) -> None:
    """A reply that fills the context is right as far as it goes: to its end, to `length`, or to an error."""
    text = LETTERS * 3
    reply = say.tries(*text, before=filler(say.vocabulary.spec.context - DELAY - 40), max_tokens=len(text) + 8)
    if reply.problem and reply.problem.kind == "refusal":
        assert reply.text == text[: len(reply.text)]
    elif len(say.accepted(reply).text) < len(text):
        expect(reply, text[: max(len(reply.text), 1)], "length")
    else:
        expect(reply, text, "stop")


@should(HTTP_STATUS, needs=Feature.HTTP, routes=WHOLE, sequence=True)
@cases("body", {"not-json": b'{"model": "echo", "prompt": ', "empty": b"", "array": b"[1, 2]", "wrong-types": None})
def test_malformed_request_gets_a_4xx(say: Say, body: bytes | None) -> None:
    """A malformed request gets a 4xx with an error object, and the next request is served."""
    problem = say.attempt(Request(say.route, {"messages": 5, "prompt": {"a": True}, "max_tokens": 4}, body)).problem
    assert (f"{problem.kind} {(problem.status or 0) // 100}xx" if problem else "accepted") == "refusal 4xx"
    expect(say("one"), "one")


@should(OPENAI_CHAT, needs=Feature.OPENAI)
@cases(
    "options",
    {
        "null": dict.fromkeys(("n", "seed", "top_p", "presence_penalty", "logit_bias", "logprobs", "stream_options")),
        "default": {"n": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0, "logit_bias": {}, "user": "u"},
    },
)
def test_neutral_parameters_change_nothing(say: Say, options: dict[str, Any]) -> None:
    """Optional parameters that are null or at their defaults, as many clients send them, change nothing."""
    reply = say.tries("one", DICE, DICE, **options)
    if reply.problem and reply.problem.kind == "refusal" and 400 <= (reply.problem.status or 0) < 500:
        raise Unsupported(f"refused: {reply.problem}")
    expect(say.accepted(reply), "one<A><A>", "stop")
