"""Writing a model as GGUF."""

from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np

from sayback.models import weights
from sayback.models.vocabulary import MERGED, Cue, Entry, Vocabulary
from sayback.script import Control

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_MOVED = [byte for byte in range(256) if byte not in _PRINTABLE]
# Each byte, as a BPE vocabulary writes it.
BPE_ALPHABET = [chr(256 + _MOVED.index(byte) if byte in _MOVED else byte) for byte in range(256)]


def bpe_spelling(data: bytes) -> str:
    return "".join(BPE_ALPHABET[byte] for byte in data)


def write_decoder(path: Path, vocabulary: Vocabulary, tensors: Mapping[str, weights.Matrix]) -> None:
    spec = vocabulary.spec
    writer = start_file(path, spec.architecture, spec.name, spec.context, weights.WIDTH, weights.FEED_FORWARD, heads=1)
    writer.add_vocab_size(len(vocabulary.entries))
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_dimension_count(weights.WIDTH)
    writer.add_rope_freq_base(weights.ROPE_BASE)
    if spec.tokenizer == "bpe":
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_merges([" ".join(bpe_spelling(MERGED))])
    else:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([0.0] * len(vocabulary.entries))
        writer.add_add_space_prefix(False)
    spelled = [_spelled(entry, spec.tokenizer) for entry in vocabulary.entries]
    writer.add_token_list([text for text, _ in spelled])
    writer.add_token_types([kind for _, kind in spelled])
    writer.add_bos_token_id(vocabulary.ids[vocabulary.bos])
    writer.add_add_bos_token(True)
    declarations = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for declare, text in zip(declarations, spec.end_tokens, strict=False):
        declare(vocabulary.ids[Control(text)])
    writer.add_chat_template(spec.template)
    if spec.architecture == "qwen2":
        tensors = {**tensors, **{f"blk.0.attn_{part}.bias": np.zeros(weights.WIDTH) for part in "qkv"}}
    finish_file(writer, tensors)


def _spelled(entry: Entry, tokenizer: str) -> tuple[str, gguf.TokenType]:
    if isinstance(entry, Control):
        return entry.text, gguf.TokenType.CONTROL
    if isinstance(entry, Cue):
        return entry.text, gguf.TokenType.USER_DEFINED
    if tokenizer == "bpe":
        return bpe_spelling(entry), gguf.TokenType.NORMAL
    if len(entry) == 1 and entry != b" ":
        return f"<0x{entry[0]:02X}>", gguf.TokenType.BYTE
    return entry.decode().replace(" ", "▁"), gguf.TokenType.NORMAL


def start_file(path: Path, kind: str, name: str, context: int, width: int, inner: int, heads: int) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, kind)
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_block_count(1)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(heads)
    return writer


def finish_file(writer: gguf.GGUFWriter, tensors: Mapping[str, weights.Matrix]) -> None:
    for name, tensor in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(tensor, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
