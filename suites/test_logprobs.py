"""Log-probabilities, against the model's known ones."""

import math
from typing import Any

from sayback import CHAT, COMPLETION, DICE, Failure, Feature, Reply, Say, cases, must, observed, should, spell
from sayback.driver.dice import unfiltered
from sayback.exchange import Logprob
from sayback.script import DICE_FACES, RUNNER_UP, RUNNER_UP_LOGPROB, bytes_of
from sayback.sources import OPENAI_COMPLETIONS, openai, report

GIVEN = "logprobs/each_token_has_an_entry"
TOLERANCE = 0.02


def ask(say: Say, *tokens: Any, top: int = 1, **options: Any) -> Reply:
    return say(*tokens, **({"logprobs": True, "top_logprobs": top} if say.route.chat else {"logprobs": top}), **options)


def entries(say: Say, reply: Reply) -> list[Logprob]:
    """A reply's entries, without the one that some engines give for the end token."""
    given = list(reply.choice.logprobs)
    ends = given and (given[-1].token == say.vocabulary.end.text or not (given[-1].token or given[-1].data))
    return given[:-1] if ends else given


def assert_near(given: list[Logprob], expected: list[tuple[str, float]]) -> None:
    near = len(given) == len(expected) and all(
        entry.token == token and entry.logprob is not None and abs(entry.logprob - value) < TOLERANCE
        for entry, (token, value) in zip(given, expected, strict=True)
    )
    if not near:
        raise Failure(
            expected=[(token, round(value, 2)) for token, value in expected],
            observed=[(entry.token, entry.logprob and round(entry.logprob, 2) + 0.0) for entry in given],
        )


@must(report("llama.cpp", "issues/11346"), optional=True)
def test_each_token_has_an_entry(say: Say) -> None:
    """With logprobs the text is unchanged, and each of its tokens has an entry, in order."""
    reply = ask(say, "Hello", " world", "!")
    assert (reply.text, [entry.token for entry in entries(say, reply)]) == ("Hello world!", ["Hello", " world", "!"])


@must(openai("logprobs"), optional=True, after=GIVEN)
def test_values_are_the_models(say: Say) -> None:
    """Each entry holds the natural logarithm of the odds of the token that was picked."""
    reply = ask(say, "x", *[DICE] * 12, **unfiltered(say))
    picked = [f"<{letter}>" for letter in reply.text if letter in "ABCD"]
    given = entries(say, reply)
    assert_near(given[:1], [("x", 0.0)])
    for face, odds in DICE_FACES.items():  # face by face, so that what is reported does not depend on the draw
        for entry in (entry for entry, token in zip(given[1:], picked, strict=False) if token == face):
            assert_near([entry], [(face, math.log(odds))])
    assert (len(given), len(picked)) == (13, 12), "entries, and dice in the text"


@must(openai("top_logprobs"), optional=True, after=GIVEN)
def test_alternatives_are_the_likeliest_tokens(say: Say) -> None:
    """Each entry lists the likeliest tokens of its own step, as many as were asked for, with their values."""
    given = entries(say, ask(say, DICE, "x", top=4, **unfiltered(say)))
    assert len(given) == 2, "entries"
    dice, certain = (sorted(entry.top, key=lambda other: -(other.logprob or 0)) for entry in given)
    assert_near(dice, [(face, math.log(odds)) for face, odds in DICE_FACES.items()])
    assert_near(certain[:2], [("x", 0.0), (RUNNER_UP, RUNNER_UP_LOGPROB)])


@must(openai("top_logprobs"), optional=True, after=GIVEN)
def test_no_more_alternatives_than_were_asked_for(say: Say) -> None:
    """Of four likely tokens, a request for two alternatives gets the best two."""
    given = entries(say, ask(say, DICE, top=2))
    assert [sorted(other.token for other in entry.top) for entry in given] == [["<A>", "<B>"]]


@should(openai("top_logprobs"), routes=CHAT, optional=True, after="logprobs/alternatives_are_the_likeliest_tokens")
def test_alternatives_come_likeliest_first(say: Say) -> None:
    """Alternatives are listed from the likeliest down, so that the first is the best."""
    given = entries(say, ask(say, DICE, top=4, **unfiltered(say)))
    assert [[other.token for other in entry.top] for entry in given] == [list(DICE_FACES)]


@must(report("vllm", "pull/34875"), routes=CHAT, optional=True, after=GIVEN)
def test_bytes_belong_to_their_token(say: Say) -> None:
    """Where an entry or an alternative gives `bytes`, they are its own token's in UTF-8."""
    given = [each for entry in entries(say, ask(say, "é", DICE, top=2)) for each in (entry, *entry.top)]
    assert [(each.token, each.data) for each in given if each.data not in (None, bytes_of(each.token))] == []


@must(openai("logprobs"), routes=CHAT, optional=True, after=GIVEN)
def test_logprobs_need_no_alternatives(say: Say) -> None:
    """`logprobs: true` alone gives an entry for each token."""
    assert [entry.token for entry in entries(say, say("Hello", "!", logprobs=True))] == ["Hello", "!"]


@must(openai("logprobs"), optional=True, after=(GIVEN, "usage/limit_is_exact_every_time"))
@cases("options", {"budget": {"max_tokens": 3}, "held-text": {"stop": ["STOP"]}})
def test_no_entry_is_lost(say: Say, options: dict[str, Any]) -> None:
    """The last token within max_tokens, and one that was held back as a possible stop string, have their entries."""
    tokens = [entry.token for entry in entries(say, ask(say, "one", "ST", "x", **options))]
    assert {"entries": len(tokens), "text": "".join(tokens)} == {"entries": 3, "text": "oneSTx"}


@must(report("llama.cpp", "pull/18454"), optional=True, after=(GIVEN, "utf8/split_characters_arrive_whole"))
def test_split_character_survives_logprobs(say: Say) -> None:
    """Asking for logprobs does not harm a character that arrives a byte at a time."""
    assert ask(say, "x", *spell("😀"), "y").text == "x😀y"


@must(report("ollama", "issues/13497"), routes=CHAT, optional=True, after="logprobs/split_character_survives_logprobs")
def test_bytes_rebuild_the_text(say: Say) -> None:
    """Where entries give `bytes`, those join to the text, also through a split character."""
    given = entries(say, ask(say, "x", *spell("😀"), "y"))
    say.extension("logprob bytes", had_effect=any(entry.data is not None for entry in given))
    assert b"".join(entry.data or b"" for entry in given).hex(" ") == "x😀y".encode().hex(" ")


@observed(report("llama.cpp", "pull/18454"), optional=True, after="logprobs/split_character_survives_logprobs")
def test_entries_for_a_split_character(say: Say) -> int:
    """How many entries six tokens get when four of them are the bytes of one character."""
    return len(entries(say, ask(say, "x", *spell("😀"), "y")))


@must(OPENAI_COMPLETIONS, routes=COMPLETION, needs=Feature.OPENAI, optional=True, after=GIVEN)
def test_completions_use_their_own_layout(say: Say) -> None:
    """In a completion, logprobs are the parallel lists `tokens`, `token_logprobs` and `top_logprobs`."""
    choices = [choice for chunk in ask(say, "x", "y").chunks for choice in chunk.json.get("choices") or ()]
    keys = {key for choice in choices for key in choice.get("logprobs") or ()}
    assert [key for key in ("tokens", "token_logprobs", "top_logprobs") if key not in keys] == [], "missing lists"
