"""Reading a model's next-token odds, or its vectors, with the noise that batching alone puts on them."""

import math
from collections.abc import Sequence

from sayback.errors import Failure, Harm, Unsupported
from sayback.features import Feature
from sayback.probes.weights import texts
from sayback.probes.weights.asking import RealModel
from sayback.results.measurements import MARGIN, Measurement, Odds, distance, limit
from sayback.results.vectors import flaw, relative_errors, usual_tolerance
from sayback.text import encodable

_ALTERNATIVES, _PLACES, _PLACES_AGAIN = 20, 24, 5
# With quantized weights an engine also rounds what it multiplies them by, so that any change of order shows.
_ODDS_FLOOR = {False: 0.02, True: 0.08}
_UNRELATED = "0 1 2 3"


def measured_odds(model: RealModel, given: Sequence[str], *, start: float = 0.0) -> Measurement:
    """Each place is given its true beginning, which grows by a few words. The last are then read in one large batch."""
    odds: list[Odds] = []
    pairs: list[tuple[Odds, Odds]] = []
    for text in given:
        places = texts.cuts(text, max(_PLACES // len(given), 4), start=start)
        own = [_at(model, text[:place], fresh=place == places[0]) for place in places]
        odds += own
        again = max(_PLACES_AGAIN // len(given), 1)
        for place, first in zip(places[-again:], own[-again:], strict=True):
            pairs.append((first, _in_one_batch(model, text[:place], text[: places[0]])))
    if sum(len(each) > 1 for each in odds) <= len(odds) / 2:  # a few are missing where the likeliest token is an end
        raise Unsupported("the engine gives no alternatives with its logprobs")
    noise = distance(*zip(*pairs, strict=True))
    return Measurement("odds", texts.digest(given), odds=tuple(odds), noise=noise, floor=floor_of(model))


def floor_of(model: RealModel) -> float:
    return _ODDS_FLOOR[model.spec.header.is_quantized]


def short_odds(model: RealModel) -> Measurement:
    return model.once("short odds", lambda: measured_odds(model, [texts.PROSE, texts.CODE]))


def expect_cache_changes_nothing(model: RealModel) -> None:
    """Before each cached reading, the engine has been through a text with the same start and another end."""
    __tracebackhide__ = True
    allowed = limit(floor_of(model), short_odds(model).noise)
    fresh, cached = [], []
    for place in texts.cuts(texts.PROSE, 5, start=0.3):
        prompt = texts.PROSE[:place]
        fresh.append(_at(model, prompt, fresh=True))
        model.raw().complete(prompt[: prompt.rindex(" ", 0, place - 10)] + " and so on, and so forth", limit=3)
        cached.append(_at(model, prompt))
    if (found := distance(fresh, cached)) > allowed:
        expected = f"odds within {allowed:.2f} of the fresh ones"
        raise Failure(expected=expected, observed=f"a distance of {found:.2f}", harm=Harm.TEXT)


def measured_vectors(model: RealModel, given: Sequence[str]) -> Measurement:
    alone = [vector for text in given for vector in _vectors(model, text, 1)]
    together = _vectors(model, list(given), len(given)) if model.has(Feature.BATCH) else alone
    noise, floor = (
        max(relative_errors(alone, together)),
        usual_tolerance(quantized=model.spec.header.is_quantized) / MARGIN,
    )
    return Measurement("vectors", texts.digest(given), vectors=tuple(alone), noise=noise, floor=floor)


def _vectors(model: RealModel, given: str | list[str], count: int) -> list[tuple[float, ...]]:
    vectors = [each.values for each in sorted(model.embed(given).vectors, key=lambda each: each.index or 0)]
    if len(vectors) != count or any(map(flaw, vectors)):
        raise Failure(expected="a finite vector for each text", observed="something else", harm=Harm.TEXT)
    return [tuple(float(f"{value:.6g}") for value in values) for values in vectors]


def _in_one_batch(model: RealModel, prompt: str, beginning: str) -> Odds:
    """A long beginning stays in the cache, because it would take long to compute again."""
    if len(beginning) < len(prompt) / 2:
        return _at(model, prompt, fresh=True)
    model.raw().complete(beginning)
    return _at(model, prompt)


def _at(model: RealModel, prompt: str, *, fresh: bool = False) -> Odds:
    raw, options = model.raw("logprobs"), {}
    if fresh and raw.has("cache_prompt"):
        options["cache_prompt"] = False
    elif fresh:
        raw.complete(_UNRELATED)
    entries = raw.complete(prompt, logprobs=_ALTERNATIVES, **options).choice.logprobs
    top = [each for each in (entries[0].top if entries else ()) if each.token]
    if any(each.logprob is None or math.isnan(each.logprob) for each in top):
        raise Failure(expected="odds", observed="values that are no numbers", harm=Harm.TEXT)
    odds = {encodable(each.token): round(max(each.logprob or 0, -99), 4) for each in reversed(top)}
    if len(odds) > 2 and len(set(odds.values())) == 1:
        raise Failure(expected="odds", observed="the same for every token", harm=Harm.TEXT)
    return odds
