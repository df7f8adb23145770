"""How far a vector of a user's own model is from the one that it gave before. `golden` and the gate both ask this."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

# For each element, as a share of the earlier vector's length. With quantized weights an engine also rounds what it
# multiplies them by, and healthy builds differ ten times as much as they do with floats.
USUAL, QUANTIZED = 1e-3, 5e-3


@dataclass(frozen=True)
class VectorRule:
    tolerance: float | None = None  # for each element, in place of the usual one
    normalize: bool = False
    quantized: bool = False


@dataclass(frozen=True)
class Drift:
    error: float  # the largest, of any element
    element: int
    cosine: float
    norm: float
    golden_norm: float
    tolerance: float
    only_scaled: bool  # too far, and yet near enough at the golden vector's length
    only_rounded: bool  # too far, and yet no further than a quantized model's builds are from each other

    @property
    def within(self) -> bool:
        return self.error <= self.tolerance


def usual_tolerance(*, quantized: bool) -> float:
    return QUANTIZED if quantized else USUAL


def drift_of(vector: Values, golden: Values, rule: VectorRule) -> Drift:
    """Neither vector has a flaw, and they are of one dimension. The norms are those from before `normalize`."""
    norm, golden_norm = float(np.linalg.norm(vector)), float(np.linalg.norm(golden))
    unit, golden_unit = vector / norm, golden / golden_norm
    length = 1.0 if rule.normalize else golden_norm
    allowed = usual_tolerance(quantized=rule.quantized) * length if rule.tolerance is None else rule.tolerance
    turned = np.abs(unit - golden_unit)
    errors = turned if rule.normalize else np.abs(vector - golden)
    only_scaled = bool(errors.max() > allowed >= turned.max() * length) and abs(norm / golden_norm - 1) > 0.01
    only_rounded = bool(allowed < errors.max() <= QUANTIZED * length)
    cosine = float(np.clip(unit @ golden_unit, -1, 1))
    return Drift(
        float(errors.max()), int(errors.argmax()), cosine, norm, golden_norm, allowed, only_scaled, only_rounded
    )


def relative_errors(befores: Sequence[Sequence[float]], afters: Sequence[Sequence[float]]) -> list[float]:
    """For each text the largest error of any element, as a share of the earlier vector's length."""
    errors = []
    for before, after in zip(befores, afters, strict=True):
        if len(before) != len(after) or flaw(before) or flaw(after):
            errors.append(1.0)
        else:
            drift = drift_of(np.array(after), np.array(before), VectorRule())
            errors.append(drift.error / drift.golden_norm)
    return errors


def flaw(vector: Values | Sequence[float]) -> str:
    """Why a vector can be nobody's embedding, or nothing."""
    if not len(vector):
        return "it is empty"
    if not (usable := np.abs(vector) < 1e38).all():  # no float32 is larger, and NaN is not smaller
        place = int(usable.argmin())
        return f"element {place} is {vector[place]}"
    return "" if np.linalg.norm(vector) else "every element is 0"
