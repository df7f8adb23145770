"""The suites over a real gRPC socket, against a small backend on llama-cpp-python."""

import sys
from contextlib import contextmanager

import pytest

import engines
from command import sayback
from programs import command, listening, nobody_listening, run

pytestmark = [pytest.mark.engine, pytest.mark.heavy]

STREAMS, ALL = ("chat-stream", "completion-stream"), ("chat", "chat-stream", "completion", "completion-stream")
# What was seen on the real backend, and the results that must show it.
RECORDED_FAULTS = {
    "utf8/character_cut_by_the_budget/shares-a-token": STREAMS,
    "utf8/character_cut_by_the_budget/straddles": STREAMS,
    "stop/held_prefix_is_released_at_the_budget": STREAMS,
    "utf8/valid_text_survives_invalid_bytes/never-valid": ALL,
    "logprobs/split_character_survives_logprobs": ALL,
    "stream/error_text_is_not_sent_as_output": STREAMS,
    "usage/counts_are_reported": ("completion-stream",),
    "embeddings/token_ids_as_input/one-list": ("embeddings",),
}
CONTROL = ("-k", "(script_comes_back or vector_comes_back) and not (qwen2 or nomic or cls or last)")


def backend(*flags):
    engines.binding()
    return command("backend", *flags)


@contextmanager
def running(env=None):
    with listening(backend("--addr", "127.0.0.1:{port}"), env) as place:
        yield f"grpc://{place}"


def outcomes(done):
    return {name: result["outcome"] for name, result in done.results.items()}


def test_a_sound_backend_with_every_trap_raises_no_alarm(tmp_path):
    done = run(tmp_path, f"localai-backend:{backend()}", "--strict")
    assert (done.failed, done.returncode) == ({}, 0)
    assert set(outcomes(done).values()) == {"pass", "unsupported"}
    judged = {result["suite"] for result in done.results.values() if result["outcome"] == "pass"}
    assert judged >= {"stop", "stream", "usage", "utf8", "embeddings", "sampling", "logprobs", "state", "tokenize"}


def test_each_fault_of_the_real_backend_is_caught(tmp_path):
    selection = " or ".join(name.split("/")[-1] for name in RECORDED_FAULTS)
    done = run(tmp_path, f"localai-backend:{backend('--as-recorded')}", "-k", selection)
    assert set(done.failed) == {f"{name}/{route}" for name, routes in RECORDED_FAULTS.items() for route in routes}


def test_a_running_backend_is_loaded_once_and_judged_the_same_again(tmp_path):
    with running() as url:
        first, second = run(tmp_path, url, *CONTROL), run(tmp_path, url, *CONTROL)
    assert (first.returncode, outcomes(first)) == (0, outcomes(second))
    assert outcomes(first)["control/script_comes_back/chat-stream"] == "pass"
    assert outcomes(first)["control/script_comes_back/echo-spm/chat"] == "not-run"
    assert "--embedding-url" in first.results["control/vector_comes_back/embeddings"]["message"]


def test_a_second_backend_serves_the_embeddings(tmp_path):
    with running() as url, running() as second:
        both = run(tmp_path, url, "--embedding-url", second, *CONTROL)
        alone = run(tmp_path, second, *CONTROL)
    for done, generation in ((both, "pass"), (alone, "not-run")):
        assert outcomes(done)["control/vector_comes_back/embeddings"] == "pass"
        assert outcomes(done)["control/script_comes_back/chat"] == generation


def test_the_file_is_named_as_the_backend_sees_it_and_another_model_is_kept(tmp_path):
    assert sayback("fixtures", tmp_path).returncode == 0
    with running() as url:
        unreadable = run(tmp_path, url, "--model", "/nowhere/echo.gguf", *CONTROL)
        other = run(tmp_path, url, "--model", tmp_path / "last-word.gguf", *CONTROL)
        kept = run(tmp_path, url, *CONTROL)
    assert [(done.returncode, done.failed) for done in (unreadable, other, kept)] == [(3, {})] * 3
    assert "cannot load /nowhere/echo.gguf" in unreadable.words
    assert "another model" in other.words
    assert "another model" in kept.words


def test_the_token_is_sent_and_never_shown(tmp_path):
    token = {"LOCALAI_GRPC_AUTH_TOKEN": "s3cret-token"}
    with running(token) as url:
        wrong = run(tmp_path, url, *CONTROL, env={"SAYBACK_API_KEY": "wr0ng-token"})
        right = run(tmp_path, url, *CONTROL, env={"SAYBACK_API_KEY": "s3cret-token"})
    assert (wrong.returncode, right.returncode) == (3, 0)
    assert "UNAUTHENTICATED" in wrong.words
    faulty = run(tmp_path, f"localai-backend:{backend('--as-recorded')}", "-k", "error_text_is_not", env=token)
    assert faulty.returncode == 1
    assert "wr0ng" not in wrong.output
    assert "s3cret" not in faulty.output + (tmp_path / "report.json").read_text()


def test_a_crash_is_a_finding_and_the_backend_is_started_again(tmp_path):
    done = run(tmp_path, f"localai-backend:{backend('--abort-on', 'zzz')}", "-k", "test_end_token and not last")
    assert {(result["check"], result["fault"]) for result in done.failed.values()} == {
        ("stop/end_token_still_ends_with_stop_strings", "crash")
    }
    assert len(done.failed) == len(ALL)
    assert set(outcomes(done).values()) == {"pass", "fail"}


def test_a_folder_is_searched_and_flags_reach_load_model(tmp_path):
    (tmp_path / "run.sh").write_text(f'#!/bin/sh\nexec {backend("--as-recorded")} "$@"\n')
    (tmp_path / "run.sh").chmod(0o755)
    flags = ("--engine-args", "NBatch=32 MMap=false parallel:2")
    done = run(tmp_path, f"localai-backend:{tmp_path}", *flags, "-k", "error_text_is_not or golden_vector")
    assert '"NBatch": 32' in (line := done.failed["stream/error_text_is_not_sent_as_output/chat-stream"]["launch"])
    assert ('"Options": ["parallel:2"]' in line, "MMap" in line) == (True, False)
    assert "too large to process" in done.failed["embeddings/golden_vector/full-context/embeddings"]["observed"]


@pytest.mark.parametrize(
    ("target", "code", "words"),
    [
        ("grpc://127.0.0.1", 2, "grpc://HOST:PORT"),
        ("grpc://user:passw0rd@127.0.0.1:1", 2, "SAYBACK_API_KEY"),
        ("localai-backend:", 2, "needs a path"),
        ("localai-backend:/nowhere/grpc-server", 3, "does not exist"),
        (f"localai-backend:{sys.executable} -c pass", 3, "exited with status 0 before it was ready"),
        (f"localai-backend:{sys.executable} NBatch=0", 2, "crashes the backend"),
        (f"localai-backend:{sys.executable} NBatsh=8", 2, "Did you mean 'NBatch'?"),
        (f"localai-backend:{sys.executable} Threads=many", 2, "not a value for Threads"),
        (f"localai-backend:{sys.executable} --addr 127.0.0.1:1", 2, "sets --addr itself"),
    ],
)
def test_bad_targets(tmp_path, target, code, words):
    done = run(tmp_path, target, *CONTROL)
    assert done.returncode == code
    assert words in done.words
    assert "passw0rd" not in done.output


def test_an_absent_backend_is_unreachable(tmp_path):
    with nobody_listening() as place:
        done = run(tmp_path, f"grpc://{place}", *CONTROL)
    assert done.returncode == 3
    assert "nothing answers gRPC" in done.words


def test_a_missing_extra_says_what_to_install(tmp_path):
    (tmp_path / "grpc.py").write_text("raise ModuleNotFoundError(\"No module named 'grpc'\")")
    done = run(tmp_path, f"localai-backend:{sys.executable}", env={"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 2
    assert "pip install grpcio protobuf" in done.words
