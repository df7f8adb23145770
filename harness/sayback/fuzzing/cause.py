"""Telling faults apart from outside: a cause is a symptom, and the traits that its smallest trial needs."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, combinations

from sayback.fuzzing.specification import allowed, ends_inside_a_character
from sayback.fuzzing.symptoms import COUNTS, TEXTS, Symptom
from sayback.fuzzing.trial import Trial
from sayback.script import text_of, undamaged

# A trial with the one trait always has the other, so a name leaves the other out.
_IMPLIED = {
    "straddling-token": "split-character",
    "stop-across-tokens": "stop-string",
    "several-stops": "stop-string",
    "call": "tools",
    "several-calls": "call",
    "forced-call": "call",
    "forbidden-call": "call",
}
_FEATURES = {"several-calls": "calls", "forced-call": "forced", "forbidden-call": "forbidden"}


@dataclass(frozen=True)
class FuzzCause:
    symptom: Symptom
    traits: frozenset[str]

    @property
    def named_traits(self) -> list[str]:
        return sorted(self.traits - {_IMPLIED.get(trait) for trait in self.traits})

    @property
    def name(self) -> str:
        return "_with_".join(filter(None, (self.symptom.value, "_and_".join(self.named_traits)))).replace("-", "_")

    def explains(self, other: "FuzzCause") -> bool:
        is_alike = self.symptom is other.symptom or (self.symptom in TEXTS and other.symptom is Symptom.TEXT_CHANGED)
        return is_alike and self.traits <= other.traits

    def wider(self) -> Iterator["FuzzCause"]:
        """Every cause that explains this one, itself first."""
        for size in range(len(self.traits), -1, -1):
            yield from (FuzzCause(self.symptom, frozenset(kept)) for kept in combinations(sorted(self.traits), size))


def cause_of(symptom: Symptom, trial: Trial) -> FuzzCause:
    present = _traits_of_the_text(trial) | _options(trial, symptom)
    return FuzzCause(symptom, frozenset(trait for trait, there in present.items() if there))


def features_in(trial: Trial, symptom: Symptom) -> set[str]:
    """Its traits, as coarsely as the checks of the suites divide them."""
    traits = cause_of(symptom, trial).traits
    features = {_FEATURES.get(trait, trait) for trait in traits & {*_options(trial, symptom), "budget"}}
    if "call" in features:
        features.remove("tools")
    if trial.stops:
        features.add("stop")
    if _has_invalid_bytes(b"".join(trial.tokens[: trial.answer_budget])):
        features.add("invalid")
    elif "split-character" in traits or not "".join(trial.calls).isascii():
        features.add("split")
    return features


def _has_invalid_bytes(data: bytes) -> bool:
    """A character that is merely unfinished has none."""
    return "\ufffd" in codecs.getincrementaldecoder("utf-8")("replace").decode(data)


def _options(trial: Trial, symptom: Symptom) -> dict[str, bool]:
    return {
        "reasoning": bool(trial.thoughts),
        "tools": trial.tools,
        "call": bool(trial.calls),
        "several-calls": len(trial.calls) > 1,
        "forced-call": trial.forces_a_call,
        "forbidden-call": trial.tool_choice == "none",
        "schema": trial.schema,
        "n": trial.two_choices,
        "logprobs": trial.logprobs,
        "usage": trial.usage and trial.place.route.streamed and symptom not in COUNTS,  # no count is seen without it
        "cached": trial.cached,
    }


def _traits_of_the_text(trial: Trial) -> dict[str, bool]:
    tokens = (*trial.thoughts, *trial.tokens[: trial.answer_budget])
    said = list(accumulate(tokens, initial=b""))
    text = text_of(said[-1])
    inside = [ends_inside_a_character(data) for data in said]
    whole = [len(undamaged(text_of(data))) for data in said]
    hits = [stop for stop in trial.stops if stop in undamaged(text)]
    replies = [reply.text for reply in allowed(trial.tokens, trial.stops, trial.answer_budget)]
    return {
        "invalid-bytes": trial.damaged,
        "split-character": any(inside),
        "straddling-token": any(inside[n] and whole[n] > whole[n - 1] for n in range(1, len(said))),
        "white-space": any(part.isspace() for part in (*map(text_of, tokens), *replies)),
        "stop-string": bool(hits),
        "stop-across-tokens": any(all(stop.encode() not in token for token in tokens) for stop in hits),
        "several-stops": len(hits) > 1,
        "held-prefix": any(stop[0] in text and stop not in text for stop in trial.stops),
        "budget": trial.budget is not None and (trial.cut != "answer" or trial.budget <= len(trial.tokens) + 1),
    }
