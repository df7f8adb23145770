"""A seeded LoRA adapter for a miniature, and what it adds to the weights."""

from pathlib import Path

import gguf

from sayback.models.gguf_file import finish_file
from sayback.models.miniatures.design import Array, Design, matrix

_RANK, _ALPHA = 4, 8.0  # unequal, so that an engine which forgets their ratio is off by a factor of 2
# With keys and values among them it changes what is cached, so a cache that is kept across scales shows.
_ADAPTED = tuple(f".{name}.weight" for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"))


def added(design: Design, scale: float) -> dict[str, Array]:
    return {name: scale * _ALPHA / _RANK * (up @ down) for name, (down, up) in _pairs(design).items()}


def write(path: Path, design: Design) -> None:
    writer = gguf.GGUFWriter(path, design.architecture)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, _ALPHA)
    halves: dict[str, Array] = {}
    for name, (down, up) in _pairs(design).items():
        halves |= {f"{name}.lora_a": down, f"{name}.lora_b": up}
    finish_file(writer, halves)


def _pairs(design: Design) -> dict[str, tuple[Array, Array]]:
    pairs = {}
    for name, shape in design.shapes.items():
        if name.endswith(_ADAPTED):
            label = f"{design.seed} {name} adapter"
            pairs[name] = matrix(f"{label} a", (_RANK, shape[1])), matrix(f"{label} b", (shape[0], _RANK)) / 4
    return pairs
