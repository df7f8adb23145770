"""The token limit, under both its names."""

from sayback import CHAT, OMIT, Route, Say, expect, must, observed, spell
from sayback.checks.declaring import covers
from sayback.fuzzing.symptoms import ENDING, Symptom
from sayback.script import undamaged
from sayback.sources import openai, report

SUITE = "usage"
EXACT_LIMIT = "usage/limit_is_exact_every_time"
TEN = "abcdefghij"


@must(report("ollama", "commit/c61023f5548f61651b7fd04393e2a93430f89a71"))
@covers("budget", *ENDING, Symptom.COUNT)
def test_limit_is_exact_every_time(say: Say) -> None:
    """max_tokens=3 gives three tokens and finish reason `length`, in each of 40 requests."""
    say.repeatedly(40, lambda: expect(say(*TEN, max_tokens=3), "abc", "length", without=TEN))


@must(openai("max_tokens"), after=EXACT_LIMIT)
@covers("budget", *ENDING, Symptom.COUNT)
def test_limit_of_one(say: Say) -> None:
    """max_tokens=1 gives one token, however many characters it has."""
    expect(say("Hello", " world", max_tokens=1), "Hello", "length")


@must(openai("max_tokens"), after=EXACT_LIMIT)
@covers("budget split", *Symptom)
def test_limit_is_not_overrun_to_finish_a_character(say: Say) -> None:
    """No token is sampled past max_tokens, not even to complete a character."""
    assert undamaged(say("x", *spell("😀"), "y", max_tokens=3).text) == "x"


@must(openai("max_tokens"))
def test_generous_limit_changes_nothing(say: Say) -> None:
    """A limit that the reply does not reach leaves it to end by itself."""
    expect(say(*TEN, max_tokens=3000), TEN, "stop")


@must(report("llama-cpp-python", "issues/1907"), routes=CHAT, optional=True)
def test_max_completion_tokens_is_a_limit(say: Say) -> None:
    """max_completion_tokens limits a chat reply just as max_tokens does."""
    limit = {"max_tokens": OMIT, "max_completion_tokens": 3}
    say.at_best(12, lambda: expect(say(*TEN, **limit), "abc", "length", without=TEN))


@must(openai("max_completion_tokens"), routes=CHAT)
def test_chat_has_no_limit_by_default(say: Say) -> None:
    """A chat request with no limit, or a null one, is not cut at some default such as 16 or 128 tokens."""
    expect(say(*TEN * 14, max_tokens=OMIT), TEN * 14, "stop")
    if say.offer.takes("max_tokens"):
        expect(say(*TEN * 2, max_tokens=None), TEN * 2, "stop")


@observed(openai("max_tokens"), routes=Route.COMPLETION)
def test_default_limit_of_completions(say: Say) -> int:
    """How many of 40 tokens a completion with no limit gives; the OpenAI API gives 16."""
    return len(say(*TEN * 4, max_tokens=OMIT).text)


@observed(openai("max_tokens"), after=EXACT_LIMIT)
def test_limit_of_zero(say: Say) -> str:
    """What max_tokens=0 gives of "abc"."""
    reply = say.tries(*"abc", max_tokens=0)
    return "refused" if reply.problem else reply.text
