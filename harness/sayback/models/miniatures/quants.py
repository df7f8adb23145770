"""Seeded blocks of each tensor type that llama.cpp loads, and the numbers that they stand for.

Nothing has to be quantized well: the NumPy pass computes with what the blocks hold. So where the gguf package cannot
quantize, a block is random bytes, whose scale is solved for the usual spread.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import gguf
import numpy as np

from sayback.models.miniatures.design import Array, matrix, noise, random_bytes

_POOL = 2**17  # weights. A tensor's blocks are drawn from so many, which keeps a file quick to write
_FP4: Array = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
_CODES = np.arange(127)  # of E4M3 without its sign; the next is not a number
_E4M3: Array = np.where(_CODES < 8, _CODES / 2**9, (8 + _CODES % 8) * 2.0 ** (_CODES // 8 - 10)).astype(np.float32)


@dataclass(frozen=True)
class TensorType:
    number: int  # ggml's
    block: int  # weights in a block
    size: int  # its bytes
    make: Callable[["TensorType", str, int], Array]  # a pool of blocks, from a label and the length of a row
    decode: Callable[[Array], Array]


def seeded_blocks(name: str, label: str, shape: Sequence[int]) -> tuple[Array, Array]:
    """A tensor's bytes and its values. Both have a row for each of its rows."""
    return seeded_bytes(name, label, shape), _drawn(name, label, shape, _pool(name, shape[-1])[1])


def seeded_bytes(name: str, label: str, shape: Sequence[int]) -> Array:
    return _drawn(name, label, shape, _pool(name, shape[-1])[0])


def _drawn(name: str, label: str, shape: Sequence[int], pool: Array) -> Array:
    together = max(32, TYPES[name].block)  # weights
    runs = pool.reshape(_POOL // together, -1)
    drawn = random_bytes(label, 2 * math.prod(shape) // together).view("<u2") % len(runs)
    rows: Array = runs[drawn].reshape(*shape[:-1], -1)
    return rows


def fits(name: str, row: int) -> bool:
    return row % max(32, TYPES[name].block) == 0


@lru_cache(maxsize=16)
def _pool(name: str, row: int) -> tuple[Array, Array]:
    kind = TYPES[name]
    blocks = kind.make(kind, f"{name} {row}", row)
    return blocks, kind.decode(blocks)


def _weights(label: str, row: int) -> Array:
    """Each run of 32 has a spread of its own, so that a block read with its neighbour's scale is wrong."""
    runs = noise(label, (_POOL // 32, 32)) * (1 + noise(f"{label} spread", (_POOL // 32, 1)) / 2)
    return runs * np.float32(math.sqrt(3 / row))


def _quantized(kind: TensorType, label: str, row: int) -> Array:
    weights = _weights(label, row).reshape(-1, max(32, kind.block))
    return gguf.quantize(weights, gguf.GGMLQuantizationType(kind.number)).view(np.uint8).reshape(-1, kind.size)


def _random(kind: TensorType, label: str) -> Array:
    return random_bytes(label, _POOL // kind.block * kind.size).reshape(-1, kind.size).copy()


def _solved(places: Sequence[int], kind: TensorType, label: str, row: int) -> Array:
    """`places` are those of the block's F16 scale and, if it has one, of its F16 minimum."""
    blocks = _random(kind, label)
    if len(places) == 2:
        _tie_minimums_to_scales(blocks, kind)

    def decoded(*scales: Array | float) -> Array:
        for place, scale in zip(places, scales, strict=False):
            _put_scale(blocks, place, np.broadcast_to(scale, (len(blocks), 1)).astype("<f2"), kind)
        return kind.decode(blocks).astype(np.float64)

    ratio: Array | float = 0.0
    if len(places) == 2:  # the minimum centres each block
        ratio = -decoded(1, 0).mean(1, keepdims=True) / np.minimum(decoded(0, 1).mean(1, keepdims=True), -1)
    spread = float(f"{decoded(1, ratio).std():.3g}")
    varied = noise(f"{label} scale", (len(blocks), 1)).astype(np.float64)
    scale = (np.copysign(0.6, varied) + 0.8 * varied) / spread / math.sqrt(row)
    decoded(scale, scale * ratio)
    return blocks


def _tie_minimums_to_scales(blocks: Array, kind: TensorType) -> None:
    """Each sub-block's minimum gets the high bits of its scale. With any minimum, offsets would drown the weights."""
    if kind is TYPES["Q2_K"]:
        blocks[:, :16] = (blocks[:, :16] & 0x1F) | ((blocks[:, :16] & 0x0E) << 4)
    else:
        blocks[:, 8:12] = (blocks[:, 4:8] & 0xF8) | (blocks[:, 8:12] & 0x07)
        blocks[:, 12:16] = (blocks[:, 12:16] & 0x7F) | ((blocks[:, 12:16] & 0x08) << 4)


def _put_scale(blocks: Array, place: int, half: Array, kind: TensorType) -> None:
    if kind is TYPES["IQ1_M"]:  # its scale is spread over the top nibbles of four words
        nibbles = (half.view("<u2") >> np.array([0, 4, 8, 12])) & 15
        blocks[:, place + 1 :: 2] = (blocks[:, place + 1 :: 2] & 15) | (nibbles << 4)
    else:
        blocks[:, place : place + 2] = half.view(np.uint8)


def _nearest_e4m3(values: Array) -> Array:
    return np.searchsorted((_E4M3[1:] + _E4M3[:-1]) / 2, np.abs(values)).astype(np.uint8)


def _make_f8(kind: TensorType, label: str, row: int) -> Array:
    weights = matrix(label, (_POOL // 32, 32)) * np.float32(math.sqrt(32 / row))
    codes: Array = _nearest_e4m3(weights) | (weights < 0).astype(np.uint8) << 7
    return codes.reshape(-1, 1)


def _make_mxfp4(kind: TensorType, label: str, row: int) -> Array:
    blocks = _random(kind, label)
    blocks[:, 0] = 127 + math.floor(math.log2(1 / 3 / math.sqrt(row))) + blocks[:, 0] % 2
    return blocks


def _make_nvfp4(kind: TensorType, label: str, row: int) -> Array:
    blocks = _random(kind, label)
    blocks[:, :4] = _nearest_e4m3((0.5 + blocks[:, :4] / 256) / 3 / math.sqrt(row))
    return blocks


def _fp4(packed: Array) -> Array:
    values: Array = _FP4[np.concatenate([packed & 15, packed >> 4], axis=-1)]
    return values


def _decode_f8(blocks: Array) -> Array:
    values: Array = np.where(blocks < 128, _E4M3[blocks & 127], -_E4M3[blocks & 127])
    return values


def _decode_mxfp4(blocks: Array) -> Array:
    values: Array = np.ldexp(_fp4(blocks[:, 1:]), blocks[:, :1].astype(np.int32) - 127)
    return values


def _decode_nvfp4(blocks: Array) -> Array:
    values: Array = _fp4(blocks[:, 4:].reshape(-1, 4, 8)) * _E4M3[blocks[:, :4, None]]
    return values.reshape(len(blocks), -1)


def _decode_levels(levels: Sequence[int], blocks: Array) -> Array:
    """An F16 scale, and then one of these levels in each one or two bits, the lowest bits first."""
    bits = len(levels).bit_length() - 1
    codes = (blocks[:, 2:, None] >> np.arange(0, 8, bits)) & (len(levels) - 1)
    values: Array = np.array(levels, np.float32)[codes.reshape(len(blocks), -1)] * blocks[:, :2].copy().view("<f2")
    return values


def _of_gguf(name: str, *scales: int) -> TensorType:
    kind = gguf.GGMLQuantizationType[name]
    make = partial(_solved, scales) if scales else _quantized
    return TensorType(kind.value, *gguf.GGML_QUANT_SIZES[kind], make, lambda blocks: gguf.dequantize(blocks, kind))


_SCALED_FIRST = ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS")
TYPES: dict[str, TensorType] = {
    **{name: _of_gguf(name) for name in ("F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "TQ1_0", "TQ2_0")},
    **{name: _of_gguf(name, 0) for name in _SCALED_FIRST},
    "Q2_K": _of_gguf("Q2_K", 80, 82),
    "Q3_K": _of_gguf("Q3_K", 108),
    "Q4_K": _of_gguf("Q4_K", 0, 2),
    "Q5_K": _of_gguf("Q5_K", 0, 2),
    "Q6_K": _of_gguf("Q6_K", 208),
    "IQ1_M": _of_gguf("IQ1_M", 48),
    # The gguf package lacks these, or did in a release that sayback works with.
    "MXFP4": TensorType(39, 32, 17, _make_mxfp4, _decode_mxfp4),
    "NVFP4": TensorType(40, 64, 36, _make_nvfp4, _decode_nvfp4),
    "Q1_0": TensorType(41, 128, 18, partial(_solved, [0]), partial(_decode_levels, (-1, 1))),
    "Q2_0": TensorType(42, 64, 18, partial(_solved, [0]), partial(_decode_levels, (-1, 0, 1, 2))),
    "F8_E4M3": TensorType(43, 1, 1, _make_f8, _decode_f8),
}
