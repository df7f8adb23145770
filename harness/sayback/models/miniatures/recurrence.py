"""The recurrent layers of the NumPy pass. Each follows its defining recurrence, where engines work in chunks."""

import math

import numpy as np

from sayback.models.miniatures.layer import Layer, sigmoid, silu, softplus
from sayback.models.miniatures.seeded import Array


def short_convolution(layer: Layer, x: Array) -> Array:
    before, after, value = np.split(layer.dense(x, "shortconv.in_proj"), 3, axis=-1)
    return layer.dense(after * _convolved(layer, before * value, "shortconv.conv"), "shortconv.out_proj")


def mamba(layer: Layer, x: Array) -> Array:
    rank, size = layer.keys["ssm.time_step_rank"], layer.keys["ssm.state_size"]
    value, gate = np.split(layer.dense(x, "ssm_in"), 2, axis=-1)
    value = silu(_convolved(layer, value, "ssm_conv1d"))
    step, write, read = np.split(layer.dense(value, "ssm_x"), [rank, rank + size], axis=-1)
    step = softplus(layer.dense(step, "ssm_dt"))
    state, out = np.zeros_like(layer["ssm_a"]), value * layer["ssm_d"]
    for t in range(len(x)):
        state = state * np.exp(step[t, :, None] * layer["ssm_a"]) + np.outer(step[t] * value[t], write[t])
        out[t] += state @ read[t]
    return layer.dense(out * silu(gate), "ssm_out")


def mamba2(layer: Layer, x: Array) -> Array:
    """With one decay for a whole head, the recurrence unrolls to attention with no softmax."""
    inner, heads, groups = (layer.keys[f"ssm.{key}"] for key in ("inner_size", "time_step_rank", "group_count"))
    gate, mixed, step = np.split(layer.dense(x, "ssm_in"), [inner, -heads], axis=-1)
    value, rest = np.split(silu(_convolved(layer, mixed, "ssm_conv1d")), [inner], axis=-1)
    write, read = (part.reshape(len(x), groups, -1).swapaxes(0, 1) for part in np.split(rest, 2, axis=-1))
    value, step = value.reshape(len(x), heads, -1).swapaxes(0, 1), softplus(step + layer["ssm_dt.bias"]).T
    decayed = np.cumsum(step * layer["ssm_a"], axis=1)
    left = np.tril(np.exp(np.minimum(decayed[:, :, None] - decayed[:, None, :], 0)))
    weights = (read @ write.swapaxes(1, 2)).repeat(heads // groups, 0) * left * step[:, None, :]
    out = (weights @ value + value * layer["ssm_d"][:, None]).swapaxes(0, 1).reshape(len(x), inner) * silu(gate)
    return layer.dense(layer.norm(out.reshape(len(x), groups, -1), "ssm_norm").reshape(len(x), inner), "ssm_out")


def delta_net(layer: Layer, x: Array) -> Array:
    size, heads, groups = (layer.keys[f"ssm.{key}"] for key in ("state_size", "time_step_rank", "group_count"))
    if "ssm_in" in layer:
        mixed, gate, strength, step = _grouped_inputs(layer, x)
        group_of = np.arange(heads) // (heads // groups)
    else:
        names = ("attn_qkv", "attn_gate", "ssm_beta", "ssm_alpha")
        mixed, gate, strength, step = (layer.dense(x, name) for name in names)
        group_of = np.arange(heads) % groups
    mixed = silu(_convolved(layer, mixed, "ssm_conv1d")).reshape(len(x), -1, size)
    query, key, value = np.split(mixed, [groups, 2 * groups], axis=1)
    query, key = (
        part[:, group_of] / np.linalg.norm(part[:, group_of], axis=-1, keepdims=True) for part in (query, key)
    )
    decay, strength = np.exp(layer["ssm_a"] * softplus(step + layer["ssm_dt.bias"])), sigmoid(strength)
    state, out = np.zeros((heads, size, size), np.float32), np.empty_like(value)
    for t in range(len(x)):
        state *= decay[t, :, None, None]
        surprise = value[t, :, None] - key[t, :, None] @ state
        state += key[t, :, :, None] * (strength[t, :, None, None] * surprise)
        out[t] = (query[t, :, None] @ state)[:, 0]
    return layer.dense(layer.norm(out / math.sqrt(size), "ssm_norm").reshape(len(x), -1) * silu(gate), "ssm_out")


def _grouped_inputs(layer: Layer, x: Array) -> tuple[Array, Array, Array, Array]:
    """qwen3next keeps together what belongs to one head of keys."""
    size, groups = layer.keys["ssm.state_size"], layer.keys["ssm.group_count"]
    query, key, rest = np.split(layer.dense(x, "ssm_in").reshape(len(x), groups, -1), [size, 2 * size], axis=-1)
    rates = layer.dense(x, "ssm_ba").reshape(len(x), groups, -1)
    parts = (query, key, *np.split(rest, 2, axis=-1), *np.split(rates, 2, axis=-1))
    query, key, value, gate, strength, step = (part.reshape(len(x), -1) for part in parts)
    return np.concatenate([query, key, value], axis=-1), gate, strength, step


def _convolved(layer: Layer, x: Array, name: str) -> Array:
    """Each lane with its own few earlier values."""
    taps = layer[name].T
    padded = np.pad(x, ((len(taps) - 1, 0), (0, 0)))
    summed: Array = np.sum([tap * padded[at : at + len(x)] for at, tap in enumerate(taps)], axis=0)
    return summed + layer.get(f"{name}.bias", 0.0)
