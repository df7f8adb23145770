"""Each architecture of the table, as a model of a few megabytes with seeded weights, against the NumPy pass."""

from sayback import Harm, Logits, must, sources
from sayback.errors import Inapplicable

OPT_IN = True
STEPWISE = "architectures/token_by_token"


@must(sources.GGUF, harm=Harm.TEXT, edition=2)
def test_token_by_token(logits: Logits) -> None:
    """The model loads, and gives its golden logits for tokens that come one at a time."""
    logits.expect(logits("", logits.text(8)))


@must(sources.GGUF, after=STEPWISE, harm=Harm.TEXT, edition=2)
def test_past_the_window(logits: Logits) -> None:
    """The logits are still the golden ones once the first tokens have left the sliding window, if there is one."""
    logits.expect(logits("", logits.text(24)))


@must(sources.GGUF, after=(STEPWISE, "architectures/past_the_window"), harm=Harm.TEXT, edition=2)
def test_batched_prompt(logits: Logits) -> None:
    """Prompts of three lengths, each read as a batch, give the golden logits, and so do the next tokens."""
    logits.expect(*(logits(logits.text(length), logits.text(2, length)) for length in (6, 37, 135)))


@must(sources.GGUF, after="architectures/batched_prompt", harm=Harm.TEXT, edition=3)
def test_past_a_micro_batch(logits: Logits) -> None:
    """A prompt of more than 512 tokens, the usual micro-batch, gives the golden logits, and so does the next token."""
    if logits.context < 540:
        raise Inapplicable("the miniature's context is shorter")
    logits.expect(logits(logits.text(530), logits.text(2)))
