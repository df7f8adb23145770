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
from sayback.results.record import EDITION
from sayback.results.snapshots import behaviour
from sayback.selection import Selection

A, B, FINE = "s/a/chat", "s/b/chat", result("s/fine/chat")
NEW, CORRECTED = {"edition": 2}, {"edition": 2, "revision": 2}
FIRST = "edition = 1\n"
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


@pytest.mark.parametrize("ending", ["fail", "error"])
def test_newer_result_fails_only_a_file_that_has_adopted_it(read, ending):
    newer = result(A, ending, **NEW)
    files = [FIRST, f"{FIRST}editions.t = 2", f"{FIRST}editions.s = 2", "edition = 2"]
    assert [verdict_of(run(read(text), newer)).exit_code > 0 for text in files] == [False, False, True, True]
    assert "<failure" not in junit.render(run(read(FIRST), newer))
    assert "<error" not in junit.render(run(read(FIRST), newer))


def test_newer_failure_is_shown_with_the_command_that_adopts_it(read):
    outline = outline_of(run(read(FIRST), result(A, "fail", **NEW), selection=Selection(known="k.toml", strict=True)))
    assert outline.verdict.reason.endswith("(1 of 2 results judged; 1 newer check failed, and did not count)")
    assert "`sayback known engine k.toml`" in outline.notes[-1]
    assert [(section.label, section.findings[0].check) for section in outline.sections] == [("NEWER", "s/a")]


def test_older_pattern_neither_claims_a_newer_result_nor_goes_stale_by_it(read):
    pin = f'[[pin]]\nid = "{B}"\nvalue = 1\n'
    for newer in (result(A, "fail", **CORRECTED), result(A, **CORRECTED)):
        for pinned in (seen(B, 2, **CORRECTED), result(B, **CORRECTED)):
            judged = run(read(FIRST + LISTED + pin), newer, pinned)
            assert verdict_of(judged).exit_code == 0
            assert [(each.known, each.pinned, each.pending) for each in judged.results[1:]] == [("", False, True)] * 2


@pytest.mark.parametrize("ending", ["crash", "hang"])
def test_no_edition_excuses_a_crash_or_a_hang(read, ending):
    assert verdict_of(run(read(FIRST), result(A, ending, **NEW))).exit_code == 1
    assert gate([result(A)], [result(A, ending, **CORRECTED)], require=["s"]).verdict.exit_code == 1
    assert gate([], [result(A, ending, **NEW)]).verdict.exit_code == 3


@pytest.mark.parametrize(
    ("selection", "details"),
    [
        (Selection(suites=("s",)), {}),
        (Selection(keyword="a"), {}),
        (Selection(all=True), {}),
        (Selection(require=("s/a",)), {}),
        (Selection(apis=("messages",)), {"api": "messages"}),
        (Selection(for_models=("mine.gguf",)), {"model": "twin-mine"}),
    ],
)
def test_no_edition_excuses_what_was_asked_for(read, selection, details):
    assert verdict_of(run(read(FIRST), result(A, "fail", **NEW, **details), selection=selection)).exit_code == 1


def test_file_that_names_no_edition_is_held_to_todays_checks(read):
    assert verdict_of(run(read(LISTED), result(A, "fail"), result(B, "fail", edition=EDITION))).exit_code == 1


def test_baseline_with_nothing_but_corrected_checks_is_no_verdict():
    old, new = report(result(A)), report(result(A, **CORRECTED), edition=2)
    assert concluded(compare(old, new)).verdict.exit_code == 3


def test_failed_control_is_no_verdict_whatever_its_edition(read):
    control = result("control/script_comes_back/chat", "fail", **CORRECTED)
    blocked = report(control, result(A, "not-run", cause=control.id, **NEW))
    assert verdict_of(read(FIRST).applied(blocked)).exit_code == 3


@pytest.mark.parametrize("text", ["edition = 99", "edition = 0", 'edition = "2"', "editions.s = 99"])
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
    sides = [(read(FIRST + text).applied_to_gate(old), read(FIRST + text).applied_to_gate(new)) for text in files]
    assert [concluded(compare(*pair)).verdict.exit_code for pair in sides] == [1, 1, 0]


def test_behaviour_holds_newer_checks_only_on_request():
    both = replace(report(seen(A, 1), seen(B, 2, **NEW)), edition=2)
    assert (behaviour(both), behaviour(both, edition=2)) == ({A: 1}, {A: 1, B: 2})
