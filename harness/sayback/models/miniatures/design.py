"""What a row of the table comes to: a model's keys, the shapes of its tensors, and how the NumPy pass reads them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

VOCABULARY = 128  # a token is an ASCII character, and its id is the character's code
BOS, EOS = 0, 1
F32 = "F32"


@dataclass(frozen=True)
class Habits:
    """What the NumPy pass cannot tell from an architecture's keys and tensors."""

    rope: Literal["halves", "pairs", "none"] = "halves"  # which lanes of a head turn together
    activation: Literal["silu", "gelu", "clamped"] = "silu"
    scales_embeddings: bool = False  # by the root of the width
    global_every: int = 0  # every other layer has a sliding window
    local_base: float = 0.0  # RoPE's base in those, where no key gives it
    attention_scale: float = 0.0  # in place of one over the root of the head size
    norms_values: bool = False


@dataclass(frozen=True, eq=False)
class Design:
    architecture: str
    keys: Mapping[str, Any]  # without the architecture's prefix
    shapes: Mapping[str, tuple[int, ...]]  # in NumPy's order: a row's length comes last
    type: str = F32  # of the matrices
    scales: Mapping[str, float] = field(default_factory=dict)  # factors on the tensors whose names hold these texts
    seed: int = 0
    habits: Habits | None = None  # None if the NumPy pass does not reach this architecture
