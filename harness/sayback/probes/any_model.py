"""`say` with a model that plays no script: learn a greedy reply, and hold other requests to it."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sayback.errors import Failure, NotRun
from sayback.exchange import Reply, Route
from sayback.features import Feature
from sayback.probes.say import Say, Word
from sayback.script import undamaged

LIMIT = 24  # no request asks for more tokens
SHORT = 4
# Each reads as a request to a chat model, and as the start of a text to a base model.
LONG_QUESTIONS = (
    "List all the months of the year in order: January, February,",
    "Go on counting in words up to thirty: one, two, three,",
    "Tell a long story. Once upon a time",
)
_STEADY = 3  # equal replies in a row, before one is taken for the greedy reply
# When to repeat a failed request, and when the plain one. A model that wavers by itself matches this order with a
# chance of at most 1 in C(24, 12), or 4e-7; strict alternation would be matched by two replicas that take turns.
_ORDER = random.Random(7).sample([True, False] * 12, 24)
_MOST_STRAYS = 3
_UNSTEADY = "the model is not deterministic at temperature 0, so no reply can be derived from another"
_HIDDEN = "<think></think><|channel|>analysis<|message|>final assistant"


@dataclass(frozen=True)
class Said:
    """A reply, as far as two can be compared. Chat may trim white space, and a limit may cut a character."""

    text: str
    finish_reason: str | None
    reasoning: str = ""


@dataclass(frozen=True)
class GreedyReply:
    question: str
    said: Said
    raw: str  # the text as it came

    @property
    def text(self) -> str:
        """The text in which stop strings are sure to apply."""
        if self.said.reasoning or not self.said.text:
            raise NotRun("the model spends its tokens on reasoning, or on nothing that is shown")
        return self.said.text

    def stops(self, pattern: str) -> list[str]:
        """An early and a later stop string of this form, or else of any three characters, from well inside the text."""
        text = self.text
        clean = text[: len(re.split("[\ufffd\ud800-\udfff]", self.raw)[0].strip())]  # no stop string spans a bad byte
        for form in (pattern, r"\S{3}"):
            found = re.finditer(f"(?=({form}))", clean[: len(text) * 2 // 3])
            if stops := [
                each[1] for each in found if 0 < each.start() == text.find(each[1]) and _cannot_match_markup(each[1])
            ]:
                return list(dict.fromkeys((stops[0], stops[len(stops) // 2])))
        raise NotRun("the model's reply is too short or too uniform to take a stop string from")

    @property
    def tail(self) -> str:
        """Its last characters, with the white space that follows them."""
        if self.text != self.text.rstrip():
            return self.text[-2:]
        return self.text[-2:] + self.raw[len(self.raw.rstrip()) :]


@dataclass(frozen=True)
class AnyModelSay(Say):
    """Every request is greedy and has a token limit."""

    def __call__(self, *tokens: Word, **options: Any) -> Reply:
        """A short reply that is not empty, if the model gives one. The script is passed over."""
        for question in LONG_QUESTIONS:
            reply = self.answer(question, **{"max_tokens": SHORT, **options})
            if reply.text or reply.finish_reason == "length":
                return reply
        raise NotRun("the model ends each reply at once")

    def answer(self, question: str, *, hang_up_after: int | None = None, **options: Any) -> Reply:
        self.needs("max_tokens")
        leave = hang_up_after if self.route.streamed and self.has(Feature.HANG_UP) else None
        return self.send(replace(self.asking(question, limit=LIMIT, **options), hang_up_after=leave))

    def heard(self, reply: Reply) -> Said:
        text = undamaged(reply.text)
        return Said(self.trimmed(text), reply.finish_reason, undamaged(reply.choice.reasoning).strip())

    def trimmed(self, text: str) -> str:
        return text.strip() if self.route.chat else text

    def learn(self, questions: Sequence[str] = LONG_QUESTIONS, ending: str | None = "length") -> GreedyReply:
        """The greedy reply to the first of these questions whose reply is steady and has this finish reason."""
        return self.once(("greedy", *questions, ending), lambda: self._learn(questions, ending))

    def expect(self, greedy: GreedyReply, expected: Said, *, on: Route | None = None, **options: Any) -> None:
        """Assert what the greedy's question gives with these options, or on another route."""

        def judge(said: Said) -> None:
            if said != expected:
                raise Failure(expected=_shown(expected), observed=_shown(said))

        self.hold(greedy, judge, on=on, **options)

    def hold(
        self, greedy: GreedyReply, judge: Callable[[Said], None], *, on: Route | None = None, **options: Any
    ) -> None:
        """A failure counts only if it comes every time, while the plain request in between never strays."""
        other = self.on(on or self.route)

        def fails(asker: AnyModelSay, **more: Any) -> Failure | None:
            reply = asker.answer(greedy.question, **options, **more)
            try:
                judge(self.heard(reply))
            except Failure as failure:
                failure.reply = reply
                return failure
            return None

        if not (first := fails(other)):
            return
        strays, plain = 0, replace(self, optional=False)
        # A seed changes no greedy reply, and gets past a gateway that caches replies.
        probe = self.asking(greedy.question, limit=1, seed=0)
        takes_seed = self.offer.takes("seed") and not self.attempt(probe).problem
        for number, again in enumerate(_ORDER, 1):
            seed = {"seed": number} if takes_seed else {}
            if again and not fails(other, **seed):
                return
            if not again and self.heard(plain.answer(greedy.question, **seed)) != greedy.said:
                strays += 1
            if strays == _MOST_STRAYS:
                break
        raise NotRun(_UNSTEADY) if strays else first

    def _learn(self, questions: Sequence[str], ending: str | None) -> GreedyReply:
        asker, steady = replace(self, optional=False), True
        if ending:
            self.needs(Feature.FINISH_REASON)
        for question in questions:
            # The first reply is not held against the rest: a cached prompt is computed in other batches.
            first, *later = (asker.answer(question) for _ in range(_STEADY))
            if self.heard(first) != self.heard(later[0]):
                first = asker.answer(question)
            if len({self.heard(reply) for reply in (first, *later)}) > 1:
                steady = False
            elif ending in (None, first.finish_reason):
                return GreedyReply(question, self.heard(first), first.text)
        raise NotRun(f"no reply of up to {LIMIT} tokens ends with finish reason {ending}" if steady else _UNSTEADY)


def _shown(said: Said) -> dict[str, object]:
    return {key: value for key, value in vars(said).items() if value or key != "reasoning"}


def _cannot_match_markup(stop: str) -> bool:
    """Whether no part of a stop string can match markup that an engine strips from a reply."""
    return not any(stop[at : at + 3] in _HIDDEN for at in range(len(stop) - 2))
