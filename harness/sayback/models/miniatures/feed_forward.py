"""The feed-forward networks of the NumPy pass: dense, or a mixture of experts."""

import numpy as np

from sayback.models.miniatures.layer import Layer, gelu, sigmoid, silu, softmax
from sayback.models.miniatures.seeded import Array

_SIGMOID = 2  # as the key `expert_gating_func` names it


def feed_forward(layer: Layer, x: Array) -> Array:
    if "ffn_gate_inp" not in layer:
        return _dense(layer, x, "")
    shares, out = _shares(layer, x), np.zeros_like(x)
    for expert, share in enumerate(shares.T):
        out[share > 0] += share[share > 0, None] * _expert(layer, x[share > 0], expert)
    if "ffn_gate_inp_shexp" in layer:
        out += _dense(layer, x, "_shexp") * sigmoid(x @ layer["ffn_gate_inp_shexp"])[:, None]
    elif "ffn_up_shexp" in layer:
        out += _dense(layer, x, "_shexp")
    return out


def _dense(layer: Layer, x: Array, suffix: str) -> Array:
    up = layer.dense(x, f"ffn_up{suffix}")
    gate, up = (layer.dense(x, f"ffn_gate{suffix}"), up) if f"ffn_gate{suffix}" in layer else np.split(up, 2, axis=-1)
    return layer.dense(_gated(layer, gate, up), f"ffn_down{suffix}")


def _expert(layer: Layer, x: Array, expert: int) -> Array:
    def dense(x: Array, part: str) -> Array:
        name = f"ffn_{part}_exps"
        product: Array = x @ layer[name][expert].T + (layer[f"{name}.bias"][expert] if f"{name}.bias" in layer else 0)
        return product

    return dense(_gated(layer, dense(x, "gate"), dense(x, "up")), "down")


def _gated(layer: Layer, gate: Array, up: Array) -> Array:
    if layer.habits.activation == "clamped":
        gate, up = np.minimum(gate, 7), np.clip(up, -7, 7) + 1
        gate = gate * sigmoid(1.702 * gate)
    else:
        gate = gelu(gate) if layer.habits.activation == "gelu" else silu(gate)
    product: Array = gate * up
    return product


def _shares(layer: Layer, x: Array) -> Array:
    """For each token the weight of each expert, which is 0 for those that it does not use."""
    keys, logits = layer.keys, layer.dense(x, "ffn_gate_inp")
    scores = sigmoid(logits) if keys.get("expert_gating_func") == _SIGMOID else softmax(logits)
    ranks = (-(scores + layer.get("exp_probs_b.bias", 0.0))).argsort(axis=-1).argsort(axis=-1)
    shares: Array = np.where(ranks < keys["expert_used_count"], scores, 0)
    if keys.get("expert_weights_norm", True):
        shares /= shares.sum(-1, keepdims=True)
    shares *= keys.get("expert_weights_scale", 1.0)
    return shares
