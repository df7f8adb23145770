"""The two adapters for `exec:` that come with sayback, each on a real engine."""

import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import engines
from command import sayback
from programs import command, listening, nobody_listening, run

pytestmark = [pytest.mark.engine, pytest.mark.heavy]

BARE = f"exec:{shlex.quote(sys.executable)} {{adapters}}/bare_http.py"
VERSION = "3.22.3"
# Each was confirmed in the binding's own source or by calling it directly.
NODE_FAULTS = {
    "embeddings/empty_input_is_refused_or_embedded",
    "state/oversized_prompt_is_refused_or_answered",
    "stop/held_prefix_is_released_at_the_budget",
    "stop/held_prefix_is_released_at_the_end_token",
    "stop/stop_string_among_split_characters",
    "stop/stop_string_meets_a_partial_character",
    "stream/error_before_a_stream_reaches_the_client",
    "stream/inner_white_space_is_kept",
    "structured/each_rule_of_a_schema_is_enforced",
    "utf8/character_completed_by_the_last_allowed_token",
    "utf8/character_cut_by_the_budget",
    "utf8/character_cut_by_the_end_token",
    "utf8/characters_a_byte_at_a_time",
    "utf8/long_text_of_wide_characters",
    "utf8/real_replacement_character",
}


def suites_with(done, outcome):
    return {result["suite"] for result in done.results.values() if result["outcome"] == outcome}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place = tmp_path_factory.mktemp("fixtures")
    assert sayback("fixtures", place).returncode == 0
    return place


def started(*fault):
    engines.binding()
    return f"{BARE} 'http://127.0.0.1:{{port}}/generate' -- {command('bare_server', '{model}', '{port}', *fault)}"


@contextmanager
def running(model):
    with listening(command("bare_server", model, "{port}")) as place:
        yield f"http://{place}"


def test_node_llama_cpp_shows_its_own_faults_and_no_others(folder):
    done = run(folder, engines.node_llama_cpp(VERSION))
    assert (done.returncode, suites_with(done, "error")) == (1, set())
    assert VERSION in done.words
    assert {result["check"] for result in done.failed.values()} == NODE_FAULTS
    assert suites_with(done, "pass") >= {"stop", "stream", "utf8", "embeddings", "sampling", "structured", "tokenize"}
    repro = done.failed["stop/held_prefix_is_released_at_the_budget/completion"]["repro"]
    assert '"text":"one",' in subprocess.run(["sh", "-c", repro], cwd=folder, capture_output=True, text=True).stdout


def test_a_missing_node_package_says_how_to_install_it(tmp_path):
    engines.node_llama_cpp(VERSION)
    done = run(tmp_path, "exec:node {adapters}/node_llama_cpp.mjs", "--suite", "control")
    assert done.returncode == 3
    assert "npm install node-llama-cpp" in done.words


def test_a_bare_server_gets_verdicts_on_what_it_offers(tmp_path):
    done = run(tmp_path, started())
    assert (done.returncode, done.failed) == (0, {})
    assert suites_with(done, "pass") >= {"control", "stop", "stream", "utf8", "prompt"}
    outcomes = {name.removesuffix("/completion-stream"): result["outcome"] for name, result in done.results.items()}
    assert outcomes["stop/last_id_declared_as_eos_ends_the_reply/last-im-end"] == "pass"
    for lacking in ("usage/counts_are_reported", "usage/limit_of_one", "stop/held_prefix_is_released_at_the_end_token"):
        assert outcomes[lacking] == "unsupported"


@pytest.mark.parametrize(
    ("fault", "check", "kind"),
    [
        ("decodes-each-token", "tokens_that_straddle_characters", ""),
        ("eos-only", "well_known_end_token_ends_the_reply", ""),
        ("aborts", "never-valid", "crash"),
    ],
)
def test_faults_of_a_bare_server_are_found(tmp_path, fault, check, kind):
    done = run(tmp_path, started(fault), "-k", f"{check} or whole_characters")
    assert {result["fault"] for result in done.failed.values()} == {kind}
    assert done.results["utf8/whole_characters/completion-stream"]["outcome"] == "pass"


def test_a_running_bare_server_is_judged_with_the_model_that_it_holds(folder):
    with running(folder / "echo.gguf") as url:
        done = run(folder, f"{BARE} {url}/generate", "--suite", "control")
        wrong_path = run(folder, f"{BARE} {url}/nowhere", "--suite", "control")
    assert done.returncode == 0
    assert done.results["control/script_comes_back/completion-stream"]["outcome"] == "pass"
    assert done.results["control/script_comes_back/echo-spm/completion-stream"]["outcome"] == "not-run"
    assert (wrong_path.returncode, wrong_path.failed) == (3, {})
    assert "HTTP 404" in wrong_path.words


def test_a_bare_server_with_another_model_gets_no_verdict(folder):
    with running(folder / "last-im-end.gguf") as url:
        done = run(folder, f"{BARE} {url}/generate", "--suite", "control")
    assert (done.returncode, done.failed) == (3, {})
    assert "another model" in done.words


def test_an_absent_bare_server_gets_no_verdict(tmp_path):
    with nobody_listening() as place:
        done = run(tmp_path, f"{BARE} http://{place}/generate", "--suite", "control")
    assert done.returncode == 3
    assert "no server at" in done.words


def test_the_manuals_adapter_passes_its_controls(tmp_path):
    engines.binding()
    page = (Path(__file__).parents[2] / "docs" / "adapters.md").read_text()
    (tmp_path / "adapter.py").write_text(re.search(r"(?s)```python\n(# adapter.py.*?)```", page)[1])
    done = run(tmp_path, f"exec:{shlex.quote(sys.executable)} adapter.py", "--suite", "control")
    assert done.returncode == 0
    assert done.results["control/script_comes_back/completion-stream"]["outcome"] == "pass"
