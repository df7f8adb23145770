"""A miniature as a fixture, and its GGUF file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from sayback.models.gguf_file import BPE_ALPHABET, finish_file
from sayback.models.miniatures.design import BOS, EOS, VOCABULARY, Design
from sayback.models.miniatures.quants import TYPES
from sayback.models.miniatures.weights import Tensor, tensors_of
from sayback.models.spec import Purpose, Spec

PREFIX = "mini-"  # of every name, so that a server's trained `qwen3` is not taken for one
_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
# Bytes 2 and 3 make way for the two tokens round a picture, and 4 for the one merge that a BPE vocabulary must have.
_CONTROLS = ("<s>", "</s>", "<start_of_image>", "<end_of_image>")
PICTURE_START, PICTURE_END = 2, 3
_MERGED = BPE_ALPHABET[5:7]
_PLAIN = ["".join(_MERGED), *BPE_ALPHABET[len(_CONTROLS) + 1 : VOCABULARY]]
TOKENS = [*_CONTROLS, *_PLAIN]
VOCABULARY_KEYS = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.merges": [" ".join(_MERGED)],
    "tokenizer.ggml.token_type": [gguf.TokenType.CONTROL.value] * len(_CONTROLS)
    + [gguf.TokenType.NORMAL.value] * len(_PLAIN),
    "tokenizer.ggml.scores": [0.0] * VOCABULARY,  # Ollama panics on a gemma file without them
    "tokenizer.ggml.bos_token_id": BOS,
    "tokenizer.ggml.eos_token_id": EOS,
    "tokenizer.ggml.add_bos_token": True,
    "tokenizer.chat_template": _TEMPLATE,
}


@dataclass(frozen=True, kw_only=True)
class MiniatureSpec(Spec):
    kind = "miniature"
    purpose = Purpose.GENERATE

    name: str
    design: Design
    suite: str = "architectures"  # the one that takes it

    @cached_property
    def context(self) -> int:  # type: ignore[override]
        return min(1024, int(self.design.keys["context_length"]))

    def write(self, path: Path) -> None:
        write(path, self.design, tensors_of(self.design))


def write(path: Path, design: Design, tensors: Mapping[str, Tensor]) -> None:
    writer = gguf.GGUFWriter(path, design.architecture)
    for key, value in design.keys.items():
        _add_key(writer, f"{design.architecture}.{key}", value)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    for key, value in VOCABULARY_KEYS.items():
        _add_key(writer, key, value)
    for name, tensor in tensors.items():
        if tensor.blocks is None:
            writer.add_tensor(name, tensor.values)
        else:  # as signed bytes, the package takes the type and the shape on trust
            number: Any = TYPES[design.type].number
            writer.add_tensor(name, tensor.blocks.view(np.int8), tensor.values.shape, number)
    finish_file(writer, {})


def _add_key(writer: gguf.GGUFWriter, key: str, value: Any) -> None:
    if isinstance(value, bool):
        writer.add_bool(key, value)
    elif isinstance(value, int):
        writer.add_uint32(key, value)
    elif isinstance(value, float):
        writer.add_float32(key, value)
    elif isinstance(value, str):
        writer.add_string(key, value)
    else:
        writer.add_array(key, value)
