"""Holding what NEW measured on the real weights against what OLD did. Where it is too far off, NEW's result fails."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sayback.c_interface.changes import PARTS, is_unseen, mismatches, told
from sayback.errors import Harm
from sayback.models.store import ref_in_report
from sayback.policy import costs, replay
from sayback.policy.answers import TextDistance, limit_for, overall, text_distances
from sayback.results.divergence import Example, LogitDivergence, Stretch
from sayback.results.measurements import MARGIN, UNSENT, Measurement, distance
from sayback.results.record import Outcome, Report, Result
from sayback.text import numbered, shared_start

CHANGED = "measured otherwise"  # what NEW observes where it differs and is no worse. Its message says how
_BEFORE, _AFTER = 30, 90  # characters that are shown around a difference
_NOISE_SAMPLES = 3  # the noise is a median over at least about so many prefixes


@dataclass(frozen=True)
class _Worse:
    message: str
    expected: Any
    observed: Any
    harm: Harm = Harm.TEXT
    drawing: str = ""


@dataclass(frozen=True)
class _Changed:
    message: str
    drawing: str = ""


@dataclass(frozen=True)
class _Unknown:
    why: str
    alarming: bool = False  # the gate cannot pass, even if this was not asked for by name


Ruling = _Worse | _Changed | _Unknown | None


def compare_measurements(old: Report, new: Report) -> tuple[Report, Report]:
    pairs = [(old.by_id[after.id], after) for after in new.results if after.measured and after.id in old.by_id]
    pairs = [(before, after) for before, after in pairs if before.revision == after.revision]
    with_odds = {after.model for before, after in pairs if before.measures("odds") and after.measures("odds")}
    befores, afters = [], []
    for before, after in pairs:
        if after.measures("reply") and after.model in with_odds:
            continue  # rounding alone makes greedy replies part, so they count only where nothing better does
        before, after = _held_against(before, after, _other_shapes(old, new, after.model))
        befores.append(before)
        afters.append(after)
    return old.with_results(befores), new.with_results(afters)


def _held_against(before: Result, after: Result, other_shapes: str) -> tuple[Result, Result]:
    if not (before.measured and after.measured and before.outcome == after.outcome == "pass"):
        return before, after
    measured = _on_the_same_prompts(before.measured, after.measured)
    ruling = _ruling(*measured)
    if isinstance(ruling, _Worse) and after.measures("logits"):
        if ref_in_report(after.model).kind:
            ruling = replace(ruling, message=f"{other_shapes}{ruling.message}")
            after = replace(after, parting=_divergence(*measured))
        else:  # nobody ships it, and it may be a fix
            ruling = _Changed(f"The logits are {ruling.observed}.")
    if isinstance(ruling, _Worse):
        details: dict[str, Any] = vars(ruling) | {"harm": ruling.harm.value}
        return before, replace(after, outcome="fail", level="must", runs={}, **details)
    if isinstance(ruling, _Changed):
        return before, replace(after, observed=CHANGED, **vars(ruling))
    if ruling:
        return _without_verdict(before, ruling), _without_verdict(after, ruling)
    return before, after


def is_comparable(old: Measurement, new: Measurement) -> bool:
    def shape(each: Measurement) -> object:
        return each.kind, each.subject, len(each.odds), len(each.vectors), len(each.lines)

    return shape(old) == shape(new)


def _on_the_same_prompts(old: Measurement, new: Measurement) -> tuple[Measurement, Measurement]:
    """A miniature's long prompt comes first, and is left out by a side whose flags give it too little context."""
    if not old.kind == new.kind == "logits":
        return old, new
    last = slice(-min(len(old.odds), len(new.odds)), None)
    before, after = (replace(each, odds=each.odds[last], texts=each.texts[last]) for each in (old, new))
    return before, after


def _without_verdict(result: Result, ruling: _Unknown) -> Result:
    outcome: Outcome = "error" if ruling.alarming else "not-run"
    return replace(result, outcome=outcome, message=ruling.why, observed=None, skipped_by="sayback")


def _ruling(old: Measurement, new: Measurement) -> Ruling:
    if not is_comparable(old, new):
        return _Unknown("OLD and NEW were measured on different texts")
    return _RULES[new.kind](old, new)


def _prompt(old: Measurement, new: Measurement) -> Ruling:
    if old.text and new.text and old.text != new.text:
        place = shared_start(old.text, new.text)
        shown = slice(max(place - _BEFORE, 0), place + _AFTER)
        return _Worse(f"NEW's prompt parts from OLD's at character {place}", old.text[shown], new.text[shown])
    if old.tokens and new.tokens:
        differs = old.tokens != new.tokens
        return _Worse("NEW's prompt has another number of tokens", old.tokens, new.tokens) if differs else None
    if old.text and new.text:
        return None
    return _Unknown("OLD and NEW tell nothing of their prompts that could be compared")


def _odds(old: Measurement, new: Measurement, noun: str = "text", slack: float = 1.0) -> Ruling:
    """Each text, then each prefix, and then all prefixes together. `slack` widens the limits of the first two."""
    texts = text_distances(old, new)
    if worse := _refuses_more(old, new):
        return worse
    if not texts:
        return _Unknown("OLD gave no logprobs for these texts")
    if far := [text for text in texts if text.typical > slack * limit_for(old, len(text.all))]:
        worst = max(far, key=lambda text: text.typical)
        return _too_far(f"on {_named(far, noun)}", worst.typical, slack * limit_for(old, len(worst.all)))
    if far := [text for text in texts if text.largest > slack * limit_for(old, 1)]:
        return _too_far(
            f"at a prefix of {_named(far, noun)}", max(text.largest for text in far), slack * limit_for(old, 1)
        )
    limit = limit_for(old, sum(len(text.all) for text in texts))
    if overall(texts) > limit:
        return _too_far(f"over all {noun}s", overall(texts), limit)
    return _disagrees_with_itself(old, new, limit_for(old, _NOISE_SAMPLES))


def _too_far(where: str, distance: float, limit: float) -> _Worse:
    message = f"{where}; the limit comes from this model's noise on OLD"
    return _Worse(message, f"logprobs within {limit:.3f} of OLD's", f"a distance of {distance:.3f}")


def _refuses_more(old: Measurement, new: Measurement) -> _Worse | None:
    if refused := sorted(set(new.too_long) - set(old.too_long)):
        return _Worse(f"on text {refused[0]}", "it fits the context, as on OLD", "it is too long", Harm.SERVER_ERROR)
    return None


def _disagrees_with_itself(old: Measurement, new: Measurement, limit: float) -> _Worse | None:
    """Only the noise has been through token-by-token decoding, or for vectors through a batch of texts."""
    allowed = max(limit, MARGIN * old.noise)
    if new.noise <= allowed:
        return None
    ways = "a text alone and in a batch" if new.vectors else "generating some tokens and reading them in one batch"
    return _Worse(f"between {ways}", f"a distance within {allowed:.3g}", f"a distance of {new.noise:.3g}")


def _vectors(old: Measurement, new: Measurement) -> Ruling:
    if worse := _refuses_more(old, new):
        return worse
    far = [text for text in text_distances(old, new) if text.largest > old.limit]
    if not far:
        return _disagrees_with_itself(old, new, old.limit)
    message, largest = f"on {_named(far)}", max(text.largest for text in far)
    return _Worse(message, f"each element within {old.limit:.1e} of OLD's", f"an error of {largest:.1e}")


def _named(texts: Sequence[TextDistance], noun: str = "text") -> str:
    return numbered(noun, [text.number for text in texts])


def _replay(old: Measurement, new: Measurement) -> Ruling:
    def where(pairs: Sequence[replay.Pair]) -> str:
        return f"on {numbered('line', [before.line for before, _ in pairs])}"

    if pairs := replay.lines_where(old, new, replay.is_unserved):
        after = pairs[0][1]
        return _Worse(where(pairs), "a reply, as on OLD", after.problem or f"it {after.skipped}", Harm.SERVER_ERROR)
    if pairs := replay.lines_where(old, new, replay.has_another_prompt):
        before, after = pairs[0]
        return _Worse(
            where(pairs), f"OLD's prompt, of {before.tokens} tokens", f"another prompt, of {after.tokens} tokens"
        )
    if pairs := replay.lines_where(old, new, replay.has_other_calls):
        return _Worse(where(pairs), "the calls that OLD parsed from the same tokens", "other calls, or none")
    if pairs := replay.lines_where(old, new, replay.has_lost_its_logprobs):
        return _Worse(where(pairs), "logprobs, as on OLD", "no logprobs", Harm.IGNORED)
    if not replay.lines_where(old, new, lambda before, after: True):
        return _Unknown("OLD serves none of the requests")
    along = replay.along_the_same_tokens(old, new)
    slack = 1 + math.log10(len(old.lines)) / 4  # the more lines there are, the further chance throws the worst
    if along[0].odds and (ruling := _odds(*along, noun="line", slack=slack)):
        return ruling
    if unsent := [line.line for line in new.lines if line.skipped == UNSENT]:
        return _Unknown(f"from line {unsent[0]} on, each request {UNSENT}, and was not sent", alarming=True)
    return None


def _logits(old: Measurement, new: Measurement) -> Ruling:
    """The tolerances come from each side's device and flags, and not from what it does."""
    limit, distances = max(old.floor, new.floor), list(map(distance, old.odds, new.odds))
    far = [str(length) for length, found in zip(new.texts, distances, strict=True) if found > limit]
    if not far:
        return None
    where = f" after {', '.join(far)} tokens" if len(distances) > 1 else ""
    message = "A difference does not say which build is right, so this may be a fix"
    return _Worse(message, f"logits within {limit:g} of OLD's", f"off by up to {max(distances):.2g}{where}")


def _divergence(old: Measurement, new: Measurement) -> LogitDivergence:
    """Its example is from the last row, whose request the result keeps."""
    limit, distances = max(old.floor, new.floor), list(map(distance, old.odds, new.odds))
    stretches = tuple(Stretch(length, (round(each, 5),)) for length, each in zip(new.texts, distances, strict=True))
    before, after = old.odds[-1], new.odds[-1]
    shared = [token for token in before if token in after and len(token) == 1]
    if distances[-1] <= limit or not shared:
        return LogitDivergence(limit, stretches)
    token = max(shared, key=lambda each: abs(before[each] - after[each]))
    return LogitDivergence(limit, stretches, example=Example(0, token, after[token], before[token]))


def _other_shapes(old: Report, new: Report, model: str) -> str:
    before, after = (report.shapes.get(str(ref_in_report(model).plain), {}) for report in (old, new))
    return "" if before == after else "The builds want other shapes or layers, so one may refuse the real model. "


def _interface(old: Measurement, new: Measurement) -> Ruling:
    """Where the user's binding is judged itself, what would break another one is only shown."""
    assert old.interface and new.interface
    changes = sorted(PARTS[new.subject](old.interface, new.interface), key=lambda change: not change.breaks)
    message, drawing = told(changes)
    breaking = [change for change in changes if change.breaks]
    if new.binding:
        breaking = [change for change in breaking if is_unseen(change, new.binding, new.interface)]
    if breaking and new.binding:
        message += f"\nThe binding uses `{breaking[0].name}`, and what it declares does not show that it has followed."
    if breaking:
        return _Worse(message, "what OLD's binding relies on", breaking[0].sentence, Harm.SHAPE, drawing)
    return _Changed(message, drawing) if changes else None


def _binding(old: Measurement, new: Measurement) -> Ruling:
    """A binding that fits OLD and not NEW fails a check of its own. Here, no old mismatch may hide a new one."""
    assert old.interface and new.interface and new.binding
    earlier = set(mismatches(new.binding, old.interface))
    fresh = [change for change in mismatches(new.binding, new.interface) if change not in earlier]
    fitted_old = old.binding and not any(mismatches(old.binding, old.interface))  # a saved OLD may have had another
    if not fresh or fitted_old:
        return None
    message, drawing = told(fresh)
    return _Worse(message, "no mismatch that OLD does not have", fresh[0].sentence, Harm.SHAPE, drawing)


def _state(old: Measurement, new: Measurement) -> Ruling:
    return None if new.restored == old.restored else _Unknown("a saved NEW cannot be given the states that OLD saved")


def _cache(old: Measurement, new: Measurement) -> Ruling:
    """NEW has met the limit of its own noise, and must meet OLD's too."""
    found = max(new.samples, default=0.0)
    if found <= max(old.limit, MARGIN * max(old.samples, default=0.0)):
        return None
    return _Worse("", f"logprobs within {old.limit:.2f} of the fresh ones", f"a distance of {found:.2f}")


def _reply(old: Measurement, new: Measurement) -> Ruling:
    if not old.text:
        return _Unknown("OLD gives neither logprobs nor a greedy reply, so nothing shows that NEW answers as before")
    if old.text != new.text:
        return _Unknown("the greedy replies differ, and without logprobs sayback cannot tell a fault from rounding")
    return None


def _cost(old: Measurement, new: Measurement) -> Ruling:
    if not old.samples or not new.samples or new.subject not in costs.COSTS or min(old.samples) <= 0:
        return _Unknown("no round of speed was finished")
    cost, ratio, spikes = costs.COSTS[new.subject], costs.ratio_of(old, new), costs.spikes(old, new)
    before, after = (cost.shown(statistics.median(each.samples)) for each in (old, new))
    seen = f"the {cost.title} was {before}, and is {after}"
    if 0 < spikes < len(new.samples):
        seen += f", but up to {cost.shown(max(new.samples))} in {spikes} of {len(new.samples)} rounds"
    if costs.is_worse(old, new):
        largest = f"up to {max(new.samples) / max(old.samples):.1f} times OLD's worst"
        observed = str(ratio) if ratio and ratio.value > ratio.allowed else largest
        if cost.is_steady:
            observed = f"{new.samples[0] / old.samples[0]:.2f} times OLD's"
        return _Worse(seen, f"at most {costs.allowed_ratio(old, new):.2f} times OLD's", observed, Harm.SHAPE)
    if costs.is_fine(old, new):
        return None
    why = _why_undecided(old, new)
    return _Unknown(f"{seen}; {why}", alarming=True) if costs.is_alarming(old, new) else _Unknown(why)


def _why_undecided(old: Measurement, new: Measurement) -> str:
    cost = costs.COSTS[new.subject]
    if cost.is_steady:
        return "the sides had time for different numbers of prompts; raise --time-budget"
    if ratio := costs.ratio_of(old, new):
        return f"this machine is too noisy to tell: the {cost.title} is {ratio}"
    if costs.took_turns(old, new):
        return f"fewer than {costs.FEWEST_ROUNDS} rounds were finished; if neither side failed, raise --time-budget"
    return "speed is compared only where OLD and NEW take turns, so not with a saved report or after an interrupt"


_RULES: dict[str, Callable[[Measurement, Measurement], Ruling]] = {
    "prompt": _prompt,
    "odds": _odds,
    "vectors": _vectors,
    "logits": _logits,
    "replay": _replay,
    "interface": _interface,
    "binding": _binding,
    "state": _state,
    "cache": _cache,
    "reply": _reply,
    "cost": _cost,
    "device": lambda old, new: None,
}
