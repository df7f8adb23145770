"""A miniature as a fixture, and its GGUF file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import gguf

from sayback.models import gguf_keys
from sayback.models.gguf_file import BPE_ALPHABET
from sayback.models.gguf_header import TensorInfo
from sayback.models.miniatures.design import BOS, EOS, F32, VOCABULARY, Design
from sayback.models.miniatures.weights import SeededTensor, tensors_of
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


def write(path: Path, design: Design, tensors: Mapping[str, SeededTensor]) -> None:
    keys: dict[str, Any] = {"general.architecture": design.architecture}
    keys |= {f"{design.architecture}.{key}": value for key, value in design.keys.items() if value != ""}
    keys |= {"general.file_type": gguf.LlamaFileType.ALL_F32.value, **VOCABULARY_KEYS}
    pieces = {}
    for name, tensor in tensors.items():
        kind, data = (F32, tensor.values.astype("<f4")) if tensor.blocks is None else (design.type, tensor.blocks)
        pieces[TensorInfo(name, tensor.values.shape[::-1], kind)] = [data]
    gguf_keys.write(path, gguf_keys.encoded(keys), pieces)
