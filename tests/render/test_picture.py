"""Aligning a script with what came back."""

from hypothesis import given
from hypothesis import strategies as st

from saved import failure
from sayback.render.picture import LEAKED, LOST, UNSENT, picture_of
from sayback.script import END, Control, spell


def draw(tokens, chunks, expected, observed=None):
    return picture_of(failure("a/b/chat", tokens, chunks, expected, observed))


def marks(*arguments):
    picture = draw(*arguments)
    return {mark: data for mark in (LOST, LEAKED, UNSENT) if (data := picture.marked(mark))}


def columns(picture):
    return [column for cluster in picture.clusters for column in cluster.columns]


def test_text_beyond_the_budget_is_not_called_lost():
    assert marks([b"one", b" ST", b"OP", END], [b"one"], "one ST") == {LOST: b" ST", UNSENT: b"OP"}


def test_a_leak_lies_under_the_token_that_it_came_from():
    picture = draw([b"one", b"STOP", b" two"], [b"one", b"ST"], {"text": "one"}, {"text": "oneST"})
    assert [(cluster.token, [column.mark for column in cluster.columns]) for cluster in picture.clusters] == [
        ("one", ["", "", ""]),
        ("STOP", [LEAKED, LEAKED, UNSENT, UNSENT]),
        (" two", [UNSENT] * 4),
    ]


def test_characters_that_straddle_tokens():
    assert marks([b"a\xe4", b"\xba\xba\xe7", b"\x94\x9fz"], [b"a", b"z"], "a人生z") == {LOST: "人生".encode()}


def test_a_control_token_that_shows():
    assert marks([b"x", Control("<|end|>")], [b"x", b"<|end|>"], "x") == {LEAKED: b"<|end|>"}


def test_a_reply_is_paired_with_the_scripts_start_though_a_longer_match_follows():
    assert marks(spell("ab-abc"), [b"ab", b"c"], "ab") == {LEAKED: b"c", UNSENT: b"-ab"}


def test_an_allowed_replacement_character_is_no_leak():
    assert marks([b"x", b"\xa3", b"y", b"z"], ["x\ufffdz".encode()], "xyz", "xz") == {LOST: b"y", UNSENT: b"\xa3"}


def test_a_replacement_character_for_good_text_is_a_leak():
    assert marks(spell("é"), ["\ufffd".encode()] * 2, "é") == {LOST: "é".encode(), LEAKED: "\ufffd".encode() * 2}


def test_nothing_is_lost_or_leaked_where_the_check_was_not_about_text():
    assert marks([b"one", b" two"], [b"one"], "length", "stop") == {UNSENT: b" two"}
    assert marks([b"one"], [], "a reply", "HTTP 500") == {UNSENT: b"one"}
    assert draw([b"<tool_call>"], [b"", b""], ["get"], ["set"]) is None


def test_chunks_are_numbered_and_empty_ones_are_kept():
    picture = draw(spell("aé"), [b"", b"a", b"", b"", "é".encode(), b""], "b")
    assert [(column.label, column.text) for column in columns(picture) if column.label] == [
        ("1", "no text"),
        ("2", "a"),
        ("3–4", "no text"),
        ("5", "é"),
        ("6", "no text"),
    ]


def test_a_long_picture_shows_the_part_around_the_fault():
    text = "".join(f"{number} " for number in range(100))
    picture = draw(spell(text + "!" + text), [(text * 2).encode()], text + "!" + text)
    assert picture.marked(LOST) == b"!"
    assert (picture.before, len(columns(picture)), picture.after) == (210, 160, 211)


PIECES = st.lists(st.lists(st.sampled_from([b"a", b"b", b"\xc3", b"\xa9"]), max_size=3).map(b"".join), max_size=6)


@given(PIECES.filter(bool), PIECES, st.text("abé", min_size=1, max_size=6))
def test_every_byte_and_chunk_is_drawn_once_and_in_order(tokens, chunks, expected):
    picture = draw(tokens, chunks, expected)
    drawn = columns(picture)
    assert len([cluster for cluster in picture.clusters if cluster.token is not None]) == len(tokens)
    assert bytes(c.scripted for c in drawn if c.token is not None and c.scripted is not None) == b"".join(tokens)
    assert bytes(c.received for c in drawn if c.received is not None) == b"".join(chunks)
    assert bytes(c.scripted for c in drawn if c.expected) == expected.encode()
    assert all(c.scripted == c.received for c in drawn if None not in (c.scripted, c.received))
    order = [c.chunk for c in drawn if c.chunk is not None]
    assert order == sorted(order)
    if b"".join(chunks) == expected.encode():
        assert picture.marked(LOST) + picture.marked(LEAKED) == b""
