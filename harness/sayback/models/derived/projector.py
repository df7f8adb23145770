"""A projector keeps its widths, since its loader checks no shapes. It gets a plain text model to talk to."""

import re
from dataclasses import replace

from sayback.errors import NoMiniature
from sayback.models.derived.layout import Layout, Stack, Tensor, fitted
from sayback.models.gguf_file import bpe_spelling
from sayback.models.miniatures.design import F32, VOCABULARY
from sayback.models.miniatures.spec import TOKENS

TOWERS = {"vision.": "v.", "audio.": "a."}  # the prefixes of keys, and of tensors
_INNER, _HEAD, _LEAST_LAYERS = 256, 64, 2
_PLACES_IN_TWO_DIMENSIONS = re.compile(r"qwen2(\.5)?(vl|o)|glm4v|paddleocr")  # these need a text model with M-RoPE
# Engines look these up in the text model's vocabulary, to put round a picture's slices. They replace unused bytes.
_FIRST_MARK = 14
_MARKS = (
    "<fake_token_around_image>", "<global-img>", "<image>", "</image>", "<slice>", "</slice>", "<|image_start|>",
    "<|image_end|>", "<|image|>", "<|tile_x_separator|>", "<|tile_y_separator|>", "<|img_thumbnail|>",
    bpe_spelling(b"\n\n"),
)  # fmt: skip


def stacks(layout: Layout) -> list[Stack]:
    return [Stack(layout, key, tensor) for key, tensor in TOWERS.items() if layout.size(f"{key}block_count")]


def small_projector(real: Layout) -> Layout:
    layout = real
    for tower in stacks(real):
        layout = replace(tower, layout=layout).first(max(tower.fewest, _LEAST_LAYERS))
        inner = real.size(f"{tower.key_prefix}feed_forward_length")
        if inner <= _INNER or inner == real.size(f"{tower.key_prefix}embedding_length"):
            continue
        tensors = dict(layout.tensors)
        for name, tensor in tensors.items():
            if name.startswith(f"{tower.tensor_prefix}blk.") and "ffn" in name:
                tensors[name] = Tensor(tuple(_INNER if size == inner else size for size in tensor.shape), tensor.type)
        layout = replace(layout, tensors=tensors).with_keys({f"{tower.key_prefix}feed_forward_length": _INNER})
    return replace(layout, tensors={name: fitted(tensor) for name, tensor in layout.tensors.items()})


def output_width(layout: Layout) -> int:
    """Some converters write another number as `projection_dim`, so that counts only if a tensor bears it out."""
    shapes = [each.shape for name, each in layout.tensors.items() if name.startswith(("mm.", "resampler.", "adapter."))]
    matrices = [shape for shape in shapes if len(shape) == 2]
    if not matrices:
        raise NoMiniature("none of its tensors leads to a text model")
    stated = [layout.size(f"{key}projection_dim") for key in TOWERS]
    width = next((size for size in stated if any(size in shape for shape in matrices)), matrices[-1][-1])
    deep = layout.own_keys.get("vision.is_deepstack_layers")
    return width * (1 + sum(map(bool, deep if isinstance(deep, list) else ())))


def host(projector: Layout, width: int) -> Layout:
    """One layer. Its epsilon is next to nothing, so that it is of no account whether a build reads it."""
    architecture, heads, more = "llama", 1, {}
    kind = str(projector.own_keys.get("projector_type"))
    if kind.startswith("qwen3"):
        architecture, more = "qwen3vl", {f"blk.0.attn_{part}_norm.weight": (_HEAD,) for part in "qk"}
    elif _PLACES_IN_TWO_DIMENSIONS.search(kind):
        architecture, heads = "qwen2vl", width // _HEAD
        more = {f"blk.0.attn_{part}.bias": (width if part == "q" else _HEAD,) for part in "qkv"}
    vectors = dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (width,))
    matrices = dict.fromkeys(("token_embd", "output"), (width, VOCABULARY))
    matrices |= {f"blk.0.{name}": (width, _HEAD) for name in ("attn_k", "attn_v", "ffn_gate", "ffn_up")}
    matrices |= {"blk.0.attn_q": (width, heads * _HEAD), "blk.0.attn_output": (heads * _HEAD, width)}
    matrices["blk.0.ffn_down"] = (_HEAD, width)
    tensors = {f"{name}.weight": Tensor(shape, "F16") for name, shape in matrices.items()}
    tensors |= {f"{name}.weight": Tensor(shape, F32) for name, shape in vectors.items()}
    tensors |= {name: Tensor(shape, F32) for name, shape in more.items()}
    keys: dict[str, object] = {"block_count": 1, "context_length": 8192, "embedding_length": width}
    keys |= {"attention.head_count": heads, "attention.head_count_kv": 1, "attention.layer_norm_rms_epsilon": 1e-12}
    keys |= dict.fromkeys(("feed_forward_length", "attention.key_length", "attention.value_length"), _HEAD)
    keys |= {"rope.dimension_count": _HEAD, "rope.dimension_sections": [8, 12, 12, 0]}
    tokens = list(TOKENS)
    tokens[_FIRST_MARK : _FIRST_MARK + len(_MARKS)] = _MARKS
    return Layout(architecture, {"tokenizer.ggml.tokens": tokens}, tensors).with_keys(keys)


def picture_side(layout: Layout) -> int:
    """Of a picture that needs no resizing. A projector that takes any size gets a small one."""
    merged = layout.size("vision.spatial_merge_size")
    if merged or "v.position_embd.weight" not in layout.tensors:
        return min(4 * layout.size("vision.patch_size") * (merged or 2), 2048)
    return min(layout.size("vision.image_size"), 2048)
