"""The known-failures file: reading it, applying it, and bringing it up to date."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from records import report, result, seen
from sayback.errors import UsageError
from sayback.policy.known import load_known
from sayback.policy.known_text import rewritten
from sayback.policy.known_update import Additions, update_for
from sayback.policy.verdict import verdict_of
from sayback.results.loading import raw

CHAT, STREAM, OTHER = "stop/held/chat", "stop/held/chat-stream", "utf8/split/chat"
COUNTED = "usage/counted/chat"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("known") / "known.toml"

    def read(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_known(path)

    return read


def failure(pattern, *more):
    return "\n".join(["[[failure]]", f"id = {pattern!r}", 'reason = "why"', *more, ""])


def code(known, *results, **target):
    return verdict_of(known.applied(report(result(OTHER), *results, **target))).exit_code


@pytest.mark.parametrize(
    ("pattern", "excused"),
    [(CHAT, True), ("stop/held", True), ("stop/", True), ("*/chat", True), ("stop/h*", True), ("stop/he", False)],
)
def test_pattern_names_whole_parts(read, pattern, excused):
    judged = read(failure(pattern, 'link = "https://example.org/1"')).judged(result(CHAT, "fail"), report().target)
    assert (judged.outcome, judged.known) == (("known", "why https://example.org/1") if excused else ("fail", ""))
    assert raw(report(judged)).results == (result(CHAT, "fail"),)


def test_listed_failure_must_fail_unless_it_is_intermittent(read):
    assert code(read(failure(CHAT)), result(CHAT, "fail"), result(STREAM)) == 0
    assert code(read(failure("stop/held")), result(CHAT, "fail"), result(STREAM)) == 1
    assert code(read(failure("stop/held", "intermittent = true")), result(CHAT, "fail"), result(STREAM)) == 0
    assert code(read(failure("stop")), result(CHAT, "fail"), seen("stop/forms/chat", 1)) == 0


def test_crash_and_faulty_set_up_are_not_excused(read):
    assert code(read(failure(CHAT)), result(CHAT, "crash")) == 1
    assert code(read(failure(CHAT, 'fault = "hang"')), result(CHAT, "crash")) == 1
    assert code(read(failure(CHAT, 'fault = "crash"')), result(CHAT, "crash")) == 0
    assert code(read(failure(CHAT)), result(CHAT, "error")) == 3
    assert code(read(failure(CHAT, 'fault = "hang"')), result(CHAT, "hang"), obstacle="broken") == 3
    control = "control/script_comes_back/chat"
    blocked = report(result(control, "fail"), result(CHAT, "not-run", cause=control))
    assert verdict_of(read(failure("*")).applied(blocked)).exit_code == 3


@pytest.mark.parametrize(
    ("versions", "target", "holds"),
    [
        ('">=8606"', {"version": "9222 (3c585b3)"}, True),
        ('">=8606,<9000"', {"version": "9222"}, False),
        ('">=8606"', {"version": "10000"}, True),
        ('">=8606"', {"version": "1", "label": "b8606"}, True),
        ('">=8606"', {"version": "9222", "label": "HEAD~1"}, True),
        ('">=8606"', {"version": "9222", "label": "gpu 2"}, True),
        ('">=8606"', {}, False),
        ('["8224", "b9222"]', {"label": "llama.cpp 9222"}, True),
        ('"==0.13.*"', {"version": "0.13.5"}, True),
        ('"0.13"', {"version": "0.13.5"}, False),
        ('"nightly"', {"label": "nightly"}, True),
    ],
)
def test_versions(read, versions, target, holds):
    known = read(failure(CHAT, f"versions = {versions}"))
    assert [code(known, result(CHAT, ending), **target) for ending in ("fail", "pass")] == [1 - holds, holds]


def test_pin_makes_a_requirement(read):
    known = read('[[pin]]\nid = "usage"\nvalue = false\n[[pin]]\nid = "usage/counted/completion"\njson = "[null]"')
    assert code(known, seen(COUNTED, False), seen("usage/counted/completion", [None]), result("usage/sum/chat")) == 0
    assert code(known, seen(COUNTED, 0)) == 1
    judged = known.judged(seen(COUNTED, True), report().target)
    assert (judged.outcome, judged.level, judged.expected, judged.observed) == ("fail", "must", False, True)
    assert raw(report(judged)).results == (seen(COUNTED, True),)


def test_entry_that_matches_nothing_is_stale_within_the_selection(read):
    known = read(failure("stop/helt") + failure("mine/x") + failure("fuzz/y") + f'[[pin]]\nid = "{CHAT}"\nvalue = 1')
    first, second = known.stale([result(CHAT)], lambda suite: suite != "mine")
    assert first.endswith("[[failure]] number 1: 'stop/helt' matches no check. Did you mean 'stop/held'?")
    assert "cannot be pinned" in second


def test_search_disproves_no_entry(read):
    known = read(failure("fuzz"))
    judged = known.applied_to_fuzz(report(result("fuzz/lost/chat", "fail"), result("fuzz/other_trials/chat")))
    assert ([each.outcome for each in judged.results], verdict_of(judged).exit_code) == (["known", "pass"], 0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[failures]]", "Did you mean 'failure'?"),
        (failure(CHAT, 'version = "1"'), "number 1: unknown key 'version'\nDid you mean 'versions'?"),
        ('[[failure]]\nid = "a"', "'reason' is missing"),
        (failure(""), "'id' must name a check"),
        (failure(CHAT, 'versions = "=>1"'), "neither a version nor a range"),
        (failure(CHAT, 'versions = "8606, 9222"'), "neither a version nor a range"),
        (failure(CHAT, "versions = 0.10"), "Put each value in quotes"),
        (failure(CHAT, 'fault = "crashed"'), "Did you mean 'crash'?"),
        ('[failure]\nid = "a"', "Start each with a line [[failure]]"),
        ('[[pin]]\nid = "a"', "either 'value' or 'json'"),
        ('[[pin]]\nid = "a"\nvalue = 2020-01-01', "not one that JSON can hold"),
        ("[[failure]]\nid = a", "line 2"),
    ],
)
def test_bad_file_is_named_with_place_and_cause(read, text, words):
    with pytest.raises(UsageError, match=r"known\.toml") as raised:
        read(text)
    assert words in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_as_windows_saves_it(read, encoding):
    assert read(failure(CHAT).replace("\n", "\r\n").encode(encoding)) == read(failure(CHAT))


def updated(read, text, *results, unselected=(), pins=(), **target):
    known, cases = read(text), [*results, *unselected]
    additions = Additions([each.id for each in results], pins=pins)
    return rewritten(text, known, update_for(known, report(*results, **target), cases, lambda _: True, additions))


MINE = '''# Ours.

[[failure]]  # first
id = "utf8/split"
reason = """Fixed soon, they say:
[[failure]]
"""

# About the pin.
[[pin]]
id    = 'usage/counted'
value = true

# About held text.
[[failure]]
id = "stop/held"  # both routes
reason = 'Our client retries'
link = "https://example.org/2"
'''


def test_update_keeps_the_users_words(read):
    results = [result(OTHER), seen(COUNTED, True), result(CHAT), result(STREAM, "fail")]
    text = updated(read, MINE, *results, result("tools/call/chat", "crash", expected="a", observed="b"))
    assert text == (
        "# Ours.\n\n"
        + MINE[MINE.index("# About the pin") :].replace('"stop/held"', f'"{STREAM}"')
        + 'harm = "text"\n'
        + '\n[[failure]]\nid = "tools/call"\nreason = \'expected "a", got "b"\'\nharm = "crash"\n'
    )


def test_update_leaves_what_the_run_did_not_cover(read):
    unselected = [result(OTHER), seen(COUNTED, False), result(STREAM), result("stop/new/completion")]
    assert updated(read, MINE, result(CHAT, "fail"), unselected=unselected) == MINE
    text = updated(read, MINE, result(CHAT), result("stop/new/chat", "fail"), unselected=unselected)
    assert [entry.patterns for entry in read(text).entries][:3] == [("utf8/split",), (STREAM,), ("stop/new/chat",)]


def test_update_keeps_an_entry_for_the_versions_that_still_fail(read):
    text = updated(read, failure("stop/held", 'versions = ">=10"'), result(CHAT), result(STREAM, "fail"), version="12")
    found = [(entry.patterns, entry.versions, entry.reason) for entry in read(text).entries]
    assert found == [(("stop/held",), (">=10,!=12",), "why"), ((STREAM,), ("12",), "why")]


def test_update_marks_a_race(read):
    (entry,) = read(updated(read, "", result(CHAT, "fail", rate="3 of 40"), result(STREAM))).entries
    assert (entry.patterns, entry.intermittent) == (("stop/held",), True)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
IDS = [f"s/{check}/{route}" for check in ("a", "b/x", "b/y") for route in ("chat", "chat-stream")]
ENDINGS = st.lists(st.sampled_from(["pass", "fail", "crash", "unsupported"]), min_size=len(IDS), max_size=len(IDS))


@settings(max_examples=60)
@given(st.lists(st.tuples(ENDINGS, VALUES), min_size=1, max_size=3))
def test_run_passes_with_the_file_that_was_updated_from_it(read, history):
    text = "# mine\n"
    for endings, value in history:
        results = [result(name, end, observed=value) for name, end in zip(IDS, endings, strict=True)]
        results += [seen(COUNTED, value), result(OTHER)]
        text = updated(read, text, *results, pins=[COUNTED])
        judged = read(text).applied(report(*results), read(text).stale(results, lambda _: True))
        assert (verdict_of(judged).exit_code, judged.results[-2].pinned) == (0, True)
        assert updated(read, text, *results, pins=[COUNTED]) == text
    assert text.startswith("# mine\n")
