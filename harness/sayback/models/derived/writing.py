"""Seeded weights for a layout, by what each tensor's name says of its job. They are made in pieces, to bound memory.

Routers are kept steady as in miniatures/weights.py, on the last 32 lanes.
"""

import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from sayback.models import gguf_keys
from sayback.models.derived.layout import WHOLE_NUMBERS, Layout, Tensor
from sayback.models.derived.shrinking import WRITES_THE_STREAM
from sayback.models.gguf_header import TensorInfo, decoded, encoded_header
from sayback.models.miniatures import quants, weights
from sayback.models.miniatures.design import BOS, F32, Array, noise, random_bytes
from sayback.models.miniatures.spec import VOCABULARY_KEYS

_LANES, _POOL = 32, 2**20 + 7
_EMBEDDINGS = "token_embd.weight"
_PIECE = 2**22  # weights


def write(path: Path, layout: Layout) -> None:
    gguf_keys.write(path, _keys(layout), _tensors(layout))


def head_of(layout: Layout) -> bytes:
    """All that stands before the weights."""
    return encoded_header(_keys(layout), _tensors(layout))


def _keys(layout: Layout) -> dict[str, bytes]:
    keys = gguf_keys.encoded({"general.architecture": layout.architecture})
    if not layout.is_projector:
        keys |= gguf_keys.encoded(VOCABULARY_KEYS)
    for key, value in layout.keys.items():
        is_as_written = key in layout.as_written and repr(decoded(layout.as_written[key])) == repr(value)
        keys |= {key: layout.as_written[key]} if is_as_written else gguf_keys.encoded({key: value})
    return keys


def _tensors(layout: Layout) -> dict[TensorInfo, Iterator[Array]]:
    """No weight is made until its piece is asked for."""
    return {
        TensorInfo(name, each.shape, each.type): _pieces(name, each, layout) for name, each in layout.tensors.items()
    }


def _pieces(name: str, tensor: Tensor, layout: Layout) -> Iterator[Array]:
    """Whole rows, in the file's type."""
    rows, length = tensor.weights // tensor.shape[0], tensor.shape[0]
    if tensor.type == WHOLE_NUMBERS:  # they pick experts, of which there are at least two
        yield np.arange(tensor.weights, dtype="<i4") % 2
        return
    if layout.size("expert_count") and (routing := _routing(name, tensor, layout)) is not None:
        yield routing.astype("<f4" if tensor.type == F32 else "<f2")
        return
    step = max(_PIECE // length, 1)
    for first in range(0, rows, step):
        numbers = np.arange(first, min(first + step, rows))
        piece = _rows(name, tensor, numbers, layout)
        piece[_is_cleared(name, tensor, numbers, layout)] = 0  # zero bytes are zeros in every type
        yield piece


def _rows(name: str, tensor: Tensor, numbers: Array, layout: Layout) -> Array:
    label, shape = f"{name} {numbers[0]}", (len(numbers), tensor.shape[0])
    if tensor.type not in (F32, "F16"):
        return quants.seeded_bytes(tensor.type, label, shape)
    values = _plain(name, tensor, _noise(label, shape))
    if re.search(r"attn_q(_norm)?\.weight", name) and _has_unscaled_attention(layout):
        values /= 8
    if layout.size("expert_count") and tensor.shape[0] == layout.size("embedding_length") > _LANES:
        if WRITES_THE_STREAM.search(name) and name.endswith("bias"):
            values[:, -_LANES:] = 0
        elif "norm" in name:
            values[:, -_LANES:] = name.endswith("weight")
    return values.astype("<f4" if tensor.type == F32 else "<f2", copy=False)


def _plain(name: str, tensor: Tensor, values: Array) -> Array:
    if re.search(r"ssm_a(\.weight)?$", name):
        return -0.01 - 0.1 * np.abs(values)
    if "rope_f" in name:
        return 2 + values
    if "lerp" in name:
        return 0.5 + values / 3
    if name.endswith(("bias", "sinks.weight")):
        return values / 8
    if re.search(r"norm|[._]ln|scale|ssm_d$", name) or sum(size > 1 for size in tensor.shape) <= 1:
        return 1 + values / 2
    inputs = math.prod(tensor.shape[:-1]) if re.search("patch_embd|conv", name) else tensor.shape[0]
    return values * np.float32(math.sqrt(3 / inputs))


def _has_unscaled_attention(layout: Layout) -> bool:
    """Whether its scores are not divided by the root of the head size. Rounding would then decide where it looks."""
    scale, keys = layout.own_keys.get("attention.scale"), layout.own_keys
    is_large = isinstance(scale, float) and scale > 0.5
    return is_large or "attention.shared_kv_layers" in keys or "attention.relative_buckets_count" in keys


def _is_cleared(name: str, tensor: Tensor, numbers: Array, layout: Layout) -> Array:
    """The rows of tokens that no engine may pick, and those that would add to the routers' lanes."""
    width = layout.size("embedding_length")
    if name == ("output.weight" if "output.weight" in layout.tensors else _EMBEDDINGS):
        is_read = (numbers == BOS) & (name == _EMBEDDINGS)
        unlikely: Array = ~np.isin(numbers, weights.VISIBLE) & ~is_read
        return unlikely
    if layout.size("expert_count") and WRITES_THE_STREAM.search(name) and tensor.shape[1:2] == (width,):
        return (numbers % width >= width - _LANES) & (width > _LANES)
    return np.zeros(len(numbers), bool)


def _routing(name: str, tensor: Tensor, layout: Layout) -> Array | None:
    """The values of a router, or of its bias."""
    if tensor.type not in (F32, "F16"):
        return None
    if re.search(r"exp_probs_b|ffn_gate_inp\.bias", name):  # it bars one expert, and reorders no others
        return np.append(np.full(tensor.weights - 1, 0.5), -50)
    width = tensor.shape[0]
    if not name.endswith("ffn_gate_inp.weight") or len(tensor.shape) != 2 or width <= _LANES:
        return None
    values = np.zeros(tensor.shape[::-1])
    lanes = _noise(name, (len(values), _LANES))
    values[:, -_LANES:] = lanes - lanes.mean(axis=1, keepdims=True)  # so that a norm's mean moves no score
    return values


def _noise(label: str, shape: tuple[int, ...]) -> Array:
    """From a pool, whose odd length keeps rows from repeating."""
    start, count = int(random_bytes(label, 4).view("<u4")[0]) % _POOL, math.prod(shape)
    return np.resize(_pool()[start : start + min(count, _POOL)], shape)


@cache
def _pool() -> Array:
    return np.tile(noise("pool", (_POOL,)), 2)
