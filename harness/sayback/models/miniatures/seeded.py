"""Numbers from a hash of a label, because NumPy does not promise the same random stream for ever."""

import hashlib
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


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
