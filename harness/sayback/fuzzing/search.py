"""The search: invent trials, find a departure that no earlier finding explains, shrink it, and go on."""

import contextlib
import itertools
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import hypothesis
from hypothesis import strategies
from hypothesis.errors import NoSuchExample
from hypothesis.strategies import SearchStrategy

from sayback.checks.catalogue import Place
from sayback.fuzzing.cause import FuzzCause, cause_of
from sayback.fuzzing.symptoms import COUNTS, Symptom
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
Symptoms = Sequence[Symptom]
_ROUND, _SHRINK_STEPS = 200, 30
_GRACE = 10  # seconds beyond the deadline in which the last finding may still be shrunk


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


def _tokens(runs: Sequence[Run], most: int) -> SearchStrategy[Run]:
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


def _with_a_budget(trial: Trial) -> SearchStrategy[Trial]:
    cuts = [replace(trial, budget=budget) for budget in range(1, len(trial.tokens) + 2)]
    cuts += [replace(trial, budget=budget, cut="reasoning") for budget in range(1, len(trial.thoughts) + 1)]
    cuts.append(replace(trial, budget=1, cut="call"))
    return strategies.sampled_from([each for each in cuts if each.is_sound] or [trial])


def _stops(tokens: Sequence[bytes], budget: int | None) -> SearchStrategy[list[str]]:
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


@dataclass(frozen=True)
class FuzzFinding:
    cause: FuzzCause
    trial: Trial
    places: tuple[Place, ...]

    def explains(self, cause: FuzzCause, place: Place) -> bool:
        return place in self.places and self.cause.explains(cause)

    def at(self, place: Place) -> Trial:
        return _moved(self.trial, self.cause.symptom, place)


def _moved(trial: Trial, symptom: Symptom, place: Place) -> Trial:
    """A stream shows its counts only on request."""
    return replace(trial, place=place, usage=trial.usage or (symptom in COUNTS and place.route.streamed))


class _StopSearch(BaseException):
    """Leaves Hypothesis at once. It would take an ordinary exception for a finding."""


class Search:
    def __init__(
        self, play: Callable[[Trial], Symptoms], places: Sequence[Place], seconds: float, cases: int | None
    ) -> None:
        self.played = 0
        self._play, self._places, self._cases = play, places, cases
        self._deadline = time.monotonic() + seconds
        self._symptoms: dict[Trial, Symptoms] = {}  # also keeps a racing engine consistent for Hypothesis
        self._found: list[FuzzFinding] = []

    def findings(self, strategy: SearchStrategy[Trial], seed: int) -> Iterator[FuzzFinding]:
        for round_number in itertools.count():
            played = self.played
            if found := self._find(strategy, random.Random(f"{seed} {round_number}")):
                trial, symptom = found
                yield self._record(self._shrunk_further(trial, symptom), symptom)
            if self._spent() or self.played == played:
                return

    def _find(self, strategy: SearchStrategy[Trial], rng: random.Random) -> tuple[Trial, Symptom] | None:
        failing: list[tuple[Trial, Symptom]] = []
        limit = None

        def wanted(trial: Trial) -> bool:
            nonlocal limit
            if trial not in self._symptoms and (self._spent() or self.played == limit):
                raise _StopSearch
            symptoms = self._unexplained(trial := self._bare_if_it_fails(trial))
            if not symptoms or (failing and failing[0][1] not in symptoms):
                return False
            failing.append((trial, failing[0][1] if failing else symptoms[0]))
            limit = limit or self.played + _SHRINK_STEPS
            return True

        settings = hypothesis.settings(
            max_examples=_ROUND,
            database=None,
            deadline=None,  # a trial takes as long as the engine does
            suppress_health_check=list(hypothesis.HealthCheck),
            derandomize=False,
            phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
            verbosity=hypothesis.Verbosity.quiet,
        )
        with contextlib.suppress(NoSuchExample, _StopSearch):
            hypothesis.find(strategy, wanted, settings=settings, random=rng)
        return min(failing, key=lambda each: _size(each[0]), default=None)

    def _shrunk_further(self, trial: Trial, symptom: Symptom) -> Trial:
        """Hypothesis shrinks its own choices; this goes on with single options and single tokens."""
        while True:
            neighbours = itertools.takewhile(lambda _: time.monotonic() < self._deadline + _GRACE, trial.smaller())
            alike = (
                each
                for each in neighbours
                if symptom in self._unexplained(each) and self._bare_if_it_fails(each) == each
            )
            if not (smaller := next(alike, None)):
                return trial
            trial = smaller

    def _bare_if_it_fails(self, trial: Trial) -> Trial:
        """A script that comes back wrong with no option at all proves nothing about those."""
        bare = Trial(trial.place, trial.tokens)
        return bare if self._shown(trial) and self._shown(bare) else trial

    def _record(self, trial: Trial, symptom: Symptom) -> FuzzFinding:
        moved = {place: _moved(trial, symptom, place) for place in self._places}
        places = tuple(place for place, each in moved.items() if each.is_sound and symptom in self._shown(each))
        self._found.append(FuzzFinding(cause_of(symptom, trial), trial, places))
        return self._found[-1]

    def _unexplained(self, trial: Trial) -> list[Symptom]:
        causes = [cause_of(symptom, trial) for symptom in self._shown(trial)]
        return [each.symptom for each in causes if not any(found.explains(each, trial.place) for found in self._found)]

    def _shown(self, trial: Trial) -> Symptoms:
        if trial not in self._symptoms:
            self.played += 1
            self._symptoms[trial] = self._play(trial)
        return self._symptoms[trial]

    def _spent(self) -> bool:
        return time.monotonic() > self._deadline or (self._cases is not None and self.played >= self._cases)


def _size(trial: Trial) -> tuple[int, ...]:
    return len(trial.settings), len(trial.tokens), len("".join(trial.stops))
