"""An engine's own calls for tokenizing, for the reverse of that, and for rendering a chat."""

from typing import Any

from sayback import BOS, END, Api, Harm, Request, Route, Say, cases, expect_effect, must, spell
from sayback.probes.tools import GET, calling, result
from sayback.script import text_of
from sayback.sources import LLAMA_SERVER

SUITE = "native"
SPELT = "tokenize/plain_text_gives_its_ids"
TOKENIZE: dict[str, Any] = {"apis": Api.NATIVE, "routes": Route.TOKENIZE, "after": SPELT, "harm": Harm.TEXT}
TURNS = [{"role": "user", "content": " First é?\n"}, {"role": "assistant", "content": "Yes."}]


@must(LLAMA_SERVER, **TOKENIZE)
def test_bos_is_added_only_on_request(say: Say) -> None:
    """The ids start with BOS with `add_special`, and not without it."""
    ids = say.ids("Hi.")
    found = [say.tokenize("Hi."), say.tokenize("Hi.", add_special=True)]
    expect_effect(found, [ids, [say.id_of(BOS), *ids]], without=[ids, ids])


@must(LLAMA_SERVER, **TOKENIZE)
def test_special_token_text_can_be_kept_as_text(say: Say) -> None:
    """With `parse_special` off, a control token's text gives the ids of its letters."""
    text = say.vocabulary.end.text
    expect_effect(say.tokenize(text, parse_special=False), list(map(say.id_of, spell(text))), without=[say.id_of(END)])


@must(LLAMA_SERVER, **TOKENIZE)
def test_pieces_spell_the_text(say: Say) -> None:
    """With `with_pieces` each id comes with its own bytes, also where they are part of a character."""
    text = "a ñ語"
    chunk = say.send(Request(say.route, {"prompt": text, "with_pieces": True})).chunks[0]
    found = (list(chunk.tokens), [delta.data for delta in chunk.deltas])
    expect_effect(found, (say.ids(text), list(spell(text))), without=(say.ids(text), []))


@must(LLAMA_SERVER, apis=Api.NATIVE, routes=Route.DETOKENIZE, harm=Harm.TEXT)
@cases(
    "tokens",
    {
        "words": ("Hello", " world", "!"),
        "outer-white-space": (" two", " ", "\n"),
        "split-characters": (b"a\xe4", b"\xba\xba\xe7", b"\x94\x9fz", *spell("😀")),
        "nothing": (),
    },
)
def test_ids_give_their_text(say: Say, tokens: tuple[Any, ...]) -> None:
    """Ids give the text of their tokens, with its white space, and with characters that span several of them whole."""
    assert say.detokenize(list(map(say.id_of, tokens))) == say.text(*tokens)


@must(LLAMA_SERVER, apis=Api.NATIVE, routes=Route.DETOKENIZE, harm=Harm.TEXT)
def test_ids_of_half_a_character_lose_no_other_text(say: Say) -> None:
    """Ids that end inside a character give the text before it."""
    text = say.detokenize([say.id_of("one"), say.id_of(b"\xf0")])
    assert text in ("one", "one\ufffd", text_of(b"one\xf0"))


@must(LLAMA_SERVER, apis=Api.NATIVE, routes=Route.TEMPLATE, harm=Harm.TEXT)
@cases(
    "messages",
    {
        "one-message": TURNS[:1],
        "system-and-turns": [{"role": "system", "content": "Be brief."}, *TURNS, TURNS[0]],
        "calls": [TURNS[0], calling("k"), result("42")],
    },
)
def test_rendered_prompt_is_the_templates(say: Say, messages: list[dict[str, Any]]) -> None:
    """The prompt that the engine renders for a chat is what the fixture's template makes of it."""
    chat = Request(Route.CHAT, {"messages": messages})
    rendered = say.rendered(chat).removeprefix(say.vocabulary.bos.text)
    assert rendered.replace('"key":"', '"key": "') == say.on(Route.CHAT).built(chat)


@must(LLAMA_SERVER, apis=Api.NATIVE, routes=Route.TEMPLATE, optional=True, harm=Harm.IGNORED)
def test_rendered_prompt_has_the_tools(say: Say) -> None:
    """The prompt that the engine renders for a chat with tools names them."""
    assert '"get"' in say.rendered(Request(Route.CHAT, {"messages": TURNS[:1], "tools": [GET]})), "the tool's name"
