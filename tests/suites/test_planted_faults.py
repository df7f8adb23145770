"""Every check can fail, and none raises a false alarm: the suites against the reference engine."""

import inspect
import json
import sys
from pathlib import Path

import pytest

from command import sayback
from judging import all_cases, cases_under, judged, judging
from reference import FAULTS, VARIATIONS, serving
from sayback import Route, Settings, run
from sayback.checks.catalogue import check_id, suite_of
from sayback.exchange import GENERATION
from sayback.policy.verdict import verdict_of

RESTART = "sampling/no_seed_gives_fresh_samples_after_a_restart"
# The other routes exist in bindings and gRPC backends alone, and test_adapter_faults.py plants faults there.
HTTP_ROUTES = (*GENERATION, Route.EMBEDDINGS)

# Variations that do not hide one another share an engine, because a full run is dear. The openai client really
# cannot read a stream that has both `id` fields and comments, so those two stay apart.
ENGINES = {
    "terse": """
        stream-ends-with-the-connection no-space-after-data ascii-json-with-sorted-keys three-tokens-a-chunk
        role-in-every-chunk finish-reason-on-the-last-text bad-bytes-dropped nul-dropped end-token-not-counted
        no-details-in-usage chat-without-bos oversized-prompt-loses-its-start text-parts-joined-by-nothing
        call-in-one-chunk-and-rewritten reasoning-under-its-other-name vectors-not-normalised oversized-input-cut
        embedding-usage-without-special-tokens event-id-and-retry-fields requests-must-make-sense developer-is-system
        at-most-three-alternatives tools-as-sorted-ascii-json earlier-arguments-are-respelt suffix-before-the-prompt
        tools-refused-where-the-template-has-none special-tokens-in-a-result-are-text
    """,
    "wordy": """
        connection-dropped-after-a-stream
        bodies-cut-anywhere content-type-with-a-charset comments-between-events
        data-over-two-lines crlf-line-ends white-space-while-waiting errors-as-events empty-chunks null-fields
        extra-fields model-named-by-its-path choices-take-turns usage-on-the-finish-chunk-unasked
        null-for-no-content-and-an-empty-list-of-calls always-holds-a-stop-strings-length every-control-token-ends
        end-token-has-a-logprob logprobs-with-null-fields call-id-in-every-part reasoning-left-in-the-text
        vectors-with-rounding-noise token-ids-get-cls-and-sep field-that-clients-ignore picked-token-is-listed-first
        endless-white-space-before-a-comma grammar-for-calls-bars-an-escaped-slash bare-name-opens-a-call
    """,
    "limited": """
        connection-closed-after-each-reply
        no-list-of-models errors-as-422-with-detail one-character-a-chunk
        optional-features-refused extensions-ignored optional-embedding-features-refused serves-a-hugging-face-folder
    """,
}


def first_failure(fault, pattern):
    missed = []
    with serving(fault) as url:
        for result in judged(Settings(target=url), pattern, fault.routes):
            if result.outcome == "fail":
                return result
            missed.append((result.id, result.outcome, result.message))
    pytest.fail(f"{pattern} missed it: {missed[:4]}")


def not_passed(report):
    return {r.id: (r.outcome, r.message, r.expected, r.observed) for r in report.results if r.outcome != "pass"}


@pytest.mark.slow
def test_clean_engine_passes_every_check():
    with serving() as url:
        report = run(Settings(target=url, strict=True))
    reachable = {
        case.id for case in all_cases() if case.place.route in HTTP_ROUTES and suite_of(case.function) != "any-model"
    }
    rest = {name: why for name, why in not_passed(report).items() if name in reachable}
    assert {name: why[0] for name, why in rest.items()} == {f"{RESTART}/completion": "not-run"}, rest
    assert reachable <= {result.id for result in report.results}
    assert verdict_of(report).exit_code == 0


@pytest.mark.heavy
@pytest.mark.slow
@pytest.mark.parametrize("name", ENGINES)
def test_correct_variations_raise_no_alarm(name):
    with serving(*ENGINES[name].split()) as url:
        report = run(Settings(target=url, strict=True, embedding_model="encoder"))
    assert {name: why for name, why in not_passed(report).items() if why[0] in ("fail", "error")} == {}
    assert sum(result.outcome == "pass" for result in report.results) > len(report.results) * 0.6


def test_every_variation_is_tried():
    assert sorted(" ".join(ENGINES.values()).split()) == sorted(VARIATIONS)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, fault in FAULTS.items() if RESTART not in fault.caught_by])
def test_planted_fault_is_caught(name):
    fault = FAULTS[name]
    assert fault.source and fault.caught_by
    for pattern in fault.caught_by:
        assert not first_failure(fault, pattern).fault, "it was taken for a crash or a hang"


def test_every_check_has_a_planted_fault():
    cases = [case for case in all_cases() if case.check.level != "observed" and case.place.route in HTTP_ROUTES]
    cases = [case for case in cases if suite_of(case.function) != "any-model"]  # test_any_model.py proves those
    named = {"/".join(pattern.split("/")[:2]) for fault in FAULTS.values() for pattern in fault.caught_by}
    assert sorted({check_id(case.function) for case in cases} - named) == []


def test_prerequisites_can_be_run():
    """A misspelt name in `after` would be passed over, and a check with rows cannot be called for another."""
    plain = {check_id(case.function) for case in all_cases() if len(inspect.signature(case.function).parameters) == 1}
    assert sorted({name for case in all_cases() for name in case.check.after} - plain) == []


def test_prerequisites_run_on_the_routes_that_need_them():
    """One that ran only for another's sake could fail under an id that no list of checks has."""
    listed = {(check_id(case.function), case.place.route.value) for case in all_cases()}
    wanted = {(name, case.place.route.value) for case in all_cases() for name in case.check.after}
    assert sorted(wanted - listed) == []


@pytest.mark.slow
@pytest.mark.parametrize(("faults", "outcome"), [([], "pass"), (["same-samples-after-restart"], "fail")])
def test_restart_check_on_a_launched_engine(tmp_path, faults, outcome):
    command = [sys.executable, "-m", "reference", "--port", "{port}", *faults]
    env = f'{{ PYTHONPATH = {json.dumps(str(Path(__file__).parents[1]))}, UNUSED = "{{model}}" }}'
    (tmp_path / "sayback.toml").write_text(f"[targets.own]\ncommand = {json.dumps(command)}\nenv = {env}\n")
    report = run(Settings(target="own", config=str(tmp_path / "sayback.toml")), only=[f"{RESTART}/completion"])
    assert [result.outcome for result in report.results] == [outcome]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "suites"),
    [
        ("stop-ignored-in-chat-streams", ["stop", "tools"]),
        ("each-token-decoded-alone", ["utf8", "stop", "logprobs"]),
        ("chat-stream-leaks-stop-prefix", ["stop"]),
        ("tool-calls-unparsed", ["tools"]),
        ("tool-choice-ignored", ["tools"]),
        ("include-usage-ignored", ["usage", "tools"]),
        ("go-last-token-race", ["usage", "stop", "reasoning"]),
        ("embed-batch-500", ["embeddings"]),
    ],
)
def test_fault_in_a_basic_feature_is_one_finding(name, suites):
    cases = [case for suite in suites for case in cases_under(suite, [Route.CHAT_STREAM, Route.EMBEDDINGS])]
    with serving(name) as url, judging(Settings(target=url)) as judge:
        failed = {result.check for result in map(judge, cases) if result.outcome == "fail"}
    assert failed == set(FAULTS[name].caught_by)


@pytest.mark.slow
def test_command_reports_a_planted_fault():
    with serving("stop-list-order") as url:
        done = sayback("run", url, "-k", "earliest")
    assert done.returncode == 1
    assert "stop/earliest_stop_string_wins" in done.stdout
    assert "x1A2" in done.stdout
