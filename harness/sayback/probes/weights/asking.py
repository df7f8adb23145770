"""The instrument `real_model`: requests to the user's own weights, within the time budget."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from sayback.errors import Declined, Failure, Inapplicable, Unsupported
from sayback.exchange import Api, Problem, Reply, Request, Route
from sayback.features import Feature
from sayback.models.gguf_keys import TEMPLATE
from sayback.models.real import RealSpec
from sayback.models.spec import Purpose
from sayback.models.user_model import UserModel, user_models
from sayback.probes.probe import Probe, greedy_fields
from sayback.probes.weights import texts
from sayback.script import bytes_of

_SAMPLE, _FITS_ANY_CONTEXT = 120, 100  # bytes
_ABOUT_LENGTH = re.compile(
    r"(?i)context[ _](size|length|window)|exceeds? .{0,40}context|n_ctx|too l(ong|arge)|model_len"
)
_ABOUT_A_BYTE = re.compile(r"(?i)failed to parse input|invalid utf-?8|does not match the expected")


class TooLong(Unsupported):
    """A text does not fit the context."""


@dataclass(frozen=True)
class RealModel(Probe):
    @property
    def spec(self) -> RealSpec:
        return self.session.spec(self.model, RealSpec)

    @property
    def embeds(self) -> bool:
        return self.spec.purpose is Purpose.EMBED

    def needs_generation(self) -> None:
        if self.embeds:
            raise Inapplicable("an embedding model writes no text")

    def needs_template(self) -> None:
        self.needs_generation()
        if TEMPLATE not in self.spec.header.encoded and not self.spec.recipe:
            raise Inapplicable("the model has no chat template")

    @property
    def user_model(self) -> UserModel:
        return next(each for each in user_models(self.session.settings.for_models) if each.name == self.model.name)

    @property
    def own_texts(self) -> dict[int, str]:
        """Those of --texts, by number."""
        name = self.user_model.texts or self.session.settings.texts
        return texts.own_texts(name) if name else {}

    @contextmanager
    def asking_about(self, number: int | None, *, private: bool) -> Iterator[None]:
        """A failure on one of the user's texts, or with None on all, has its number and none of its words."""
        if not private:
            yield
            return
        which = f"text {number} of --texts" if number else "the texts of --texts"
        try:
            with self.session.privately():
                yield
        except Failure as failure:
            problem = failure.reply.problem if isinstance(failure.reply, Reply) else None
            observed = problem.without_words if problem else failure.observed
            raise Failure(
                f"on {which}", expected=failure.expected, observed=observed, fault=failure.fault, harm=failure.harm
            ) from None
        except Unsupported as error:
            raise type(error)(f"the engine turns down {which}") from None

    def long_text(self, tokens: int) -> str:
        """A fixed text of about so many of this model's tokens, or as much as its context holds."""
        text = texts.long_text(min(tokens, 1200))
        sample = text[len(texts.PROSE) :][:_SAMPLE]
        usage = self.once("sample", lambda: self.raw().complete(sample).usage)
        characters_a_token = max(round(len(sample) / ((usage and usage.prompt_tokens) or len(sample) / 3)), 1)
        characters = min(tokens, self.spec.context * 2 // 3) * characters_a_token
        return texts.long_text(characters // 5)[:characters]

    def raw(self, *features: str) -> "RealModel":
        """The same engine where it takes a prompt as it is. Its own API is the surest to add no template."""
        self.needs_generation()
        return self.through(Api.NATIVE).wherever(Route.COMPLETION, *features)

    def complete(self, prompt: str, limit: int = 1, **options: Any) -> Reply:
        return self._within_budget(self.completion(prompt, limit, **options))

    def completion(self, prompt: str, limit: int, **options: Any) -> Request:
        return Request(Route.COMPLETION, {"prompt": prompt, **greedy_fields(self.client.offer, limit), **options})

    def complete_in_letters(self, prompt: str, limit: int, **options: Any) -> Reply:
        """For an engine with grammars, where the model's own choice would be an unfinished or an invalid character."""
        return self.complete(prompt, limit, grammar="root ::= [a-z]+", **options)

    def complete_anyhow(self, prompt: str, limit: int, **options: Any) -> Reply:
        """Some builds fail on an invalid byte in a reply. That is the finding of the suite `utf8`."""
        try:
            return self.complete(prompt, limit, **options)
        except Failure as failure:
            if failure.fault or not self.has_grammars or not _ABOUT_A_BYTE.search(str(failure.observed)):
                raise
        return self.complete_in_letters(prompt, limit, **options)

    @property
    def has_grammars(self) -> bool:
        """And applies them after it has taken the logprobs, as llama-server does."""
        return self.has("grammar") and self.has("cache_prompt")

    def chat(self, messages: Sequence[Any], limit: int = 1, **options: Any) -> Reply:
        self.needs_generation()
        if len(messages) > 1:
            self.needs(Feature.MESSAGES)
        return self.through(self.api, Route.CHAT)._within_budget(self._chat_request(messages, limit, **options))

    def _chat_request(self, messages: Sequence[Any], limit: int = 1, **options: Any) -> Request:
        return Request(Route.CHAT, {"messages": list(messages), **greedy_fields(self.client.offer, limit), **options})

    def shown_prompt(self, messages: Sequence[Any]) -> str:
        """Nothing, if the engine does not show it."""
        with suppress(Unsupported):
            return self.wherever(Route.TEMPLATE).rendered(self._chat_request(messages))
        return ""

    def embed(self, given: str | Sequence[str]) -> Reply:
        return self.through(self.api, Route.EMBEDDINGS)._within_budget(Request(Route.EMBEDDINGS, {"input": given}))

    def greet(self) -> Reply:
        """The least request. An engine that loads on demand has loaded after it."""
        return self.embed("Hello") if self.embeds else self.raw().complete("Hello")

    def check_budget(self, needed: float = 0.0) -> None:
        """`needed` is how many seconds the next step is going to take."""
        budget = self.session.settings.time_budget
        start = self.session.memo.once(("started", self.model.plain), time.monotonic)
        if time.monotonic() - start + needed > budget:
            state = f"does not hold {needed:.0f} s more" if needed else "is spent"
            raise Declined(f"the time budget of {budget:g} s {state}", "Raise --time-budget")

    def _within_budget(self, request: Request) -> Reply:
        self.check_budget()
        reply = self.attempt(request)
        if reply.problem and _is_too_long(request, reply.problem):
            raise TooLong("the text does not fit the context")
        return self.accepted(reply)


def _is_too_long(request: Request, problem: Problem) -> bool:
    """A short text fits any context, whatever an error says."""
    size = len(bytes_of(str(request.fields.get("prompt") or request.fields.get("input") or request.fields)))
    return problem.is_answer and size > _FITS_ANY_CONTEXT and bool(_ABOUT_LENGTH.search(problem.message))
