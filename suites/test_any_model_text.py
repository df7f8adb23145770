"""Generation with the user's own model. Its greedy reply is learnt, and stop strings and budgets are taken from it."""

from collections import Counter
from typing import Any

from sayback import OMIT, STREAMED, Failure, Feature, Harm, Reply, Route, Unsupported, Usage, cases, must, observed
from sayback.errors import NotRun
from sayback.models.real import RealSpec
from sayback.probes.any_model import LIMIT, LONG_QUESTIONS, SHORT, AnyModelSay, Said
from sayback.sources import OPENAI_CHUNK, OPENAI_OBJECT, openai, report

SUITE = "any-model"
MOST_CHUNKS = 300
QUESTION = LONG_QUESTIONS[0]
SHORT_QUESTIONS = ("What is the capital of France? Answer in one word.", "Say only: yes")
MULTIBYTE = ("Repeat this line five times: 人生は短い 😀 é\n人生は短い 😀 é\n人生は短い 😀 é\n",)
NEVER = "§§"  # turns the start of a text into a stop string that does not come
REPORTED = "usage/counts_are_reported"
FINISHES = "any-model/exactly_one_finish_reason"
STOPS = "any-model/stop_string_is_never_sent"
CUTS = "any-model/budget_gives_the_start_of_the_reply"


@must(openai("max_tokens"), control_for=RealSpec)
def test_reply_is_bounded(say: AnyModelSay) -> None:
    """A plain request is served, and with max_tokens=4 the reply does not run on."""
    try:
        reply = say.answer(LONG_QUESTIONS[0], max_tokens=SHORT, hang_up_after=MOST_CHUNKS)
    except Failure:
        problem = say.session.log.last.reply.problem
        if problem and problem.status in (400, 404, 405, 422, 501):  # a model may be for chat or completions alone
            raise Unsupported(f"the model is not served on this route: {problem}") from None
        raise
    said = reply.choice.reasoning + reply.text
    counted = (reply.usage and reply.usage.completion_tokens) or 0
    # No token holds four words or 64 characters. Whether the count is exact is for another check.
    if max(counted, len(said.split()), len(said) / 16) > 4 * SHORT or len(reply.chunks) >= MOST_CHUNKS:
        raise Failure(expected=f"at most {SHORT} tokens", observed="a longer reply")


def counts(reply: Reply) -> Usage:
    if reply.usage is None:
        raise Failure(expected="usage", observed=None)
    return reply.usage


@must(OPENAI_CHUNK, needs=Feature.FINISH_REASON, harm=Harm.SHAPE)
def test_exactly_one_finish_reason(say: AnyModelSay) -> None:
    """A reply's last choice has the finish reason `length` or `stop`, and in all before it that is null."""
    *earlier, last = [delta.finish_reason for delta in say().deltas] or [None]
    assert [reason for reason in earlier if reason is not None] == [], "finish reasons before the last choice"
    assert last in ("length", "stop")


@observed(openai("temperature"))
def test_greedy_reply_is_steady(say: AnyModelSay) -> bool:
    """Whether the same request at temperature 0 gives the same reply three times in a row."""
    try:
        return bool(say.learn(ending=None))
    except NotRun:
        return False


@must(OPENAI_OBJECT, after=(REPORTED, FINISHES))
@cases("limit", {"one": 1, "seven": 7})
def test_completion_tokens_at_the_budget(say: AnyModelSay, limit: int) -> None:
    """A reply that ends with `length` counts exactly max_tokens, and no reply counts more."""
    reply = say(max_tokens=limit, usage=True)
    counted = counts(reply).completion_tokens or 0
    assert counted == (limit if reply.finish_reason == "length" else min(counted, limit))


@must(openai("max_tokens"), after=FINISHES, harm=Harm.SHAPE, edition=2)
def test_cut_reply_ends_with_length(say: AnyModelSay) -> None:
    """A reply that max_tokens cuts short has the finish reason `length`."""
    cut_but_stopped = 0
    for question in LONG_QUESTIONS:
        short = say.heard(say.answer(question, max_tokens=2))
        if short.finish_reason == "length":
            return
        long = say.heard(say.answer(question))
        start, whole = short.reasoning + short.text, long.reasoning + long.text
        cut_but_stopped += bool(start) and whole.startswith(start) and len(whole) > 2 * len(start)
    if cut_but_stopped < len(LONG_QUESTIONS):
        raise NotRun("the model ends its replies within two tokens")
    raise Failure(expected="length", observed=short.finish_reason)


@must(OPENAI_OBJECT, after=(REPORTED, FINISHES), harm=Harm.SHAPE, edition=2)
def test_length_means_that_the_budget_ran_out(say: AnyModelSay) -> None:
    """A reply that the model ends well within max_tokens does not have the finish reason `length`."""
    for question in SHORT_QUESTIONS:
        reply = say.answer(question, usage=True)
        if (counts(reply).completion_tokens or 0) < LIMIT // 2:
            assert reply.finish_reason == "stop"
            return
    raise NotRun("the model gives no short reply")


@must(report("ollama", "pull/16428"), after=REPORTED, sequence=True)
def test_prompt_tokens_depend_on_the_prompt_alone(say: AnyModelSay) -> None:
    """A prompt counts the same when it is new, when it is cached, and under another limit."""
    question = f"{say.route.value}. {QUESTION}"
    new, *later = (counts(say.answer(question, max_tokens=limit, usage=True)).prompt_tokens for limit in (1, 1, 3))
    assert later == [new, new]


@must(OPENAI_OBJECT, after=(REPORTED, "any-model/prompt_tokens_depend_on_the_prompt_alone"), sequence=True)
def test_prompt_tokens_grow_with_the_prompt(say: AnyModelSay) -> None:
    """Each further copy of a phrase in the prompt adds the same number of tokens, and at least one."""
    prompts = (f"{QUESTION}{' and so on' * copies} and" for copies in (2, 4, 6))
    few, more, most = (counts(say.answer(text, max_tokens=1, usage=True)).prompt_tokens or 0 for text in prompts)
    assert most - more == max(more - few, 1), "tokens that two more copies add"


@must(report("vllm", "issues/8625"), routes=STREAMED, after=REPORTED, sequence=True)
def test_streamed_prompt_tokens_equal_whole(say: AnyModelSay) -> None:
    """A stream reports the same prompt_tokens as the same request unstreamed."""
    whole, streamed = (counts(s.answer(QUESTION, max_tokens=1, usage=True)) for s in (say.on(say.route.whole), say))
    assert streamed.prompt_tokens == whole.prompt_tokens


@must(OPENAI_CHUNK, routes=STREAMED, after=FINISHES)
@cases(
    "questions, ending",
    {"budget": (LONG_QUESTIONS, "length"), "end-token": (SHORT_QUESTIONS, "stop"), "multibyte": (MULTIBYTE, None)},
)
def test_joined_stream_equals_whole(say: AnyModelSay, questions: tuple[str, ...], ending: str | None) -> None:
    """The chunks of a stream, joined, are the reply to the same request unstreamed."""
    whole = say.on(say.route.whole)
    greedy = whole.learn(questions, ending)
    whole.expect(greedy, greedy.said, on=say.route)


def expect_a_start(say: AnyModelSay, **options: Any) -> None:
    greedy = say.learn()
    text = greedy.text

    def judge(said: Said) -> None:
        if not (text.startswith(said.text) and len(said.text) < len(text) and said.finish_reason == "length"):
            observed = {"text": said.text, "finish_reason": said.finish_reason}
            raise Failure(expected={"the start of": text, "finish_reason": "length"}, observed=observed)

    say.hold(greedy, judge, **options)


@must(openai("max_tokens"), after=FINISHES)
def test_budget_gives_the_start_of_the_reply(say: AnyModelSay) -> None:
    """A smaller max_tokens gives the start of the same reply, and finish reason `length`."""
    for limit in (1, 5):
        expect_a_start(say, max_tokens=limit)


@must(
    report("llama-cpp-python", "issues/1907"),
    routes=Route.CHAT_STREAM,
    needs=Feature.HANG_UP,
    optional=True,
    after=(CUTS, STOPS),
)
def test_max_completion_tokens_is_a_limit(say: AnyModelSay) -> None:
    """max_completion_tokens limits a chat reply just as max_tokens does."""
    text = say.learn().text
    late = text[len(text) // 3 :]  # if the limit is ignored, this ends the reply; and failing that, hanging up does
    if text.find(late) < len(text) // 3:
        raise NotRun("the model's reply is too uniform to take a stop string from")
    expect_a_start(say, max_tokens=OMIT, max_completion_tokens=1, stop=[late], hang_up_after=2 * LIMIT)


@must(openai("stop"), after=FINISHES)
def test_stop_string_is_never_sent(say: AnyModelSay) -> None:
    """With its commonest letter as the stop string, a reply ends with `stop` and without that letter."""
    for question in LONG_QUESTIONS:
        plain = say.answer(question)
        for letter, _ in Counter(filter(str.isalnum, "" if plain.choice.reasoning else plain.text)).most_common(1):
            reply = say.answer(question, stop=[letter])
            if letter in reply.text:
                raise Failure(
                    f"it is {letter!r}",
                    expected="text without the stop string",
                    observed="text with it",
                    harm=Harm.IGNORED if reply.text == plain.text else Harm.TEXT,
                )
            if reply.finish_reason != "length":
                return
            early = plain.text.partition(letter)[0]
            if say.heard(reply) == Said(say.trimmed(early), "length") and 2 * len(early) < len(plain.text):
                raise Failure(f"it is {letter!r}", expected="stop", observed="length", harm=Harm.SHAPE)
    raise NotRun("no reply ran into a stop string that was taken from another")


@must(openai("stop"), after=STOPS)
@cases(
    "form, listed",
    {"across-words": (r"\w\W* \w\w", True), "inside-a-word": (r"(?<=\w)\w{3}", True), "as-a-string": (r"\w{3}", False)},
)
def test_stop_string_cuts_the_reply(say: AnyModelSay, form: str, listed: bool) -> None:
    """A stop string taken from the greedy reply gives exactly the text before it."""
    greedy = say.learn()
    for stop in greedy.stops(form):
        say.expect(greedy, Said(say.trimmed(greedy.text.partition(stop)[0]), "stop"), stop=[stop] if listed else stop)


@must(report("vllm", "pull/49391"), after=STOPS)
def test_earliest_stop_string_wins(say: AnyModelSay) -> None:
    """Of two stop strings, the one that comes first in the text ends the reply, whatever their order in the list."""
    greedy = say.learn()
    for both in greedy.stops(r"\w{4}"):
        first, second = sorted((both[:-1], both[1:]), key=greedy.text.find)
        say.expect(greedy, Said(say.trimmed(greedy.text.partition(first)[0]), "stop"), stop=[second, first])


@must(report("llama.cpp", "pull/15007"), after=STOPS)
@cases("place", {"mid-reply": "middle", "at-the-budget": "length", "at-the-end-token": "stop"})
def test_held_text_is_released(say: AnyModelSay, place: str) -> None:
    """Text that is held back as the start of a stop string is sent once that cannot come."""
    greedy = say.learn(SHORT_QUESTIONS, place) if place == "stop" else say.learn()
    start = greedy.stops(r"\w\W* \w+")[-1] if place == "middle" else greedy.tail
    say.expect(greedy, greedy.said, stop=[start + NEVER])
