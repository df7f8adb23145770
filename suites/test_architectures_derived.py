"""Miniatures that are derived from headers: the catalogue's, and those of the user's models."""

from sayback import Feature, Harm, Launch, must, should, sources
from sayback.errors import Inapplicable
from sayback.launches import OTHER_KEYS
from sayback.probes.derived import DERIVED, SHORT, Derived
from sayback.results.measurements import Caveat, Measurement

OPT_IN, SUITE = True, "architectures"
NEW = {"harm": Harm.TEXT, "edition": 3, "sequence": True}
SERVED = {**NEW, "after": "architectures/derived_miniature_is_served"}
SIDE_BY_SIDE = Launch.PARALLEL.of(*Launch.FLASH_ON.of(DERIVED))


@must(sources.GGUF, **NEW)
def test_derived_miniature_is_served(derived: Derived) -> Caveat | None:
    """A small model with the keys and tensors of this header loads, and gives logits or vectors that are numbers."""
    derived.rows()
    kept, real = derived.spec.layers
    return Caveat(f"its miniature has {kept} of {real} layers") if kept < real else None


@must(sources.GGUF, **SERVED)
def test_derived_batch_equals_single_tokens(derived: Derived) -> None:
    """A batch gives the logits of tokens that come one at a time, and the vectors of texts that come alone."""
    derived.expect_batch_to_equal_parts()


@must(sources.GGUF, **SERVED)
def test_derived_long_prompt_equals_its_parts(derived: Derived) -> None:
    """A prompt of more than one micro-batch gives the logits that it gives when its start was read beforehand."""
    derived.needs_generation()
    whole, prompt = derived.rows([derived.long]), derived.text(derived.long)
    derived(prompt[:200], "a")
    derived.expect_close(derived(prompt, "a", cached=True).rows, whole, "those of the whole prompt")


@must(sources.GGUF, **SERVED)
def test_derived_device_agrees_with_the_cpu(derived: Derived) -> None:
    """On a GPU, the miniature gives the logits that the same build gives on its CPU."""
    if not derived.is_on_a_gpu:
        raise Inapplicable("it is for an engine on a GPU")
    derived.expect_as_on_the_cpu()


@must(sources.AS_BEFORE, compares=True, **SERVED)
def test_derived_logits_are_as_before(derived: Derived) -> Measurement:
    """In a gate, the miniature's logits or vectors are OLD's, for short prompts and for a long one."""
    derived.needs_to_tell()
    return derived.measured_on(derived.lengths)


@should(sources.GGUF, models=[name for key in OTHER_KEYS for name in key.of(DERIVED)], **NEW)
def test_derived_key_is_read(derived: Derived) -> None:
    """Another epsilon, RoPE base, window or number of experts in the header moves the logits."""
    derived.expect_key_to_be_read()


@must(sources.LLAMA_SERVER, models=Launch.FLASH_OFF.of(DERIVED), **NEW)
def test_derived_attention_kernels_agree(derived: Derived) -> None:
    """Without flash attention, the miniature gives the logits of the usual settings."""
    usual = derived.started().rows()
    derived.expect_close(derived.fresh_rows(), usual, "those of the usual settings")


@must(sources.LLAMA_SERVER, models=SIDE_BY_SIDE, needs=Feature.CONCURRENT, **NEW)
def test_derived_sequences_side_by_side(derived: Derived) -> None:
    """With flash attention, prompts that are served at once each give the logits that they give alone."""
    usual = derived.started().rows(SHORT[1:])
    readings = derived.at_once([(derived.text(length), derived.text(4), {}) for length in (7, 20, *SHORT[1:])])
    derived.expect_close(derived.first_rows(readings[-len(usual) :]), usual, "those of each prompt alone")


@must(sources.LLAMA_SERVER, models=Launch.Q8_CACHE.of(DERIVED), **NEW)
def test_derived_miniature_is_served_with_a_q8_cache(derived: Derived) -> None:
    """With a q8_0 cache the miniature gives logits that are numbers. They are too noisy to be compared."""
    derived.fresh_rows()


@must(sources.GGUF, models=Launch.REAL_SIZES.of(DERIVED), **NEW)
def test_derived_real_sizes_hold(derived: Derived) -> Measurement:
    """A few layers at the model's real sizes agree between a batch and single tokens, with the CPU, and with OLD."""
    derived.expect_batch_to_equal_parts()
    if derived.is_on_a_gpu:
        derived.expect_as_on_the_cpu()
    return derived.measured_on(SHORT)
