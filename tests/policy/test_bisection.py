"""The search over a list of builds, and what makes a build bad."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from records import report, result, seen
from sayback.policy.bisection import Boundary, boundary, standing

A, B, CONTROL = "s/a/chat", "s/a/completion", "control/script_comes_back/chat"


@pytest.mark.parametrize("bad", range(1, 14))
def test_fourteen_builds_take_at_most_six_runs(bad):
    asked = set()
    assert boundary(14, lambda place: asked.add(place) or ("bad" if place >= bad else "good")) == Boundary(bad - 1, bad)
    assert len(asked) <= 6


@given(st.lists(st.sampled_from(["good", "bad", "skip"]), min_size=1, max_size=12))
def test_only_skipped_builds_lie_between_the_good_and_the_bad_one(marks):
    found = boundary(len(marks), marks.__getitem__)
    assert (found.bad is None) == ("bad" not in marks)
    assert found.good is None or marks[found.good] == "good"
    assert found.bad is None or marks[found.bad] == "bad"
    assert set(marks[0 if found.good is None else found.good + 1 : found.bad]) <= {"skip"}


@pytest.mark.parametrize(
    ("build", "mark"),
    [
        (report(result(A)), "good"),
        (report(result(A, "unsupported")), "good"),
        (report(result(A), result("control/prompt_ends_as_written/chat", "fail")), "good"),
        (report(result(A, "fail", level="should")), "bad"),
        (report(result(A, "not-run", cause=CONTROL)), "bad"),
        (report(result(A, "error"), obstacle="crashed"), "bad"),
        (report(result(A, "not-run", cause="s/earlier/chat")), "skip"),
        (report(result(A, "not-run")), "skip"),
        (report(result(A, "error")), "skip"),
        (report(result(A, "error"), obstacle="would-not-start"), "skip"),
        (report(result(A), partial=True), "skip"),
        (report(result(B)), "skip"),
    ],
)
def test_standing(build, mark):
    assert standing(build, [A]).mark == mark


def test_standing_against_a_baseline():
    baseline = report(result(A), result(B, "fail"))
    assert standing(baseline, [A, B], baseline).mark == "good"
    assert standing(report(result(A, "unsupported"), result(B, "fail")), [A, B], baseline).mark == "bad"
    assert standing(report(result(A, "fail", revision=2)), [A], baseline).mark == "skip"
    assert [standing(report(seen(A, n)), [A], report(seen(A, 1))).mark for n in (1, 2)] == ["good", "bad"]
