"""The NumPy pass over a miniature. It shares no code with any engine, and keeps no cache."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sayback.errors import UsageError
from sayback.models.miniatures import recurrence
from sayback.models.miniatures.attention import Shared, attend, attend_latently
from sayback.models.miniatures.design import Design
from sayback.models.miniatures.feed_forward import feed_forward
from sayback.models.miniatures.layer import Layer, gelu
from sayback.models.miniatures.seeded import Array
from sayback.models.miniatures.weights import tensors_of

SEEN = -1  # in place of an id: a part of a picture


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
        fed = feed_forward(layer, layer.norm(x, "ffn_norm" if "ffn_norm" in layer else "post_attention_norm"))
        x += scale * layer.norm(fed, "post_ffw_norm")
    return x


def _mix(layer: Layer, x: Array, shared: Shared) -> Array:
    """What carries one token's state to the next. The layer's tensors tell which kind it has."""
    if "attn_kv_a_mqa" in layer:
        return attend_latently(layer, x)
    if "attn_output" in layer:
        return attend(layer, x, shared)
    if "shortconv.conv" in layer:
        return recurrence.short_convolution(layer, x)
    if "ssm_x" in layer:
        return recurrence.mamba(layer, x)
    if "ssm_d" in layer:
        return recurrence.mamba2(layer, x)
    return recurrence.delta_net(layer, x)


def _inputs_per_layer(model: Layer, x: Array, ids: list[int]) -> Array:
    width = model.keys["embedding_length_per_layer_input"]
    own = model["per_layer_token_embd"][ids].reshape(len(ids), -1, width) * math.sqrt(width)
    projected = model.dense(x, "per_layer_model_proj").reshape(own.shape) / math.sqrt(x.shape[1])
    inputs: Array = (model.norm(projected, "per_layer_proj_norm") + own) / math.sqrt(2)
    return inputs
