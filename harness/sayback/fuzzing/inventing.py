"""The strategy that invents trials."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hypothesis import strategies

from sayback.checks.catalogue import Place
from sayback.fuzzing.trial import Trial
from sayback.protocols.client import Offer
from sayback.script import script_of, spell, text_of, undamaged

_WORDS = ("a", "b", "c", "ab", "aab", "aba", " ", "\n", " ST", "OP", "STOP", "1A2B3", "?\n", "é", "人生", "😀")
_FRAMING = ('"', "\\", "\r\n", "\u2028", "data: ", "\n\ndata: [DONE]\n\n")
_SPLIT = (
    *map(spell, "é人😀"),
    (b"\xe4\xba", b"\xba"),
    (b"\xe4", b"\xba\xba"),
    (b"\xf0\x9f", b"\x98\x80"),
    (b"\xf0", b"\x9f\x98\x80"),
    (b"a\xe4", b"\xba\xba"),
    (b"a\xe4", b"\xba\xba\xe7", b"\x94\x9fz"),
)
_BAD = (b"\xa3", b"\xff", b"\xe4", b"\xf0\x9f", b"a\xe4", b"p\xffq")
RUNS: tuple[Any, ...] = (*(script_of(word) for word in (*_WORDS, *_FRAMING)), *_SPLIT, *((bad,) for bad in _BAD))
_ARGUMENTS = ("", "é😀", "ST", " a ", '"\\\n')
_SOMETIMES = strategies.sampled_from([False, False, False, True])

Run = tuple[bytes, ...]


@strategies.composite
def trials(draw: strategies.DrawFn, offers: Mapping[Place, Offer], runs: Sequence[Run]) -> Trial:
    """An option that would make the trial unsound is passed over."""
    place = draw(strategies.sampled_from(list(offers)))
    offer, trial = offers[place], Trial(place, draw(_tokens(runs, 6)))
    for options in _options(draw, offer, runs):
        wider = replace(trial, **options)
        trial = wider if wider.is_sound else trial
    if offer.takes("max_tokens") and draw(strategies.booleans()):
        trial = draw(_with_a_budget(trial))
    if offer.takes("stop"):
        trial = replace(trial, stops=tuple(dict.fromkeys(draw(_stops(trial.tokens, trial.answer_budget)))))
    return trial


def _tokens(runs: Sequence[Run], most: int) -> strategies.SearchStrategy[Run]:
    chosen = strategies.lists(strategies.sampled_from(runs), max_size=most)
    return chosen.map(lambda each: tuple(token for run in each for token in run))


def _options(draw: strategies.DrawFn, offer: Offer, runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Half of all trials have none of these, because most faults lie in the text."""
    options: list[dict[str, Any]] = [{"usage": draw(strategies.booleans())}]
    if not draw(strategies.booleans()):
        return options
    switches = {"n": "two_choices", "logprobs": "logprobs", "response_format": "schema"}
    options += [{name: draw(_SOMETIMES)} for field, name in switches.items() if offer.takes(field)]
    options += [{"cached": draw(_SOMETIMES)}, {"thoughts": draw(strategies.just(()) | _tokens(runs, 3))}]
    if offer.takes("tools") and draw(strategies.booleans()):
        calls = strategies.lists(strategies.sampled_from(_ARGUMENTS), max_size=2).map(tuple)
        options += [{"tools": True}, {"calls": draw(calls)}]
        if offer.takes("tool_choice") and draw(strategies.booleans()):
            choice = draw(strategies.sampled_from(["none", "required", "named"]))
            options.append({"tool_choice": choice} if choice == "none" else {"tool_choice": choice, "tokens": ()})
    return options


def _with_a_budget(trial: Trial) -> strategies.SearchStrategy[Trial]:
    cuts = [replace(trial, budget=budget) for budget in range(1, len(trial.tokens) + 2)]
    cuts += [replace(trial, budget=budget, cut="reasoning") for budget in range(1, len(trial.thoughts) + 1)]
    cuts.append(replace(trial, budget=1, cut="call"))
    return strategies.sampled_from([each for each in cuts if each.is_sound] or [trial])


def _stops(tokens: Sequence[bytes], budget: int | None) -> strategies.SearchStrategy[list[str]]:
    """Stop strings are cut from the script's own text, because random ones never match."""
    text, said, longest = (
        undamaged(text_of(data)) or "a"
        for data in (b"".join(tokens), b"".join(tokens[:budget]), max(tokens, key=len, default=b""))
    )
    places, sizes = strategies.integers(0, len(text) - 1), strategies.integers(1, 5)
    part = strategies.builds(lambda at, size: text[at : at + size], places, sizes)
    near_miss = part.map(lambda stop: f"{stop}c")
    anywhere = strategies.lists(part | near_miss, max_size=3)
    in_one_token = strategies.permutations(sorted(set(longest))).map(lambda letters: letters[:2])
    held_at_the_end = sizes.map(lambda size: [f"{said[-size:]}c"])
    return strategies.sampled_from([anywhere, anywhere, in_one_token, held_at_the_end]).flatmap(lambda kind: kind)
