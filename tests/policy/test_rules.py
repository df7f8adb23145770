"""The gate's table, on reports made by hand."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from records import report, result, seen
from sayback.policy.comparison import grouped
from sayback.policy.gate import compare, concluded
from sayback.policy.known import Entry, Known
from sayback.policy.pairing import narrowed
from sayback.policy.verdict import Verdict
from sayback.render import terminal

A, B, C = "s/a/chat", "s/b/chat", "t/c/chat"
CONTROL = "control/script_comes_back/chat"
STEADY = result("s/steady/completion")


def gate(old, new, **options):
    old, new = (report(STEADY, *side) if isinstance(side, list) else side for side in (old, new))
    return concluded(compare(old, new, **options))


def lists(comparison):
    found = {kind: [each.id for each in getattr(comparison, kind)] for kind in ("regressions", "fixes", "changes")}
    return {kind: ids for kind, ids in found.items() if ids}


@pytest.mark.parametrize("level", ["must", "should"])
@pytest.mark.parametrize(
    ("before", "after", "kind", "code"),
    [
        *(("pass", after, "regressions", 1) for after in ("fail", "crash", "hang", "unsupported", "not-run", "error")),
        ("unsupported", "fail", "regressions", 1),
        ("unsupported", "crash", "regressions", 1),
        ("fail", "crash", "regressions", 1),
        ("fail", "hang", "regressions", 1),
        ("hang", "crash", "regressions", 1),
        *((before, "pass", "fixes", 0) for before in ("fail", "crash", "unsupported", "not-run", "error")),
        ("crash", "fail", "changes", 0),
        ("fail", "unsupported", "changes", 0),
        ("not-run", "fail", "changes", 3),
        ("fail", "error", "changes", 3),
        ("error", "fail", "changes", 3),
        ("error", "error", None, 3),
        *((both, both, None, 0) for both in ("pass", "fail", "crash", "unsupported", "not-run")),
    ],
)
def test_table(before, after, kind, code, level):
    comparison = gate([result(A, before, level=level)], [result(A, after, level=level)])
    assert (lists(comparison), comparison.verdict.exit_code) == ({kind: [A]} if kind else {}, code)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (result(A, "fail", observed="one"), result(A, "fail", observed="two")),
        (result(A, "fail", observed=None, message="one"), result(A, "fail", observed=None, message="two")),
        (seen(A, True), seen(A, False)),
        (seen(A, True), seen(A, 1)),
        (seen(A, [{"id": 1}]), seen(A, [{"id": 1, "usage": None}])),
        (seen(A, 1), result(A, "unsupported", level="observed")),
        (result(A, "unsupported", level="observed"), seen(A, 1)),
    ],
)
def test_change_fails_only_a_strict_gate(old, new):
    assert lists(gate([old], [new])) == {"changes": [A]}
    assert [gate([old], [new], strict=strict).verdict.exit_code for strict in (False, True)] == [0, 1]


def test_rounding_is_no_change_and_a_crash_of_an_observed_check_is_a_regression():
    assert lists(gate([seen(A, [0.50001])], [seen(A, [0.50002])])) == {}
    assert lists(gate([seen(A, 1)], [result(A, "crash")])) == {"regressions": [A]}


@pytest.mark.parametrize(
    ("kind", "code"),
    [("crashed", 1), ("broken", 1), ("unreachable", 3), ("would-not-start", 3), ("other-model", 3), ("unusable", 3)],
)
def test_obstacles(kind, code):
    down = report(result(A, "error"), result(B, "error"), obstacle=kind)
    for healthy in (report(result(A), result(B)), report(result(A, "fail"), result(B, "fail"))):
        assert gate(healthy, down).verdict.exit_code == code
        assert len(grouped(gate(healthy, down).regressions)) == (code == 1)
        assert (gate(down, healthy).verdict.exit_code, lists(gate(down, healthy))) == (3, {})


def test_running_server_that_a_request_takes_down_is_one_regression():
    new = report(result(A, "crash"), result(B, "error"), obstacle="unreachable")
    comparison = gate(report(result(A), result(B)), new)
    assert (comparison.verdict.exit_code, comparison.verdict.reason) == (1, "1 regression")


def test_partial_report_never_passes():
    whole, partial = report(result(A), result(B)), report(result(A), result(B, "error"), partial=True)
    for old, new in ((whole, partial), (partial, whole), (whole, report(result(A), result(B), partial=True))):
        assert (gate(old, new).verdict.exit_code, lists(gate(old, new))) == (3, {})


def test_sides_need_something_in_common():
    assert gate(report(result(A)), report(result(B))).verdict.exit_code == 3
    assert gate(report(result(A, "unsupported")), report(result(A, "unsupported"))).verdict.exit_code == 3
    blocked = report(result(CONTROL, "fail"), result(A, "not-run", cause=CONTROL))
    assert gate(blocked, blocked).verdict.exit_code == 3


def test_required_suite_needs_a_verdict_on_both_sides():
    sides = [result(C, "not-run")], [result(C)]
    assert [gate(*sides, require=[name]).verdict.exit_code for name in ("s", "t")] == [0, 3]


def test_what_is_not_shared_is_left_out_and_named():
    vector = "e/v/embeddings"
    old = report(STEADY, result(A), result(B), result(C), result(vector, model="e"), fixtures={"e": "1"})
    new = report(
        STEADY,
        result(A, "fail", revision=2),
        result(B, "not-run", cause=A),
        result(vector, "fail", model="e"),
        result("u/added/chat", "fail"),
        fixtures={"e": "2"},
        sayback="2",
    )
    comparison = gate(old, new)
    assert (comparison.verdict.exit_code, comparison.coverage.judged) == (3, 1)
    assert json.loads(comparison.dumps())["notes"] == [
        "Not compared: 1 result (t/c) in OLD alone.",
        "Not compared: 1 result (u/added) in NEW alone.",
        "Not compared: 1 result (e/v) made with different fixture files.",
        "Not compared: 1 result (s/a) of a check that was revised in between.",
        "Not compared: 1 result (s/b) whose prerequisite is not compared.",
    ]


def test_unselected_prerequisite_that_fails_on_one_side_is_compared():
    template = result("control/prompt_ends_as_written/chat", "fail")
    assert lists(gate([result(A)], [template, result(A)])) == {"regressions": [template.id]}
    assert lists(gate([template, result(A)], [result(A)])) == {"fixes": [template.id]}
    (group,) = grouped(gate([result(A)], [result(C, "fail"), result(A, "not-run", cause=C)]).regressions)
    assert (group.check, [each.id for each in group.consequences]) == ("t/c", [A])


def test_narrowing_keeps_what_the_selection_builds_on():
    old = report(result(CONTROL), result(A), result(B), result(C))
    new = report(result(CONTROL, "fail"), result(A, "not-run", cause=CONTROL), result(B, "fail"), result(C, "fail"))
    for each in narrowed([old, new], {A}):
        assert [kept.id for kept in each.results] == [CONTROL, A]


def test_coverage_lost_for_one_reason_is_one_finding():
    comparison = gate([result(name) for name in (A, B, C)], [result(n, "not-run", message="no") for n in (A, B, C)])
    assert (len(comparison.regressions), comparison.verdict.reason) == (3, "1 regression")
    refused = [result(name, "unsupported", message="no") for name in (A, B)]
    assert gate(refused, [result(A, "fail"), result(B, "fail")]).verdict.reason == "2 regressions"


def test_listed_regression_is_accepted_with_what_it_blocks_but_no_other():
    known = Known((Entry("failure", (A,), reason="upstream"),))
    old = report(STEADY, result(A), result(B), result(C))
    new = [STEADY, result(A, "fail"), result(B, "not-run", cause=A)]
    accepted = gate(old, known.applied(report(*new, result(C))), strict=True)
    assert accepted.verdict == Verdict(0, "no regression; 1 accepted regression (3 of 4 results judged)")
    assert lists(gate(old, known.applied(report(*new, result(C, "fail")))))["regressions"] == [C]
    assert gate(old, known.applied(old), strict=True).verdict.reason == "the known-failures file is out of date"


ENDINGS = st.sampled_from(["pass", "fail", "crash", "hang", "unsupported", "not-run", "error"])


@given(st.lists(st.tuples(ENDINGS, ENDINGS), max_size=6))
def test_every_pair_is_counted_once_and_a_lost_pass_always_blocks(pairs):
    old, new = ([result(f"s/c{n}/chat", pair[side]) for n, pair in enumerate(pairs)] for side in (0, 1))
    comparison = gate(old, new)
    assert comparison.coverage.total == len(pairs) + 1
    assert comparison.verdict.exit_code == 1 or all(after == "pass" for before, after in pairs if before == "pass")
    assert lists(gate(new, new)) == {}
    assert json.loads(comparison.dumps())["verdict"]["exit_code"] == comparison.verdict.exit_code


def test_terminal_names_each_difference_and_keeps_text_harmless():
    old = [result(A), result(B, "fail"), seen(C, [{"usage": 1}])]
    new = [result(A, "fail", observed="\x1b[2J", claim="A claim."), result(B), seen(C, [{"usage": 2, "\x07": 3}])]
    text = "\n".join(line.plain for line in terminal.render(gate(old, new)))
    for wanted in ("REGRESSION s/a", "A claim.", "FIX s/b", "CHANGE t/c", "[0].usage: 1 -> 2", "absent -> 3"):
        assert wanted in text
    assert text.replace("\n", "").isprintable()
