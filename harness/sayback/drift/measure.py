"""How far a vector is from its golden one."""

from dataclasses import dataclass

import numpy as np

from sayback.drift.layouts import Values

DEFAULT_TOLERANCE = 1e-3  # of the golden vector's length


@dataclass(frozen=True)
class Drift:
    error: float  # the largest, of any element
    element: int
    cosine: float
    norm: float
    golden_norm: float
    tolerance: float
    only_scaled: bool  # too far, and yet near enough at the golden vector's length

    @property
    def within(self) -> bool:
        return self.error <= self.tolerance


def drift_of(vector: Values, golden: Values, tolerance: float | None, *, normalize: bool = False) -> Drift:
    """Both vectors are finite, not zero, and of one dimension. The norms are those from before `normalize`."""
    norm, golden_norm = float(np.linalg.norm(vector)), float(np.linalg.norm(golden))
    unit, golden_unit = vector / norm, golden / golden_norm
    length = 1.0 if normalize else golden_norm
    allowed = DEFAULT_TOLERANCE * length if tolerance is None else tolerance
    turned = np.abs(unit - golden_unit)
    errors = turned if normalize else np.abs(vector - golden)
    only_scaled = bool(errors.max() > allowed >= turned.max() * length) and abs(norm / golden_norm - 1) > 0.01
    cosine = float(np.clip(unit @ golden_unit, -1, 1))
    return Drift(float(errors.max()), int(errors.argmax()), cosine, norm, golden_norm, allowed, only_scaled)
