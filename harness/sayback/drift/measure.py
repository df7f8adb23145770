"""How far a vector is from its golden one."""

from dataclasses import dataclass

import numpy as np

from sayback.drift.layouts import Values

# Of the golden vector's length. With quantized weights an engine also rounds what it multiplies them by, and healthy
# builds differ ten times as much as they do with floats.
USUAL, QUANTIZED = 1e-3, 5e-3


@dataclass(frozen=True)
class Rule:
    tolerance: float | None = None  # for each element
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


def drift_of(vector: Values, golden: Values, rule: Rule) -> Drift:
    """Both vectors are finite, not zero, and of one dimension. The norms are those from before `normalize`."""
    norm, golden_norm = float(np.linalg.norm(vector)), float(np.linalg.norm(golden))
    unit, golden_unit = vector / norm, golden / golden_norm
    length = 1.0 if rule.normalize else golden_norm
    allowed = (QUANTIZED if rule.quantized else USUAL) * length if rule.tolerance is None else rule.tolerance
    turned = np.abs(unit - golden_unit)
    errors = turned if rule.normalize else np.abs(vector - golden)
    only_scaled = bool(errors.max() > allowed >= turned.max() * length) and abs(norm / golden_norm - 1) > 0.01
    only_rounded = bool(allowed < errors.max() <= QUANTIZED * length)
    cosine = float(np.clip(unit @ golden_unit, -1, 1))
    return Drift(
        float(errors.max()), int(errors.argmax()), cosine, norm, golden_norm, allowed, only_scaled, only_rounded
    )
