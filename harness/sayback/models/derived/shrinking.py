"""From a model's layout to a small one. Head sizes, state sizes, RoPE and scales stay as they are.

Keys shrink by their names. A tensor's size is looked up among the products of keys that such a tensor may have, and
becomes the same product of the new keys. Where that guess is wrong, an engine's loader names the shape that it wants.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sayback.errors import NoMiniature
from sayback.models.derived.layout import LAYER, WHOLE_NUMBERS, Layout, Shape, Stack, Tensor, fitted
from sayback.models.miniatures.design import F32, VOCABULARY

Sizes = dict[str, list[int]]
EPSILON, WINDOW = 1e-3, 16  # exaggerated, so that a fault in either shows
WRITES_THE_STREAM = re.compile(r"\.(attn_output|attn_o|ffn_down\w*|ssm_out|out_proj|proj|time_mix_output)\.")
STAYS_F16 = re.compile(r"conv|patch_embd")  # some builds have no other kernel for these
_EXPERTS, _LEAST_LAYERS, _BLOCK = 8, 6, 256
_AMPLE, _USUAL, _MOST = 8_000_000, 18_000_000, 100_000_000  # weights
_MOST_REAL_BYTES = 2**30
_EMBEDDINGS = "token_embd.weight"
_HEADS, _ROUTERS = "sinks|attn_rel_b", "gate_inp|exp_probs"


def small(real: Layout, *, typed: bool, every_layer: bool) -> Layout:
    """With four heads if all layers then fit, else with two, and else with the layers that fit."""
    wide = _narrowed(real, _heads_for_blocks(real) if typed else 4, typed)
    narrow = wide if typed or wide.weights <= _AMPLE else _narrowed(real, 2, typed)
    if every_layer or narrow.weights <= _USUAL:
        return narrow
    stack = Stack(narrow)
    fitting = stack.main * _AMPLE // narrow.weights
    return stack.first(max(Stack(real).fewest, _LEAST_LAYERS, fitting))


def at_real_sizes(real: Layout) -> Layout:
    """A few layers. If they are still too large, first the experts get narrower, and then fewer."""
    stack = Stack(real)
    few = stack.first(max(stack.fewest, 2))
    narrow = _changes(few, {r"expert_feed_forward_length": lambda size: min(size, _BLOCK)})
    counts = [few.size("expert_count") // share for share in (2, 4, 8)]
    fewer = [narrow | {"expert_count": count} for count in counts if count >= 2 * few.size("expert_used_count") > 0]
    for changes in ({}, narrow, *fewer):
        layout = _resized(few, few.with_keys(changes | _exaggerated(few)), typed=True)
        if layout.bytes <= _MOST_REAL_BYTES:
            return layout
    raise NoMiniature(f"even {Stack(few).count} of its layers take over {_MOST_REAL_BYTES // 2**30} GB")


def corrected(layout: Layout, wanted: Mapping[str, Shape]) -> Layout:
    """A shape that an engine wanted also holds for the tensors that are like that one, in other layers."""
    alike: dict[object, Shape] = {}
    for name, shape in wanted.items():
        if name in layout.tensors:
            alike.setdefault(_kind(name, layout.tensors[name]), shape)
    tensors = {}
    for name, tensor in layout.tensors.items():
        shape = wanted.get(name) or alike.get(_kind(name, tensor), tensor.shape)
        tensors[name] = fitted(Tensor(shape, tensor.type))
    return replace(layout, tensors=tensors)


def bounded(layout: Layout, *, real: bool) -> Layout:
    if layout.bytes > _MOST_REAL_BYTES or (layout.weights > _MOST and not real):
        raise NoMiniature(f"it would still have {layout.weights:,} weights")
    return layout


def _kind(name: str, tensor: Tensor) -> object:
    return LAYER.sub(r"\1\3", name), tensor.shape


def _head_size(layout: Layout) -> int:
    """0 unless the width is the number of heads times their size, which some graphs count on."""
    width, heads = layout.size("embedding_length"), layout.size("attention.head_count")
    is_tied = heads and width % heads == 0 and layout.size("attention.key_length") in (0, width // heads)
    return width // heads if is_tied else 0


def _heads_for_blocks(real: Layout) -> int:
    """Enough that a row holds whole blocks of any type."""
    size = _head_size(real) or real.size("attention.key_length")
    return next((heads for heads in (2, 4, 8, 16) if heads * size % _BLOCK == 0), 4)


def _narrowed(real: Layout, heads: int, typed: bool) -> Layout:
    width, real_heads = real.size("embedding_length"), real.size("attention.head_count")
    heads = min(heads, real_heads)
    narrow = _head_size(real) * heads or min(width, _BLOCK)
    groups = heads // 2 if heads % 2 == 0 else 1
    changes = _changes(
        real,
        {
            "embedding_length": lambda size: narrow,
            "attention.head_count": lambda size: min(size, heads),
            "attention.head_count_kv": lambda size: heads if size == real_heads else min(size, groups, 2),
            "attention.q_lora_rank|moe_latent_size": lambda size: min(size, _BLOCK),
            "expert_count": lambda size: min(size, _EXPERTS),
            "expert_used_count|expert_group_count": lambda size: min(size, 2),
            "expert_group_used_count": lambda size: 1,
            r"\w*feed_forward_length": lambda size: min(size, _BLOCK if typed else 32),
        },
    )
    if inner := real.size("ssm.inner_size"):
        rank = real.size("ssm.time_step_rank") or inner
        head = inner // rank if inner % rank == 0 else 32
        small_inner = 2 * narrow if inner == 2 * width and 2 * narrow % head == 0 else min(inner, 8 * head)
        rules = {"ssm.time_step_rank": lambda size: small_inner // head, "ssm.group_count": lambda size: min(size, 2)}
        changes |= {"ssm.inner_size": small_inner} | _changes(real, rules)
    return _resized(real, real.with_keys(changes | _exaggerated(real)), typed)


def _exaggerated(real: Layout) -> dict[str, Any]:
    changes = _changes(real, {"vocab_size": lambda size: VOCABULARY, "attention.sliding_window": lambda size: WINDOW})
    return changes | {key: EPSILON for key in real.own_keys if re.fullmatch(r".*norm\w*_epsilon", key)}


def _changes(layout: Layout, rules: Mapping[str, Callable[[int], int]]) -> dict[str, Any]:
    """For the keys that match. A 0 says that a layer lacks the thing, and stays."""
    changes: dict[str, Any] = {}
    for pattern, rule in rules.items():
        for key, value in layout.own_keys.items():
            if re.fullmatch(pattern, key) and layout.size(key):
                changes[key] = [each and rule(each) for each in value] if isinstance(value, list) else rule(value)
    return changes


def _resized(real: Layout, new: Layout, typed: bool) -> Layout:
    if not real.size("embedding_length") or _EMBEDDINGS not in real.tensors:
        raise NoMiniature("its header names no width, or no token embeddings")
    tensors = {}
    sizes: dict[int | None, tuple[Sizes, Sizes]] = {}
    for name, tensor in real.tensors.items():
        layer = int(match[2]) if (match := LAYER.fullmatch(name)) else None
        if layer not in sizes:
            sizes[layer] = _sizes(real, layer), _sizes(new, layer)
        shape = tuple(_new_size(name, tensor.shape, place, *sizes[layer]) for place in range(len(tensor.shape)))
        keeps_its_type = typed or tensor.type == WHOLE_NUMBERS or (tensor.type == "F16" and STAYS_F16.search(name))
        tensors[name] = Tensor(shape, tensor.type if keeps_its_type else F32)
    return corrected(replace(new, tensors=tensors), {})


def _new_size(name: str, shape: Shape, place: int, old: Sizes, new: Sizes) -> int:
    size = shape[place]
    if (place == 1 and re.search(r"token_embd|^output\.|tid2eid", name)) or name == "output.bias":
        return VOCABULARY
    if place == 1 and name.startswith("position_embd"):
        return size
    if len(shape) == 3 and re.search(r"attn_[kv]_b\.", name):  # a matrix for each head
        return new[_HEADS][0] if place == 2 else size
    for role in _roles(name, len(shape), place, old):
        if size in old[role]:
            return new[role][old[role].index(size)] or size
    return size


def _roles(name: str, rank: int, place: int, sizes: Sizes) -> list[str]:
    """The rows of `sizes` in which one of a tensor's sizes is looked for, in this order."""
    if "_exps" in name and place == rank - 1:
        return [_ROUTERS]
    roles = [role for role in sizes if re.search(role, name)]
    return ["width", *roles] if _faces_the_stream(name, rank, place) else [*roles, "width"]


def _faces_the_stream(name: str, rank: int, place: int) -> bool:
    if WRITES_THE_STREAM.search(name):
        return place == (0 if name.endswith("bias") else 1)
    if rank == 1:
        return "norm" in name and not re.search(r"_[qk]v?(_a)?_norm|ssm_|sub_norm", name)
    return place == 0 and not re.search(r"_b\.|ssm_(a|x|dt|norm|conv1d)\b|_exps\.bias", name)


def _sizes(layout: Layout, layer: int | None) -> Sizes:
    """The sizes that a tensor may have, by a pattern of its name. The likeliest come first."""

    def size(key: str) -> int:
        return layout.size(key, layer)

    width, heads = size("embedding_length"), size("attention.head_count")
    groups, latent = size("attention.head_count_kv") or heads, size("attention.kv_lora_rank")
    usual = width // max(layout.size("attention.head_count"), 1)
    key = size("attention.key_length_mla") or size("attention.key_length") or usual
    value = size("attention.value_length_mla") or size("attention.value_length") or usual
    each_head = [key, value, size("attention.key_length_swa"), size("attention.value_length_swa")]
    queries, keys = ([count * each for each in each_head] for count in (heads, groups))
    fused = [queries[0] + keys[0] + keys[1], queries[2] + keys[2] + keys[3]]
    unpacked = heads * (key - size("rope.dimension_count") + value)
    inner, rank, state = size("ssm.inner_size"), size("ssm.time_step_rank"), size("ssm.state_size")
    convolved = inner + 2 * size("ssm.group_count") * state
    mixed = [2 * inner, convolved + inner + rank, convolved + inner, inner, convolved]
    dense = size("feed_forward_length")
    expert = size("expert_feed_forward_length") or dense
    shared = [size("expert_shared_feed_forward_length"), expert * size("expert_shared_count"), expert, dense]
    rwkv_heads = width // (size("wkv.head_size") or width)
    return {
        r"attn_[qk]_norm": each_head,
        r"attn_kv_a|attn_(kv|k|v)_b\.": [latent, latent + size("rope.dimension_count"), unpacked],
        _HEADS: [heads],
        r"attn_q_a|q_b\.": [size("attention.q_lora_rank")],
        r"attn_[kv](_norm)?\.": keys,
        r"attn_qkv": [*fused, convolved],
        r"attn_(q|q_b|q_norm|gate|o|output)\.": [*queries, 2 * queries[0], inner, heads],
        r"ssm_in\.": mixed,
        r"ssm_norm": [inner // (size("ssm.group_count") or 1), size("ssm.group_count"), inner],
        r"ssm_": [rank, inner, convolved, rank + 2 * state, 2 * rank],
        _ROUTERS: [size("expert_count")],
        r"_exps": [expert, 2 * expert, size("moe_latent_size")],
        r"_shexp": shared,
        r"ffn_|channel_mix": [dense, 2 * dense, size("moe_latent_size")],
        r"time_mix": [rwkv_heads],
        "width": [width, 2 * width, 3 * width],
    }
