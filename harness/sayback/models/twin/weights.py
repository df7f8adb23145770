"""The twin's weights. As in the echo model, lane 0 holds one huge value, so that RMSNorm changes nothing.

A cue for each id would make an engine slow to tokenize, so an id is two digits, and a cue stands for one digit. The
digits lie in two planes, because a head can only look a fixed distance back:

    prompt   high digits (SPAN) | low digits | padding | the template's tail | reply
                                '------------------- DELAY ------------------'

One head hears the low digit DELAY tokens back, and the other the high digit DELAY + SPAN back. Lanes 1 and up hold an
id's bits as +-1. A cue leaves the high bits to the second head. Any other token fills them itself, and drowns that
head: it makes the twin say the cue of its own low digit, which is how a prompt is read back.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayback.models.gguf_header import TensorInfo

SPAN, DELAY, CONTEXT = 128, 256, 8192
_WIDTH, _HEAD, _BIG, _ROPE_BASE = 32, 32, 1024.0, 10000.0
_LOW_GAIN, _HIGH_GAIN = 16, 6  # the token's own code shares the lanes, with a gain of 1
_PER_BIT, _SPARE = 4, 23  # the lanes from _SPARE on hold no bit of any id
_Q8_0 = np.dtype([("scale", "<f2"), ("values", "i1", 32)])

SHAPE = {
    "context_length": CONTEXT,
    "embedding_length": _WIDTH,
    "block_count": 1,
    "feed_forward_length": _WIDTH,
    "attention.head_count": 2,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "attention.key_length": _HEAD,
    "attention.value_length": _HEAD,
    "rope.dimension_count": _HEAD,
    "rope.freq_base": _ROPE_BASE,
}


@dataclass(frozen=True)
class CueLayout:
    """The real ids stay. After them come the cues, the pad, and the token that says the fingerprint."""

    first_cue: int

    @property
    def low_bits(self) -> int:
        return next(bits for bits in range(9, 16) if self.first_cue + 2**bits + 2 <= 4**bits)

    @property
    def base(self) -> int:
        return 1 << self.low_bits

    @property
    def size(self) -> int:
        return self.first_cue + self.base + 2


def tensors(layout: CueLayout) -> dict[str, NDArray[Any]]:
    ids, low = np.arange(layout.size), layout.low_bits
    bits = (layout.size - 1).bit_length()
    codes = np.zeros((layout.size, _WIDTH), np.float16)
    for bit in range(bits):
        codes[:, 1 + bit] = (ids >> bit & 1) * 2 - 1
    plays = codes[layout.first_cue + ids % layout.base]
    plays[layout.first_cue : -2] = codes[: layout.base] * (np.arange(_WIDTH) <= low)
    plays[-1] = codes[-1]
    plays[:, 0] = _BIG
    # The spare lanes bring the winning logit near 0, because a repeat penalty scales it.
    plays[:, _SPARE:] = (_LOW_GAIN * low + _HIGH_GAIN * (bits - low)) / (_WIDTH - _SPARE)
    codes[:, _SPARE:] = -1
    unchanged, idle = np.full(_WIDTH, _BIG / _WIDTH**0.5, np.float32), np.zeros((_WIDTH, _WIDTH), np.float32)
    layer = {**_attention(bits, low), "attn_norm": unchanged, "ffn_norm": unchanged}
    layer |= dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), idle)
    without_lane_0 = unchanged * (np.arange(_WIDTH) > 0)
    named: dict[str, NDArray[Any]] = {"token_embd": plays, "output_norm": without_lane_0, "output": _q8_0(codes)}
    named |= {f"blk.0.{name}": matrix for name, matrix in layer.items()}
    return {f"{name}.weight": matrix for name, matrix in named.items()}


def info_of(name: str, tensor: NDArray[Any]) -> TensorInfo:
    if tensor.dtype == _Q8_0:
        return TensorInfo(name, (_WIDTH, len(tensor)), "Q8_0")
    return TensorInfo(name, tensor.shape[::-1], f"F{8 * tensor.itemsize}")


def _q8_0(codes: NDArray[Any]) -> NDArray[Any]:
    """One block a row, and exact. Engines spend most of their time on this matrix, and thrice as much on floats."""
    blocks = np.zeros(len(codes), _Q8_0)
    blocks["scale"], blocks["values"] = _PER_BIT / 64, codes * 64
    return blocks


def _attention(bits: int, low: int) -> dict[str, NDArray[Any]]:
    query, key, value = np.zeros((3, 2, _HEAD, _WIDTH), np.float32)
    speeds = _ROPE_BASE ** (-np.arange(0, _HEAD, 2) / _HEAD)
    for head, back in enumerate((DELAY - 1, DELAY + SPAN - 1)):
        query[head, 0::2, 0] = 16 / _BIG * np.cos(back * speeds)
        query[head, 1::2, 0] = -16 / _BIG * np.sin(back * speeds)
    key[:, 0::2, 0] = 12 / _BIG
    value[:, :bits, 1 : 1 + bits] = np.eye(bits)
    out = np.zeros((_WIDTH, 2, _HEAD), np.float32)
    out[1 : 1 + bits, 0, :bits] = _LOW_GAIN * np.eye(bits)
    out[1 + low : 1 + bits, 1, : bits - low] = _HIGH_GAIN * np.eye(bits - low)
    inputs = {"attn_q": query, "attn_k": key, "attn_v": value}
    return {name: each.reshape(-1, _WIDTH) for name, each in inputs.items()} | {"attn_output": out.reshape(_WIDTH, -1)}
