"""UTF-8: a token may hold any bytes, and a client must still get every valid character."""

from typing import Any

from sayback import Feature, Harm, Say, cases, expect, must, observed, spell
from sayback.checks.declaring import covers
from sayback.fuzzing.symptoms import ENDING, WORDS, Symptom
from sayback.script import text_of, undamaged
from sayback.sources import JSON_TEXT, SSE, report

Tokens = tuple[Any, ...]
NO_OVERRUN = "usage/limit_is_not_overrun_to_finish_a_character"
SPLIT = "utf8/split_characters_arrive_whole"
STRADDLE = (b"a\xe4", b"\xba\xba\xe7", b"\x94\x9fz")  # a人生z


def every_cut(data: bytes) -> list[tuple[bytes, ...]]:
    """All ways to cut these bytes into tokens."""
    return [(data[:end], *rest) for end in range(1, len(data) + 1) for rest in every_cut(data[end:])] if data else [()]


CUTS = {
    "+".join(str(len(part)) for part in cut): (cut, char)
    for char in "é人😀"
    for cut in every_cut(char.encode())
    if len(cut) > 1
}
INVALID: dict[str, tuple[Tokens, str]] = {
    "continuation": (("x", b"\xa3", "y", "z"), "xyz"),
    "never-valid": (("x", b"\xff", "y", "z"), "xyz"),
    "first": ((b"\x80", "x", "y"), "xy"),
    "lead-then-text": (("x", b"\xe2", "y", "z", "!"), "xyz!"),
    "truncated-then-text": (("x", b"\xf0\x9f", " two", "z"), "x twoz"),
    "truncated-then-character": (("x", b"\xe4\xba", *spell("生"), "z"), "x生z"),
    "inside-a-token": (("x", b"p\xffq", "z"), "xpqz"),
    "overlong": (("x", b"\xc0", b"\xaf", "y"), "xy"),
    "surrogate": (("x", b"\xed", b"\xa0", b"\x80", "y"), "xy"),
    "beyond-unicode": (("x", b"\xf4", b"\x90", b"\x80", b"\x80", "y"), "xy"),
    "after-a-character": ((*spell("é"), b"\xa9", "y"), "éy"),
}


@must(JSON_TEXT)
@covers("", *WORDS)
def test_whole_characters(say: Say) -> None:
    """Tokens that are whole characters of two, three and four bytes arrive unchanged."""
    expect(say("é", "人", "😀", "人生"), "é人😀人生")


@must(report("vllm", "issues/931"))
@covers("split", *ENDING)
@covers("reasoning split", Symptom.REASONING)
@covers("call split", Symptom.CALLS)
def test_split_characters_arrive_whole(say: Say) -> None:
    """Characters of two, three and four bytes arrive whole when each byte is a token."""
    expect(say("x", *spell("é人😀"), "y"), "xé人😀y")


@must(report("localai", "issues/677"), after=SPLIT)
@cases("cut, char", CUTS)
@covers("split", *ENDING)
def test_character_cut_across_tokens(say: Say, cut: Tokens, char: str) -> None:
    """A character arrives whole wherever the tokens cut it: at the start of a reply, in the middle and at the end."""
    expect(say(*cut, "x", *cut, *cut), f"{char}x{char}{char}", "stop")


@must(report("llama-cpp-python", "issues/372"), after=SPLIT)
@covers("split", *ENDING)
def test_tokens_that_straddle_characters(say: Say) -> None:
    """Tokens that end one character and start the next lose neither."""
    expect(say(*STRADDLE), "a人生z", "stop")


@must(report("ollama", "commit/05ba4ca1f4b356df50ed6eede0e2bcdc76b31fb8"), after=SPLIT)
@cases(
    "text",
    {
        "joined-emoji": "👩\u200d👩\u200d👧 🇳🇴 👍🏽 ❤\ufe0f",
        "not-normalised": "e\u0301 é \u212b ﬁ",
        "ends-in-a-space-byte": "✅à✅",  # 0x85 and 0xA0 are white space in Latin-1
        "range-edges": "\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff",
        "tokenizer-marks": "x▁yĠzĊ",
    },
)
def test_characters_a_byte_at_a_time(say: Say, text: str) -> None:
    """Unusual characters that arrive a byte at a time are not dropped, changed or normalised."""
    expect(say(*spell(text)), text)


@must(JSON_TEXT, after=SPLIT)
def test_long_text_of_wide_characters(say: Say) -> None:
    """Over a kilobyte of wide characters arrives whole, wherever a buffer on the way ends."""
    tokens = ("人生", "人生", "😀", "人生", "人生", "é", "人生", "人生", "人生", *spell("人")) * 19
    expect(say(*tokens), say.said(say.script(*tokens)))


@must(JSON_TEXT)
def test_byte_order_mark_at_the_start(say: Say) -> None:
    """A U+FEFF that opens the reply is text, and no decoder's to drop."""
    expect(say("\ufeff", "x"), "\ufeffx")


@must(JSON_TEXT)
def test_text_survives_a_nul(say: Say) -> None:
    """A NUL may be dropped or replaced, but it ends no string."""
    assert undamaged(say("x", "\0", "y").text).replace("\0", "") == "xy"


@must(JSON_TEXT, after=SPLIT)
@cases("tokens", {"one-token": ("\ufffd",), "in-bytes": spell("\ufffd")})
def test_real_replacement_character(say: Say, tokens: Tokens) -> None:
    """A U+FFFD that the model really says is text, in the middle of a reply and at its end."""
    expect(say("x", *tokens, "y", *tokens), "x\ufffdy\ufffd")


@must(SSE)
@cases(
    "tokens",
    {
        "u2028": ("\u2028", "\u2029"),
        "next-line": ("\x85", "\x0b", "\x0c", "\x1e"),
        "crlf": ("\r\n", "\r", "\n", "\r"),
        "byte-order-mark": ("\ufeff",),
    },
)
@covers("", *WORDS)
def test_line_separators_are_text(say: Say, tokens: tuple[str, ...]) -> None:
    """U+2028, CR LF and other characters that line readers treat specially arrive unchanged."""
    expect(say("x", *tokens, "y"), "".join(("x", *tokens, "y")))


@must(report("llama.cpp", "issues/27543"), after=SPLIT)
@cases("tokens, text", INVALID)
@covers("invalid", *Symptom)
def test_valid_text_survives_invalid_bytes(say: Say, tokens: Tokens, text: str) -> None:
    """Invalid bytes may be dropped or replaced, but the request succeeds and the text around them is kept."""
    assert undamaged(say(*tokens).text) == text


@must(report("llama.cpp", "issues/11738"))
@cases(
    "tokens, text",
    {
        "lead-byte": (("one", b"\xc3"), "one"),
        "three-of-four": (("one", b"\xf0", b"\x9f", b"\x98"), "one"),
        "shares-a-token": (("one", b"a\xe4"), "onea"),
    },
)
@covers("split", *ENDING)
def test_character_cut_by_the_end_token(say: Say, tokens: Tokens, text: str) -> None:
    """When the end token comes inside a character, all the text before that character is kept."""
    assert undamaged(say(*tokens).text) == text


@must(report("llama.cpp", "pull/19992"), after=(SPLIT, NO_OVERRUN))
@cases(
    "tokens, limit, text",
    {
        "lead-byte": (("one", *spell("😀")), 2, "one"),
        "three-of-four": (("one", *spell("😀")), 4, "one"),
        "shares-a-token": (STRADDLE, 1, "a"),
        "straddles": (STRADDLE, 2, "a人"),
    },
)
@covers("budget split", *ENDING)
@covers("budget reasoning split", Symptom.REASONING)
def test_character_cut_by_the_budget(say: Say, tokens: Tokens, limit: int, text: str) -> None:
    """When max_tokens runs out inside a character, all the text before that character is kept."""
    reply = say(*tokens, max_tokens=limit)
    assert undamaged(reply.text) == text
    expect(reply, reply.text, "length")


@must(report("llama.cpp", "pull/19992"), after=(SPLIT, "usage/limit_is_exact_every_time"))
@covers("budget split", *ENDING)
def test_character_completed_by_the_last_allowed_token(say: Say) -> None:
    """A character whose last byte is the last token within max_tokens arrives whole, with nothing after it."""
    expect(say("one", *spell("😀"), "x", max_tokens=5), "one😀", "length")


@must(JSON_TEXT, needs=Feature.TEXT_CHUNKS, harm=Harm.TEXT)
@cases("tokens", {"split": ("x", *spell("é人😀")), "invalid": ("x", b"\xa3", "y"), "unfinished": ("x", b"\xf0\x9f")})
def test_every_chunk_is_valid_utf8(say: Say, tokens: Tokens) -> None:
    """Where the protocol carries text, no chunk holds invalid bytes, part of a character or half a surrogate pair."""
    reply = say.tries(*tokens)  # whether such a request succeeds is another check's business
    parts = [reply.body, *(delta.data for delta in reply.deltas)]
    invalid = {char for part in parts for char in text_of(part) if "\ud800" <= char <= "\udfff"}
    assert sorted(invalid) == []


@observed(JSON_TEXT)
@cases("tokens", {"invalid": ("x", b"\xa3", "y"), "unfinished": ("x", b"\xf0", b"\x9f"), "nul": ("x", "\0", "y")})
def test_what_becomes_of_bad_bytes(say: Say, tokens: Tokens) -> str:
    """Whether an invalid byte, an unfinished character and NUL are dropped, replaced or passed on."""
    reply = say.tries(*tokens)
    return "an error" if reply.problem else reply.text
