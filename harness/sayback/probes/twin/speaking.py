"""The instrument `twin`: it says token ids, and reads out the ids of its prompt."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sayback.errors import Declined, Failure, Inapplicable, Unsupported, UsageError
from sayback.exchange import Api, Reply, Request, Route
from sayback.features import Feature
from sayback.models.prompts import request_for
from sayback.models.twin import turns
from sayback.models.twin.chat_template import THINKING, ChatTemplate, Json
from sayback.models.twin.spec import PAD, TwinSpec, check_template, marks_in
from sayback.models.twin.vocabulary import RealVocabulary
from sayback.models.twin.weights import DELAY, SPAN
from sayback.probes.probe import Probe, greedy_fields
from sayback.protocols.client import Offer
from sayback.script import Control, Script, text_of

_SLACK = 4  # the token limit lies this far beyond the script, so that a reply which runs on shows it
_OTHER_DEFAULTS: tuple[Json, ...] = ({}, dict.fromkeys(THINKING, False))


@dataclass(frozen=True)
class Twin(Probe):
    def __call__(self, ids: Sequence[int], tools: Sequence[Json] = (), **options: Any) -> Reply:
        """Say these ids. Unless they hold an end token, the reply runs to its limit."""
        __tracebackhide__ = True
        return self.accepted(self.tries(ids, tools, **options))

    def tries(self, ids: Sequence[int], tools: Sequence[Json] = (), **options: Any) -> Reply:
        """The same, but an error from the target is returned in `reply.problem`."""
        if len(ids) > self.room(tools):
            raise Unsupported(f"the twin has room for {self.room(tools)} tokens here, and the script has {len(ids)}")
        text = self.spec.cue_text(ids, self.tail(tools))
        return self.attempt(self.asking(text, tools, **{"limit": len(ids) + _SLACK, **options}), self.script(ids))

    def asking(
        self, text: str, tools: Sequence[Json] = (), *, limit: int, usage: bool = False, **options: Any
    ) -> Request:
        offer = self.offer
        fields = greedy_fields(offer, max(limit, offer.least_limit))
        if tools:
            options["tools"] = list(tools)
            if offer.takes("parallel_tool_calls"):
                options["parallel_tool_calls"] = True
        if usage:
            options |= self._asking_for_usage()
        if self.route.chat and self.has(Feature.HTTP) and self.api is not Api.NATIVE:
            options["extra"] = {"chat_template_kwargs": THINKING}
        return request_for(self.route, text, fields | options)

    @property
    def offer(self) -> Offer:
        """A chat needs a template that can be rendered."""
        if self.route.chat:
            spec = self.session.model(self.model).spec
            assert isinstance(spec, TwinSpec)
            if not spec.has_template and not spec.recipe and not spec.is_guessed:
                raise Inapplicable("the model has no chat template")
            self.session.memo.once(("template", self.model), lambda: _check_template(spec), lasting=True)
        return super().offer

    @property
    def spec(self) -> TwinSpec:
        return self.session.spec(self.model, TwinSpec)

    @property
    def vocabulary(self) -> RealVocabulary:
        return self.spec.vocabulary

    @property
    def end(self) -> int:
        return self.vocabulary.ends[0]

    @property
    def pad(self) -> int:
        return self.spec.layout.size - 2

    @property
    def whole(self) -> "Twin":
        """The same endpoint, not streamed."""
        return replace(self, route=self.route.whole)

    def spell(self, text: str) -> list[int]:
        return self.vocabulary.spell(text)

    def script(self, ids: Sequence[int]) -> Script:
        """As a report shows it."""
        vocabulary, first_cue = self.vocabulary, self.spec.layout.first_cue

        def token(number: int) -> bytes | Control:
            if number >= first_cue:
                return self.spec.cue(number - first_cue).encode()
            return Control(vocabulary.tokens[number]) if vocabulary.is_control(number) else vocabulary.piece(number)

        return tuple(map(token, ids))

    def room(self, tools: Sequence[Json] = ()) -> int:
        """How many tokens a script may have."""
        return max(min(SPAN, DELAY - self.tail(tools)), 0)

    def tail(self, tools: Sequence[Json] = ()) -> int:
        """How many tokens the engine puts after the user's text, as measured."""
        whole = self.whole
        return whole.once(("tail", repr(tools)), lambda: whole._measured_tail(tools), lasting=True)

    def template(self, tools: Sequence[Json] = ()) -> ChatTemplate:
        """An engine that cannot be told to think has its own default, which the length of the tail shows."""
        usual = self.spec.template
        turns.tail(usual, tools)
        for template in (usual, *map(usual.given, _OTHER_DEFAULTS)):
            with suppress(Unsupported):
                if self._length(turns.tail(template, tools)) == self.tail(tools):
                    return template
        return usual

    def built(self, chat: Request) -> str:
        """The prompt that the engine says it would build."""
        fields = {name: value for name, value in chat.fields.items() if name in ("messages", "tools")}
        return self.wherever(Route.TEMPLATE).rendered(replace(chat, fields=fields))

    def reads(self, text: str, count: int) -> list[int]:
        """The low digits of the first `count` ids that the engine makes of a text, which follows a special token."""
        padded = PAD + text + PAD * (DELAY - self.tail() - count)
        return marks_in(self.send(self.asking(padded, limit=count)).text)[:count]

    def digits(self, ids: Sequence[int]) -> list[int]:
        """What `reads` gives for these ids."""
        return [number % self.spec.layout.base for number in ids]

    def ids_in_prompt(self, text: str) -> list[int]:
        """The reference ids of a prompt, which may hold pads."""
        ids = [number for part in text.split(PAD) for number in (*self.spec.reference.encode(part), self.pad)]
        return ids[:-1]

    def needs_real_vocabulary(self) -> None:
        if self.spec.is_guessed:
            raise Inapplicable("a bare template has no vocabulary")

    def _length(self, text: str) -> int:
        return len(self.spec.reference.encode(text))

    def _measured_tail(self, tools: Sequence[Json]) -> int:
        """The ruler says the cue n if n tokens follow it. A strict parser of replies may refuse that, or hide it."""
        written = turns.tail(self.spec.template, tools) if self.route.chat else ""
        fits = len(self.spell(written)) < SPAN * 0.8
        ruler = self.spec.ruler
        reply = self.attempt(self.asking(ruler, tools, limit=1))
        self._check_served(reply, with_tools=bool(tools))
        if fits and (marks := _marks(reply)):
            return marks[0]
        if not self.route.chat:
            raise Failure("the twin's ruler did not come back", expected="a cue", observed=self.accepted(reply).text)
        with suppress(Unsupported):
            with_logprobs = self.asking(ruler, tools, limit=1, logprobs=True, top_logprobs=1)
            if fits and (marks := _marks(self.attempt(with_logprobs))):
                return marks[0]
        with suppress(Unsupported):
            built = self.built(self.asking(PAD, tools, limit=1))
            return len(self.wherever(Route.TOKENIZE).tokenize(PAD + built.rpartition(PAD)[2])) - 1
        return self._length(written)

    def _check_served(self, reply: Reply, *, with_tools: bool) -> None:
        problem = reply.problem
        if not problem:
            return
        self._check_path_exists(self.route, problem)
        if with_tools and problem.is_refusal:
            raise Unsupported(f"the engine takes no tools for this model: {problem}")
        if self.vocabulary.family == "gemma4" and re.search(r"(?i)\bload", problem.message):
            raise Unsupported("the engine has this tokenizer only for the model's own architecture, which a twin lacks")


def _marks(reply: Reply) -> list[int]:
    choice = reply.choice
    said = [choice.reasoning, choice.text, *(text_of(each.data or b"") + each.token for each in choice.logprobs)]
    return marks_in("".join(said))


def _check_template(spec: TwinSpec) -> None:
    try:
        check_template(spec)
    except UsageError as error:
        raise Declined(error.message) from None
