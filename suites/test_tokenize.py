"""A target's own call for tokenizing, against the vocabulary that the fixture was built from."""

from sayback import BOS, END, Failure, Harm, Request, Route, Say, cases, must, observed, should
from sayback.sources import GGUF, report

PLAIN = "Say this, 42 times."
SPELT = "tokenize/plain_text_gives_its_ids"


def ids(say: Say, text: str) -> list[int]:
    return [token for chunk in say.send(Request(say.route, {"prompt": text})).chunks for token in chunk.tokens]


def assert_ids(say: Say, text: str) -> None:
    given = ids(say, text)
    if given[:1] == [say.id_of(BOS)]:
        del given[0]
    if given != say.ids(text):
        raise Failure(expected=say.ids(text), observed=given, harm=Harm.TEXT)


@must(GGUF, routes=Route.TOKENIZE)
def test_plain_text_gives_its_ids(say: Say) -> None:
    """Text gives the ids of its tokens, with or without a BOS before them."""
    assert_ids(say, PLAIN)


@must(GGUF, routes=Route.TOKENIZE, after=SPELT)
@cases("text", {"non-ascii": "é人😀 e\u0301", "white-space": " a  b\r\n\t", "nul": "a\0b"})
def test_awkward_text_gives_its_ids(say: Say, text: str) -> None:
    """Text is not trimmed, normalised or cut short on its way to the tokenizer."""
    assert_ids(say, text)


@should(report("llama-cpp-python", "pull/850"), routes=Route.TOKENIZE, after=SPELT)
def test_special_token_text_gives_its_id(say: Say) -> None:
    """A control token's text gives that token's id, as it does in a raw prompt."""
    assert_ids(say, f"a{say.vocabulary.end.text}{say.vocabulary.cue_text((END,))}b")


@observed(GGUF, routes=Route.TOKENIZE, after=SPELT)
def test_bos_is_added(say: Say) -> bool:
    """Whether the ids start with BOS."""
    return ids(say, PLAIN)[0] == say.id_of(BOS)
