"""What one request leaves behind for the next. The echo model reads its KV cache, so a stale one is wrong text."""

from dataclasses import replace
from typing import Any

from sayback import (
    DICE,
    OMIT,
    STREAMED,
    WHOLE,
    Api,
    Failure,
    Feature,
    Harm,
    Reply,
    Route,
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
from sayback.checks.declaring import covers, since
from sayback.errors import A_REPLY
from sayback.fuzzing.symptoms import ENDING
from sayback.sources import OPENAI_CHAT, report

EXACT_LIMIT = "usage/limit_is_exact_every_time"
ALONE = ("usage/completion_tokens_at_a_stop_string", "utf8/split_characters_arrive_whole")
OVERSIZED = "state/oversized_prompt_is_refused_or_answered"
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
@covers("cached", *ENDING)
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
        expect(say(*text, before=say.padding(1030)), text)


@must(report("ikawrakow/ik_llama.cpp", "issues/2451"), routes=WHOLE, sequence=True, revision=2, edition=2)
@cases(
    "options",
    {
        "stop": {"stop": ["b"]},
        "ignore-eos": {"ignore_eos": True},
        "logit-bias": {"logit_bias": {"a": -100}},
        "penalty": {"frequency_penalty": 2},
        "max-tokens": {"max_tokens": 2},
        "n": {"n": 2, "temperature": 0.5},
        "json-mode": {"response_format": {"type": "json_object"}, "max_tokens": 2, "before": "Answer in JSON. "},
    },
)
def test_parameter_does_not_stick(say: Say, options: dict[str, Any]) -> None:
    """A parameter of one request has no effect on the next."""
    script = (*"abc", DICE, DICE)
    if "logit_bias" in options:
        options = {"logit_bias": {str(say.id_of(token)): bias for token, bias in options["logit_bias"].items()}}
    first = say.tries(*script, **options)
    unlimited = {"max_tokens": OMIT} if "max_tokens" in options else {}
    expect(say(*script, **unlimited), "abc<A><A>", "stop")
    if first.problem and first.problem.is_refusal:  # the parameter was never in force, so nothing has been shown
        raise Unsupported(f"refused: {first.problem}")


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


@must(report("ml-explore/mlx-lm", "issues/965"), needs=Feature.CONCURRENT, harm=Harm.TEXT)
def test_parallel_replies_do_not_mix(say: Say) -> None:
    """Of requests made at once, each gets only its own text, and at least one gets all of it."""
    pairs = overlapping(say)
    for text, reply in pairs:
        if not text.startswith(reply.text):
            raise Failure(f"{text!r} came back as {reply.text!r}", expected="its own text", observed="other text")
    assert any(reply.text == text for text, reply in pairs), "no request got its whole reply"


@should(report("llama-cpp-python", "issues/867"), needs=Feature.CONCURRENT, routes=(*STREAMED, Route.COMPLETION))
@since(2, "completion")
def test_parallel_replies_are_all_whole(say: Say) -> None:
    """Requests made at once are all served in full: none is cut short or turned away for another."""
    pairs = [pair for _ in range(2) for pair in overlapping(say)]
    if cut := sum(reply.text != text or bool(reply.problem) for text, reply in pairs):
        failure = Failure(expected="whole replies", observed="some are not")
        failure.rate, failure.reply = f"{cut} of {len(pairs)}", next(r for t, r in pairs if r.text != t or r.problem)
        raise failure


@must(
    report("llama-cpp-python", "commit/296304b60bb83689659883c9cc24f4c074dd88ff"),
    needs=Feature.CONCURRENT,
    after=ALONE,
    revision=2,
    edition=2,
)
def test_parallel_requests_keep_their_own_state(say: Say) -> None:
    """Of requests made at once, each has its own stop string, unfinished character and counts."""
    script, places = (*spell("é人😀" * 2), *LETTERS[:PARALLEL]), range(PARALLEL)
    requests = [say.request(*script, before=say.padding(place), stop=[LETTERS[place]], usage=True) for place in places]
    counts: set[tuple[int | None, int]] = set()
    for place, reply in enumerate(say.together(requests)):
        if reply.problem or (reply.states_finish and not reply.finish_reason):
            continue  # whether all are served in full is another check's business
        if reply.text != "é人😀" * 2 + LETTERS[:place]:
            raise Failure(f"request {place} gave {reply.text!r}", expected="its own text", observed="other text")
        usage = reply.usage or Usage()
        if usage.prompt_tokens is None and say.api is Api.MESSAGES:  # it is in message_start, which a check asks for
            counts.add((None, (usage.completion_tokens or 0) - place))
            continue
        counts.add(((usage.prompt_tokens or 0) - place, (usage.completion_tokens or 0) - place))
    if not counts:
        raise Failure(expected=A_REPLY, observed="none of the requests was served in full")
    if len(counts) > 1:
        expected = "counts that grow by one from each request to the next"
        raise Failure(expected=expected, observed="other counts", harm=Harm.SHAPE)


@must(report("llama.cpp", "issues/11720"), needs=Feature.HANG_UP, routes=STREAMED, sequence=True, hazardous=True)
def test_next_request_is_served_after_a_client_leaves(say: Say) -> None:
    """After clients leave in the middle of their streams, the next request gets its own whole reply."""
    # A server with llama.cpp's extensions has four slots to leak. Elsewhere one client is enough, and each further one
    # would only make a rare deadlock show in some runs and not in others.
    for _ in range(5 if say.has("ignore_eos") else 1):
        say.send(replace(say.asking(say.padding(300), max_tokens=100), hang_up_after=3))
    expect(say("one", " two"), "one two", "stop")


@must(OPENAI_CHAT, routes=STREAMED, after=EXACT_LIMIT)
def test_reply_longer_than_the_models_delay(say: Say) -> None:
    """A long reply stays right when the model reaches its own earlier output in the cache."""
    prompt = say.padded(LETTERS)
    expected = prompt + say.tail() + LETTERS
    expect(say.send(say.asking(prompt, max_tokens=say.reach + len(LETTERS))), expected, "length")


def oversized(say: Say) -> Reply:
    return say.tries("one", " two", before=say.oversized)


@must(report("llama.cpp", "pull/16486"), routes=WHOLE, sequence=True, revision=2, edition=2)
def test_oversized_prompt_is_refused_or_answered(say: Say) -> None:
    """A prompt beyond the context is refused, or cut so that its end is answered, and the next request is served."""
    reply = oversized(say)
    if not say.refusal(reply):
        expect(reply, "one two")
    expect(say("one"), "one")


@observed(report("ollama", "issues/3839"), routes=WHOLE)
def test_oversized_prompt_status(say: Say) -> object:
    """Whether a prompt beyond the context is answered, or refused and with what status."""
    problem = oversized(say).problem
    return (problem.status or "refused") if problem else "answered"


@must(report("llama.cpp", "pull/16486"), routes=Route.CHAT, needs=Feature.MESSAGES, after=OVERSIZED, edition=2)
@cases("roles", {"many-turns": ("user", "assistant") * 10, "system": ("system",)})
def test_oversized_conversation_is_refused_or_answered(say: Say, roles: tuple[str, ...]) -> object:
    """Earlier messages beyond the context get a refusal, or are cut so that the last one is answered."""
    share = len(say.oversized) // len(roles)
    history = [{"role": role, "content": say.oversized[:share]} for role in roles]
    reply = say.tries("one", " two", history=history)
    if refusal := say.refusal(reply):
        return refusal
    if reply.text != "one two":  # a race after a cut prompt is for the check of a single prompt to report
        say.at_best(3, lambda: expect(say("one", " two", history=history), "one two"))
    return "answered"


@must(report("ollama", "commit/66b253923891d41a31d28531e9db5efccf53e1d0"), routes=STREAMED, revision=2, edition=2)
def test_reply_that_fills_the_context(say: Say) -> str:
    """A reply that fills the context is right as far as it goes: to its end, to `length`, or to a refusal."""
    text = LETTERS * 3
    reply = say.tries(*text, before=say.padding(say.room - 40), max_tokens=len(text) + 8)
    if say.refusal(reply):
        assert reply.text == text[: len(reply.text)]
        return "a refusal"
    if len(reply.text) < len(text):
        expect(reply, text[: max(len(reply.text), 1)], "length")
        return "length"
    expect(reply, text, "stop")
    return "its end"
