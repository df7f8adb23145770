"""A seeded vision projector in Gemma 3's layout, seeded pictures, and the NumPy pass from one to its tokens."""

import base64
import math
import struct
from pathlib import Path

import gguf
import numpy as np

from sayback.models.gguf_file import finish_file
from sayback.models.miniatures.design import Array, Design, random_bytes
from sayback.models.miniatures.reference import gelu, softmax
from sayback.models.miniatures.weights import plain_weights

SIDE = 64  # pixels. A picture of this size is not resized, which builds do in different ways
TOKENS = 16  # that a picture becomes
_PATCH, _POOLED, _WIDTH, _INNER, _EPSILON = 4, 4, 64, 128, 1e-6
_MEAN, _SPREAD = [0.4, 0.5, 0.6], [0.3, 0.5, 0.4]  # unequal, so that swapped colours show


def picture(label: str, width: int = SIDE, height: int = SIDE) -> Array:
    """Rows of red, green and blue: tiles of 8 pixels, with some grain."""
    down, across = math.ceil(height / 8), math.ceil(width / 8)
    tiles = random_bytes(label, 3 * down * across).reshape(down, across, 3).repeat(8, 0).repeat(8, 1)[:height, :width]
    pixels: Array = tiles ^ (random_bytes(f"{label} grain", tiles.size).reshape(tiles.shape) & 31)
    return pixels


def data_url(pixels: Array) -> str:
    """As a BMP file, whose rows go upward and whose colours start with blue."""
    height, width, _ = pixels.shape
    data = b"".join(row.tobytes() + bytes(width % 4) for row in pixels[::-1, :, ::-1])
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(data), 54, 40, width, height, 1, 24)
    return "data:image/bmp;base64," + base64.b64encode(header + data).decode()


def write(path: Path, design: Design) -> None:
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    writer.add_string("clip.projector_type", "gemma3")
    sizes = {"image_size": SIDE, "patch_size": _PATCH, "embedding_length": _WIDTH, "feed_forward_length": _INNER}
    sizes |= {"projection_dim": design.keys["embedding_length"], "block_count": 1, "attention.head_count": 1}
    for key, size in sizes.items():
        writer.add_uint32(f"clip.vision.{key}", size)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", _EPSILON)
    writer.add_array("clip.vision.image_mean", _MEAN)
    writer.add_array("clip.vision.image_std", _SPREAD)
    finish_file(writer, _weights(design))


def embedded(design: Design, pixels: Array) -> Array:
    """The rows that the language model reads in place of tokens."""
    weights, across = _weights(design), SIDE // _PATCH

    def dense(x: Array, name: str) -> Array:
        matrix = weights[f"v.{name}.weight"]
        product: Array = x @ matrix.reshape(len(matrix), -1).T + weights[f"v.{name}.bias"]
        return product

    def norm(x: Array, name: str) -> Array:
        unit: Array = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + _EPSILON)
        normed: Array = unit * weights[f"v.{name}.weight"] + weights[f"v.{name}.bias"]
        return normed

    patches = ((pixels / 255 - _MEAN) / _SPREAD).reshape(across, _PATCH, across, _PATCH, 3).transpose(0, 2, 4, 1, 3)
    x = dense(patches.reshape(across**2, -1), "patch_embd") + weights["v.position_embd.weight"]
    query, key, value = (dense(norm(x, "blk.0.ln1"), f"blk.0.attn_{part}") for part in "qkv")
    x = x + dense(softmax(query @ key.T / math.sqrt(_WIDTH)) @ value, "blk.0.attn_out")
    x = norm(x + dense(gelu(dense(norm(x, "blk.0.ln2"), "blk.0.ffn_up")), "blk.0.ffn_down"), "post_ln")
    x = x.reshape(across // _POOLED, _POOLED, across // _POOLED, _POOLED, _WIDTH).mean((1, 3)).reshape(TOKENS, _WIDTH)
    x = x / np.sqrt((x * x).mean(-1, keepdims=True) + _EPSILON) * weights["mm.soft_emb_norm.weight"]
    rows: Array = x @ weights["mm.input_projection.weight"]
    return rows.astype(np.float32)


def _weights(design: Design) -> dict[str, Array]:
    layers: dict[str, tuple[int, ...]] = {f"v.blk.0.attn_{part}": (_WIDTH, _WIDTH) for part in ("q", "k", "v", "out")}
    layers |= {"v.blk.0.ffn_up": (_INNER, _WIDTH), "v.blk.0.ffn_down": (_WIDTH, _INNER)}
    layers |= dict.fromkeys(("v.blk.0.ln1", "v.blk.0.ln2", "v.post_ln"), (_WIDTH,))
    layers["v.patch_embd"] = (_WIDTH, 3, _PATCH, _PATCH)
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {"v.position_embd.weight": ((SIDE // _PATCH) ** 2, _WIDTH), "mm.soft_emb_norm.weight": (_WIDTH,)}
    shapes["mm.input_projection.weight"] = (_WIDTH, design.keys["embedding_length"])
    return {name: plain_weights(f"{design.seed} {name}", shape) for name, shape in shapes.items()}
