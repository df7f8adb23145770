"""What a miniature is made from: its keys, the shapes of its tensors, and seeded numbers.

The numbers come from a hash of a label, because NumPy does not promise the same random stream for ever.
"""

import hashlib
import math
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

VOCABULARY = 128  # a token is an ASCII character, and its id is the character's code
BOS, EOS = 0, 1
F32 = "F32"

Array = NDArray[Any]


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


def random_bytes(label: str, count: int) -> Array:
    return np.frombuffer(hashlib.shake_128(label.encode()).digest(count), np.uint8)


def noise(label: str, shape: Sequence[int]) -> Array:
    """Uniform from -1 to 1."""
    values: Array = random_bytes(label, 2 * math.prod(shape)).view("<i2").reshape(shape).astype(np.float32)
    values /= 2**15
    return values


def matrix(label: str, shape: Sequence[int]) -> Array:
    """Weights that keep the spread of what they multiply."""
    return noise(label, shape) * np.float32(math.sqrt(3 / shape[-1]))


def letters(label: str, count: int) -> str:
    """A text of this many tokens."""
    return "".join(string.ascii_letters[byte % 52] for byte in random_bytes(label, count).tolist())
