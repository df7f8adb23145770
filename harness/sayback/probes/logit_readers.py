"""The ways to get a miniature's logits out of an engine. Each engine gives what its protocol can."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from sayback.errors import Failure, Harm, Unsupported
from sayback.exchange import Api, Logprob, Reply, Request, Route
from sayback.features import Feature
from sayback.models.miniatures.design import BOS, VOCABULARY, Array
from sayback.probes.probe import Probe

_LIKELIEST = 32  # tokens of each row that are asked for, where it has to be spelt out as JSON objects
_MOST_OF_OPENAI = 20


@dataclass(frozen=True)
class LogitRows:
    """Logits, up to a constant in each row. A token that the engine did not list has NaN."""

    ids: tuple[int, ...]  # what the model read: BOS, the prompt, and each token of the reply but the last
    rows: Array  # one for each of the last of those
    reply: Reply

    @property
    def first(self) -> int:
        """The position of the first row."""
        return len(self.ids) - len(self.rows)

    @property
    def text(self) -> str:
        """What the model read after BOS."""
        return bytes(self.ids[1:]).decode()

    @property
    def reused(self) -> int | None:
        """How many tokens of the prompt came from a cache, if the engine says."""
        timings = self.reply.timings
        return self.first + 1 - timings.prompt_tokens if timings and timings.prompt_tokens is not None else None

    @property
    def origin(self) -> str:
        if self.reused is None:
            return "the engine does not say what it took from the cache"
        return "partly from the cache" if self.reused > 1 else "read again"


@dataclass(frozen=True)
class LogitReader(ABC):
    probe: Probe

    @abstractmethod
    def request(self, prompt: str, following: str, *, cached: bool) -> Request:
        """One for the logits after the prompt, and then after each further token, as many rows as `following` has."""

    @abstractmethod
    def reading(self, reply: Reply, prompt: str, following: str) -> LogitRows: ...


def reader_for(probe: Probe, *, cached: bool) -> LogitReader:
    """The most exact way that the engine has. With `cached`, one in which a request can meet what the last one left."""
    with suppress(Unsupported):
        return Forced(probe.wherever(Route.COMPLETION, "grammar", Feature.TOKEN_IDS, Feature.LOGPROB_IDS))
    if not cached and Route.DECODE in probe.client.offer.routes:
        return Decoded(probe.through(probe.api, Route.DECODE))
    for api in (Api.NATIVE, Api.OPENAI):  # some engines put the template round a completion of OpenAI's
        with suppress(Unsupported):
            if (other := probe.through(api, Route.COMPLETION)).offer.takes("logprobs"):
                return Greedy(other)
    raise Unsupported("the target gives no logits: it has neither logprobs for a completion nor a decode route")


def ids_of(prompt: str) -> list[int]:
    return [BOS, *prompt.encode()]


class Forced(LogitReader):
    """A grammar forces each token, and the logprobs are those from before it applies."""

    def request(self, prompt: str, following: str, *, cached: bool) -> Request:
        fields = {"prompt": ids_of(prompt), "max_tokens": len(following), "temperature": 0, "logprobs": _LIKELIEST}
        return Request(Route.COMPLETION, {**fields, "grammar": f'root ::= "{following}z"', "cache_prompt": cached})

    def reading(self, reply: Reply, prompt: str, following: str) -> LogitRows:
        steps = reply.choice.logprobs
        if reply.text != following or len(steps) != len(following):
            observed = {"text": reply.text, "rows of logprobs": len(steps)}
            raise Failure(expected={"text": following, "rows of logprobs": len(following)}, observed=observed)
        rows = [_row({entry.id: entry.logprob for entry in step.top}) for step in steps]
        return LogitRows(tuple(ids_of(prompt + following[:-1])), np.array(rows), reply)


class Decoded(LogitReader):
    """Batches go straight into the model, from an empty cache."""

    def request(self, prompt: str, following: str, *, cached: bool) -> Request:
        batches = [ids_of(prompt), *([token] for token in following[:-1].encode())]
        return Request(Route.DECODE, {"batches": [{"tokens": tokens} for tokens in batches]})

    def reading(self, reply: Reply, prompt: str, following: str) -> LogitRows:
        lengths = [len(vector.values) for vector in reply.vectors]
        if lengths != [VOCABULARY] * len(following):
            raise Failure(expected=f"{len(following)} rows of {VOCABULARY} logits", observed=f"rows of {lengths}")
        rows = [_row(dict(enumerate(vector.values))) for vector in reply.vectors]
        return LogitRows(tuple(ids_of(prompt + following[:-1])), np.array(rows), reply)


class Greedy(LogitReader):
    """The engine picks its own tokens, and the NumPy pass follows it. An empty prompt would only load the model."""

    def request(self, prompt: str, following: str, *, cached: bool) -> Request:
        fields = {"max_tokens": max(2, len(following)), "temperature": 0, "logprobs": _MOST_OF_OPENAI}
        return Request(Route.COMPLETION, {"prompt": prompt or following[0], **fields})

    def reading(self, reply: Reply, prompt: str, following: str) -> LogitRows:
        ids, steps = ids_of(prompt or following[0]), reply.choice.logprobs[: len(following)]
        if reply.text and not any(step.top for step in steps):
            raise Unsupported("the target gives no logits: it ignores logprobs")
        if reply.usage and reply.usage.prompt_tokens not in (None, len(ids)):
            message = "the model has a token for each letter, and one BOS"
            raise Failure(message, expected=f"a prompt of {len(ids)} tokens", observed=reply.usage.prompt_tokens)
        if len(steps) != len(following) or None in map(_letter, steps):
            expected = f"{len(following)} characters, each with its logprobs"
            raise Failure(expected=expected, observed=[step.token for step in steps], harm=Harm.TEXT)
        rows = list(map(row_by_letter, steps))
        return LogitRows((*ids, *(ord(step.token) for step in steps[:-1])), np.array(rows), reply)


def row_by_letter(step: Logprob) -> Sequence[float]:
    return _row({_letter(entry): entry.logprob for entry in step.top})


def _letter(entry: Logprob) -> int | None:
    return ord(entry.token) if len(entry.token) == 1 else None


def _row(values: Mapping[Any, float | None]) -> Sequence[float]:
    """What is listed and is no number counts as infinite."""
    row = [np.nan] * VOCABULARY
    for token, value in values.items():
        if token in range(VOCABULARY):
            row[token] = np.inf if value is None or np.isnan(value) else value
    return row
