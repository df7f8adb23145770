"""Results that are newer than a user's file are shown, and fail nothing until the file adopts them."""

from dataclasses import replace

import pytest

from records import report, result, seen
from sayback.errors import UsageError
from sayback.policy.editions import Editions
from sayback.policy.gate import compare, concluded
from sayback.policy.known import load_known
from sayback.policy.known_text import rewritten
from sayback.policy.known_update import Update
from sayback.policy.verdict import verdict_of
from sayback.render import junit
from sayback.render.outline import outline_of
from sayback.results.snapshots import behaviour
from sayback.selection import Selection

A, B, FINE = "s/a/chat", "s/b/chat", result("s/fine/chat")
NEW, CORRECTED = {"edition": 2}, {"edition": 2, "revision": 2}
LISTED = f'[[failure]]\nid = "{A}"\nreason = "why"\n'


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "known.toml").write_text(text)
        return load_known(tmp_path / "known.toml")

    return read


def run(known, *results, **details):
    results = (FINE, *results)
    return known.applied(report(*results, edition=2, **details), known.stale(results, lambda _: True))


def gate(old, new, *, edition=1, **options):
    return concluded(compare(report(FINE, *old, edition=edition), report(FINE, *new, edition=2), **options))


@pytest.mark.parametrize("ending", ["fail", "crash", "error"])
def test_newer_result_fails_only_a_file_that_has_adopted_it(read, ending):
    newer = result(A, ending, **NEW)
    files = ["", "editions.t = 2", "editions.s = 2", "edition = 2"]
    assert [verdict_of(run(read(text), newer)).exit_code > 0 for text in files] == [False, False, True, True]
    assert "<failure" not in junit.render(run(read(""), newer))
    assert "<error" not in junit.render(run(read(""), newer))


def test_newer_failure_is_shown_with_the_command_that_adopts_it(read):
    outline = outline_of(run(read(""), result(A, "fail", **NEW), selection=Selection(known="k.toml", strict=True)))
    assert outline.verdict.reason.endswith("(1 of 2 results judged; 1 newer check failed, and did not count)")
    assert "`sayback known engine k.toml`" in outline.notes[-1]
    assert [(section.label, section.findings[0].check) for section in outline.sections] == [("NEWER", "s/a")]


def test_older_pattern_neither_claims_a_newer_result_nor_goes_stale_by_it(read):
    pin = f'[[pin]]\nid = "{B}"\nvalue = 1\n'
    for newer in (result(A, "fail", **CORRECTED), result(A, **CORRECTED)):
        for pinned in (seen(B, 2, **CORRECTED), result(B, **CORRECTED)):
            judged = run(read(LISTED + pin), newer, pinned)
            assert verdict_of(judged).exit_code == 0
            assert [(each.known, each.pinned, each.pending) for each in judged.results[1:]] == [("", False, True)] * 2


def test_newer_check_that_takes_a_server_down_fails_nothing_unless_it_cuts_older_ones_off(read):
    crash = result(A, "crash", **NEW)
    rest = [result(B, "error", **NEW), result(B, "error")]
    assert [verdict_of(run(read(""), crash, each, obstacle="unreachable")).exit_code for each in rest] == [0, 3]


def test_failed_control_is_no_verdict_whatever_its_edition(read):
    control = result("control/script_comes_back/chat", "fail", **CORRECTED)
    blocked = report(control, result(A, "not-run", cause=control.id, **NEW))
    assert verdict_of(read("").applied(blocked)).exit_code == 3


@pytest.mark.parametrize("text", ["edition = 3", "edition = 0", 'edition = "2"', "editions.s = 3"])
def test_edition_that_cannot_be_is_refused(read, text):
    with pytest.raises(UsageError, match=r"known\.toml.*edition"):
        read(text)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", 'edition = 1\neditions."s" = 2\n\n'),
        ("# About a.\n", 'edition = 1\neditions."s" = 2\n\n# About a.\n'),
        ("# Ours.\n\n# About a.\n", '# Ours.\n\nedition = 1\neditions."s" = 2\n\n# About a.\n'),
        ("edition = 1  # held\n\n", 'edition = 1  # held\neditions."s" = 2\n\n'),
    ],
)
def test_editions_are_written_where_they_part_no_comment_from_its_entry(read, before, after):
    text = rewritten(before + LISTED, read(before + LISTED), Update({}, (), Editions(1, {"s": 2})))
    assert text == after + LISTED
    whole = rewritten(text, read(text), Update({}, (), read(text).editions.with_all(2)))
    assert whole == after.replace("= 1", "= 2").replace('editions."s" = 2\n', "") + LISTED


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([], [result(A, "fail", **NEW)]),
        ([result(A)], [result(A, "fail", **CORRECTED)]),
        ([result(A, "unsupported")], [result(A, "fail", harm="server-error", **NEW)]),
        ([result(A)], [result(A, observed="refused")]),
        ([result(A)], [result(B, "fail", **NEW), result(A, "not-run", cause=B, folded=result(A, **NEW), **NEW)]),
        (
            [result(B, "fail"), result(A, "not-run", cause=B)],
            [result(B, "fail"), result(A, "not-run", cause=B, folded=result(A, "fail"))],
        ),
    ],
    ids=["new", "corrected", "5xx-is-no-refusal", "says-how-it-passed", "new-prerequisite", "run-behind-a-failure"],
)
def test_baseline_of_edition_1_passes_a_strict_gate(old, new):
    comparison = gate(old, new, strict=True)
    assert (comparison.verdict.exit_code, comparison.changes, comparison.fixes) == (0, (), ())


def test_baseline_of_edition_1_still_finds_what_it_found_and_says_how_to_adopt():
    broken = result(A, "fail", harm="server-error", **NEW)
    hidden = [result(B, "fail", **NEW), result(A, "not-run", cause=B, folded=broken, **NEW)]
    assert [[each.id for each in gate([result(A)], new).regressions] for new in ([broken], hidden)] == [[A], [A]]
    assert any("`sayback run engine --json FILE`" in note for note in outline_of(gate([result(A)], hidden)).notes)


def test_gate_of_one_edition_judges_everything_and_an_older_entry_accepts_the_check_that_it_names(read):
    old, new = (report(FINE, result(A, end, **CORRECTED), edition=2) for end in ("pass", "fail"))
    files = ["", LISTED.replace(A, "s/*/chat"), LISTED]
    sides = [(read(text).applied_to_gate(old), read(text).applied_to_gate(new)) for text in files]
    assert [concluded(compare(*pair)).verdict.exit_code for pair in sides] == [1, 1, 0]


def test_behaviour_holds_newer_checks_only_on_request():
    both = replace(report(seen(A, 1), seen(B, 2, **NEW)), edition=2)
    assert (behaviour(both), behaviour(both, edition=2)) == ({A: 1}, {A: 1, B: 2})
