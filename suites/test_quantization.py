"""Each tensor type, in the dense and the expert tensors of one miniature, against the NumPy pass over its values."""

from sayback import Harm, Launch, Logits, must, sources
from sayback.probes.derived import DERIVED, SHORT, Derived
from sayback.results.measurements import Measurement

OPT_IN = True
OWN_TYPES = Launch.OWN_TYPES.of(DERIVED)


@must(sources.GGUF, harm=Harm.TEXT, edition=2)
def test_single_token(logits: Logits) -> None:
    """Matrices of this type give the logits of their dequantized values, for tokens that come one at a time."""
    logits.expect(logits("", logits.text(6)))


@must(sources.GGUF, after="quantization/single_token", harm=Harm.TEXT, edition=2)
def test_batch(logits: Logits) -> None:
    """Matrices of this type give the logits of their dequantized values, for a small batch and for a larger one."""
    logits.expect(*(logits(logits.text(length), logits.text(2, length)) for length in (3, 35)))


@must(sources.GGUF, models=OWN_TYPES, harm=Harm.TEXT, sequence=True, edition=3)
def test_derived_types_agree_with_themselves(derived: Derived) -> None:
    """In the header's own tensor types, a miniature agrees between a batch and single tokens, and with the CPU."""
    derived.expect_batch_to_equal_parts()
    if derived.is_on_a_gpu:
        derived.expect_as_on_the_cpu()


@must(sources.AS_BEFORE, models=OWN_TYPES, harm=Harm.TEXT, compares=True, edition=3)
def test_derived_types_are_as_before(derived: Derived) -> Measurement:
    """In a gate, a miniature in the header's own tensor types gives OLD's logits or vectors."""
    return derived.measured_on(SHORT)
