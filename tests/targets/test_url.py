"""Reaching a running server, and what is said when that goes wrong."""

from dataclasses import replace

import pytest

import engines
from command import sayback
from judging import judged
from reference import Change, api, serving
from reference.job import Refusal
from reference.trained import trained
from sayback import Settings, run
from sayback.models.store import standard
from sayback.policy.verdict import verdict_of
from sayback.protocols.address import address_of
from sayback.system import WINDOWS
from sayback.targets import launch

CONTROLS = ["control/script_comes_back/chat", "control/vector_comes_back/embeddings"]


def controls(target, **settings):
    return run(Settings(target=target, **settings), only=CONTROLS)


def assert_no_verdict(report, kind, *words):
    assert (verdict_of(report).exit_code, report.obstacle.kind) == (3, kind)
    assert [word for word in words if word not in f"{report.obstacle.message} {report.obstacle.hint}"] == []


def assert_passes(report):
    assert [result.outcome for result in report.results] == ["pass", "pass"], report.obstacle


def guarded(correct, job):
    if (job.headers["Authorization"], job.headers["X-Team"]) != ("Bearer sk-right", "a: b"):
        return api.refuse(job, Refusal("no entry", 401))
    return correct(job)


def under(**names):
    """Serve the standard fixtures under these other names."""

    def respond(correct, job):
        job.engine.models = {name: standard(fixture) for name, fixture in names.items()}
        return correct(job)

    return Change(api.respond, respond)


@pytest.mark.parametrize(
    ("url", "base"),
    [
        ("http://h:1", "http://h:1/v1"),
        ("http://h:1/", "http://h:1/v1"),
        ("http://h:1/v1/", "http://h:1/v1"),
        ("http://h:1/v1/chat/completions", "http://h:1/v1"),
        ("https://h/engines/llama", "https://h/engines/llama/v1"),
        ("https://h/v1beta/openai", "https://h/v1beta/openai"),
        ("https://h/api/chat/completions", "https://h/api"),
        ("HTTP://[::1]:8080", "http://[::1]:8080/v1"),
    ],
)
def test_a_url_with_or_without_v1(url, base):
    assert address_of(url, Settings()).base == base


@pytest.mark.slow
def test_an_unreachable_server():
    with launch.claimed_port() as port:
        done = sayback("run", f"http://127.0.0.1:{port}", "--suite", "control")
    assert done.returncode == 3
    assert done.output.count("cannot reach") == 1
    assert "Check that the server runs" in done.stdout


def test_a_key_and_headers(monkeypatch):
    monkeypatch.delenv("SAYBACK_API_KEY", raising=False)
    with serving(Change(api.respond, guarded)) as url:
        assert_no_verdict(controls(url), "unusable", "it wants an API key", "SAYBACK_API_KEY")
        monkeypatch.setenv("OTHER", "sk-wrong")
        assert_no_verdict(controls(url, api_key_env="OTHER"), "unusable", "credentials are refused", "OTHER")
        monkeypatch.setenv("SAYBACK_API_KEY", "sk-right\n")
        assert_passes(controls(f"{url}/v1", headers=("X-Team: a: b",)))


def test_a_second_server_for_embeddings():
    with serving(under(chat="echo")) as first, serving(under(vectors="encoder")) as second:
        assert_passes(controls(first, embedding_url=second))
        assert [result.outcome for result in controls(first).results] == ["pass", "not-run"]
        assert_no_verdict(controls(first, embedding_url=first), "unusable", "Serve encoder.gguf")


def test_models_under_other_names():
    with serving(under(chat="echo", vectors="encoder")) as url:
        assert_passes(controls(url, model="chat", embedding_model="vectors"))
        assert_no_verdict(controls(url), "other-model", "It lists 'chat', 'vectors'", "--model", "--any-model")
        assert_no_verdict(controls(url, model="caht"), "unusable", "there is no model 'caht'")


def test_another_model_is_told_by_a_short_prompt():
    sizes = []

    def respond(correct, job):
        sizes.append(len(job.body))
        return correct(job)

    with trained(Change(api.respond, respond), models=["echo"]) as url:
        assert_no_verdict(controls(url), "other-model", "another model than echo.gguf", "--any-model")
    assert max(sizes) < 300


@pytest.mark.parametrize("name", ["echo", "encoder"])
def test_a_stale_model(name):
    specs = {each: standard(each) for each in ("echo", "encoder")}
    specs[name] = replace(specs[name], context=specs[name].context - 8)
    with serving(models=specs.values()) as url:
        assert_no_verdict(controls(url), "other-model", f"{name}.gguf is stale", "sayback fixtures")


@pytest.mark.parametrize("kind", ["llama-server", "ollama", "llama-cpp-python-server"])
def test_a_missing_program(tmp_path, kind):
    (tmp_path / "text").write_text("not a program")
    causes = {"absent": "does not exist", "": "holds no"} | ({} if WINDOWS else {"text": "is not executable"})
    for path, cause in causes.items():
        assert_no_verdict(controls(f"{kind}:{tmp_path / path}"), "would-not-start", cause)


@pytest.mark.engine
def test_a_flag_that_the_engine_does_not_know():
    report = controls(engines.llama_server(9222), engine_args="--no-such-flag")
    assert_no_verdict(report, "refused-flag", "refuses --no-such-flag")


@pytest.mark.engine
@pytest.mark.parametrize(("kind", "outcome"), [("q4_0", "fail"), ("q8_0", "pass")])
def test_a_lossy_kv_cache_is_named(kind, outcome):
    settings = Settings(target=engines.llama_server(9222), engine_args=f"-fa on -ctk {kind} -ctv {kind}")
    results = list(judged(settings, "control/script_comes_back/c*"))
    assert [result.outcome for result in results] == [outcome] * 4
    assert all(("lossy KV cache, such as q4_0" in result.message) == (outcome == "fail") for result in results)


def test_requests_that_have_killed_servers_come_last():
    order = []
    hazards = "client_leaves or bad-grammar or oversized_input_status or every_spelling or pattern-class"
    keyword = f"{hazards} or whole_characters or vector_comes_back"
    with serving() as url:
        run(Settings(target=url), keyword=keyword, progress=lambda finished, total, result: order.append(result.check))
    checks = list(dict.fromkeys(order))
    assert checks[:2] == ["utf8/whole_characters", "control/vector_comes_back"]
    assert len(checks) == 7
