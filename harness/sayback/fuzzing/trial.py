"""One request with any features in combination, and its smaller neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from sayback.checks.catalogue import Place
from sayback.probes.probe import Probe
from sayback.script import is_text

Part = Literal["reasoning", "answer", "call"]
ToolChoice = Literal["", "required", "named", "none"]
_SWITCHES = ("cached", "two_choices", "logprobs", "schema", "usage")


@dataclass(frozen=True)
class Trial:
    """The model says its thoughts, then its tokens, then its calls."""

    place: Place
    tokens: tuple[bytes, ...]  # the answer; with `schema`, a string within it
    stops: tuple[str, ...] = ()
    budget: int | None = None  # how many tokens of the part `cut` are allowed; a call is cut inside its arguments
    cut: Part = "answer"
    thoughts: tuple[bytes, ...] = ()
    tools: bool = False  # one is on offer
    calls: tuple[str, ...] = ()  # a text within each one's arguments
    tool_choice: ToolChoice = ""
    schema: bool = False
    two_choices: bool = False
    logprobs: bool = False
    usage: bool = False  # a stream is asked for its counts; a whole reply always has them
    cached: bool = False  # the same request has just been served

    @property
    def answer_budget(self) -> int | None:
        return self.budget if self.cut == "answer" else None

    @property
    def damaged(self) -> bool:
        """Whether the model says bytes that are not text."""
        return not is_text(*self.tokens[: self.answer_budget])

    @property
    def forces_a_call(self) -> bool:
        return self.tool_choice in ("required", "named")

    @property
    def settings(self) -> dict[str, Any]:
        """What it has beside its place and its tokens."""
        own = (each for each in fields(self) if each.name not in ("place", "tokens"))
        return {each.name: getattr(self, each.name) for each in own if getattr(self, each.name) != each.default}

    @property
    def is_sound(self) -> bool:
        """Whether the specification says what the reply is."""
        rules = (
            self.place.route.chat or not (self.thoughts or self.tools or self.schema),
            self.tools or not self.calls,
            self.calls or not self.tool_choice,
            not (self.forces_a_call and (self.tokens or len(self.calls) > 1)),
            not (self.schema and self.calls),
            is_text(*self.thoughts),
            is_text(*self.tokens) or not (self.calls or self.schema),
            not self.schema or all(byte >= 32 and byte not in b'"\\' for byte in b"".join(self.tokens)),
        )
        return all(rules) and self._budget_fits

    @property
    def _budget_fits(self) -> bool:
        if self.budget is None:
            return self.cut == "answer"
        if self.cut == "call":
            return bool(self.calls) and self.budget == 1
        if self.cut == "reasoning":
            return self.budget <= len(self.thoughts)
        return self.budget <= len(self.tokens) or not (self.calls or self.schema)

    def smaller(self) -> Iterator["Trial"]:
        """Its neighbours with an option or a part left out or made plain."""
        neighbours = (*self._with_fewer_options(), *self._with_fewer_tokens(), *self._with_shorter_texts())
        return (each for each in dict.fromkeys(neighbours) if each.is_sound and each != self)

    def _with_fewer_options(self) -> Iterator["Trial"]:
        whole = replace(self, budget=None, cut="answer")
        for name in _SWITCHES:
            switched_off: dict[str, Any] = {name: False}
            yield replace(self, **switched_off)
        for each in (self, whole):
            yield replace(each, tools=False, calls=(), tool_choice="")
            yield replace(each, thoughts=())
        yield from (whole, replace(self, stops=()), replace(self, tool_choice=""))
        yield from (replace(self, calls=self.calls[:-1]), replace(self, calls=self.calls[1:]))

    def _with_fewer_tokens(self) -> Iterator["Trial"]:
        for tokens in _fewer(self.tokens):
            yield from self._with_lower_budget("answer", len(self.tokens) - len(tokens), tokens=tokens)
        for thoughts in filter(None, _fewer(self.thoughts)):
            yield from self._with_lower_budget("reasoning", len(self.thoughts) - len(thoughts), thoughts=thoughts)

    def _with_lower_budget(self, part: Part, gone: int, **changes: Any) -> Iterator["Trial"]:
        if self.budget and self.cut == part:
            yield replace(self, budget=max(1, self.budget - gone), **changes)
        yield replace(self, **changes)

    def _with_shorter_texts(self) -> Iterator["Trial"]:
        for place, stop in enumerate(self.stops):
            for put in ((), (stop[1:],), (stop[:-1],)) if len(stop) > 1 else ((),):
                yield replace(self, stops=(*self.stops[:place], *put, *self.stops[place + 1 :]))
        yield replace(self, calls=("",) * len(self.calls))


def place_of(say: Probe) -> Place:
    return Place(say.model, say.route, say.api)


def _fewer(tokens: tuple[bytes, ...]) -> Iterator[tuple[bytes, ...]]:
    for width in (4, 3, 2, 1):
        for place in range(len(tokens) - width + 1):
            yield (*tokens[:place], *tokens[place + width :])
            yield (*tokens[:place], b"a", *tokens[place + width :])
    for place, token in enumerate(tokens):
        for byte in token if len(token) > 1 else b"":
            yield (*tokens[:place], bytes([byte]), *tokens[place + 1 :])
