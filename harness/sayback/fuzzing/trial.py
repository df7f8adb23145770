"""One invented request, its smaller neighbours, and the strategy that invents it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hypothesis import strategies

from sayback.exchange import Route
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


@dataclass(frozen=True)
class Trial:
    route: Route
    tokens: tuple[bytes, ...]
    stops: tuple[str, ...] = ()
    budget: int | None = None

    @property
    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"stop": list(self.stops), "max_tokens": self.budget}
        return {name: value for name, value in options.items() if value}

    @property
    def damaged(self) -> bool:
        """Whether the model says bytes that are not text."""
        text = text_of(b"".join(self.tokens[: self.budget]))
        return undamaged(text) != text

    def smaller(self) -> Iterator["Trial"]:
        """Its neighbours with a part left out or made plain."""
        if self.budget:
            yield replace(self, budget=None)
        for width in (4, 3, 2, 1):
            for place in range(len(self.tokens) - width + 1):
                for put in ((), (b"a",)) if self.tokens[place : place + width] != (b"a",) else ((),):
                    tokens = (*self.tokens[:place], *put, *self.tokens[place + width :])
                    lowered = self.budget and max(1, self.budget - width + len(put))
                    yield from (
                        replace(self, tokens=tokens, budget=each) for each in dict.fromkeys((lowered, self.budget))
                    )
        for place, token in enumerate(self.tokens):
            for byte in dict.fromkeys(bytes([each]) for each in token if len(token) > 1):
                yield replace(self, tokens=(*self.tokens[:place], byte, *self.tokens[place + 1 :]))
        for place, stop in enumerate(self.stops):
            for put_stop in ((), (stop[1:],), (stop[:-1],)) if len(stop) > 1 else ((),):
                yield replace(self, stops=(*self.stops[:place], *put_stop, *self.stops[place + 1 :]))


@strategies.composite
def trials(
    draw: strategies.DrawFn, routes: Sequence[Route], runs: Sequence[tuple[bytes, ...]], *, stops: bool, budgets: bool
) -> Trial:
    route = draw(strategies.sampled_from(routes))
    tokens = tuple(token for run in draw(strategies.lists(strategies.sampled_from(runs), max_size=6)) for token in run)
    budget = draw(strategies.none() | strategies.integers(1, len(tokens) + 1)) if budgets else None
    return Trial(route, tokens, tuple(dict.fromkeys(draw(_stops(tokens, budget)))) if stops else (), budget)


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
