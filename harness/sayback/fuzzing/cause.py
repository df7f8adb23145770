"""Telling faults apart from outside: a cause is a symptom, and the traits that its smallest trial needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, combinations

from sayback.fuzzing.specification import allowed, ends_inside_a_character
from sayback.fuzzing.trial import Trial
from sayback.script import text_of, undamaged

# A trial with the one trait always has the other, so a name leaves the other out.
_IMPLIED = {"straddling-token": "split-character", "stop-across-tokens": "stop-string", "several-stops": "stop-string"}


@dataclass(frozen=True)
class Cause:
    symptom: str
    traits: frozenset[str]

    @property
    def named_traits(self) -> list[str]:
        return sorted(self.traits - {_IMPLIED.get(trait) for trait in self.traits})

    @property
    def name(self) -> str:
        return "_with_".join(filter(None, (self.symptom, "_and_".join(self.named_traits)))).replace("-", "_")

    def explains(self, other: "Cause") -> bool:
        return self.symptom == other.symptom and self.traits <= other.traits

    def wider(self) -> Iterator["Cause"]:
        """Every cause that explains this one, itself first."""
        for size in range(len(self.traits), -1, -1):
            yield from (Cause(self.symptom, frozenset(kept)) for kept in combinations(sorted(self.traits), size))


def cause_of(symptom: str, trial: Trial) -> Cause:
    tokens = trial.tokens[: trial.budget]
    said = list(accumulate(tokens, initial=b""))
    text = text_of(said[-1])
    inside = [ends_inside_a_character(data) for data in said]
    whole = [len(undamaged(text_of(data))) for data in said]
    hits = [stop for stop in trial.stops if stop in undamaged(text)]
    replies = [reply.text for reply in allowed(trial.tokens, trial.stops, trial.budget)]
    present = {
        "invalid-bytes": trial.damaged,
        "split-character": any(inside),
        "straddling-token": any(inside[n] and whole[n] > whole[n - 1] for n in range(1, len(said))),
        "white-space": any(part.isspace() for part in (*map(text_of, tokens), *replies)),
        "stop-string": bool(hits),
        "stop-across-tokens": any(all(stop.encode() not in token for token in tokens) for stop in hits),
        "several-stops": len(hits) > 1,
        "held-prefix": any(stop[0] in text and stop not in text for stop in trial.stops),
        "budget": trial.budget is not None and trial.budget <= len(trial.tokens) + 1,
    }
    return Cause(symptom, frozenset(trait for trait, there in present.items() if there))
