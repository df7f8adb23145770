"""Reading a model's next-token logprobs, or its vectors, with the noise that batching alone puts on them."""

import hashlib
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sayback.errors import Declined, Failure, Harm, Inapplicable, Unsupported
from sayback.exchange import Logprob, Reply
from sayback.features import Feature
from sayback.probes.weights import texts
from sayback.probes.weights.asking import RealModel, TooLong
from sayback.results.measurements import MARGIN, PARTIAL, Measurement, Odds, distance
from sayback.results.vectors import flaw, relative_errors, usual_tolerance
from sayback.script import bytes_of, text_of, undamaged

Texts = Mapping[int, str]  # by number
_ALTERNATIVES, _PREFIXES, _LEAST_PREFIXES = 20, 24, 6
_STEPS = (20, 24, 28)  # the noise is measured after so many generated tokens
# Some 40 to 60 tokens each. With what is generated they pass 64, from which engines take other kernels for a batch.
_STARTS = (texts.PROSE.partition(" kept")[0], texts.PROSE.partition(" every")[0], texts.CODE.partition(".split")[0])
_FLOOR, _QUANTIZED_FLOOR = 0.02, 0.12
_LEAST_DEPTH, _DEEPEST = 2000, 65_536  # tokens
_UNRELATED = "0 1 2 3"


def measured_odds(model: RealModel, given: Texts, *, start: float = 0.0, private: bool = False) -> Measurement:
    """The logprobs after growing prefixes of each text."""
    measured = blank(model)
    odds: list[Odds] = []
    numbers, too_long = [], []
    for number, text in given.items():
        places = texts.cuts(text, max(_PREFIXES // len(given), _LEAST_PREFIXES), start=start)
        with model.asking_about(number, private=private):
            own = list(_along(model, text, places))
        if len(own) < len(places):
            too_long.append(number)
        if private:
            own = [disguised(each, text) for each in own]
        odds += [*own, *[{}] * (len(places) - len(own))]
        numbers += [number] * len(places)
    if not any(odds):
        why = "they do not fit the context" if too_long else "the engine gives none where a character is unfinished"
        raise Declined(f"there are no logprobs for these texts: {why}")
    subject = texts.digest(given)
    return replace(measured, subject=subject, odds=tuple(odds), texts=tuple(numbers), too_long=tuple(too_long))


def measured_deep_odds(model: RealModel) -> Measurement:
    """Late in a text that fills two thirds of the context."""
    tokens = min(model.spec.context * 2 // 3, _DEEPEST)
    if tokens < _LEAST_DEPTH:
        raise Inapplicable("the context is no longer than the long text")
    text, start = model.long_text(tokens), time.monotonic()
    model.raw().complete_anyhow(f"1 {text[: len(text) // 50]}", 1)
    model.check_budget(needed=50 * (time.monotonic() - start))
    return measured_odds(model, {1: text}, start=0.95)


def odds_after(model: RealModel, prompt: str, *, fresh: bool, **options: Any) -> Odds:
    entries = _generated(model, prompt, 1, fresh=fresh, **options).choice.logprobs
    return odds_in(entries[0]) if entries else {}


def measured_cache(model: RealModel) -> Measurement:
    """Before each cached reading, the engine has been through a text with the same start and another end."""
    __tracebackhide__ = True
    measured, distances = replace(blank(model), kind="cache"), []
    for place in texts.cuts(texts.PROSE, 7, start=0.3):
        prompt = texts.PROSE[:place]
        fresh = odds_after(model, prompt, fresh=True)
        model.raw().complete_anyhow(prompt[: prompt.rindex(" ", 0, place - 10)] + " and so on, and so forth", limit=3)
        if fresh:
            distances.append(distance(fresh, odds_after(model, prompt, fresh=False)))
    if not distances:
        raise Declined("there are no logprobs for this text")
    if (found := statistics.median(distances)) > measured.limit:
        expected = f"logprobs within {measured.limit:.2f} of the fresh ones"
        raise Failure(expected=expected, observed=f"a distance of {found:.2f}", harm=Harm.TEXT)
    return replace(measured, samples=(found,))


def measured_vectors(model: RealModel, given: Texts, *, private: bool = False) -> Measurement:
    alone: dict[int, tuple[float, ...]] = {}
    for number, text in given.items():
        with model.asking_about(number, private=private):
            try:
                (alone[number],) = _vectors(model, text)
            except TooLong:
                alone[number] = ()
    fitting = [number for number, vector in alone.items() if vector]
    if not fitting:
        raise Declined("none of the texts fits the context")
    together = [alone[number] for number in fitting]
    if model.has(Feature.BATCH):
        with model.asking_about(None, private=private):
            together = _vectors(model, [given[number] for number in fitting])
    return Measurement(
        "vectors",
        texts.digest(given),
        vectors=tuple(alone.values()),
        noise=max(relative_errors([alone[number] for number in fitting], together)),
        floor=usual_tolerance(quantized=model.spec.header.is_quantized) / MARGIN,
        texts=tuple(given),
        too_long=tuple(number for number in given if number not in fitting),
    )


def blank(model: RealModel) -> Measurement:
    """Without odds, and with the model's own noise."""
    return Measurement("odds", noise=model.once("noise", lambda: _noise(model)), floor=floor_of(model))


def floor_of(model: RealModel) -> float:
    """With quantized weights an engine also rounds what it multiplies them by, so that any change of order shows."""
    return _QUANTIZED_FLOOR if model.spec.header.is_quantized else _FLOOR


def _vectors(model: RealModel, given: str | list[str]) -> list[tuple[float, ...]]:
    vectors = [each.values for each in sorted(model.embed(given).vectors, key=lambda each: each.index or 0)]
    if len(vectors) != (1 if isinstance(given, str) else len(given)) or any(map(flaw, vectors)):
        raise Failure(expected="a finite vector for each text", observed="something else", harm=Harm.TEXT)
    return [tuple(float(f"{value:.6g}") for value in values) for values in vectors]


def _along(model: RealModel, text: str, places: Sequence[int]) -> Iterator[Odds]:
    """As far as the context reaches."""
    for place in places:
        try:
            yield odds_after(model, text[:place], fresh=place == places[0])
        except TooLong:
            return


def _noise(model: RealModel) -> float:
    """The distance between generating some tokens and reading them in one batch. No cached prompt takes part."""
    distances, has_alternatives = [], False
    for whole in _STARTS:
        start = whole[: model.spec.context // 2]
        stepwise = _generated(model, start, _STEPS[-1] + 1, fresh=True)
        entries = stepwise.choice.logprobs
        has_alternatives |= any(len(entry.top) > 1 for entry in entries)
        for steps in (count for count in _STEPS if count < len(entries)):
            batched = _generated(model, start + "".join(entry.token for entry in entries[:steps]), 1, fresh=True)
            has_the_same_tokens = _prompt_tokens(batched) - _prompt_tokens(stepwise) == steps
            if has_the_same_tokens and batched.choice.logprobs:
                distances.append(distance(odds_in(entries[steps]), odds_in(batched.choice.logprobs[0])))
    if not has_alternatives:
        raise Unsupported("the engine gives no alternatives with its logprobs")
    return statistics.median(distances or [0.0])


def _prompt_tokens(reply: Reply) -> int:
    return (reply.usage and reply.usage.prompt_tokens) or 0


def _generated(model: RealModel, prompt: str, limit: int, *, fresh: bool, **more: Any) -> Reply:
    """llama-server gives no logprobs for a token that ends inside a character. A grammar has it pick another."""
    raw = model.raw("logprobs")
    options: dict[str, Any] = {"logprobs": _ALTERNATIVES, **more}
    if fresh and raw.has("cache_prompt"):
        options["cache_prompt"] = False
    elif fresh:
        raw.complete(_UNRELATED)
    reply = raw.complete_anyhow(prompt, limit, **options)
    has_gaps = len(reply.choice.logprobs) < ((reply.usage and reply.usage.completion_tokens) or 1)
    if has_gaps and raw.has_grammars:
        return raw.complete_in_letters(prompt, limit, **options)
    return reply


def odds_in(entry: Logprob) -> Odds:
    """Engines spell a control token or a part of a character each in its own way, so those are named by their rank."""
    listed = []
    for each in entry.top:
        if each.logprob is not None and not math.isnan(each.logprob):
            listed.append((token_text(each), each.logprob))
        elif each.token:
            raise Failure(expected="logprobs", observed="values that are no numbers", harm=Harm.TEXT)
    odds: dict[str, float] = {}
    ranks = itertools.count(1)
    for text, logprob in sorted(listed, key=lambda pair: -pair[1]):
        name = text if text and undamaged(text) == text else f"{PARTIAL}{next(ranks)}"
        odds.setdefault(name, round(max(logprob or 0, -99), 4))
    if len(odds) > 2 and len(set(odds.values())) == 1:
        raise Failure(expected="logprobs", observed="the same for every token", harm=Harm.TEXT)
    return odds


def token_text(entry: Logprob) -> str:
    return text_of(entry.data) if entry.data else entry.token


def disguised(odds: Odds, text: str) -> Odds:
    """The likeliest next tokens give much of a text away. Only somebody who has the text can read these names."""
    key = hashlib.sha256(bytes_of(text))
    hidden = {}
    for name, logprob in odds.items():
        digest = key.copy()
        digest.update(bytes_of(name))
        mark = PARTIAL if name.startswith(PARTIAL) else ""
        hidden[mark + digest.hexdigest()[:8]] = logprob
    return hidden
