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
    """Stop strings are cut from the script's own text, some with a wrong ending, because random ones never match."""
    route = draw(strategies.sampled_from(routes))
    tokens = tuple(token for run in draw(strategies.lists(strategies.sampled_from(runs), max_size=6)) for token in run)
    text = undamaged(text_of(b"".join(tokens))) or "a"
    parts = strategies.tuples(
        strategies.integers(0, len(text) - 1), strategies.integers(1, 5), strategies.sampled_from(["", "", "c"])
    )
    chosen = [text[at : at + size] + end for at, size, end in draw(strategies.lists(parts, max_size=3 * stops))]
    if stops and tokens and draw(strategies.booleans()) and draw(strategies.booleans()):
        # Several stop strings that one token completes, which chance would seldom give.
        longest = undamaged(text_of(max(tokens, key=len)))
        chosen = draw(strategies.permutations(sorted(set(longest))))[:2]
    budget = draw(strategies.none() | strategies.integers(1, len(tokens) + 1)) if budgets else None
    return Trial(route, tokens, tuple(dict.fromkeys(chosen)), budget)
