"""Log-probabilities, against the model's known ones."""

import math
from typing import Any

from sayback import (
    CHAT,
    COMPLETION,
    DICE,
    Failure,
    Feature,
    Harm,
    Reply,
    Route,
    Say,
    Unsupported,
    cases,
    expect_effect,
    must,
    observed,
    should,
    spell,
)
from sayback.checks.declaring import covers
from sayback.exchange import Logprob
from sayback.fuzzing.symptoms import Symptom
from sayback.probes import tolerances
from sayback.probes.say import unfiltered
from sayback.script import DICE_FACES, RUNNER_UP, RUNNER_UP_LOGPROB, bytes_of
from sayback.sources import OPENAI_COMPLETIONS, openai, report

GIVEN = "logprobs/each_token_has_an_entry"
LIKELIEST = "logprobs/alternatives_are_the_likeliest_tokens"
SURVIVES = "logprobs/split_character_survives_logprobs"
FACES = [(face, math.log(odds)) for face, odds in DICE_FACES.items()]


def ask(say: Say, *tokens: Any, top: int = 1, **options: Any) -> Reply:
    return say(*tokens, **({"logprobs": True, "top_logprobs": top} if say.route.chat else {"logprobs": top}), **options)


def entries(say: Say, reply: Reply) -> list[Logprob]:
    """A reply's entries, without the one that some engines give for the end token."""
    given = list(reply.choice.logprobs)
    ends = given and (given[-1].token == say.vocabulary.end.text or not (given[-1].token or given[-1].data))
    return given[:-1] if ends else given


def assert_near(say: Say, given: list[Logprob], expected: list[tuple[str, float]]) -> None:
    def failure(message: str = "") -> Failure:
        return Failure(
            message,
            expected=[(token, round(value, 2)) for token, value in expected],
            observed=[(entry.token, entry.logprob and round(entry.logprob, 2) + 0.0) for entry in given],
            harm=Harm.TEXT,
        )

    if [entry.token for entry in given] != [token for token, _ in expected]:
        raise failure()
    for entry, (token, value) in zip(given, expected, strict=True):
        tolerance = tolerances.RUNNER_UP if token == RUNNER_UP else tolerances.LOGPROB
        error = math.inf if entry.logprob is None else abs(entry.logprob - value)
        if not error < tolerance.on(say.device):
            raise failure(tolerance.remark(error, say.device))


def alternatives(say: Say) -> tuple[list[Logprob], list[Logprob]]:
    """Up to four for a certain token, and for a die that shows its likeliest face.

    An engine may list the picked token first, so any other face would make the verdict depend on the draw. Of 24 dice
    none shows that face once in 17 million runs.
    """
    given = entries(say, ask(say, "x", *[DICE] * 24, top=4, **unfiltered(say)))
    best = [entry for entry in given if entry.token == "<A>"]
    if not best:
        raise Failure(expected="an entry for <A>", observed="none", harm=Harm.TEXT)
    return list(given[0].top), list(best[0].top)


def likeliest_first(listed: list[Logprob]) -> list[Logprob]:
    return sorted(listed, key=lambda other: -(other.logprob or 0))


@must(report("llama.cpp", "issues/11346"), optional=True, harm=Harm.TEXT)
@covers("logprobs", *Symptom)
def test_each_token_has_an_entry(say: Say) -> None:
    """With logprobs the text is unchanged, and each of its tokens has an entry, in order."""
    reply = ask(say, "Hello", " world", "!")
    found = (reply.text, [entry.token for entry in entries(say, reply)])
    expect_effect(found, ("Hello world!", ["Hello", " world", "!"]), without=("Hello world!", []))


@must(openai("logprobs"), optional=True, after=GIVEN, numeric=True)
@covers("logprobs", *Symptom)
def test_values_are_the_models(say: Say) -> None:
    """Each entry holds the natural logarithm of the odds of the token that was picked."""
    reply = ask(say.insisting, "x", *[DICE] * 12, **unfiltered(say))
    picked = [f"<{letter}>" for letter in reply.text if letter in "ABCD"]
    given = entries(say, reply)
    assert_near(say, given[:1], [("x", 0.0)])
    for face, value in FACES:  # face by face, so that what is reported does not depend on the draw
        for entry in (entry for entry, token in zip(given[1:], picked, strict=False) if token == face):
            assert_near(say, [entry], [(face, value)])
    assert (len(given), len(picked)) == (13, 12), "entries, and dice in the text"


@must(openai("top_logprobs"), after=GIVEN, numeric=True, revision=2, edition=2)
def test_alternatives_are_the_likeliest_tokens(say: Say) -> int:
    """An entry's alternatives, which may be fewer than asked for, are its own step's likeliest, with their values."""
    certain, die = map(likeliest_first, alternatives(say))
    if not die:
        raise Failure(expected="alternatives", observed="none", harm=Harm.IGNORED)
    assert_near(say, die, FACES[: len(die)])
    assert_near(say, certain[:2], [("x", 0.0), (RUNNER_UP, RUNNER_UP_LOGPROB)][: max(len(certain), 1)])
    return len(die)


@must(openai("top_logprobs"), after=LIKELIEST, harm=Harm.SHAPE, revision=2, edition=2)
def test_no_more_alternatives_than_were_asked_for(say: Say) -> int:
    """Of four likely tokens, a request for two alternatives gets at most the best two."""
    listed = sorted(other.token for entry in entries(say, ask(say, DICE, top=2)) for other in entry.top)
    assert listed in (["<A>", "<B>"], ["<A>"])
    return len(listed)


@should(openai("top_logprobs"), routes=CHAT, after=LIKELIEST, harm=Harm.SHAPE, revision=2, edition=2)
def test_alternatives_come_likeliest_first(say: Say) -> None:
    """Where the likeliest token was picked, its alternatives are listed from the likeliest down."""
    _, die = alternatives(say)
    assert [other.token for other in die] == list(DICE_FACES)[: len(die)]


@must(report("vllm", "pull/34875"), routes=CHAT, after=GIVEN, harm=Harm.TEXT, revision=2, edition=2)
@covers("logprobs", Symptom.LOGPROBS)
def test_bytes_belong_to_their_token(say: Say) -> None:
    """Where an entry or an alternative gives `bytes`, they are its own token's in UTF-8."""
    given = [each for entry in entries(say, ask(say, "é", DICE, top=2)) for each in (entry, *entry.top)]
    with_bytes = [each for each in given if each.data is not None]
    if not with_bytes:
        raise Unsupported("the target does not offer logprob bytes")
    assert [each.data for each in with_bytes] == [bytes_of(each.token) for each in with_bytes]


@must(openai("logprobs"), after=GIVEN, harm=Harm.TEXT, revision=2, edition=2)
def test_logprobs_need_no_alternatives(say: Say) -> None:
    """`logprobs: true` alone in a chat, and `logprobs: 0` in a completion, give an entry for each token."""
    reply = say("Hello", "!", logprobs=True if say.route.chat else 0)
    expect_effect([entry.token for entry in entries(say, reply)], ["Hello", "!"], without=[])


@must(openai("logprobs"), optional=True, after=(GIVEN, "usage/limit_is_exact_every_time"), harm=Harm.SHAPE)
@cases("options", {"budget": {"max_tokens": 3}, "held-text": {"stop": ["STOP"]}})
@covers("logprobs stop", Symptom.LOGPROBS)
@covers("budget logprobs", Symptom.LOGPROBS)
def test_no_entry_is_lost(say: Say, options: dict[str, Any]) -> None:
    """The last token within max_tokens, and one that was held back as a possible stop string, have their entries."""
    tokens = [entry.token for entry in entries(say, ask(say.insisting, "one", "ST", "x", **options))]
    assert {"entries": len(tokens), "text": "".join(tokens)} == {"entries": 3, "text": "oneSTx"}


@must(report("llama.cpp", "pull/18454"), after=(GIVEN, "utf8/split_characters_arrive_whole"), optional=True)
@covers("logprobs split", *Symptom)
def test_split_character_survives_logprobs(say: Say) -> None:
    """Asking for logprobs does not harm a character that arrives a byte at a time."""
    assert ask(say.insisting, "x", *spell("😀"), "y").text == "x😀y"


@must(report("ollama", "issues/13497"), routes=CHAT, optional=True, after=SURVIVES, harm=Harm.TEXT)
@covers("logprobs split", *Symptom)
def test_bytes_rebuild_the_text(say: Say) -> None:
    """Where entries give `bytes`, those join to the text, also through a split character."""
    given = entries(say, ask(say, "x", *spell("😀"), "y"))
    say.extension("logprob bytes", had_effect=any(entry.data is not None for entry in given))
    assert b"".join(entry.data or b"" for entry in given).hex(" ") == "x😀y".encode().hex(" ")


@observed(report("llama.cpp", "pull/18454"), optional=True, after=SURVIVES)
def test_entries_for_a_split_character(say: Say) -> int:
    """How many entries six tokens get when four of them are the bytes of one character."""
    return len(entries(say, ask(say, "x", *spell("😀"), "y")))


@must(OPENAI_COMPLETIONS, routes=COMPLETION, needs=Feature.OPENAI, after=GIVEN, harm=Harm.SHAPE, revision=2, edition=2)
def test_completions_use_their_own_layout(say: Say) -> None:
    """In a completion, logprobs are the parallel lists `tokens`, `token_logprobs` and `top_logprobs`."""
    choices = [choice for chunk in ask(say, "x", "y").chunks for choice in chunk.json.get("choices") or ()]
    filled = {key for choice in choices for key, value in (choice.get("logprobs") or {}).items() if value}
    wanted = ["token_logprobs", "tokens", "top_logprobs"]
    if not filled.issuperset(wanted):
        raise Failure("the lists in `logprobs`", expected=wanted, observed=sorted(filled))


@must(
    f"{OPENAI_COMPLETIONS} (echo)",
    routes=Route.COMPLETION,
    optional=True,
    after=(GIVEN, "prompt/echo_puts_the_prompt_before_the_reply"),
    numeric=True,
    edition=2,
)
def test_echo_gives_the_prompts_own_values(say: Say) -> None:
    """With `echo` each token of the prompt has an entry, with the odds that the model gave it at its own place."""
    # The prompt goes on with "a", which the model would have said, and "c" where it would have said "b".
    prompt = say.prompt(say.script(*"abd")) + "ac"
    given = entries(say, say.send(say.asking(prompt, max_tokens=1, echo=True, logprobs=1)))
    if len(given) <= 1:
        raise Failure(expected="entries for the prompt", observed="none", harm=Harm.IGNORED)
    if len(given) - len(say.ids(prompt)) not in (1, 2):  # one for the reply, and perhaps one for BOS
        raise Failure("entries", expected=len(say.ids(prompt)) + 1, observed=len(given), harm=Harm.SHAPE)
    found = [(entry.token, odds_in_words(entry)) for entry in given[-3:]]
    if found != (wanted := [("a", "certain"), ("c", "all but impossible"), ("d", "certain")]):
        raise Failure(expected=wanted, observed=found, harm=Harm.TEXT)


def odds_in_words(entry: Logprob) -> str:
    if entry.logprob is None:
        return "unknown"
    if abs(entry.logprob) < tolerances.LOGPROB.cpu:
        return "certain"
    return "all but impossible" if entry.logprob < RUNNER_UP_LOGPROB else f"{entry.logprob:.1f}"
