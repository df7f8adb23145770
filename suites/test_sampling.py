"""Samplers, against a token whose odds are known: dice say A, B, C or D with 0.5, 0.3, 0.15 and 0.05.

Seeds are fixed, and whatever the seed a correct engine fails each check less than once in a million runs.
"""

import math
from typing import Any

from sayback import (
    DICE,
    STREAMED,
    WHOLE,
    Failure,
    Harm,
    Route,
    Say,
    Unsupported,
    cases,
    expect,
    expect_effect,
    must,
    should,
)
from sayback.probes.say import unfiltered
from sayback.script import DICE_FACES, RUNNER_UP
from sayback.sources import LLAMA_SERVER, openai, report

WARM = "sampling/temperature_one_gives_the_models_odds"
BANS = "sampling/logit_bias_bans_a_token"
FALSE_ALARM = 1e-7  # for each of the four faces


def dice(count: int) -> list[Any]:
    """Dots break up long runs, which some engines abort."""
    return [token for number in range(1, count + 1) for token in ([DICE] if number % 20 else [DICE, "."])]


def roll(say: Say, count: int, **options: Any) -> str:
    """The letters that the dice say."""
    text = say(*dice(count), **options).text
    letters = text.replace(".", "").replace("<", "").replace(">", "")
    if len(letters) != count or set(letters) - set("ABCD"):
        raise Failure(expected=f"{count} dice", observed=text)
    return letters


def assert_odds(letters: str, temperature: float) -> None:
    weights = {face[1]: odds ** (1 / temperature) for face, odds in DICE_FACES.items()}
    total, wrong = len(letters), []
    for face, weight in weights.items():
        odds, count = weight / sum(weights.values()), letters.count(face)
        chances = [math.comb(total, k) * odds**k * (1 - odds) ** (total - k) for k in range(total + 1)]
        if min(sum(chances[: count + 1]), sum(chances[count:])) < FALSE_ALARM / 2:
            wrong.append(f"{face} came {count} times in {total}, against odds of {odds:.3f}")
    if wrong:
        raise Failure(
            "; ".join(wrong), expected="counts that fit the odds", observed="counts that do not", harm=Harm.TEXT
        )


def faces(letters: str) -> str:
    return "".join(sorted(set(letters)))


def expect_faces(shown: str, kept: str) -> None:
    """A filter that lets an unlikely face through has been ignored."""
    if shown != kept:
        raise Failure(expected=kept, observed=shown, harm=Harm.IGNORED if set(shown) & set("CD") else Harm.TEXT)


@must(openai("temperature"))
def test_temperature_zero_is_greedy(say: Say) -> None:
    """At temperature 0 the likeliest token is picked every time."""
    letters = roll(say, 19, temperature=0)
    if letters != "A" * 19:
        raise Failure(expected="A" * 19, observed=letters, harm=Harm.IGNORED)


@must(openai("temperature"), routes=WHOLE, numeric=True)
def test_temperature_one_gives_the_models_odds(say: Say) -> None:
    """At temperature 1 tokens come with the model's own odds."""
    assert_odds(roll(say, 200, **unfiltered(say)), 1)


@must(openai("temperature"), routes=WHOLE, after=WARM, numeric=True)
def test_low_temperature_sharpens_the_odds(say: Say) -> None:
    """At temperature 0.3 the odds are the model's to the power of 1/0.3: neither unchanged nor greedy."""
    assert_odds(roll(say, 140, **unfiltered(say, temperature=0.3)), 0.3)


@must(openai("temperature"), routes=WHOLE, after=WARM, sequence=True, revision=2, edition=2)
def test_high_temperature_is_not_capped(say: Say) -> None:
    """With the same seed, temperature 2 gives other samples than temperature 1."""
    say.needs("seed")
    if "seed" not in unfiltered(say):
        raise Unsupported("the engine refuses a seed")
    if roll(say, 19, **unfiltered(say)) != roll(say, 19, **unfiltered(say)):
        raise Unsupported("a seed does not fix the target's samples")
    if len({say(*dice(130), **unfiltered(say, temperature=each)).text for each in (1, 2)}) == 1:
        raise Failure(expected="other samples", observed="the same", harm=Harm.IGNORED)


@must(openai("top_p"), routes=WHOLE, after=WARM)
@cases("top_p, count, kept", {"0.4": (0.4, 19, "A"), "0.7": (0.7, 60, "AB")})
def test_top_p_keeps_the_smallest_set_that_reaches_it(say: Say, top_p: float, count: int, kept: str) -> None:
    """top_p keeps the likeliest tokens up to and including the one that crosses it, and no others."""
    expect_faces(faces(roll(say, count, **unfiltered(say, top_p=top_p))), kept)


@must(LLAMA_SERVER, routes=WHOLE, optional=True, after=WARM)
@cases("name, value", {"top-k": ("top_k", 2), "min-p": ("min_p", 0.45)})
def test_filter_keeps_the_two_likeliest(say: Say, name: str, value: float) -> None:
    """top_k=2, and min_p=0.45 as a share of the best token's odds, each keep exactly A and B."""
    kept = faces(roll(say, 70, **unfiltered(say, **{name: value})))
    say.extension(name, had_effect=not set(kept) & set("CD"))
    expect_faces(kept, "AB")


@should(openai("seed"), routes=WHOLE, optional=True, after=WARM, sequence=True, harm=Harm.IGNORED)
@cases("seed", {"zero": 0, "large": 2**31 - 2})
def test_same_seed_gives_the_same_samples(say: Say, seed: int) -> None:
    """The same seed gives the same samples, and the next seed gives others."""
    say("x", seed=7)  # after that, a refusal is about the seed's value
    first, other, again = (roll(say.insisting, 19, **unfiltered(say, seed=each)) for each in (seed, seed + 1, seed))
    assert {"same seed": first == again, "next seed": first == other} == {"same seed": True, "next seed": False}


@must(openai("stream"), routes=STREAMED, optional=True, sequence=True)
@cases(
    "options",
    {
        "temperature-and-top-p": {"temperature": 0.7, "top_p": 0.75},
        "penalties": {"presence_penalty": 1.0, "frequency_penalty": 0.2},
        "top-k-and-repeat-penalty": {"top_k": 3, "repeat_penalty": 1.5},
        "min-p": {"min_p": 0.45},
    },
)
def test_stream_is_sampled_like_a_whole_reply(say: Say, options: dict[str, Any]) -> None:
    """With the same seed and samplers, a stream has the same samples as a whole reply."""
    settings, whole = unfiltered(say, seed=7, **options), say.on(say.route.whole)
    unstreamed, streamed = roll(whole, 30, **settings), roll(say, 30, **settings)
    if streamed != unstreamed:
        if roll(whole, 30, **settings) != unstreamed:
            raise Unsupported("a seed does not fix the target's samples")
        raise Failure(
            f"{unstreamed} came as {streamed}", expected="the same samples", observed="others", harm=Harm.IGNORED
        )


@must(openai("n"), optional=True, after="usage/n_gives_that_many_choices")
def test_choices_are_drawn_separately(say: Say) -> None:
    """With n=2 the second choice is no copy of the first."""
    texts = {choice.text for choice in say(*dice(30), temperature=1, n=2).choices.values()}
    assert len(texts) == 2, "how many different texts two choices had"


@should(report("localai", "commit/ff77d3bc22754ebac0aa624ed2f32ab355e8a310"), routes=WHOLE, after=WARM, sequence=True)
def test_no_seed_gives_fresh_samples(say: Say) -> None:
    """Without a seed, two requests give different samples, even when each follows the same seeded request."""
    samples = set()
    for _ in range(2):
        roll(say, 1, **unfiltered(say))
        samples.add(roll(say, 19, temperature=1))
    assert len(samples) == 2, "how many different samples two requests gave"


@should(report("llama-cpp-python", "issues/1809"), routes=Route.COMPLETION, after=WARM, sequence=True)
def test_no_seed_gives_fresh_samples_after_a_restart(say: Say) -> None:
    """Without a seed, the first requests of two fresh engines give different samples."""
    samples = set()
    for _ in range(2):
        say.restart()
        samples.add(roll(say, 19, temperature=1))
    assert len(samples) == 2, "how many different samples two fresh engines gave"


@must(report("llama.cpp", "pull/14946"), optional=True)
def test_logit_bias_bans_a_token(say: Say) -> None:
    """A bias of -100 bans a token, so that the runner-up is picked in its place."""
    expect(say("x", "a", "y", logit_bias={str(say.id_of("a")): -100}), f"x{RUNNER_UP}y", without="xay")


@must(openai("logit_bias"), routes=WHOLE, after=BANS, revision=2, edition=2)
@cases("face, winner", {"enough": ("<B>", "B"), "too-little": ("<C>", "A")})
def test_logit_bias_is_added_to_the_logit(say: Say, face: str, winner: str) -> None:
    """A bias of 1 makes B the greedy pick, which lies 0.51 below A, but not C, which lies 1.2 below."""
    expect_effect(roll(say, 1, logit_bias={str(say.id_of(face)): 1}), winner, without="A")


@should(openai("logit_bias"), routes=WHOLE, optional=True, after=BANS, edition=2)
def test_logit_bias_may_be_a_fraction(say: Say) -> None:
    """A bias of 0.7 makes B the greedy pick, and one of 0.3 does not."""
    # The reference speaks of values between -1 and 1, while its schema has only integers.
    winners = [roll(say, 1, logit_bias={str(say.id_of("<B>")): bias}) for bias in (0.7, 0.3)]
    expect_effect(winners, ["B", "A"], without=["A", "A"])


@must(openai("logit_bias"), routes=WHOLE, optional=True, after=BANS, harm=Harm.IGNORED)
def test_every_logit_bias_applies(say: Say) -> None:
    """With A and B both banned, C is the greedy pick."""
    assert roll(say.insisting, 1, logit_bias={str(say.id_of(face)): -100 for face in ("<A>", "<B>")}) == "C"


@must(report("ollama", "issues/15783"), routes=WHOLE, optional=True)
@cases("name, letters", {"presence": ("presence_penalty", "ABCAAA"), "frequency": ("frequency_penalty", "ABCABD")})
def test_penalty_lowers_what_was_said(say: Say, name: str, letters: str) -> None:
    """A presence penalty is taken once from each token already said, and a frequency penalty once for each time."""
    expect_effect(roll(say, 6, **{name: 1.4}), letters, without="AAAAAA")


@must(openai("presence_penalty"), routes=WHOLE, optional=True)
@cases("name", {"presence": "presence_penalty", "frequency": "frequency_penalty"})
def test_negative_penalty_raises_what_was_said(say: Say, name: str) -> None:
    """Once B has been said, a penalty of -1 lifts it above A."""
    if roll(say, 2, **{name: 1.4}) == "AA":
        raise Unsupported(f"{name} has no effect at all")
    expect(say.insisting("<B>", DICE, **{name: -1}), "<B><B>", without="<B><A>")


@must(LLAMA_SERVER, routes=WHOLE, optional=True)
def test_repeat_penalty_divides_the_logit(say: Say) -> None:
    """repeat_penalty=1.2 divides the logit of each token already said: A falls below B, but not below C."""
    letters = roll(say, 5, repeat_penalty=1.2)
    say.extension("repeat_penalty", had_effect=letters != "AAAAA")
    expect_effect(letters, "ABAAA", without="AAAAA")
