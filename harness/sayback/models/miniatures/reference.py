"""The NumPy pass over a miniature. It shares no code with any engine, and keeps no cache.

Attention is grouped, windowed, gated, shared between layers, or latent. A feed-forward network is dense, or a mixture
of experts. Each recurrent layer follows its defining recurrence, where engines work in chunks.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sayback.errors import UsageError
from sayback.models.miniatures.design import Array, Design, Habits
from sayback.models.miniatures.weights import tensors_of

SEEN = -1  # in place of an id: a part of a picture

Shared = dict[bool, tuple[Array, Array]]  # the latest keys and values of a windowed layer, and of a global one

_SIGMOID = 2  # as the key `expert_gating_func` names it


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


def _sigmoid(x: Array) -> Array:
    value: Array = (1 + np.tanh(x / 2)) / 2
    return value


def silu(x: Array) -> Array:
    return x * _sigmoid(x)


def gelu(x: Array) -> Array:
    return x * _sigmoid(1.5957691216 * (x + 0.044715 * x * x * x))


def _softplus(x: Array) -> Array:
    value: Array = np.logaddexp(0, x)
    return value


def softmax(x: Array) -> Array:
    powers: Array = np.exp(x - x.max(-1, keepdims=True))
    powers /= powers.sum(-1, keepdims=True)
    return powers


def logits(
    design: Design, ids: Sequence[int], added: Mapping[str, Array] | None = None, seen: Array | None = None
) -> Array:
    """A row for each token: the logits of the one after it.

    `added` holds what an adapter adds to some tensors, and `seen` the projector's row for each `SEEN` among the ids.
    """
    assert design.habits
    values = {name: tensor.values for name, tensor in tensors_of(design).items()}
    values |= {name: values[name] + change for name, change in (added or {}).items()}
    model = Layer({name.removesuffix(".weight"): each for name, each in values.items()}, design.keys, design.habits)
    try:
        return _logits(model, list(ids), seen)
    except (LookupError, TypeError, ValueError) as error:
        cause = f"the NumPy pass cannot compute this {design.architecture}: {type(error).__name__}: {error}"
        raise UsageError(cause, "Correct its keys and shapes, or leave `numpy` out of its entry.") from None


def _logits(model: Layer, ids: list[int], seen: Array | None) -> Array:
    keys = model.keys
    scale = math.sqrt(keys["embedding_length"]) if model.habits.scales_embeddings else keys.get("embedding_scale", 1.0)
    x = model["token_embd"][ids] * scale
    if seen is not None:
        is_seen = np.array(ids) == SEEN
        x[is_seen] = seen
        model = replace(model, pictures=np.cumsum(~is_seen) * is_seen)
    inputs = _inputs_per_layer(model, x, ids) if "per_layer_token_embd" in model else None
    shared: Shared = {}
    for number in range(keys["block_count"]):
        layer = replace(model, number=number)
        x = _block(layer, x, shared)
        if inputs is not None:
            x = x + layer.norm(layer.dense(gelu(layer.dense(x, "inp_gate")) * inputs[:, number], "proj"), "post_norm")
        x = x * layer.get("layer_output_scale", 1.0)
    x = model.norm(x, "output_norm" if "output_norm" in model else "token_embd_norm")
    x = model.dense(x, "output" if "output" in model else "token_embd") / keys.get("logit_scale", 1.0)
    return model.capped(x, "final_logit_softcapping").astype(np.float64)


def _block(layer: Layer, x: Array, shared: Shared) -> Array:
    """`post_attention_norm` comes before the residual where there is an `ffn_norm`, and else stands in for that."""
    scale: float = layer.keys.get("residual_scale", 1.0)
    mixed = _mix(layer, layer.norm(x, "attn_norm"), shared)
    if "ffn_norm" in layer:
        mixed = layer.norm(mixed, "post_attention_norm")
    x = x + scale * mixed
    if "ffn_down" in layer or "ffn_down_exps" in layer:
        fed = _feed_forward(layer, layer.norm(x, "ffn_norm" if "ffn_norm" in layer else "post_attention_norm"))
        x += scale * layer.norm(fed, "post_ffw_norm")
    return x


def _mix(layer: Layer, x: Array, shared: Shared) -> Array:
    """What carries one token's state to the next. The layer's tensors tell which kind it has."""
    if "attn_kv_a_mqa" in layer:
        return _attend_latently(layer, x)
    if "attn_output" in layer:
        return _attend(layer, x, shared)
    if "shortconv.conv" in layer:
        return _short_convolution(layer, x)
    if "ssm_x" in layer:
        return mamba(layer, x)
    if "ssm_d" in layer:
        return mamba2(layer, x)
    return _delta_net(layer, x)


def _inputs_per_layer(model: Layer, x: Array, ids: list[int]) -> Array:
    width = model.keys["embedding_length_per_layer_input"]
    own = model["per_layer_token_embd"][ids].reshape(len(ids), -1, width) * math.sqrt(width)
    projected = model.dense(x, "per_layer_model_proj").reshape(own.shape) / math.sqrt(x.shape[1])
    inputs: Array = (model.norm(projected, "per_layer_proj_norm") + own) / math.sqrt(2)
    return inputs


def _attend(layer: Layer, x: Array, shared: Shared) -> Array:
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
    mixed = _attended(layer, query * scale, *shared[windowed])
    if gate.size:
        mixed = mixed * _sigmoid(gate)
    return layer.dense(_joined(mixed), "attn_output")


def _attend_latently(layer: Layer, x: Array) -> Array:
    """DeepSeek's attention, with each head's keys and values made in full, where engines cache the latent."""
    keys = layer.keys
    size, turning = keys["attention.key_length_mla"], keys["rope.dimension_count"]
    query = _by_head(layer.dense(layer.norm(layer.dense(x, "attn_q_a"), "attn_q_a_norm"), "attn_q_b"), size)
    query = np.concatenate([query[..., :-turning], _turned(layer, query[..., -turning:])], axis=-1)
    latent, place = np.split(layer.dense(x, "attn_kv_a_mqa"), [keys["attention.kv_lora_rank"]], axis=-1)
    latent = layer.norm(latent, "attn_kv_a_norm")
    key = np.concatenate([latent @ layer["attn_k_b"], _turned(layer, place[None]).repeat(len(query), 0)], axis=-1)
    gain = 1 + keys.get("rope.scaling.yarn_log_multiplier", 0) * math.log(keys.get("rope.scaling.factor", 1))
    mixed = _attended(layer, query * gain**2 / math.sqrt(size), key, latent @ layer["attn_v_b"].swapaxes(1, 2))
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


def _attended(layer: Layer, query: Array, key: Array, value: Array) -> Array:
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


def _feed_forward(layer: Layer, x: Array) -> Array:
    if "ffn_gate_inp" not in layer:
        return _dense(layer, x, "")
    shares, out = _shares(layer, x), np.zeros_like(x)
    for expert, share in enumerate(shares.T):
        out[share > 0] += share[share > 0, None] * _expert(layer, x[share > 0], expert)
    if "ffn_gate_inp_shexp" in layer:
        out += _dense(layer, x, "_shexp") * _sigmoid(x @ layer["ffn_gate_inp_shexp"])[:, None]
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
        gate = gate * _sigmoid(1.702 * gate)
    else:
        gate = gelu(gate) if layer.habits.activation == "gelu" else silu(gate)
    product: Array = gate * up
    return product


def _shares(layer: Layer, x: Array) -> Array:
    """For each token the weight of each expert, which is 0 for those that it does not use."""
    keys, logits = layer.keys, layer.dense(x, "ffn_gate_inp")
    scores = _sigmoid(logits) if keys.get("expert_gating_func") == _SIGMOID else softmax(logits)
    ranks = (-(scores + layer.get("exp_probs_b.bias", 0.0))).argsort(axis=-1).argsort(axis=-1)
    shares: Array = np.where(ranks < keys["expert_used_count"], scores, 0)
    if keys.get("expert_weights_norm", True):
        shares /= shares.sum(-1, keepdims=True)
    shares *= keys.get("expert_weights_scale", 1.0)
    return shares


def _short_convolution(layer: Layer, x: Array) -> Array:
    before, after, value = np.split(layer.dense(x, "shortconv.in_proj"), 3, axis=-1)
    return layer.dense(after * _convolved(layer, before * value, "shortconv.conv"), "shortconv.out_proj")


def mamba(layer: Layer, x: Array) -> Array:
    rank, size = layer.keys["ssm.time_step_rank"], layer.keys["ssm.state_size"]
    value, gate = np.split(layer.dense(x, "ssm_in"), 2, axis=-1)
    value = silu(_convolved(layer, value, "ssm_conv1d"))
    step, write, read = np.split(layer.dense(value, "ssm_x"), [rank, rank + size], axis=-1)
    step = _softplus(layer.dense(step, "ssm_dt"))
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
    value, step = value.reshape(len(x), heads, -1).swapaxes(0, 1), _softplus(step + layer["ssm_dt.bias"]).T
    decayed = np.cumsum(step * layer["ssm_a"], axis=1)
    left = np.tril(np.exp(np.minimum(decayed[:, :, None] - decayed[:, None, :], 0)))
    weights = (read @ write.swapaxes(1, 2)).repeat(heads // groups, 0) * left * step[:, None, :]
    out = (weights @ value + value * layer["ssm_d"][:, None]).swapaxes(0, 1).reshape(len(x), inner) * silu(gate)
    return layer.dense(layer.norm(out.reshape(len(x), groups, -1), "ssm_norm").reshape(len(x), inner), "ssm_out")


def _delta_net(layer: Layer, x: Array) -> Array:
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
    decay, strength = np.exp(layer["ssm_a"] * _softplus(step + layer["ssm_dt.bias"])), _sigmoid(strength)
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
