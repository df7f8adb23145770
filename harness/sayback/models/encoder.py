"""The encoder and the reranker: tokenizer, seeded weights, and the NumPy pass that says what an engine must return.

The final norm gives the last lanes no weight, only a bias. They hold the same values for every text and pooling, so a
vector carries its model's fingerprint even when the engine computes the rest wrongly.
"""

import hashlib
import string
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import gguf
import numpy as np

from sayback.errors import UsageError
from sayback.models.gguf_file import finish_file, start_file
from sayback.models.spec import Purpose, Spec, check_choice, fingerprint_of
from sayback.models.weights import Matrix

WIDTH, HEADS, FEED_FORWARD, EPSILON, ROPE_BASE = 32, 2, 64, 1e-12, 1000.0
SIGNATURE = (0.5, -0.5)  # then one lane for each hex digit of the fingerprint
DIGITS = 4
MARKED = len(SIGNATURE) + DIGITS

RERANKER = "mini-reranker"

SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
PAD, UNK, CLS, SEP, MASK = range(len(SPECIALS))
WORD_START = "▁"  # GGUF marks the pieces that start a word, where BERT marks the others with ##


@dataclass(frozen=True, kw_only=True)
class EncoderSpec(Spec):
    """A seeded one-layer encoder."""

    kind = "encoder"
    purpose = Purpose.EMBED

    name: str
    architecture: str = "bert"
    pooling: str = "mean"
    context: int = 512
    seed: int = 0
    alphabet: str = "abcdefghijklmnopqrstuvwxyz0123456789"  # each can start or continue a word
    words: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("architecture", self.architecture, ("bert", "nomic-bert"))
        check_choice("pooling", self.pooling, ("mean", "cls", "last"))
        if not 16 <= self.context <= 4096:
            raise UsageError(f"context must be from 16 to 4096, not {self.context}")

    @cached_property
    def fingerprint(self) -> str:
        always = ("architecture", "pooling", "context", "seed", "alphabet", "words")
        return fingerprint_of(self, "EncoderSpec", always)[:DIGITS]

    @cached_property
    def encoder(self) -> "Encoder":
        return Encoder(self)

    def write(self, path: Path) -> None:
        finish_file(_start_encoder(path, self.encoder), self.encoder.weights)


def fingerprint_in(vector: Sequence[float]) -> str | None:
    """The fingerprint that a vector carries, at any scale. None if it is not from a sayback encoder."""
    if len(vector) != WIDTH or not np.isfinite(vector).all() or not vector[-MARKED]:
        return None
    lanes = np.array(vector[-MARKED:]) * SIGNATURE[0] / vector[-MARKED]
    digits = lanes[len(SIGNATURE) :] * 16
    if abs(lanes[1] - SIGNATURE[1]) > 0.01 or np.abs(digits - digits.round()).max() > 0.2:
        return None
    return "".join(f"{round(digit):x}" for digit in digits)


class Encoder:
    def __init__(self, spec: EncoderSpec) -> None:
        self.spec = spec
        self.wordpiece = WordPiece(spec.alphabet, spec.words)
        self.fingerprint = spec.fingerprint
        self._nomic = spec.architecture == "nomic-bert"

    @cached_property
    def weights(self) -> dict[str, Matrix]:
        shapes = {"token_embd": (len(self.wordpiece.tokens), WIDTH), "token_types": (2, WIDTH)}
        dense = {"attn_output": (WIDTH, WIDTH), "ffn_up": (FEED_FORWARD, WIDTH), "ffn_down": (WIDTH, FEED_FORWARD)}
        if self._nomic:
            dense |= {"attn_qkv": (3 * WIDTH, WIDTH), "ffn_gate": (FEED_FORWARD, WIDTH)}
        else:
            dense |= {f"attn_{part}": (WIDTH, WIDTH) for part in "qkv"}
            shapes["position_embd"] = (self.spec.context, WIDTH)
        shapes |= {f"blk.0.{name}": shape for name, shape in dense.items()}
        weights = {f"{name}.weight": self._noise(name, shape) for name, shape in shapes.items()}
        if not self._nomic:
            weights |= {f"blk.0.{name}.bias": self._noise(f"{name} bias", shape[:1]) for name, shape in dense.items()}
        for name in ("token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm"):
            weights[f"{name}.weight"] = 1 + self._noise(name, (WIDTH,))
            weights[f"{name}.bias"] = self._noise(f"{name} bias", (WIDTH,))
        weights["blk.0.layer_output_norm.weight"][-MARKED:] = 0
        weights["blk.0.layer_output_norm.bias"][-MARKED:] = [*SIGNATURE, *(int(d, 16) / 16 for d in self.fingerprint)]
        return weights

    def embed(self, text: str | Sequence[int]) -> Matrix:
        """The pooled vector, not normalised, of a text or of token ids exactly as given."""
        ids = self.wordpiece.encode(text) if isinstance(text, str) else list(text)
        x = self.weights["token_embd.weight"][ids] + self.weights["token_types.weight"][0]
        if not self._nomic:
            x = x + self.weights["position_embd.weight"][: len(ids)]
        x = self._norm(x, "token_embd_norm")
        x = self._norm(x + self._attend(x), "blk.0.attn_output_norm")
        x = self._norm(x + self._feed_forward(x), "blk.0.layer_output_norm")
        pooled: Matrix = {"mean": x.mean(axis=0), "cls": x[0], "last": x[-1]}[self.spec.pooling]
        return pooled

    def _noise(self, name: str, shape: tuple[int, ...]) -> Matrix:
        """Uniform in +-0.25, from a hash, because NumPy does not promise the same random stream for ever."""
        stream = hashlib.shake_256(f"{self.spec.seed} {name}".encode()).digest(2 * int(np.prod(shape)))
        return np.frombuffer(stream, "<i2").reshape(shape).astype(np.float64) / 2**17

    def _dense(self, x: Matrix, name: str) -> Matrix:
        return x @ self.weights[f"blk.0.{name}.weight"].T + self.weights.get(f"blk.0.{name}.bias", 0.0)

    def _norm(self, x: Matrix, name: str) -> Matrix:
        scaled: Matrix = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + EPSILON)
        return scaled * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def _attend(self, x: Matrix) -> Matrix:
        if self._nomic:
            parts = np.split(self._dense(x, "attn_qkv"), 3, axis=-1)
        else:
            parts = [self._dense(x, f"attn_{part}") for part in "qkv"]
        query, key, value = (part.reshape(len(x), HEADS, -1).swapaxes(0, 1) for part in parts)
        if self._nomic:
            query, key = _rope(query), _rope(key)
        scores = np.exp(query @ key.swapaxes(1, 2) / np.sqrt(WIDTH / HEADS))
        mixed = scores / scores.sum(axis=-1, keepdims=True) @ value
        return self._dense(mixed.swapaxes(0, 1).reshape(len(x), WIDTH), "attn_output")

    def _feed_forward(self, x: Matrix) -> Matrix:
        up = self._dense(x, "ffn_up")
        if self._nomic:
            gate = self._dense(x, "ffn_gate")
            return self._dense(up * gate / (1 + np.exp(-gate)), "ffn_down")
        return self._dense(up / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (up + 0.044715 * up**3))), "ffn_down")


def _start_encoder(path: Path, model: Encoder) -> gguf.GGUFWriter:
    """A file with all but its tensors."""
    spec, tokens = model.spec, model.wordpiece.tokens
    writer = start_file(path, spec.architecture, spec.name, spec.context, WIDTH, FEED_FORWARD, HEADS)
    writer.add_layer_norm_eps(EPSILON)
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType[spec.pooling.upper()])
    if spec.architecture == "nomic-bert":
        writer.add_rope_freq_base(ROPE_BASE)
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(2)
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if token in SPECIALS else kinds.NORMAL for token in tokens])
    writer.add_pad_token_id(PAD)
    writer.add_unk_token_id(UNK)
    writer.add_mask_token_id(MASK)
    writer.add_bos_token_id(CLS)
    writer.add_uint32("tokenizer.ggml.cls_token_id", CLS)
    writer.add_sep_token_id(SEP)
    writer.add_eos_token_id(SEP)
    return writer


def _rope(heads: Matrix) -> Matrix:
    first, second = np.split(heads, 2, axis=-1)
    pairs = first.shape[-1]
    angle = np.arange(heads.shape[1])[:, None] * ROPE_BASE ** (-np.arange(pairs) / pairs)
    cos, sin = np.cos(angle), np.sin(angle)
    return np.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)


@dataclass(frozen=True, kw_only=True)
class RerankerSpec(EncoderSpec):
    kind = "reranker"

    pooling: str = "cls"  # as such files declare it; an engine is told to rank

    @cached_property
    def encoder(self) -> "Reranker":
        return Reranker(self)

    def write(self, path: Path) -> None:
        writer = _start_encoder(path, self.encoder)
        writer.add_add_bos_token(True)
        writer.add_add_eos_token(True)
        writer.add_bool("tokenizer.ggml.add_sep_token", False)  # its EOS is the separator
        finish_file(writer, self.encoder.weights)


class Reranker(Encoder):
    """The encoder with a head that scores."""

    @cached_property
    def weights(self) -> dict[str, Matrix]:
        head = {"cls.weight": (WIDTH, WIDTH), "cls.bias": (WIDTH,), "cls.output.weight": (1, WIDTH)}
        weights = super().weights | {name: self._noise(name, shape) for name, shape in head.items()}
        weights["cls.output.bias"] = np.array([0.5])
        weights["cls.output.weight"] *= 100  # one layer moves the first token's vector little
        weights["token_types.weight"][1] = weights["token_types.weight"][0]  # engines differ in the document's type
        return weights

    def pair(self, query: str, document: str) -> list[int]:
        """[CLS] query [SEP] document [SEP]"""
        return [*self.wordpiece.encode(query), *self.wordpiece.encode(document)[1:]]

    def score(self, query: str, document: str) -> float:
        weights = self.weights
        hidden = np.tanh(weights["cls.weight"] @ self.embed(self.pair(query, document)) + weights["cls.bias"])
        return float((weights["cls.output.weight"] @ hidden + weights["cls.output.bias"])[0])


class WordPiece:
    """The tokenizer: uncased BERT WordPiece."""

    def __init__(self, alphabet: str, words: Sequence[str]) -> None:
        self.tokens = list(dict.fromkeys([*SPECIALS, *(WORD_START + word for word in (*alphabet, *words)), *alphabet]))
        self._ids = {token: number for number, token in enumerate(self.tokens)}

    def encode(self, text: str) -> list[int]:
        return [CLS, *(number for word in _words(text) for number in self._pieces(word)), SEP]

    def _pieces(self, word: str) -> list[int]:
        rest, ids = WORD_START + word, []
        while rest:
            piece = next((rest[:end] for end in range(len(rest), 0, -1) if rest[:end] in self._ids), None)
            if piece is None:
                return [UNK]
            ids.append(self._ids[piece])
            rest = rest[len(piece) :]
        return ids


def _words(text: str) -> list[str]:
    """Lower case, no accents, and each punctuation mark and CJK character a word of its own."""
    kept = []
    for char in unicodedata.normalize("NFD", text.lower()):
        category = unicodedata.category(char)
        if char in string.punctuation or category.startswith("P") or "\u4e00" <= char <= "\u9fff":
            kept.append(f" {char} ")
        elif char.isspace() or category not in ("Mn", "Cc", "Cf"):
            kept.append(char)
    return "".join(kept).split()
