"""Each tensor type, in the dense and the expert tensors of one miniature, against the NumPy pass over its values."""

from sayback import Harm, Logits, must, sources

OPT_IN = True


@must(sources.GGUF, harm=Harm.TEXT, edition=2)
def test_single_token(logits: Logits) -> None:
    """Matrices of this type give the logits of their dequantized values, for tokens that come one at a time."""
    logits.expect(logits("", logits.text(6)))


@must(sources.GGUF, after="quantization/single_token", harm=Harm.TEXT, edition=2)
def test_batch(logits: Logits) -> None:
    """Matrices of this type give the logits of their dequantized values, for a small batch and for a larger one."""
    logits.expect(*(logits(logits.text(length), logits.text(2, length)) for length in (3, 35)))
