"""One real engine of each kind that sayback starts or is pointed at, with faults that are known to be in it."""

import re
import shlex
import sys

import pytest

import engines
from command import sayback
from judging import cases_under, judging
from sayback import Settings
from sayback.targets import launch
from sayback.targets.process import Process

pytestmark = pytest.mark.engine

SOUND = {
    "control/prompt_ends_as_written/chat": "pass",
    "stop/end_token_mid_reply/completion-stream": "pass",
    "stop/earliest_stop_string_wins/one-token/chat": "fail",
    "usage/max_completion_tokens_is_a_limit/chat": "fail",
    "stop/last_id_declared_as_eos_ends_the_reply/last-im-end/chat": "pass",
    "embeddings/golden_vector/cjk-short/embeddings": "pass",
}
OLLAMA = {
    **SOUND,
    "tools/call_is_parsed/chat": "pass",
    "stream/a_repeated_token_does_not_end_the_reply/chat": "fail",
    "embeddings/text_is_normalised/upper-case/encoder-nomic/embeddings": "fail",
}
PENALTY = "sampling/penalty_lowers_what_was_said/presence/chat"


def outcomes(target, ids):
    with judging(Settings(target=target, timeout=120.0)) as judge:
        return {name: judge(*cases_under(name)).outcome for name in ids}


@pytest.mark.parametrize(("variable", "penalty"), [("", "pass"), ("OLLAMA_NEW_ENGINE=1", "fail")], ids=["llama", "go"])
def test_ollama_with_each_runner(variable, penalty):
    expected = {**OLLAMA, PENALTY: penalty}
    assert outcomes(f"{engines.ollama('0.24.0')} {variable}", expected) == expected


@pytest.mark.parametrize(("version", "outcome"), [("0.7.1", "fail"), ("0.9.6", "pass")])
@pytest.mark.heavy
def test_old_ollama_fails_on_oversized_input_until_it_cuts_it(version, outcome):
    expected = {"embeddings/oversized_input_is_refused_or_cut": outcome}
    assert outcomes(engines.ollama(version), expected) == expected


@pytest.mark.heavy
def test_llama_cpp_pythons_server():
    engines.binding()
    expected = {
        **SOUND,
        "utf8/tokens_that_straddle_characters/chat": "pass",
        "utf8/tokens_that_straddle_characters/chat-stream": "fail",
        "usage/counts_are_reported/chat-stream": "fail",
    }
    assert outcomes(f"llama-cpp-python-server:{sys.executable}", expected) == expected


def test_a_running_ollama_set_up_as_fixtures_says(tmp_path):
    program = engines.ollama("0.24.0").partition(":")[2]
    (line,) = re.findall(r"for f in .*", sayback("fixtures", tmp_path / "my models").stdout)
    env = {"HOME": str(tmp_path), "OLLAMA_MODELS": str(tmp_path / "models"), "OLLAMA_NO_CLOUD": "1"}

    def at(port):
        return {**env, "OLLAMA_HOST": f"127.0.0.1:{port}"}

    server, port = launch.launch(
        lambda port: Process([program, "serve"], at(port)), lambda port: launch.answers(port, "/"), 120
    )
    try:
        creating = Process(["sh", "-ec", line.replace("do ollama", f"do {shlex.quote(program)}")], at(port))
        assert creating.ending(wait=300) == "exited with status 0", creating.log()
        assert outcomes(f"http://127.0.0.1:{port}", OLLAMA) == OLLAMA
    finally:
        server.stop()


def test_a_running_llama_server_with_only_the_echo_model(tmp_path):
    program = engines.llama_server(9222).partition(":")[2]
    line = re.search(r"llama-server (-m .*echo.*) --port 8080", sayback("fixtures", tmp_path).stdout)[1]
    server, port = launch.launch(
        lambda port: Process([program, *shlex.split(line), "--port", str(port)]),
        lambda port: launch.answers(port, "/health"),
        120,
    )
    expected = {
        "stop/end_token_mid_reply/chat": "pass",
        "stop/ignore_eos_runs_to_the_budget/chat": "pass",
        "stop/held_prefix_is_released_at_the_budget/chat-stream": "fail",
        "stop/last_id_declared_as_eos_ends_the_reply/last-im-end/chat": "not-run",
        "embeddings/golden_vector/cjk-short/embeddings": "not-run",
    }
    try:
        assert outcomes(f"http://127.0.0.1:{port}", expected) == expected
    finally:
        server.stop()
