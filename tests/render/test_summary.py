"""What every format opens with: the verdict, a line for each cause, what was not covered, and the next command."""

import shlex
from dataclasses import replace

import pytest

from command import invoked, sayback
from records import report, result
from reference import serving
from saved import failure, saved
from sayback import Settings
from sayback.errors import AS_DESCRIBED, CLIENT_READS, USUAL_SHAPE, Failure
from sayback.policy.gate import compare
from sayback.probes import clients
from sayback.render import html, markdown, terminal
from sayback.render.outline import outline_of
from sayback.results.measurements import Measurement
from sayback.selection import Selection
from sayback.targets.resolve import resolve


def failed(name, expected, observed, harm, **details):
    return result(name, "fail", expected=expected, observed=observed, harm=harm, repro=f"curl {name}", **details)


IGNORED = failed("a/option/chat", "8 values", "32 values", "ignored")
COUNT = failed("b/count/chat", {"in": 1, "out": 6}, {"in": 1, "out": 3}, "shape")
LOST = failed("c/lost/chat-stream", {"text": "one ST"}, {"text": "one"}, "text")
ERROR = failed("d/error/chat", "a reply", "HTTP 500: Failed to parse at pos 22: xy", "server-error")
SOFT = failed("a/soft/chat", "a reply", "HTTP 500: the input is empty", "server-error", level="should")
ALL = (IGNORED, SOFT, COUNT, LOST, ERROR)


def text(subject, **options):
    return "\n".join(line.plain for line in terminal.render(subject, **options))


def causes(*results):
    return [[each.check for each in cause.findings] for cause in outline_of(report(*results)).sections[0].causes]


def test_a_run_is_one_line_for_each_cause_with_the_most_harmful_first():
    skipped = result("e/x/chat", "unsupported", message="no such route")
    run = report(*ALL, skipped, selection=Selection(omitted_apis=("native",)))
    assert text(run).splitlines()[2:] == [
        "",
        "Findings (5 checks)",
        "  server error  d/error  HTTP 500: Failed to parse at pos 22: xy",
        "  server error  a/soft  (should) HTTP 500: the input is empty",
        '  text          c/lost  text: expected "one ST", got "one"',
        "  shape         b/count  out: expected 6, got 3",
        '  ignored       a/option  expected "8 values", got "32 values"',
        "",
        "Not covered",
        "  1 does not apply: no such route",
        "  the API native: --api all",
        "  your own model's template, tokenizer and weights: --for MODEL",
        "",
        "Next",
        "  see the worst in full: sayback run engine --suite d -k error",
        "  accept them, for --known: sayback known engine known-failures.toml",
    ]


@pytest.mark.parametrize("render", [markdown.render, html.render])
def test_the_pages_open_with_the_same_summary(render):
    page = render(report(*ALL, selection=Selection(omitted_apis=("native",))))
    parts = ["FAIL", "d/error", "a/soft", "c/lost", "b/count", "a/option", "--api all", "-k error", "curl d/error"]
    places = [page.index(part) for part in parts]
    assert places == sorted(places)


def test_details_come_on_request_for_a_few_findings_and_for_regressions():
    good = report(*(result(each.id) for each in ALL))
    assert "curl" not in text(report(*ALL))
    for shown in (text(report(*ALL), details=True), text(report(LOST, ERROR)), text(compare(good, report(*ALL)))):
        assert shown.index("curl d/error") < shown.index("curl c/lost")
    assert "curl" not in text(compare(report(*ALL), good))


def test_a_pass_lists_its_known_failures_unless_there_are_new_ones():
    known = [replace(each, outcome="known", known="listed") for each in ALL]
    assert "Known failures (5 checks)\n  server error  d/error" in text(report(result("f/fine/chat"), *known))
    assert "d/error" not in text(report(result("f/new/chat", "fail"), *known))


def test_next_commands_keep_the_runs_options_and_hold_no_secret():
    given = Settings(
        "llama-server:bin", any_model=True, model="my model.gguf", engine_args="-ub 8 --api-key hunter2-key"
    )
    target = resolve(replace(given, headers=("X-Key: hunter2-value",), timeout=60.0)).info("", None)
    run = replace(report(LOST, selection=Selection(checks=("mine.py",), known="llama.cpp@9222")), target=target)
    wanted = {"mine.py", "--any-model", "--model=my model.gguf", "--engine-args=-ub 8 --api-key ***", "--timeout=60"}
    see, accept = (shlex.split(step.command) for step in outline_of(run).steps)
    assert (wanted <= set(see), wanted <= set(accept), accept[3]) == (True, True, "known-failures.toml")
    assert "hunter2" not in run.dumps() + text(run)


def test_a_saved_gate_is_not_told_to_save_itself(tmp_path):
    old, new = (saved(tmp_path / f"{each.outcome}.json", report(each)) for each in (result(LOST.id), LOST))
    assert "--json gate.json" in invoked("gate", old, new).stdout
    for done in (invoked("gate", old, new, "--json", tmp_path / "g.json"), invoked("report", tmp_path / "g.json")):
        hint = shlex.join(["sayback", "bundle", str(tmp_path / "g.json"), "c/lost"])
        assert ("--json" in done.stdout, hint in done.stdout) == (False, True)


@pytest.mark.parametrize(
    ("expected", "observed", "details", "line"),
    [
        ("a reply", "HTTP 400: no", {"harm": "server-error"}, "refused: HTTP 400: no"),
        (CLIENT_READS, "KeyError: 1", {"harm": "server-error"}, "unreadable: the official client raises KeyError: 1"),
        ("1.2", "3", {"harm": "shape", "measured": Measurement("cost", "load")}, 'slower: expected "1.2", got "3"'),
        (AS_DESCRIBED, ["it lacks an id"], {"harm": "shape"}, "shape: it lacks an id"),
        (USUAL_SHAPE, ["it lacks a role"], {"harm": "shape"}, "shape: it lacks a role"),
    ],
)
def test_a_cause_says_what_happened(expected, observed, details, line):
    (cause,) = outline_of(report(failed("a/b/chat", expected, observed, **details))).sections[0].causes
    assert f"{cause.harm}: {cause.gist}" == line


def test_a_clients_exception_without_words_says_where_it_was_raised():
    with pytest.raises(Failure) as caught, clients.judged():
        raise AssertionError
    assert caught.value.observed.startswith("AssertionError: `raise AssertionError` in test_a_clients")


def like(other, name, **changes):
    return replace(other, id=name, check=name.rpartition("/")[0], suite=name[0], route=name.split("/")[2], **changes)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (ERROR, like(ERROR, "e/other/completion", observed="HTTP 500: Failed to parse at pos 7: z")),
        (LOST, like(LOST, "e/other/chat-stream", expected="a", observed="")),
        (IGNORED, like(IGNORED, "a/other/completion")),
    ],
)
def test_checks_that_fail_in_the_same_way_are_one_cause(one, other):
    assert causes(one, other) == [[one.check, other.check]]
    shown = text(report(one, other))
    assert f"{one.check} +1" in shown
    assert f"MUST {other.check}" in shown


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (ERROR, like(ERROR, "d/other/chat", observed="HTTP 500: The grammar is bad")),
        (LOST, like(LOST, "c/other/chat", expected="ab", observed="a")),
        (LOST, like(LOST, "c/other/chat-stream", expected="ab", observed="b")),
        (IGNORED, like(IGNORED, "b/other/chat")),
        (replace(COUNT, expected=2, observed=1), like(COUNT, "b/other/chat", expected=2, observed=1)),
        (result("a/one/chat", "crash", observed="SIGSEGV"), result("a/other/chat", "crash", observed="SIGSEGV")),
    ],
)
def test_a_likeness_that_proves_nothing_keeps_causes_apart(one, other):
    assert len(causes(one, other)) == 2


def test_a_check_that_also_fails_in_another_way_is_a_cause_of_its_own():
    alike, unlike = like(ERROR, "e/other/chat"), like(COUNT, "e/other/completion")
    assert causes(ERROR, alike, unlike) == [["d/error"], ["e/other"]]


def test_tokens_are_drawn_only_where_some_are_lost_or_leak():
    lost = failure("stop/held/chat", [b"one", b" ST"], [b"one"], "one ST")
    assert '<figure class="picture">' in html.render(report(lost))
    assert '<figure class="picture">' not in html.render(report(replace(lost, expected=3, observed=2)))


@pytest.mark.slow
def test_the_next_command_shows_the_worst_finding_in_full():
    with serving("chat-stream-loses-prefix-at-limit") as url:
        first = sayback("run", url, "--suite", "stop", "-k", "held_prefix")
        command = first.stdout.partition("see the worst in full: ")[2].splitlines()[0]
        second = sayback(*shlex.split(command)[1:])
    assert (second.returncode, "\ncurl " in second.stdout) == (1, True)


@pytest.mark.slow
def test_a_run_in_one_process_shows_its_progress_in_a_log():
    with serving() as url:
        done = sayback("run", url, "--suite", "utf8")
    assert done.stderr.count(", 0 failed\n") == 10
