"""A miniature's seeded weights. Every activation, and every logit, is of the order of 1.

Rounding must not send a token to another expert, or no tolerance would be both safe and tight. So in a mixture of
experts, 32 lanes of the residual stream are kept for routing:

    embedding ──► │ lanes that every layer adds to │ 32 lanes that none adds to │ ──► output
                                                              └──► routers

A router reads those lanes alone. Its ranking then depends on nothing but the token, and of many seeded routers the one
is taken whose nearest tie is widest.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sayback.models.miniatures import quants
from sayback.models.miniatures.design import BOS, F32, Array, Design, matrix, noise

_ROUTING = slice(96, 128)
LEAST_WIDTH = _ROUTING.stop
_TRIES = 100
_ADDS_TO_THE_STREAM = re.compile(r"\.(attn_output|ffn_down\w*|ssm_out|shortconv\.out_proj|proj)\.")
_NEVER_QUANTIZED = re.compile(r"norm|conv1d|conv\.conv|gate_inp|bias|ssm_[ad]$")
_EMBEDDINGS = "token_embd.weight"
VISIBLE = range(ord("!"), ord("~") + 1)


@dataclass(frozen=True)
class SeededTensor:
    values: Array
    blocks: Array | None = None  # what the file holds, if that is not the values as F32


@lru_cache(maxsize=2)
def tensors_of(design: Design) -> dict[str, SeededTensor]:
    tensors = {name: _seeded(design, name) for name in design.shapes}
    for name in (_EMBEDDINGS, "output.weight"):
        if name in tensors:
            _keep_unlikely(tensors[name], is_read=name == _EMBEDDINGS)
    if design.keys.get("expert_count"):
        _steady_the_routing(design, tensors)
    return tensors


def _seeded(design: Design, name: str) -> SeededTensor:
    shape, label = design.shapes[name], f"{design.seed} {name}"
    scale = next((scale for part, scale in design.scales.items() if part in name), 1.0)
    is_matrix = len(shape) > 1 and not _NEVER_QUANTIZED.search(name)
    if design.type != F32 and is_matrix and scale == 1 and quants.fits(design.type, shape[-1]):
        for attempt in range(_TRIES):  # a block's scale can be 0, and a token with nothing to route by would tie
            blocks, values = quants.seeded_blocks(design.type, f"{attempt} {label}", shape)
            if name != _EMBEDDINGS or _routing_lanes(values).any(axis=1).all():
                break
        return SeededTensor(values, blocks)
    return SeededTensor(plain_weights(label, shape) * np.float32(scale))


def plain_weights(label: str, shape: tuple[int, ...]) -> Array:
    """By what the tensor's name, which ends the label, says of its job."""
    if label.endswith("ssm_a"):
        return -0.01 - 0.1 * np.abs(noise(label, shape))  # a slow decay: the state remembers tens of tokens
    if "rope_f" in label:
        return 2 + noise(label, shape)
    if re.search(r"(norm\w*|ln\d?|scale)\.weight$|ssm_d$", label):
        return 1 + noise(label, shape) / 2
    if label.endswith(("bias", "sinks.weight")):
        return noise(label, shape) / 2
    return matrix(label, shape)


def _keep_unlikely(tensor: SeededTensor, *, is_read: bool) -> None:
    """An engine that picks its own tokens must pick visible characters: any other could end or garble its reply."""
    _clear(tensor, slice(BOS + 1 if is_read else BOS, VISIBLE.start))
    _clear(tensor, slice(VISIBLE.stop, None))
    if tensor.blocks is None:
        tensor.values[BOS] /= 4


def _clear(tensor: SeededTensor, rows: slice) -> None:
    """Zero bytes are zeros in every type."""
    tensor.values[..., rows, :] = 0
    if tensor.blocks is not None:
        tensor.blocks[..., rows, :] = 0


def _steady_the_routing(design: Design, tensors: dict[str, SeededTensor]) -> None:
    lanes = _routing_lanes(tensors[_EMBEDDINGS].values)
    lanes /= np.linalg.norm(lanes, axis=1, keepdims=True) + 1e-9
    for name, tensor in tensors.items():
        values = tensor.values
        if _ADDS_TO_THE_STREAM.search(name) and name.endswith(".bias"):
            values[..., _ROUTING] = 0
        elif _ADDS_TO_THE_STREAM.search(name):
            _clear(tensor, _ROUTING)
        elif name.endswith(("ffn_norm.weight", "post_attention_norm.weight")):
            values[_ROUTING] = 1
        elif name.endswith("ffn_gate_inp.weight"):
            values[:] = 0
            values[:, _ROUTING] = _router(f"{design.seed} {name}", len(values), lanes)
        elif name.endswith(("ffn_gate_inp.bias", "exp_probs_b.bias")):  # it bars one expert, and reorders no others
            values[:] = 0.5
            values[-1] = -50


def _routing_lanes(embeddings: Array) -> Array:
    """Those of each token that can be read."""
    return embeddings[[BOS, *VISIBLE], _ROUTING].astype(np.float64)


def _router(label: str, experts: int, lanes: Array) -> Array:
    routers = 8 * matrix(label, (_TRIES, experts, lanes.shape[1]))
    gaps = np.diff(np.sort(routers @ lanes.T, axis=1), axis=1)
    best: Array = routers[gaps.min(axis=(1, 2), initial=np.inf).argmax()]
    return best
