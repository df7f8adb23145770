"""Writing a model as GGUF."""

from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np

from sayback.models import encoder, weights, wordpiece
from sayback.models.vocabulary import MERGED, Cue, Entry, Vocabulary
from sayback.script import Control

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_MOVED = [byte for byte in range(256) if byte not in _PRINTABLE]
_BPE_ALPHABET = [chr(256 + _MOVED.index(byte) if byte in _MOVED else byte) for byte in range(256)]


def write_decoder(path: Path, vocabulary: Vocabulary, tensors: Mapping[str, weights.Matrix]) -> None:
    spec = vocabulary.spec
    writer = _start(path, spec.architecture, spec.name, spec.context, weights.WIDTH, weights.FEED_FORWARD, heads=1)
    writer.add_vocab_size(len(vocabulary.entries))
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_dimension_count(weights.WIDTH)
    writer.add_rope_freq_base(weights.ROPE_BASE)
    if spec.tokenizer == "bpe":
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_merges([" ".join(_BPE_ALPHABET[byte] for byte in MERGED)])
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
    _finish(writer, tensors)


def write_encoder(path: Path, model: encoder.Encoder) -> None:
    spec, tokens = model.spec, model.wordpiece.tokens
    writer = _start(
        path, spec.architecture, spec.name, spec.context, encoder.WIDTH, encoder.FEED_FORWARD, encoder.HEADS
    )
    writer.add_layer_norm_eps(encoder.EPSILON)
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType[spec.pooling.upper()])
    if spec.architecture == "nomic-bert":
        writer.add_rope_freq_base(encoder.ROPE_BASE)
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(2)
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if token in wordpiece.SPECIALS else kinds.NORMAL for token in tokens])
    writer.add_pad_token_id(wordpiece.PAD)
    writer.add_unk_token_id(wordpiece.UNK)
    writer.add_mask_token_id(wordpiece.MASK)
    writer.add_bos_token_id(wordpiece.CLS)
    writer.add_uint32("tokenizer.ggml.cls_token_id", wordpiece.CLS)
    writer.add_sep_token_id(wordpiece.SEP)
    writer.add_eos_token_id(wordpiece.SEP)
    _finish(writer, model.weights)


def _spelled(entry: Entry, tokenizer: str) -> tuple[str, gguf.TokenType]:
    if isinstance(entry, Control):
        return entry.text, gguf.TokenType.CONTROL
    if isinstance(entry, Cue):
        return entry.text, gguf.TokenType.USER_DEFINED
    if tokenizer == "bpe":
        return "".join(_BPE_ALPHABET[byte] for byte in entry), gguf.TokenType.NORMAL
    if len(entry) == 1 and entry != b" ":
        return f"<0x{entry[0]:02X}>", gguf.TokenType.BYTE
    return entry.decode().replace(" ", "▁"), gguf.TokenType.NORMAL


def _start(path: Path, kind: str, name: str, context: int, width: int, inner: int, heads: int) -> gguf.GGUFWriter:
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


def _finish(writer: gguf.GGUFWriter, tensors: Mapping[str, weights.Matrix]) -> None:
    for name, tensor in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(tensor, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
