"""`sayback fuzz`, on the reference engine and on real ones."""

import json
import re

import pytest

import engines
from command import sayback
from reference import Change, serving, text
from reference.job import Part
from sayback import STREAMED
from small_models import write_folder

pytestmark = [pytest.mark.slow, pytest.mark.heavy]


def first_listed_stop(correct, job, said):
    return next((said.find(stop) for stop in job.options.stops if stop in said), None)


def each_token_alone(correct, job, choice, tokens):
    for data, logprobs in tokens:
        yield Part(data.decode(errors="ignore"), logprobs=logprobs)


LIST_ORDER = Change(text.find_stop, first_listed_stop)
HELD_TEXT_LOST = Change(text.release, lambda correct, job, choice, held: "", STREAMED)
SPLIT_TEXT_LOST = Change(text.decode, each_token_alone)


def fuzz(folder, *arguments, cases=500, seed=1, env=None):
    done = sayback("fuzz", *arguments, "--cases", cases, "--seed", seed, "--json", "fuzz.json", cwd=folder, env=env)
    done.results = json.loads((folder / "fuzz.json").read_text())["results"]
    done.failed = [result for result in done.results if result["outcome"] == "fail"]
    done.causes = {result["check"].removeprefix("fuzz/") for result in done.failed}
    return done


def longest_script(results):
    return max(len(result["evidence"][-1]["script"]) - 1 for result in results)  # without the end token


@pytest.fixture(scope="module")
def faulty():
    with serving(HELD_TEXT_LOST, SPLIT_TEXT_LOST) as url:
        yield url


@pytest.fixture(scope="module")
def found(faulty, tmp_path_factory):
    return fuzz(tmp_path_factory.mktemp("fuzz"), faulty)


def test_correct_engine_raises_no_alarm_and_nothing_is_left_behind(tmp_path):
    with serving() as url:
        done = fuzz(tmp_path, url, "--api", "all", cases=1000)
    assert done.returncode == 0, done.output
    assert "# 1000 trials" in done.stdout
    assert {result["outcome"] for result in done.results if result["suite"] == "fuzz"} == {"pass"}
    assert [path.name for path in tmp_path.iterdir()] == ["fuzz.json"]


def test_it_goes_on_past_the_first_fault_and_shrinks_each(found):
    assert found.returncode == 1
    assert found.causes == {"text_lost_with_held_prefix", "text_lost_with_split_character"}
    held = [result for result in found.failed if result["check"] == "fuzz/text_lost_with_held_prefix"]
    assert {result["route"] for result in held} == {"completion-stream", "chat-stream"}
    assert longest_script(held) == 1
    assert longest_script(found.failed) <= 6


def test_one_fault_is_one_finding(tmp_path):
    with serving(LIST_ORDER) as url:
        assert fuzz(tmp_path, url).causes == {"text_leaked_with_several_stops"}


def test_a_seed_replays_the_search(faulty, found, tmp_path):
    again = fuzz(tmp_path, faulty, env={"PYTHONHASHSEED": "1"})
    assert [(r["id"], r["repro"]) for r in again.results] == [(r["id"], r["repro"]) for r in found.results]


def test_printed_checks_fail_on_the_faulty_engine_and_pass_on_a_correct_one(faulty, found, tmp_path):
    (tmp_path / "test_pasted.py").write_text(found.stdout[found.stdout.index("# The findings as checks") :])
    arguments = ["--checks", "test_pasted.py", "--suite", "pasted"]
    done = sayback("run", faulty, *arguments, cwd=tmp_path)
    assert set(re.findall(r"MUST pasted/(\w+)", done.stdout)) == found.causes
    with serving() as url:
        assert sayback("run", url, *arguments, cwd=tmp_path).returncode == 0


def test_known_findings_are_skipped_under_another_seed_and_new_ones_are_not(tmp_path):
    with serving(HELD_TEXT_LOST) as url:
        fuzz(tmp_path, url, cases=200)
        sayback("known", "fuzz.json", "--known", "known.toml", cwd=tmp_path)
        done = fuzz(tmp_path, url, "--known", "known.toml", cases=200, seed=2)
    assert done.returncode == 0, done.output
    assert {r["check"] for r in done.results if r["outcome"] == "known"} == {"fuzz/text_lost_with_held_prefix"}
    with serving(HELD_TEXT_LOST, LIST_ORDER) as url:
        assert fuzz(tmp_path, url, "--known", "known.toml").causes == {"text_leaked_with_several_stops"}


def test_finding_is_known_if_the_check_that_reports_it_is(tmp_path):
    (tmp_path / "known.toml").write_text(
        '[[failure]]\nid = "stop/earliest_stop_string_wins"\nreason = "It goes by the order of the list."\n'
    )
    with serving(LIST_ORDER) as url:
        done = fuzz(tmp_path, url, "--known", "known.toml")
    assert done.returncode == 0, done.output
    assert {r["check"] for r in done.results if r["outcome"] == "known"} == {"stop/earliest_stop_string_wins"}


def test_options_are_shrunk_on_any_api(tmp_path):
    with serving("call-after-reasoning-ends-in-stop") as url:
        done = fuzz(tmp_path, url, "--api", "messages", cases=300)
        (tmp_path / "test_pasted.py").write_text(done.stdout[done.stdout.index("# The findings as checks") :])
        pasted = sayback("run", url, "--checks", "test_pasted.py", "--suite", "pasted", cwd=tmp_path)
    name = "fuzz/wrong_finish_reason_with_call_and_reasoning/messages"
    assert {result["id"] for result in done.failed} == {f"{name}/chat", f"{name}/chat-stream"}
    assert (pasted.returncode, "MUST pasted/wrong_finish_reason" in pasted.stdout) == (1, True)


def test_two_targets_show_only_where_they_differ(tmp_path):
    with serving(LIST_ORDER) as old, serving(LIST_ORDER, HELD_TEXT_LOST) as new:
        assert fuzz(tmp_path, old, old, cases=200).returncode == 0
        done = fuzz(tmp_path, old, new, cases=300)
    assert done.causes == {"text_lost_with_held_prefix"}
    assert {result["message"].split("; ")[0] for result in done.failed} == {f"{new} departs"}


def test_an_output_never_replaces_the_known_failures(faulty, tmp_path):
    (tmp_path / "known.toml").write_text("# mine\n")
    done = sayback("fuzz", faulty, "--cases", 5, "--known", "known.toml", "--json", "known.toml", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "known.toml").read_text()) == (2, "# mine\n")


def test_no_server_is_no_verdict(tmp_path):
    with serving() as url:
        pass
    done = fuzz(tmp_path, url)
    assert (done.returncode, "cannot reach" in done.stdout) == (3, True)


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf"])
def test_seconds_must_be_a_real_time(seconds):
    done = sayback("fuzz", "--seconds", seconds)
    assert (done.returncode, "--seconds" in done.stderr) == (2, True)


@pytest.mark.engine
@pytest.mark.parametrize(
    ("target", "causes"),
    [
        (lambda: engines.llama_server(9222), {"error_with_invalid_bytes", "text_lost_with_budget_and_held_prefix"}),
        (engines.binding, {"text_leaked_with_several_stops", "text_lost_with_split_character"}),
        (lambda: engines.ollama("0.24.0"), {"text_leaked_with_several_stops", "text_lost_with_invalid_bytes"}),
    ],
    ids=["llama.cpp", "binding", "ollama"],
)
def test_it_rediscovers_the_faults_of_real_engines(tmp_path, target, causes):
    done = fuzz(tmp_path, target(), cases=1500)
    assert causes <= done.causes
    # A call and an answer under a schema have markup, which cannot shrink.
    assert longest_script(each for each in done.failed if not re.search("call|schema", each["check"])) <= 6


@pytest.mark.engine
def test_twin_is_fuzzed_and_known_failures_are_skipped(tmp_path):
    model = write_folder(tmp_path / "mine")
    done = fuzz(tmp_path, engines.llama_server(9222), "--for", model, cases=200)
    assert {result["model"] for result in done.results} == {"twin-mine"}
    assert "wrong_count_with_n" in done.causes
    done = fuzz(tmp_path, engines.llama_server(9222), "--for", model, "--known", "llama.cpp@9222", cases=200)
    assert "wrong_count_with_n" not in done.causes
