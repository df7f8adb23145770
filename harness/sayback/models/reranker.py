"""A reranker: the seeded encoder with a head that scores, and the NumPy pass that says what an engine must return."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from sayback.models.encoder import WIDTH, Encoder, EncoderSpec, start_encoder
from sayback.models.gguf_file import finish_file
from sayback.models.weights import Matrix

RERANKER = "mini-reranker"


@dataclass(frozen=True, kw_only=True)
class RerankerSpec(EncoderSpec):
    kind = "reranker"

    pooling: str = "cls"  # as such files declare it; an engine is told to rank

    @cached_property
    def encoder(self) -> "Reranker":
        return Reranker(self)

    def write(self, path: Path) -> None:
        writer = start_encoder(path, self.encoder)
        writer.add_add_bos_token(True)
        writer.add_add_eos_token(True)
        writer.add_bool("tokenizer.ggml.add_sep_token", False)  # its EOS is the separator
        finish_file(writer, self.encoder.weights)


class Reranker(Encoder):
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
