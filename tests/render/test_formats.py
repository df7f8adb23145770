"""JUnit and Markdown, and `sayback report`."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from command import sayback
from saved import AWKWARD, FORMAT_1, HELD, awkward_report, failure, report, result, saved
from sayback.policy.gate import compare
from sayback.policy.verdict import verdict_of
from sayback.render import junit, markdown
from sayback.results.loading import load_report
from sayback.results.record import Obstacle
from sayback.selection import Selection

FINE = result("stop/fine/chat")
LOST = failure("stop/held/chat", [b"one", b" ST"], [b"one"], "one ST", repro="curl -d held", launch="serve it")


def states(subject):
    root = ElementTree.fromstring(junit.render(subject))
    for element in (root, *root):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            if element is not root or count != "skipped":
                assert int(element.get(count)) == len(list(element.iter(tag)))
    tags = ("failure", "error", "skipped")
    return {case.get("name"): "".join(e.tag for e in case if e.tag in tags) for case in root.iter("testcase")}


def test_junit_has_a_case_for_each_result():
    outcomes = [result(f"a/{outcome}/chat", outcome) for outcome in ("known", "unsupported", "not-run", "error")]
    assert states(report(FINE, LOST, result("a/soft/chat", "fail", "should"), *outcomes)) == {
        "stop/fine/chat": "",
        "stop/held/chat": "failure",
        "a/soft/chat": "skipped",
        "a/known/chat": "skipped",
        "a/unsupported/chat": "skipped",
        "a/not-run/chat": "skipped",
        "a/error/chat": "error",
        "verdict": "",
    }


def test_junit_failure_holds_the_evidence():
    element = ElementTree.fromstring(junit.render(report(LOST))).find(".//failure")
    assert element.get("message") == 'expected: "one ST"; observed: "one"; harm: text'
    assert 'script: "one" " ST"' in element.text
    assert element.text.endswith("serve:\nserve it\n\nreproduce:\ncurl -d held")


@pytest.mark.parametrize(
    ("subject", "state"),
    [
        (report(FINE), ""),
        (report(FINE, result("a/b/c", "fail", "should")), ""),
        (report(FINE, result("a/b/c", "fail", "should"), selection=Selection(strict=True)), "failure"),
        (report(replace(FINE, known="listed")), "failure"),
        (report(FINE, stale=("an entry matches nothing",)), "failure"),
        (report(FINE, partial=True), "error"),
        (report(FINE, selection=Selection(require=("utf8",))), "error"),
        (report(result("a/b/c", "not-run")), "error"),
        (report(obstacle=Obstacle("unreachable", "nobody there")), "error"),
    ],
)
def test_junit_is_red_exactly_when_the_run_is(subject, state):
    assert set(states(subject).values()) - {"", "skipped"} == ({state} if state else set())
    assert verdict_of(subject).exit_code == {"": 0, "failure": 1, "error": 3}[state]


def gate(*, strict=False, regression=True):
    shared, seen = replace(LOST, id="a/shared/chat", check="a/shared"), result("a/seen/chat", level="observed")
    old = report(result(LOST.id), result("a/fixed/chat", "fail"), shared, replace(seen, observed="before"))
    held = LOST if regression else result(LOST.id)
    new = report(held, result("a/fixed/chat"), shared, replace(seen, observed="after"), version="2")
    return compare(old, new, strict=strict)


def test_junit_of_a_gate_fails_on_what_blocks():
    assert states(gate()) == {
        "stop/held/chat": "failure",
        "a/seen/chat": "skipped",
        "a/fixed/chat": "",
        "a/shared/chat": "skipped",
        "verdict": "",
    }
    assert "failure" not in states(gate(regression=False)).values()
    assert states(gate(strict=True))["a/seen/chat"] == "failure"
    assert states(compare(report(FINE), report(result("b/other/chat"))))["verdict"] == "error"


def test_markdown_of_a_gate_puts_regressions_first_and_folds_the_rest():
    before, _, folded = markdown.render(gate()).partition("<details><summary>Changes (1)")
    assert before.startswith("## ❌ sayback: FAIL\n")
    assert "### Regressions (1)" in before
    assert "```sh\ncurl -d held\n```" in before
    assert '- value: `"before" -> "after"`' in folded
    assert "Fixes (1)" in folded
    assert "Failures on both sides (1)" in folded


def many(count, text):
    details = {"repro": "curl " + "x" * 2000, "message": text, "claim": text}
    return [failure(f"s/check{n}/chat", [b"a"] * 99, [b"b"] * 99, text, text, **details) for n in range(count)]


@pytest.mark.parametrize("text", ["word " * 300, "😀" * 3000, "\U000e0001|`" * 1000], ids=["words", "wide", "escapes"])
@pytest.mark.parametrize("count", [30, 300])
def test_markdown_fits_a_comment_and_names_every_finding(count, text):
    reasons = [result(f"r/c{n}/chat", "error", message=f"{n} {text}") for n in range(30)]
    page = markdown.render(report(*many(count, text), *reasons, label=text, stale=(text,) * 30))
    assert len(page.encode()) <= markdown.LIMIT
    assert all(f"`s/check{n}`" in page for n in range(count))
    assert "did not fit here" in page
    assert page.count("<details>") == page.count("</details>")
    assert page.count("\n```") % 2 == 0


def test_markdown_counts_the_findings_that_it_cannot_even_name():
    page = markdown.render(report(*(result(f"s/check{n}/chat", "fail") for n in range(5000))))
    assert len(page) <= markdown.LIMIT
    assert f"{5000 - page.count('**must** `s/check')} more checks did not fit" in page


def test_markdown_points_to_the_fixtures_only_where_the_run_used_them():
    assert "`sayback fixtures .`" in markdown.render(report(LOST, fixtures={"echo": "a"}))
    assert "sayback fixtures" not in markdown.render(report(LOST))


def test_markdown_never_cuts_a_command():
    page = markdown.render(report(replace(LOST, repro="curl " + "x" * 70_000)))
    assert "xxx" not in page
    assert "`sayback bundle`" in page


@pytest.mark.slow
def test_report_saves_every_format_and_exits_as_the_run_did(tmp_path):
    names = {"json": "r.json", "junit": "r.xml", "markdown": "new/r.md", "html": "r.html"}
    done = sayback("report", FORMAT_1, *(f"--{kind}={name}" for kind, name in names.items()), cwd=tmp_path)
    assert done.returncode == 1
    assert all(HELD in text for text in (done.stdout, *((tmp_path / name).read_text() for name in names.values())))
    assert load_report(tmp_path / "r.json") == load_report(FORMAT_1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--html", "r.json"], "would replace a file that this command reads"),
        (["--html", "x", "--junit", "./x"], "--junit and --html name the same file"),
        (["--html", "."], "it is a folder"),
        (["--html", "r.json/x"], "is not a writable folder"),
    ],
)
def test_an_output_that_would_lose_something_is_refused(tmp_path, flags, cause):
    path = saved(tmp_path / "r.json", report(FINE))
    done = sayback("report", "r.json", *flags, cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == [path]
    assert load_report(path) == report(FINE)


@pytest.mark.slow
def test_run_saves_every_format_even_without_a_verdict(tmp_path):
    flags = ["--junit", "r.xml", "--markdown", "r.md", "--html", "r.html", "--suite", "control"]
    assert sayback("run", f"llama-server:{tmp_path}/absent", *flags, cwd=tmp_path).returncode == 3
    assert int(ElementTree.parse(tmp_path / "r.xml").getroot().get("errors")) > 0
    assert all("NO VERDICT" in (tmp_path / name).read_text() for name in ("r.md", "r.html"))


@pytest.mark.slow
def test_report_merges_the_parts_of_a_run(tmp_path):
    control = result("control/ok/chat")
    one = report(control, FINE, name="here", label="v2", selection=Selection(("stop",), require=("utf8",)))
    two = report(replace(control, outcome="fail"), result("utf8/x/chat"), name="there", label="v2")
    two = replace(two, selection=Selection(("utf8",)))
    paths = [saved(tmp_path / "1.json", one), saved(tmp_path / "2.json", two)]
    assert sayback("report", *paths, "--json", tmp_path / "all.json").returncode == 1
    whole = load_report(tmp_path / "all.json")
    assert [(each.suite, each.outcome) for each in whole.results] == [
        ("control", "fail"),
        ("stop", "pass"),
        ("utf8", "pass"),
    ]
    assert whole.selection == Selection(("stop", "utf8"), require=("utf8",))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("other", "code", "cause"),
    [
        (report(FINE, partial=True), 3, "partial"),
        (report(FINE, version="2"), 2, "versions differ"),
        (report(FINE, name="binding"), 2, "targets differ"),
        (report(FINE, fixtures={"echo": "b"}), 2, "different files for echo.gguf"),
    ],
)
def test_parts_that_do_not_make_a_whole_are_never_green(tmp_path, other, code, cause):
    first = saved(tmp_path / "1.json", report(FINE, fixtures={"echo": "a"}))
    done = sayback("report", first, saved(tmp_path / "2.json", other))
    assert (done.returncode, cause in done.output) == (code, True)


def test_junit_keeps_any_text_legible():
    element = ElementTree.fromstring(junit.render(awkward_report())).find(".//failure")
    assert AWKWARD[:150] in element.text
    assert r"\x1b[31m\x1b]0;t\x07 \x9b \x00 \r \u202e \uffff \ud800 \xff" in element.text
