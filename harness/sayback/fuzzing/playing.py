"""A trial as tokens and request fields, in the reply format of the model that is to play it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, Generic

from sayback.errors import Failure, Unsupported
from sayback.exchange import Reply, Usage
from sayback.features import Feature
from sayback.fuzzing.trial import Trial, place_of
from sayback.models.twin import turns
from sayback.probes.probe import C
from sayback.probes.say import Say, two_choices
from sayback.probes.tools import GET
from sayback.probes.twin.round_trip import check_not_steered
from sayback.probes.twin.speaking import Twin
from sayback.script import Script, Token, text_of

_PROPERTIES = {"a": {"type": "string", "enum": ["r"]}, "k": {"type": "string"}}
_SCHEMA = {"type": "object", "properties": _PROPERTIES, "required": ["a", "k"], "additionalProperties": False}
_SCRIPTED, _FORCED, _CLOSING = '{"a": "b", "k": "', '{"a": "r", "k": "', '"}'
_MARK = "Q"  # each call's key starts with it, and no markup has it

_WORDS = (b"a", b"b", b"c")


@dataclass(frozen=True)
class Play(ABC, Generic[C]):
    say: C
    trial: Trial

    @cached_property
    @abstractmethod
    def head(self) -> Script:
        """What comes before the answer: the reasoning, with its markup."""

    @cached_property
    @abstractmethod
    def opening(self) -> int:
        """How many tokens of the head come before the thoughts."""

    @cached_property
    @abstractmethod
    def tail(self) -> Script:
        """What comes after the answer: the calls, with their markup."""

    @abstractmethod
    def _send(self, options: dict[str, Any]) -> Reply: ...

    @property
    def extra_tokens(self) -> int:
        """How many tokens the prompt has beyond those that every trial's has."""
        return 0

    def text(self, *tokens: Token) -> str:
        return text_of(b"".join(token for token in tokens if isinstance(token, bytes)))

    @property
    def answer(self) -> tuple[bytes, ...]:
        """As it is to come back. A schema forces one token on the model."""
        return self._answer(_FORCED)

    @property
    def answer_budget(self) -> int | None:
        budget = self.trial.answer_budget
        return budget and budget + (len(_FORCED) if self.trial.schema else 0)

    @property
    def arguments(self) -> list[dict[str, str]]:
        return [{"key": f"{_MARK}{text}z"} for text in self.trial.calls]

    @property
    def tokens(self) -> Script:
        return (*self.head, *self.answer, *self.tail)

    @property
    def limit(self) -> int | None:
        if self.trial.budget is None:
            return None
        if self.trial.cut == "reasoning":
            return self.opening + self.trial.budget
        if self.trial.cut == "answer":
            return len(self.head) + (self.answer_budget or 0)
        marked = next(n for n, token in enumerate(self.tail) if isinstance(token, bytes) and _MARK.encode() in token)
        return len(self.head) + len(self.answer) + marked + 1

    @property
    def has_counts(self) -> bool:
        if self.say.route.streamed:
            return self.trial.usage and self.say.has(Feature.STREAM_USAGE)
        return self.say.has(Feature.USAGE)

    def reply(self) -> Reply:
        """It may be an error."""
        self._check_stops()
        if self.trial.cached:
            self._send(self._options())
        return self._send(self._options())

    def _answer(self, opening: str) -> tuple[bytes, ...]:
        if not self.trial.schema:
            return self.trial.tokens
        return (*map(str.encode, opening), *self.trial.tokens, *map(str.encode, _CLOSING))

    def _check_stops(self) -> None:
        head, answer, tail = (self.text(*tokens) for tokens in (self.head, self.answer, self.tail))
        for stop in self.trial.stops:
            start = (head + answer + tail).find(stop)
            if start >= 0 and not len(head) <= start <= len(head + answer) - len(stop):
                raise Unsupported("engines differ on a stop string within reasoning or a call")

    def _options(self) -> dict[str, Any]:
        trial, say = self.trial, self.say
        named = {"type": "function", "function": {"name": "get"}}
        options = {
            "stop": list(trial.stops),
            "max_tokens": self.limit,
            "tools": [GET] if trial.tools else None,
            "tool_choice": named if trial.tool_choice == "named" else trial.tool_choice,
            "parallel_tool_calls": len(trial.calls) > 1 and say.offer.takes("parallel_tool_calls"),
            "logprobs": trial.logprobs and (True if say.route.chat else 1),
            "top_logprobs": int(trial.logprobs and say.route.chat and say.offer.takes("top_logprobs")),
            "usage": self.has_counts,
        }
        if trial.schema:
            options["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": _SCHEMA}}
        if trial.two_choices:
            options["n"] = 2
        return {name: value for name, value in options.items() if value}


@dataclass(frozen=True)
class EchoPlay(Play[Say]):
    @cached_property
    def head(self) -> Script:
        return self.say.thinking(*self.trial.thoughts) if self.trial.thoughts else ()

    @cached_property
    def opening(self) -> int:
        return next(n for n, (a, b) in enumerate(zip(*map(self.say.thinking, "ab"), strict=True)) if a != b)

    @cached_property
    def tail(self) -> Script:
        return tuple(token for arguments in self.arguments for token in self.say.call("get", arguments))

    @property
    def extra_tokens(self) -> int:
        return len(self.say.ids(self._before))

    @cached_property
    def _before(self) -> str:
        """Text with which no recent prompt starts, so that a prompt is cached only where the trial says so."""
        return f"{next(self.say.session.memo.once('trials', count)) % 1000:03}"[::-1]

    def _send(self, options: dict[str, Any]) -> Reply:
        if self.trial.two_choices:
            options |= two_choices(self.say)
        return self.say.tries(*self.head, *self._answer(_SCRIPTED), *self.tail, before=self._before, **options)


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
        """Raise `Unsupported` if the engine's grammar rightly bars the markup."""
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


@dataclass(frozen=True)
class EngineHabits:
    """What a route does with one feature alone, where engines may differ. It has to do the same in a combination.

    Each is measured when it is first needed.
    """

    say: Say | Twin

    def trimmed(self, text: str) -> str:
        """A text as a chat that trims every reply gives it."""
        if not self.say.route.chat or text == text.strip():
            return text
        usual, _ = self._measured(tokens=(b" ", b"x", b" "))
        text = text.lstrip() if usual.text.startswith("x") else text
        return text.rstrip() if usual.text.endswith("x") else text

    @property
    def ends_counted(self) -> int | None:
        """How many tokens the end of a reply counts as. None if a plain reply's count is absent or wrong."""
        extra = (self._usage().completion_tokens or 0) - len(_WORDS)
        return extra if extra in (0, 1) else None

    @property
    def splits_reasoning(self) -> bool:
        reply, _ = self._measured(thoughts=_WORDS)
        return bool(reply.choice.reasoning)

    @property
    def counts_reasoning(self) -> bool:
        return bool(self._usage(thoughts=_WORDS).reasoning_tokens)

    @property
    def counts_cached(self) -> bool:
        return is_mostly_cached(self._usage(cached=True))

    @property
    def prompts_again_for_a_schema(self) -> bool:
        """Whether the engine lets the model reason freely, and then starts it anew on a prompt with that reasoning."""
        whole = EngineHabits(self.say.through(self.say.api, self.say.route.whole))
        alone, after_reasoning = whole._usage(schema=True), whole._usage(schema=True, thoughts=_WORDS)
        return (alone.prompt_tokens or 0) < (after_reasoning.prompt_tokens or 0)

    def prompt_tokens(self, play: Play[Any]) -> int | None:
        """The count for a plain request with those options of a play that an engine may put into the prompt."""
        trial = play.trial
        features: dict[str, Any] = {"schema": trial.schema, "tools": trial.tools}
        if trial.tools and trial.tool_choice:
            features.update(tool_choice=trial.tool_choice, calls=("",), tokens=() if trial.forces_a_call else _WORDS)
        counted = self._usage(**features).prompt_tokens
        return counted and counted + play.extra_tokens

    def _usage(self, **features: Any) -> Usage:
        """Its prompt is counted without the text that makes it new."""
        reply, before = self._measured(**features)
        usage = reply.usage or Usage()
        return replace(usage, prompt_tokens=usage.prompt_tokens and usage.prompt_tokens - before)

    def _measured(self, **features: Any) -> tuple[Reply, int]:
        """The reply to a plain trial with these features, and the extra tokens of its prompt."""
        trial = replace(Trial(place_of(self.say), _WORDS, usage=True), **features)

        def measure() -> tuple[Reply, int]:
            play = play_of(self.say, trial)
            try:
                return play.reply(), play.extra_tokens
            except Unsupported:
                return Reply(), 0
            except Failure as failure:
                if failure.fault:
                    raise
                return Reply(), 0

        return self.say.once(("habit", trial), measure)


def play_of(say: Say | Twin, trial: Trial) -> Play[Any]:
    return TwinPlay(say, trial) if isinstance(say, Twin) else EchoPlay(say, trial)


def is_mostly_cached(usage: Usage) -> bool:
    return 2 * (usage.cached_tokens or 0) > (usage.prompt_tokens or 0) > 0
