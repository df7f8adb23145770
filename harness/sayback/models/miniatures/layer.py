"""What the parts of the NumPy pass share: one layer's view of the weights, and the plain functions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sayback.models.miniatures.design import Habits
from sayback.models.miniatures.seeded import Array


@dataclass(frozen=True)
class Layer:
    """Tensors go by their names without `blk.N.` and `.weight`. With no number it is what lies outside the layers."""

    weights: Mapping[str, Array]
    keys: Mapping[str, Any]
    habits: Habits
    number: int | None = None
    pictures: Array | None = None  # for each position, the number of the picture that it is part of, or 0

    def __contains__(self, name: str) -> bool:
        return self._full(name) in self.weights

    def __getitem__(self, name: str) -> Array:
        return self.weights[self._full(name)]

    def get(self, name: str, default: float) -> Array | float:
        return self.weights.get(self._full(name), default)

    def dense(self, x: Array, name: str) -> Array:
        product: Array = x @ self[name].T + self.get(f"{name}.bias", 0.0)
        return product

    def norm(self, x: Array, name: str) -> Array:
        """A norm that the layer lacks changes nothing."""
        return self.unit(x) * self[name] if name in self else x

    def unit(self, x: Array) -> Array:
        scaled: Array = x / np.sqrt((x * x).mean(-1, keepdims=True) + self.keys["attention.layer_norm_rms_epsilon"])
        return scaled

    def capped(self, x: Array, key: str) -> Array:
        cap = self.keys.get(key)
        return cap * np.tanh(x / cap) if cap else x

    def _full(self, name: str) -> str:
        return name if self.number is None else f"blk.{self.number}.{name}"


def sigmoid(x: Array) -> Array:
    value: Array = (1 + np.tanh(x / 2)) / 2
    return value


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def gelu(x: Array) -> Array:
    return x * sigmoid(1.5957691216 * (x + 0.044715 * x * x * x))


def softplus(x: Array) -> Array:
    value: Array = np.logaddexp(0, x)
    return value


def softmax(x: Array) -> Array:
    powers: Array = np.exp(x - x.max(-1, keepdims=True))
    powers /= powers.sum(-1, keepdims=True)
    return powers
