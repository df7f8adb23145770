"""A verdict says what it covers, and a gate compares whatever both sides ran."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from command import invoked
from records import report, result
from saved import saved
from sayback.policy.comparison import LeftOut, grouped
from sayback.policy.gate import compare, concluded
from sayback.policy.known import Entry, Known
from sayback.policy.verdict import Verdict, findings, verdict_of
from sayback.render import html, junit, markdown, terminal
from sayback.results.record import TargetInfo
from sayback.results.setup import Setup

A, B, C, FIRST = "s/a/chat", "s/b/chat", "t/c/chat", "s/first/chat"
FINE = result("s/fine/chat")


def gate(old, new, **options):
    old, new = (report(FINE, *side) if isinstance(side, list) else side for side in (old, new))
    return concluded(compare(old, new, **options))


def behind(inner):
    return result(inner.id, "not-run", cause=FIRST, folded=inner, message="s/first fails")


def drawn(subject):
    """The subject in each format."""
    plain = "\n".join(line.plain for line in terminal.render(subject))
    return [plain, markdown.render(subject), html.render(subject), junit.render(subject)]


def test_only_what_both_sides_judged_counts_as_compared():
    side = report(FINE, *(result(f"s/c{n}/chat", "not-run", message="no fixture") for n in range(9)))
    for subject in (side, gate(side, side)):
        gaps = [{"count": 9, "kind": "not-run", "reason": "no fixture", "failing": 0, "applies": True}]
        coverage = {"judged": 1, "total": 10, "gaps": gaps, "models": [], "unmet": []}
        assert json.loads(subject.dumps())["coverage"] == coverage
        assert all("1 of 10 results judged" in text and "no fixture" in text for text in drawn(subject))
    assert gate(side, side).verdict == Verdict(0, "no difference (1 of 10 results judged)")
    assert verdict_of(side) == Verdict(0, "nothing unexpected (1 of 10 results judged)")
    assert json.loads(gate(side, side).dumps())["compared"] == 1


@pytest.mark.parametrize(
    ("old", "new", "failing"),
    [([], [result(A, "known", known="ours"), result(B)], 1), ([result(A, "fail"), result(B)], [], 0)],
)
def test_results_of_one_side_alone_are_in_the_headline_and_fail_a_strict_gate(old, new, failing):
    scope = f"(1 of 3 results judged; 2 not compared, of which NEW fails {failing})"
    assert gate(old, new).verdict == Verdict(0, f"no difference {scope}")
    assert gate(old, new, strict=True).verdict.exit_code == 3
    skipped = ElementTree.fromstring(junit.render(gate(old, new))).findall(".//skipped")
    assert [each.get("message").startswith("not compared") for each in skipped] == [True, True]


def test_baseline_of_another_fixture_file_is_no_verdict():
    vector = result("e/v/embeddings", model="encoder")
    old = report(result(A), vector, fixtures={"echo": "1", "encoder": "1"})
    new = report(result(A, "fail"), vector, fixtures={"echo": "2", "encoder": "1"})
    verdict = gate(old, new).verdict
    assert (verdict.exit_code, "different files for echo.gguf" in verdict.reason) == (3, True)


def test_regression_behind_a_shared_failure_blocks_and_a_report_still_has_one_finding():
    old, new = ([result(FIRST, "fail"), behind(result(A, end)), behind(result(B))] for end in ("pass", "fail"))
    comparison = gate(old, new)
    assert ([each.id for each in comparison.regressions], str(comparison.coverage)) == ([A], "4 of 4 results judged")
    assert len(findings(each for each in new if each.outcome == "fail")) == 1
    assert gate(new, new).verdict == Verdict(0, "no difference")


def test_what_fails_with_its_prerequisite_is_one_regression():
    new = [result(FIRST, "fail"), behind(result(A, "fail")), behind(result(B))]
    (group,) = grouped(gate([result(FIRST), result(A), result(B)], new).regressions)
    assert (group.check, [each.id for each in group.consequences]) == ("s/first", [A])


def test_check_that_sayback_declines_is_no_regression():
    declined = result(A, "not-run", skipped_by="sayback")
    comparison = gate([result(A)], [declined], strict=True)
    assert (comparison.verdict.exit_code, list(comparison.left_out)) == (0, [LeftOut.DECLINED])
    assert gate([declined], [result(A)]).fixes == ()


def test_fixture_that_a_running_server_lacks_is_a_regression_only_against_another_such_server():
    running = report(FINE, result(A, model="spm"), fixtures={"echo": "a", "spm": "b"})
    started = replace(running, target=TargetInfo("engine", setup=Setup()))
    new = report(FINE, result(A, "not-run", model="spm"))
    assert [gate(old, new).verdict.exit_code for old in (running, started)] == [1, 0]
    assert gate(started, new, strict=True).verdict.exit_code == 3


def test_move_between_allowed_answers_is_a_change():
    (change,) = gate([result(A, observed="refused")], [result(A, observed="cut")]).changes
    assert change.what == "passes with another answer"


@pytest.mark.parametrize("others", [[], [result("any-model/vector_comes_back/embeddings", control=True)]])
def test_failed_controls_of_any_model_are_no_verdict(others):
    control = result("any-model/reply_is_bounded/chat", "fail", control=True)
    side = report(control, result("any-model/stops/chat", "not-run", cause=control.id), *others)
    known = Known((Entry("failure", (control.id,), reason="ours"),))
    assert (verdict_of(known.applied(side)).exit_code, gate(side, side).verdict.exit_code) == (3, 3)


def test_junit_has_only_the_attributes_that_its_readers_take():
    root = ElementTree.fromstring(junit.render(report(result(A, seconds=0.25), result(B, "not-run"))))
    assert set(root.keys()) == {"name", "tests", "failures", "errors", "time"}
    assert [element.get("time") for element in root[0].iter() if element.tag != "skipped"] == [
        "0.250",
        "0.250",
        "0.000",
    ]


def test_saved_gate_is_drawn_again_as_it_was(tmp_path):
    old = [result(FIRST, "fail"), behind(result(A)), behind(result(B)), result(C, "fail"), result("u/old/chat")]
    new = [result(FIRST, "fail"), behind(result(A, "fail")), behind(result(B)), result(C), result("u/new/chat", "fail")]
    comparison = gate(old, new, strict=True)
    done = invoked("report", saved(tmp_path / "gate.json", comparison), "--json", tmp_path / "again.json")
    assert (done.exit_code, done.stdout.rstrip()) == (1, drawn(comparison)[0].rstrip())
    assert (tmp_path / "again.json").read_text() == comparison.dumps()


def test_reason_with_quotes_and_backticks_is_kept_whole():
    reason = 'expected {"text": "a `b` c"}, got "`"'
    subject = report(result(A, "known", known=reason))
    assert f"`` {reason} ``" in markdown.render(subject) or f"``{reason}``" in markdown.render(subject)
    assert "a `b` c" in html.render(subject)
