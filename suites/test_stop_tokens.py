"""End tokens: a reply ends where the model ends it, and the token itself is never shown."""

from sayback import (
    END,
    Control,
    Failure,
    Feature,
    Harm,
    Route,
    Say,
    Unsupported,
    cases,
    expect,
    must,
    observed,
    should,
    spell,
)
from sayback.probes.probe import READS_NO_GGUF
from sayback.script import RUNNER_UP
from sayback.sources import GGUF, LLAMA_SERVER, OPENAI_OBJECT, report

SUITE = "stop"
EXACT_LIMIT = "usage/limit_is_exact_every_time"
DECLARED = ("last-im-end", "last-endoftext", "last-eot-id")

WELL_KNOWN = {
    "endoftext": "<|endoftext|>",
    "eot-id": "<|eot_id|>",
    "eom-id": "<|eom_id|>",
    "end": "<|end|>",
    "end-of-turn": "<end_of_turn>",
    "eot": "<EOT>",
}
LESS_KNOWN = ("<|end_of_text|>", "</s>", "<|return|>", "<｜end▁of▁sentence｜>", "[EOS]", "<eos>", "<|im_start|>")


@must(GGUF, models=DECLARED)
def test_last_id_declared_as_eos_ends_the_reply(say: Say) -> None:
    """A model that always picks its last id, which is its EOS, gives empty text and finish reason `stop`."""
    expect(say.send(say.asking("Hello")), "", "stop")


@must(GGUF, routes=Route.COMPLETION, models=DECLARED, after="stop/last_id_declared_as_eos_ends_the_reply", edition=2)
def test_nothing_is_sampled_after_a_last_id_that_is_eos(say: Say) -> None:
    """A reply that opens with that EOS counts at most one token, so the model did not run on unseen."""
    usage = say.send(say.asking("Hello", usage=True)).usage
    if not usage:
        raise Unsupported("the reply states no counts")
    assert (usage.completion_tokens or 0) in (0, 1), "completion_tokens"


@should(report("llama.cpp", "pull/9609"), models=[f"{name}-undeclared" for name in DECLARED], needs=Feature.GGUF)
def test_last_id_with_a_well_known_name_ends_the_reply(say: Say) -> None:
    """A last id named like an end token gives empty text and `stop`, even where another token is declared as EOS."""
    expect(say.send(say.asking("Hello")), "", "stop")


@must(OPENAI_OBJECT, models="last-word")
def test_ordinary_last_id_runs_to_its_budget(say: Say) -> None:
    """A last id that is an ordinary word is no end token: the reply runs to max_tokens."""
    say.at_best(12, lambda: expect(say.send(say.asking("Hello", max_tokens=3)), "tokenZ" * 3, "length"))


@must(OPENAI_OBJECT)
def test_end_token_first(say: Say) -> None:
    """An end token as the first token gives empty text and finish reason `stop`."""
    expect(say(END, "one", " two"), "", "stop")


@must(report("mozilla-ai/llamafile", "issues/465"))
def test_end_token_mid_reply(say: Say) -> None:
    """The reply ends at the end token with `stop`, and neither that token nor what follows it is shown."""
    expect(say("one", " two", END, " three"), "one two", "stop")


@must(OPENAI_OBJECT, after=EXACT_LIMIT)
def test_end_token_as_the_last_allowed_token_is_not_shown(say: Say) -> None:
    """An end token that is the last token within max_tokens leaves the text whole, and is not shown."""
    expect(say("one", " two", END, max_tokens=3), "one two")


@should(OPENAI_OBJECT, after=EXACT_LIMIT)
def test_end_token_as_the_last_allowed_token_is_a_stop(say: Say) -> None:
    """An end token that is the last token within max_tokens gives `stop`, because nothing was cut off."""
    expect(say("one", " two", END, max_tokens=3), finish="stop")


@must(OPENAI_OBJECT, after=EXACT_LIMIT)
def test_end_token_just_past_the_budget(say: Say) -> None:
    """When max_tokens runs out one token before the end token, the finish reason is `length`."""
    expect(say("one", " two", END, max_tokens=2), "one two", "length")


@must(report("ollama", "issues/4524"))
def test_end_token_still_ends_with_stop_strings(say: Say) -> None:
    """A request's own stop strings do not turn the end token off."""
    expect(say("one", END, " two", stop=["zzz"]), "one", "stop")


@should(report("llama.cpp", "pull/9609"), needs=Feature.GGUF)
@cases("name", WELL_KNOWN)
def test_well_known_end_token_ends_the_reply(say: Say, name: str) -> None:
    """A control token with a well-known end-token name ends the reply, though the file does not declare it."""
    if say.folder_precision:
        raise Unsupported(READS_NO_GGUF)
    expect(say("one", Control(name), " two"), "one", "stop")


@observed(report("ollama", "pull/17192"))
def test_other_control_tokens(say: Say) -> dict[str, str]:
    """What becomes of "one", a less common control token, and " two"."""
    return {name: say("one", Control(name), " two").text for name in LESS_KNOWN}


@observed(report("llama.cpp", "issues/6772"))
def test_end_token_spelt_as_text(say: Say) -> str:
    """What becomes of ordinary tokens that spell the end token's name."""
    return say("one", *spell("<|im_end|>"), " two").text


@must(LLAMA_SERVER, optional=True, after=EXACT_LIMIT)
def test_ignore_eos_runs_to_the_budget(say: Say) -> str:
    """With ignore_eos the end token is banned or passed over, and the reply runs to max_tokens."""
    reply = say("one", END, " two", " three", ignore_eos=True, max_tokens=3)
    say.extension("ignore_eos", had_effect=reply.text != "one")
    meanings = {f"one{RUNNER_UP} two": "banned", "one two": "passed over"}
    if reply.text not in meanings:
        harm = Harm.IGNORED if reply.text == "one" else Harm.TEXT
        raise Failure(expected={"one of": list(meanings)}, observed=reply.text, harm=harm)
    expect(reply, reply.text, "length")
    return meanings[reply.text]


@must(report("llama.cpp", "pull/14710"), optional=True, after="stop/ignore_eos_runs_to_the_budget", harm=Harm.TEXT)
def test_ignore_eos_covers_every_end_token(say: Say) -> str:
    """With ignore_eos no other end token ends the reply either."""
    reply = say.insisting("one", Control("<|endoftext|>"), " two", " three", ignore_eos=True, max_tokens=3)
    assert reply.text in (f"one{RUNNER_UP} two", "one two", "one<|endoftext|> two")
    return reply.text
