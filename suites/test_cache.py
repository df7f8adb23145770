"""Whatever a cache has been through, a prompt gives the logits that it gives when it is read afresh.

Reading a prompt again never gives wrong logits, so those checks only return which it was. That the cache is used, where
clients count on it, has checks of its own.
"""

from dataclasses import replace

from sayback import Failure, Feature, Harm, Launch, Logits, Unsupported, cases, must, should
from sayback.launches import SHORT_CONTEXT, SLOTS
from sayback.probes.derived import SHORT, Derived
from sayback.probes.logit_readers import LogitRows
from sayback.sources import LLAMA_SERVER

OPT_IN = True
FULL, LATENT, WINDOWED, RECURRENT = "mini-llama", "mini-deepseek2", "mini-gemma3", "mini-mamba"
HYBRID = ("mini-qwen35", "mini-granitehybrid", "mini-lfm2")
KINDS = (FULL, WINDOWED, RECURRENT, *HYBRID)
ATTENDING = (FULL, LATENT, WINDOWED, HYBRID[0])
EVERY_WAY = (*KINDS, *Launch.FLASH_ON.of(*ATTENDING), *Launch.FLASH_OFF.of(*ATTENDING), *Launch.Q8_CACHE.of(*ATTENDING))
SHIFTED = tuple(f"mini-shift-{name}" for name in ("llama", "qwen2-yarn", "phi3", "gpt-oss", "deepseek2"))
CONTINUED, USED = "cache/continued_prompt", "cache/continued_prompt_is_not_read_again"


def expect_reuse(reading: LogitRows, tokens: int) -> None:
    __tracebackhide__ = True
    if reading.reused is None:
        raise Unsupported("the target does not say how much of a prompt it read")
    if reading.reused <= tokens:
        raise Failure(expected=f"over {tokens} tokens from the cache", observed=reading.reused)


@must(LLAMA_SERVER, models=EVERY_WAY[len(KINDS) :], harm=Harm.TEXT, edition=2)
def test_attention_and_cache_settings_change_nothing(logits: Logits) -> None:
    """With flash attention on or off, or with a q8_0 cache, the logits are those of the usual settings."""
    prompt, following = logits.text(70), logits.text(6)
    reading = logits(prompt, following)
    logits.expect_same([reading], [logits.as_usual(prompt, following)], "those of the usual settings")


@must(LLAMA_SERVER, models=EVERY_WAY, sequence=True, harm=Harm.TEXT, edition=2)
def test_continued_prompt(logits: Logits) -> str:
    """A prompt that goes on from the last request and its reply equals a fresh one."""
    first = logits(logits.text(70, "continued"), logits.text(4), cached=True)
    return logits.expect_fresh(logits(first.text + logits.text(9), logits.text(3), cached=True))


@should(LLAMA_SERVER, models=KINDS, after=CONTINUED, sequence=True, harm=Harm.IGNORED, edition=2)
def test_continued_prompt_is_not_read_again(logits: Logits) -> None:
    """Of a prompt that goes on from the last request, that request's prompt comes from the cache."""
    first = logits(logits.text(70, "used"), logits.text(4), cached=True)
    expect_reuse(logits(first.text + logits.text(9), "a", cached=True), 70)


@should(LLAMA_SERVER, models=KINDS, after=USED, sequence=True, harm=Harm.IGNORED, edition=3)
@cases("kept, added", {"repeated": (140, 0), "end-edited": (138, 2)})
def test_prompt_sent_again_is_not_read_again(logits: Logits, kept: int, added: int) -> None:
    """Of a prompt that is sent again, as it was or with another end, at least half comes from the cache."""
    prompt = logits.text(140, f"again {kept}")
    logits(prompt, logits.text(4), cached=True)
    expect_reuse(logits(prompt[:kept] + logits.text(added), "a", cached=True), 70)


@must(LLAMA_SERVER, models=EVERY_WAY, after=CONTINUED, sequence=True, harm=Harm.TEXT, edition=2)
@cases(
    "kept, added",
    {"repeated": (140, 0), "end-edited": (138, 2), "middle-edited": (90, 50), "rolled-back": (100, 0)},
)
def test_changed_prompt(logits: Logits, kept: int, added: int) -> str:
    """A prompt that repeats the last one, or only its start, equals a fresh one."""
    prompt = logits.text(140, kept)
    logits(prompt, logits.text(4), cached=True)
    return logits.expect_fresh(logits(prompt[:kept] + logits.text(added), logits.text(3), cached=True))


@must(LLAMA_SERVER, models=KINDS, after=CONTINUED, sequence=True, harm=Harm.TEXT, edition=3)
def test_short_prompt_sent_again(logits: Logits) -> None:
    """A prompt of a few tokens that is sent again, after a reply of one token, equals a fresh one."""
    logits(logits.text(3, "short"), "a", cached=True)
    logits.expect_fresh(logits(logits.text(3, "short"), "a", cached=True))


@must(LLAMA_SERVER, models=KINDS, after=CONTINUED, sequence=True, harm=Harm.TEXT, edition=2)
def test_prompt_continued_after_others(logits: Logits) -> str:
    """A conversation that goes on after others have taken every slot equals a fresh one."""
    first = logits(logits.text(140, "first"), logits.text(4), cached=True)
    for other in range(SLOTS):
        logits(logits.text(70, other), "a", cached=True)
    return logits.expect_fresh(logits(first.text + logits.text(9), logits.text(3), cached=True))


@must(LLAMA_SERVER, models=Launch.PARALLEL.of(*KINDS), needs=Feature.CONCURRENT, sequence=True, edition=2)
def test_prompts_side_by_side(logits: Logits) -> None:
    """Prompts of different lengths that are served at once each equal a fresh one that is served alone."""
    readings = logits.at_once([(logits.text(10 + 35 * n), logits.text(20, n), {}) for n in range(SLOTS)])
    logits.expect_fresh(*readings)


@must(LLAMA_SERVER, models=Launch.SAVED_SLOTS.of(*KINDS), sequence=True, harm=Harm.TEXT, edition=2)
@cases("edited", {"continued": False, "end-edited": True})
def test_restored_slot(logits: Logits, edited: bool) -> str:
    """A slot that is saved, used for another conversation and restored goes on as a fresh prompt does."""
    prompt = logits.text(140, edited)
    first = logits(prompt, logits.text(4), cached=True, id_slot=0)
    logits.slot("save")
    logits(logits.text(140, f"other {edited}"), logits.text(4), cached=True, id_slot=0)
    logits.slot("restore")
    start = prompt[:-2] if edited else first.text
    return logits.expect_fresh(logits(start + logits.text(2), logits.text(3), cached=True, id_slot=0))


@should(LLAMA_SERVER, models=Launch.SAVED_SLOTS.of(*KINDS), sequence=True, harm=Harm.IGNORED, edition=3)
def test_restored_slot_is_not_read_again(logits: Logits) -> None:
    """Of a conversation that goes on in a restored slot, at least half comes from the cache."""
    first = logits(logits.text(140, "saved"), logits.text(4), cached=True, id_slot=0)
    logits.slot("save")
    logits(logits.text(140, "between"), "a", cached=True, id_slot=0)
    logits.slot("restore")
    expect_reuse(logits(first.text + logits.text(2), "a", cached=True, id_slot=0), 70)


@must(LLAMA_SERVER, models=Launch.CHUNK_REUSE.of(*SHIFTED), sequence=True, harm=Harm.TEXT, edition=2)
def test_moved_chunk(logits: Logits) -> None:
    """When the middle of a cached prompt is dropped and the rest is moved up, the prompt equals a fresh one."""
    start, middle, rest = logits.text(20), logits.text(30), logits.text(60)
    logits(start + middle + rest, "a", cached=True)
    reading = logits(start + rest + logits.text(2), logits.text(4), cached=True)
    if (reading.reused or 0) < len(start + rest):
        raise Unsupported("the engine does not move this model's cache")
    logits.expect_fresh(reading)


@must(LLAMA_SERVER, models=Launch.CONTEXT_SHIFT.of(*SHIFTED), sequence=True, harm=Harm.TEXT, edition=2)
def test_shifted_context(logits: Logits) -> None:
    """A reply that outgrows the context goes on as a fresh prompt of the tokens that were kept does."""
    kept, dropped, rows = 10, 100, 4
    reading = logits.beyond_the_context(logits.text(SHORT_CONTEXT - 12), logits.text(24), kept, dropped)
    left = (*reading.ids[: 1 + kept], *reading.ids[1 + kept + dropped :])
    logits.expect_fresh(replace(reading, ids=left, rows=reading.rows[-rows:]))


@must(LLAMA_SERVER, sequence=True, harm=Harm.TEXT, edition=3)
def test_derived_cached_equals_fresh(derived: Derived) -> None:
    """On a miniature that is derived from a header, a prompt whose end was edited equals a fresh one."""
    derived.needs_generation()
    fresh, prompt = derived.rows(SHORT[-1:]), derived.text(SHORT[-1])
    derived(prompt[:-5] + derived.text(9), derived.text(3), cached=True)
    derived.expect_close(derived(prompt, "a", cached=True).rows, fresh, "those of a fresh prompt")
