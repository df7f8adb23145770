"""Headers without weights, from the catalogue."""

from dataclasses import replace

from sayback.models.derived import catalogue, writing
from sayback.models.derived.layout import Layout, Tensor
from sayback.models.gguf_header import header_bytes, header_in


def catalogued(name):
    return catalogue.shipped()[f"mini-{name}"].source.layout


def written(path, layout):
    """Without a vocabulary."""
    header = header_in(writing.head_of(layout), path.name)
    keys = {key: value for key, value in header.encoded.items() if key in layout.keys or key.startswith("general.")}
    path.write_bytes(header_bytes(replace(header, encoded=keys)))
    return path


def small_projector(tower):
    """In Gemma 3's layout for `vision`, and in Qwen2-Audio's for `audio`."""
    width, inner, output, start = 64, 512, 96, tower[0]
    shapes = {}
    for layer in range(3):
        shapes |= {f"{start}.blk.{layer}.attn_{part}": (width, width) for part in ("q", "k", "v", "out")}
        shapes |= {f"{start}.blk.{layer}.{name}": (width,) for name in ("ln1", "ln2")}
        shapes |= {f"{start}.blk.{layer}.ffn_up": (width, inner), f"{start}.blk.{layer}.ffn_down": (inner, width)}
    shapes[f"{start}.post_ln"] = (width,)
    sizes = {"embedding_length": width, "feed_forward_length": inner, "block_count": 3, "projection_dim": output}
    sizes |= {"attention.head_count": 1, "attention.layer_norm_epsilon": 1e-6}
    if tower == "vision":
        kind, unbiased = "gemma3", {"v.position_embd": (width, 256), "mm.input_projection": (output, width)}
        unbiased["mm.soft_emb_norm"] = (width,)
        shapes["v.patch_embd"] = (4, 4, 3, width)
        sizes |= {"image_size": 64, "patch_size": 4, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    else:
        kind, unbiased = "qwen2a", {"a.position_embd": (width, 1500)}
        shapes |= {"a.conv1d.1": (3, 128, width), "a.conv1d.2": (3, width, width), "mm.a.fc": (width, output)}
        sizes["num_mel_bins"] = 128
    tensors = {f"{name}.weight": Tensor(shape, "F16" if len(shape) > 2 else "F32") for name, shape in shapes.items()}
    tensors |= {f"{name}.weight": Tensor(shape, "F32") for name, shape in unbiased.items()}
    for name, shape in shapes.items():
        if not (tower == "audio" and name.endswith("attn_k")):
            tensors[f"{name}.bias"] = Tensor((1, width) if "conv1d" in name else shape[-1:], "F32")
    keys = {f"{tower}.{key}": value for key, value in sizes.items()}
    return Layout("clip", {}, tensors).with_keys({f"has_{tower}_encoder": True, "projector_type": kind, **keys})
