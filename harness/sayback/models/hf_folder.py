"""Writing a decoder as a Hugging Face folder, for engines that load no GGUF, with the same ids and fingerprint.

The architecture is always Llama, for which servers take the tokenizer as it is. For Qwen2 they pick one that normalises
text, and a parser that trims replies. An echo model gains one token, PROBE, after which it tells whether its weights
were rounded to bfloat16.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from sayback.errors import UsageError
from sayback.files import write_atomically
from sayback.models import weights
from sayback.models.echo import EchoSpec, HandMadeSpec
from sayback.models.gguf_file import bpe_spelling
from sayback.models.spec import Spec
from sayback.models.vocabulary import MERGED, Entry, Vocabulary
from sayback.script import Control

PROBE, EXACT, ROUNDED = "[[PRECISION]]", "F", "H"
_PLAYS_PROBE, _HEARD_PROBE, _HEARD_AGAIN = 40, 41, 42  # lanes that the echo model leaves free
_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "blk.0.attn_norm": "model.layers.0.input_layernorm",
    "blk.0.ffn_norm": "model.layers.0.post_attention_layernorm",
    "blk.0.attn_output": "model.layers.0.self_attn.o_proj",
    **{f"blk.0.attn_{part}": f"model.layers.0.self_attn.{part}_proj" for part in "qkv"},
    **{f"blk.0.ffn_{part}": f"model.layers.0.mlp.{part}_proj" for part in ("gate", "up", "down")},
}


def has_folder(spec: Spec | None) -> bool:
    return isinstance(spec, HandMadeSpec) and spec.tokenizer == "bpe"


def write_folder(spec: Spec, folder: Path) -> None:
    if not (isinstance(spec, HandMadeSpec) and has_folder(spec)):
        raise UsageError(f"{spec.name} has no Hugging Face form", "Echo and last-id models with a BPE tokenizer do.")
    try:
        from safetensors.numpy import save
    except ImportError:
        raise UsageError("writing a Hugging Face folder needs safetensors", "pip install safetensors") from None
    spec.check_size()
    vocabulary, tensors = spec.vocabulary, _tensors(spec)
    ends = [vocabulary.id_of(Control(text)) for text in spec.end_tokens]
    ids = {"bos_token_id": vocabulary.id_of(vocabulary.bos), "eos_token_id": ends}
    files = {
        "config.json": _config(spec, len(tensors["lm_head.weight"])) | ids,
        "generation_config.json": {**ids, "do_sample": True, "top_k": 0},  # transformers' own defaults: greedy, and 50
        "tokenizer.json": _tokenizer(vocabulary, [PROBE] if isinstance(spec, EchoSpec) else []),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",  # it takes tokenizer.json as it is
            "bos_token": spec.bos,
            "eos_token": spec.end_tokens[0],
            "model_max_length": spec.context,
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": False,
            "chat_template": spec.template,
            "response_template": _response_template(spec),
        },
    }
    for name, content in files.items():
        write_atomically(folder / name, json.dumps(content, indent=1) + "\n")
    write_atomically(folder / "model.safetensors", save(tensors, metadata={"format": "pt"}))


def _tensors(spec: HandMadeSpec) -> dict[str, Any]:
    tensors = {name.removesuffix(".weight"): matrix.copy() for name, matrix in spec.tensors().items()}
    if spec.architecture == "llama":  # it rotates neighbouring lanes, and Hugging Face's Llama the two halves
        for name in ("blk.0.attn_q", "blk.0.attn_k"):
            tensors[name] = np.concatenate([tensors[name][0::2], tensors[name][1::2]])
    if isinstance(spec, EchoSpec):
        _add_probe(tensors, spec.vocabulary)
    return {f"{_NAMES[name]}.weight": np.ascontiguousarray(matrix, np.float32) for name, matrix in tensors.items()}


def _add_probe(tensors: dict[str, weights.Matrix], vocabulary: Vocabulary) -> None:
    """Near 300, bfloat16 has only even numbers, which is also what spoils the dice.

    EXACT scores 0.9 more through one such weight, and ROUNDED 0.45 more through a small weight of its own.
    """
    embedding, never_said = np.zeros((2, weights.WIDTH))
    embedding[weights.PIN], embedding[_PLAYS_PROBE], never_said[weights.PIN] = weights.BIG, 1, -1
    tensors["token_embd"] = np.vstack([tensors["token_embd"], embedding])
    tensors["output"] = output = np.vstack([tensors["output"], never_said])
    tensors["blk.0.attn_v"][weights.CARRIED, _PLAYS_PROBE] = 1
    tensors["blk.0.attn_output"][[_HEARD_PROBE, _HEARD_AGAIN], weights.CARRIED] = 1
    full_match = weights.PER_BIT * weights.BITS
    output[vocabulary.id_of(EXACT), _HEARD_PROBE] = full_match + 0.9
    output[vocabulary.id_of(ROUNDED), [_HEARD_PROBE, _HEARD_AGAIN]] = full_match, 0.45


def _config(spec: HandMadeSpec, size: int) -> dict[str, Any]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": size,
        "hidden_size": weights.WIDTH,
        "intermediate_size": weights.FEED_FORWARD,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "hidden_act": "silu",
        "max_position_embeddings": spec.context,
        "rms_norm_eps": 1e-6,
        "rope_theta": weights.ROPE_BASE,
        "tie_word_embeddings": False,
        "torch_dtype": "float32",
    }


def _response_template(spec: HandMadeSpec) -> dict[str, Any]:
    """How transformers is to take a reply apart. By default it trims each part, and keeps only the last of a kind."""
    verbatim = {"content": "text", "content_args": {"strip": False}, "repeats": True, "join": ""}
    call = {"content": "json", "repeats": True, "transform": {"type": "function", "function": "{content}"}}
    return {
        "start_anchor": "<|im_start|>assistant\n",
        "fields": {
            "thinking": {"open": "<think>", "close": "</think>", **verbatim},
            "tool_calls": {"open_pattern": r"\s*<tool_call>", "close": "</tool_call>", **call},
            "content": {"close_pattern": "|".join(map(re.escape, spec.end_tokens)), **verbatim},
        },
    }


def _spelled(entry: Entry) -> str:
    return bpe_spelling(entry) if isinstance(entry, bytes) else entry.text


def _tokenizer(vocabulary: Vocabulary, more: list[str]) -> dict[str, Any]:
    entries = vocabulary.entries
    texts = [*map(_spelled, entries), *more]
    special = {
        number: isinstance(entry, Control) for number, entry in enumerate(entries) if not isinstance(entry, bytes)
    }
    special |= dict.fromkeys(range(len(entries), len(texts)), False)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    bos = vocabulary.bos.text
    start = {"SpecialToken": {"id": bos, "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": texts[n], "special": special[n], **flags} for n in special],
        "pre_tokenizer": byte_level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, second],
            "special_tokens": {bos: {"id": bos, "ids": [vocabulary.id_of(vocabulary.bos)], "tokens": [bos]}},
        },
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {text: number for number, text in enumerate(texts)},
            "merges": [" ".join(bpe_spelling(MERGED))],
        },
    }
