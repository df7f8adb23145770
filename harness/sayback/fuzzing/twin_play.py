"""A trial in the reply format of a user's own template, for its twin to play."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sayback.driver.tools import GET
from sayback.driver.twin.round_trip import _check_not_steered as check_not_steered
from sayback.driver.twin.speaking import Twin
from sayback.errors import Unsupported
from sayback.exchange import Reply
from sayback.fuzzing.playing import Play
from sayback.models.twin import turns
from sayback.script import Script

_THOUGHTS, _ANSWER = "(thoughts)", "(answer)"


@dataclass(frozen=True)
class TwinPlay(Play[Twin]):
    """The template writes a turn with placeholders, and the trial's own tokens take their places."""

    @cached_property
    def head(self) -> Script:
        opening, thoughts, closing = self._written[0].partition(_THOUGHTS)
        return (*self._spelt(opening), *(self.trial.thoughts if thoughts else ()), *self._spelt(closing))

    @cached_property
    def opening(self) -> int:
        return len(self._spelt(self._written[0].partition(_THOUGHTS)[0]))

    @cached_property
    def tail(self) -> Script:
        return self._spelt(self._written[1])

    def check_not_steered(self) -> None:
        if self.trial.calls:
            check_not_steered(self.say, self._ids, self._tools)

    def _send(self, options: dict[str, Any]) -> Reply:
        trial = self.trial
        if trial.schema or trial.tool_choice or trial.cut == "call":
            raise Unsupported("a twin cannot be held to a grammar, nor be cut at a known place in a call")
        if self.tail and (trial.answer_budget or 0) > len(trial.tokens):
            raise Unsupported("the budget ends within the template's markup")
        options.pop("tools", None)
        return self.say.tries(self._ids, self._tools, **options)

    @property
    def _tools(self) -> list[Any]:
        return [GET] if self.trial.tools else []

    @cached_property
    def _written(self) -> tuple[str, str]:
        """What the model says before its answer, and after it up to the end token."""
        trial, vocabulary = self.trial, self.say.vocabulary
        if not self.say.route.chat:
            return "", ""
        answer = _ANSWER if trial.tokens or not trial.calls else ""
        turn = turns.Turn(answer, _THOUGHTS if trial.thoughts else "", [("get", each) for each in self.arguments])
        ends = [vocabulary.tokens[number] for number in vocabulary.ends]
        text = turns.written(self.say.template(self._tools), turn, self._tools, ends)
        text = text.removesuffix(next((end for end in ends if text.endswith(end)), ""))
        if answer:
            head, _, tail = text.partition(answer)
            return head, tail
        if trial.thoughts:
            raise Unsupported("with no answer, nothing tells where reasoning ends and a call begins")
        return "", text

    @cached_property
    def _ids(self) -> list[int]:
        vocabulary = self.say.vocabulary
        if not all(token in vocabulary.pieces for token in (*self.trial.thoughts, *self.trial.tokens)):
            raise Unsupported("the vocabulary lacks a token")
        opening, thoughts, closing = self._written[0].partition(_THOUGHTS)
        own = [[vocabulary.pieces[token] for token in tokens] for tokens in (self.trial.thoughts, self.trial.tokens)]
        head = [*self.say.spell(opening), *(own[0] if thoughts else ()), *self.say.spell(closing)]
        return [*head, *own[1], *self.say.spell(self._written[1]), self.say.end]

    def _spelt(self, text: str) -> Script:
        """A special token spells its name."""
        return tuple(map(self.say.vocabulary.piece, self.say.spell(text)))
