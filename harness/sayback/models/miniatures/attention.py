"""Attention in the NumPy pass: grouped, windowed, gated, shared between layers, or latent."""

import math

import numpy as np

from sayback.models.miniatures.layer import Layer, sigmoid, softmax
from sayback.models.miniatures.seeded import Array

Shared = dict[bool, tuple[Array, Array]]  # the latest keys and values of a windowed layer, and of a global one


def attend(layer: Layer, x: Array, shared: Shared) -> Array:
    keys, windowed = layer.keys, _is_windowed(layer)
    heads = keys["attention.head_count"]
    size = layer["attn_output"].shape[1] // heads
    query, key, value = _projected(layer, x, heads * size)
    query, gate = np.split(_by_head(query, query.shape[1] // heads), [size], axis=-1)
    query = _turned(layer, layer.norm(query, "attn_q_norm")) * _temperature(layer, len(x))
    if (layer.number or 0) < keys["block_count"] - keys.get("attention.shared_kv_layers", 0):
        key, value = _turned(layer, layer.norm(_by_head(key, size), "attn_k_norm")), _by_head(value, size)
        shared[windowed] = key, layer.unit(value) if layer.habits.norms_values else value
    scale = keys.get("attention.scale") or layer.habits.attention_scale or 1 / math.sqrt(size)
    mixed = _mixed(layer, query * scale, *shared[windowed])
    if gate.size:
        mixed = mixed * sigmoid(gate)
    return layer.dense(_joined(mixed), "attn_output")


def attend_latently(layer: Layer, x: Array) -> Array:
    """DeepSeek's attention, with each head's keys and values made in full, where engines cache the latent."""
    keys = layer.keys
    size, turning = keys["attention.key_length_mla"], keys["rope.dimension_count"]
    query = _by_head(layer.dense(layer.norm(layer.dense(x, "attn_q_a"), "attn_q_a_norm"), "attn_q_b"), size)
    query = np.concatenate([query[..., :-turning], _turned(layer, query[..., -turning:])], axis=-1)
    latent, place = np.split(layer.dense(x, "attn_kv_a_mqa"), [keys["attention.kv_lora_rank"]], axis=-1)
    latent = layer.norm(latent, "attn_kv_a_norm")
    key = np.concatenate([latent @ layer["attn_k_b"], _turned(layer, place[None]).repeat(len(query), 0)], axis=-1)
    gain = 1 + keys.get("rope.scaling.yarn_log_multiplier", 0) * math.log(keys.get("rope.scaling.factor", 1))
    mixed = _mixed(layer, query * gain**2 / math.sqrt(size), key, latent @ layer["attn_v_b"].swapaxes(1, 2))
    return layer.dense(_joined(mixed), "attn_output")


def _is_windowed(layer: Layer) -> bool:
    number, every = layer.number or 0, layer.habits.global_every
    if pattern := layer.keys.get("attention.sliding_window_pattern"):
        return bool(pattern[number])
    return bool(every and (number + 1) % every)


def _projected(layer: Layer, x: Array, width: int) -> list[Array]:
    if "attn_qkv" not in layer:
        return [layer.dense(x, f"attn_{part}") for part in "qkv"]
    query, rest = np.split(layer.dense(x, "attn_qkv"), [width], axis=-1)
    return [query, *np.split(rest, 2, axis=-1)]


def _by_head(x: Array, size: int) -> Array:
    return x.reshape(len(x), -1, size).swapaxes(0, 1)


def _joined(heads: Array) -> Array:
    return heads.swapaxes(0, 1).reshape(heads.shape[1], -1)


def _mixed(layer: Layer, query: Array, key: Array, value: Array) -> Array:
    heads, count, _ = query.shape
    key, value = key.repeat(heads // len(key), 0), value.repeat(heads // len(value), 0)
    back = np.subtract.outer(np.arange(count), np.arange(count))
    reach = layer.keys["attention.sliding_window"] if _is_windowed(layer) else count
    scores = layer.capped(query @ key.swapaxes(1, 2), "attn_logit_softcapping")
    visible = back >= 0
    if layer.pictures is not None:  # the parts of a picture all see each other
        visible |= np.equal.outer(layer.pictures, layer.pictures) & (layer.pictures > 0)
    scores = np.where(visible & (back < reach), scores, np.float32(-np.inf))
    if "attn_sinks" in layer:  # a sink takes its share of the weight, and has no value
        sinks = np.broadcast_to(layer["attn_sinks"][:, None, None], (heads, count, 1))
        scores = np.concatenate([scores, sinks], axis=-1)
    mixed: Array = softmax(scores)[..., :count] @ value
    return mixed


def _temperature(layer: Layer, count: int) -> Array | float:
    scale = layer.keys.get("attention.temperature_scale")
    if not scale:
        return 1.0
    stretches = np.arange(count) // layer.keys["rope.scaling.original_context_length"]
    factors: Array = 1 + scale * np.log1p(stretches)[:, None]
    return factors.astype(np.float32)


def _turned(layer: Layer, heads: Array) -> Array:
    """RoPE. Queries and keys come out in one order of lanes, and which one does not matter to their product."""
    if layer.habits.rope == "none":
        return heads
    speeds, magnitude = _speeds(layer)
    angles = np.outer(np.arange(heads.shape[1]), speeds)
    cos, sin = (magnitude * np.cos(angles)).astype(np.float32), (magnitude * np.sin(angles)).astype(np.float32)
    turning, rest = np.split(heads, [2 * len(speeds)], axis=-1)
    a, b = (turning[..., ::2], turning[..., 1::2]) if layer.habits.rope == "pairs" else np.split(turning, 2, axis=-1)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos, rest], axis=-1)


def _speeds(layer: Layer) -> tuple[Array, float]:
    """The angle by which each pair of lanes turns from one place to the next, and the factor on what has turned."""
    keys = layer.keys
    lanes, base = keys["rope.dimension_count"], keys["rope.freq_base"]
    divisors = layer.weights.get("rope_factors_long", layer.weights.get("rope_freqs", 1.0))
    if _is_windowed(layer):
        lanes, divisors = keys.get("rope.dimension_count_swa", lanes), 1.0
        base = keys.get("rope.freq_base_swa") or layer.habits.local_base or base
    speeds = base ** (-np.arange(0, lanes, 2) / lanes) / divisors
    magnitude = keys.get("rope.scaling.attn_factor", 1.0)
    if keys.get("rope.scaling.type") != "yarn":
        return speeds / keys.get("rope.scaling.factor", 1.0), magnitude

    def pair_that_turns(times: float) -> float:
        """Within the context that the model was first trained on."""
        return float(lanes / 2 * math.log(keys["rope.scaling.original_context_length"] / times / math.tau, base))

    low, high = max(math.floor(pair_that_turns(32)), 0), min(math.ceil(pair_that_turns(1)), lanes - 1)
    stretched, factor = np.clip((np.arange(lanes // 2) - low) / (high - low), 0, 1), keys["rope.scaling.factor"]
    if "rope.scaling.yarn_log_multiplier" not in keys:
        magnitude *= 1 + 0.1 * math.log(factor)
    return speeds * (1 - stretched + stretched / factor), magnitude
