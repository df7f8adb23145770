"""The golden vectors: what the NumPy pass gives for a few texts, stored so that the reference itself cannot drift."""

import json
from functools import cache

import numpy as np

from sayback.models.encoder import Encoder, EncoderSpec
from sayback.models.store import standard_specs
from sayback.models.weights import Matrix
from sayback.paths import GOLDEN

PATH = GOLDEN / "embeddings.json"
TEXTS = {
    "words": "hello world",
    "one-letter": "a",
    "subwords": "the quick brown fox 42",
    "punctuation": "hello, world! it's well-known?",
    "unknown": "hello ж world",
    "cjk-short": "人生",
    "cjk-long": "人生的意义。" * 60,
    "full-context": "abcdefghij " * 50,
}


def vector(encoder: Encoder, text: str) -> Matrix:
    stored = _stored().get((encoder.fingerprint, text))
    return encoder.embed(text) if stored is None else np.array(stored)


def render() -> str:
    """The file's text, with one vector a line."""
    encoders = [spec.encoder for spec in standard_specs() if isinstance(spec, EncoderSpec)]
    rows = [
        json.dumps(
            {"model": encoder.spec.name, "fingerprint": encoder.fingerprint, "text": name}
            | {"vector": (encoder.embed(text).round(6) + 0.0).tolist()}
        )
        for encoder in encoders
        for name, text in TEXTS.items()
    ]
    return f'{{"texts": {json.dumps(TEXTS, ensure_ascii=False)},\n"vectors": [\n' + ",\n".join(rows) + "\n]}\n"


@cache
def _stored() -> dict[tuple[str, str], list[float]]:
    stored = json.loads(PATH.read_text(encoding="utf-8"))
    return {(row["fingerprint"], stored["texts"][row["text"]]): row["vector"] for row in stored["vectors"]}


if __name__ == "__main__":
    PATH.write_text(render(), encoding="utf-8")
