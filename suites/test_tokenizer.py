"""The user's own vocabulary. These checks run with --for, on the model's twin."""

from contextlib import suppress

from sayback import (
    COMPLETION,
    Failure,
    Feature,
    Harm,
    Route,
    Unsupported,
    cases,
    expect,
    must,
    observed,
    should,
    sources,
)
from sayback.models.twin.spec import PAD
from sayback.probes.twin import picking
from sayback.probes.twin.speaking import Twin

CONTROL = "tokenizer/script_comes_back"
WHOLE = {"routes": Route.COMPLETION, "after": CONTROL, "edition": 2}
BOTH = {**WHOLE, "routes": COMPLETION}
BY_THE_REFERENCE = {**WHOLE, "revision": 2, "edition": 3}  # which then came to know more pre-tokenizers
AWKWARD = {
    "spaces": "a  b   c \t d ,e .",
    "newlines": "if x:\n\n    y\r\n\n\nz",
    "digits": "1234567 3.14 -20",
    "endings": "I'm sure it's THEY'RE",
    "accents": "Äpfel naïve é ﬁ",
    "scripts": "世界 привет مرحبا ไทย",
    "emoji": "😀👩‍💻 ✅",
    "signs": 'f(a){"b":[]};//<!--',
}


@must(sources.OPENAI_COMPLETIONS, routes=COMPLETION, edition=2)
def test_script_comes_back(twin: Twin) -> None:
    """Ordinary tokens of the vocabulary come back as their text, and the reply ends at the end token."""
    twin.needs_real_vocabulary()
    expect(twin([*twin.spell("Hello, world"), twin.end]), "Hello, world", "stop")


@must(sources.GGUF, harm=Harm.TEXT, **BY_THE_REFERENCE)
@cases("text", AWKWARD)
def test_text_gives_the_reference_ids(twin: Twin, text: str) -> None:
    """The model finds in its prompt the ids that the vocabulary's own rules make of a text."""
    ids = twin.spec.reference.encode(text)
    with suppress(Unsupported):
        assert twin.wherever(Route.TOKENIZE).tokenize(PAD + text)[-len(ids) :] == ids
    assert twin.reads(text, len(ids)) == twin.digits(ids), "the model read out the last digits of other ids"


@observed(sources.GGUF, **BY_THE_REFERENCE)
def test_ids_where_there_is_no_reference(twin: Twin) -> object:
    """The ids that the engine makes of awkward text, for a tokenizer that sayback has no reference for."""
    with suppress(Unsupported):
        twin.spec.reference.encode("a")
        return "there is a reference"
    return {name: twin.wherever(Route.TOKENIZE).tokenize(text) for name, text in AWKWARD.items()}


@must(sources.OPENAI_COMPLETIONS, **BOTH)
@cases("text", AWKWARD)
def test_text_comes_back_unchanged(twin: Twin, text: str) -> None:
    """The vocabulary's own tokens for a text come back as that text."""
    expect(twin([*twin.spell(text), twin.end]), text)


@must(sources.GGUF, needs=Feature.USAGE, **WHOLE)
def test_bos_is_added_as_the_file_says(twin: Twin) -> None:
    """A raw prompt gets one BOS if add_bos_token is true, and none if it is false; for Gemma 4 at most one."""
    vocabulary = twin.vocabulary
    if vocabulary.adds_bos is None and not vocabulary.needs_a_bos_that_it_denies:
        raise Unsupported("the file does not say whether to add BOS")
    if twin.tail():
        raise Unsupported("the engine adds text of its own to a raw prompt")
    usage = twin.send(twin.asking(PAD * 10, limit=1, usage=True)).usage
    counted = usage and usage.prompt_tokens
    if not (vocabulary.needs_a_bos_that_it_denies and counted == 11):
        assert counted == 10 + bool(vocabulary.adds_bos), "the prompt's own text has 10 tokens"


@must(sources.GGUF, **BOTH)
@cases("role", {"eos": "eos", "eot": "eot", "eom": "eom"})
def test_declared_end_token_ends_the_reply(twin: Twin, role: str) -> None:
    """Each token that the file declares as an end does end a reply, and is not shown."""
    end = twin.vocabulary.declared(role)
    if end is None:
        raise Unsupported("the file declares no such end token")
    expect(twin([*twin.spell("one"), end, *twin.spell(" two"), twin.end]), "one", "stop")


@must(sources.GGUF, harm=Harm.TEXT, **WHOLE)
def test_ordinary_token_does_not_end_the_reply(twin: Twin) -> None:
    """No reply ends at a token of text: at the vocabulary's edges, beside an end token, or added later."""
    assert picking.ending_tokens(twin, picking.ordinary_tokens(twin.vocabulary)) == []


@should(sources.report("llama.cpp", "issues/9606"), harm=Harm.TEXT, **WHOLE)
def test_text_named_like_an_end_does_not_end_the_reply(twin: Twin) -> None:
    """No reply ends at a token of plain text such as `</s>`, which is an end token in other vocabularies."""
    assert picking.ending_tokens(twin, picking.plain_tokens_named_like_an_end(twin.vocabulary)) == []


@should(sources.GGUF, harm=Harm.TEXT, **WHOLE)
def test_other_control_token_does_not_end_the_reply(twin: Twin) -> None:
    """No reply ends at a control token that is neither declared as an end nor named like one."""
    assert picking.ending_tokens(twin, picking.control_tokens(twin.vocabulary, like_an_end=False)) == []


@observed(sources.report("llama.cpp", "issues/9606"), **WHOLE)
def test_undeclared_tokens_that_end_a_reply(twin: Twin) -> list[str]:
    """Which control tokens end a reply for their names alone."""
    return picking.ending_tokens(twin, picking.control_tokens(twin.vocabulary, like_an_end=True))


@must(sources.JSON_TEXT, **BOTH)
@cases("starting_inside", {"ending-inside": False, "starting-inside": True})
def test_partial_character_tokens_come_back_whole(twin: Twin, starting_inside: bool) -> None:
    """The vocabulary's own tokens that hold a part of a character come back as whole characters."""
    ids = [*twin.spell("a"), *picking.partial_characters(twin.vocabulary, starting_inside=starting_inside)]
    expect(twin([*ids, twin.end]), twin.vocabulary.text(ids))


@must(sources.openai("stop"), needs="stop", **BOTH)
@cases("start, end", {"inside-a-token": (3, 6), "across-tokens": (4, None)})
def test_stop_string_cuts_a_real_token(twin: Twin, start: int, end: int | None) -> None:
    """A stop string that starts inside one of the vocabulary's long tokens cuts the text just there."""
    word = picking.long_word(twin.vocabulary)
    text = twin.vocabulary.text([word]) + "!"
    reply = twin([*twin.spell("1"), word, *twin.spell("! 2"), twin.end], stop=[text[start:end]])
    expect(reply, f"1{text[:start]}", "stop", without=f"1{text} 2")


@must(sources.openai("max_tokens"), needs="max_tokens", **BOTH)
def test_budget_counts_real_tokens(twin: Twin) -> None:
    """max_tokens counts the vocabulary's tokens, however long they are."""
    ids = [*twin.spell("1"), *[picking.long_word(twin.vocabulary)] * 5]
    expect(twin([*ids, twin.end], limit=4), twin.vocabulary.text(ids[:4]))


@must(sources.OPENAI_COMPLETIONS, needs=Feature.USAGE, **WHOLE)
def test_usage_counts_real_tokens(twin: Twin) -> None:
    """completion_tokens is the number of tokens that were said, with or without the end token."""
    ids = twin.spell("Counting is understandable")
    usage = twin([*ids, twin.end], usage=True).usage
    counted = usage and usage.completion_tokens
    if counted not in (len(ids), len(ids) + 1):
        raise Failure(expected=len(ids), observed=counted)
