"""`sayback bundle`. Its script has to show the fault on a real engine, with no sayback."""

import ast
import json
import os
import shlex
import socket
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

import engines
from command import invoked, sayback
from programs import nobody_listening
from reference import serving
from saved import FORMAT_1, HELD, report, result, saved
from sayback import Settings
from sayback.bundle.scripts import scripts_of
from sayback.bundle.signs import Fault
from sayback.models.store import build, load_spec, standard
from sayback.paths import ADAPTERS
from sayback.policy.gate import compare
from sayback.results.loading import load_report
from sayback.results.measurements import Measurement
from sayback.results.setup import Device
from sayback.targets.launch import local_address
from small_models import TEMPLATE, write_folder

CURRENT = replace(load_report(FORMAT_1), fixtures={"echo": standard("echo").fingerprint})


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def reproduce(folder, **variables):
    env = {"PATH": os.defpath, "HOME": str(folder.parent), "PORT": str(free_port()), **variables}
    return subprocess.run([folder / "reproduce.sh"], env=env, cwd="/", capture_output=True, text=True, timeout=300)


def bundled(folder, target, result_id):
    """Moved after it is written, as it would be by whoever receives it."""
    assert sayback("run", target, "-k", result_id, "-n", "0", "--json", folder / "r.json").returncode == 1
    assert sayback("bundle", folder / "r.json", result_id, "-o", folder / "made").returncode == 0
    return (folder / "made").rename(folder / "some where's else")


def sent(folder):
    return json.loads((folder / "request.txt").read_text().partition("\n")[2])


def streamed(output):
    chunks = [json.loads(line[6:]) for line in output.splitlines() if line.startswith("data: {")]
    return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)


@pytest.mark.heavy
@pytest.mark.engine
def test_the_script_shows_a_fault_of_llama_server_and_not_on_a_good_build(tmp_path):
    folder, port = bundled(tmp_path, engines.llama_server(9222), f"{HELD}/chat-stream"), free_port()
    bad = reproduce(folder, PORT=str(port))
    assert (bad.returncode, streamed(bad.stdout)) == (1, "one")
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)) != 0
    good = reproduce(folder, ENGINE=engines.llama_server(6191).partition(":")[2])
    assert (good.returncode, streamed(good.stdout)) == (0, "one ST")
    for engine, shown in (([], (1, "one")), ([engines.llama_server(6191).partition(":")[2]], (0, "one ST"))):
        done = subprocess.run([sys.executable, "-S", folder / "reproduce.py", *engine], capture_output=True, text=True)
        assert (done.returncode, streamed(done.stdout)) == shown, done.stderr


def test_steps_without_a_shell_hold_the_bytes_that_were_sent():
    bodies = [b'{"a": "it\'s"}', b'{"a": "100% \\ \xff\n"}', None]
    repro = "\n".join(local_address(8080, Settings()).curl("/completions", body) for body in bodies)
    found = replace(result(HELD, "fail"), repro=repro, launch="env A=b /a/llama-server --port 8080")
    steps = json.loads(scripts_of(found, Fault())["steps.json"])
    assert [each["body"] and each["body"].encode("latin-1") for each in steps["requests"]] == bodies
    assert (steps["program"], steps["variables"]) == ("/a/llama-server", {"A": "b"})
    assert "steps.json" not in scripts_of(replace(found, repro=f"{repro} &"), Fault())


@pytest.mark.heavy
@pytest.mark.engine
def test_a_regression_between_releases_is_shrunk_and_fit_to_file(tmp_path):
    selection = ["--suite", "structured", "-k", "json_mode and prose-first and stream"]
    assert (
        sayback("gate", "llama.cpp@7880", "llama.cpp@9222", *selection, "--json=g.json", cwd=tmp_path).returncode == 1
    )
    assert sayback("bundle", "g.json", "-o", "b", cwd=tmp_path).returncode == 0
    folder = tmp_path / "b"
    assert "- fails on: `llama.cpp 9222`\n- works on: `llama.cpp 7880`" in (folder / "ISSUE.md").read_text()
    assert sorted(sent(folder)) == ["messages", "model", "response_format", "temperature"]
    assert reproduce(folder).returncode == 1
    assert reproduce(folder, ENGINE=engines.llama_server(7880).partition(":")[2]).returncode == 0


@pytest.mark.slow
def test_what_the_fault_needs_stays_in_the_request(tmp_path):
    with serving("chat-stream-loses-prefix-at-limit") as bad, serving() as good:
        assert sayback(
            "run", bad, "--suite=stop", "-k", f"{HELD}/chat-stream", "--json=r.json", cwd=tmp_path
        ).returncode
        alone = sayback("bundle", "r.json", "--bad", bad, "-o", "alone", cwd=tmp_path)
        both = sayback("bundle", "r.json", "--bad", bad, "--good", good, "-o", "both", cwd=tmp_path)
    assert ("--good TARGET" in alone.stdout, "not made smaller" in both.stdout) == (True, False)
    assert {"stop", "max_tokens", "stream"} < set(sent(tmp_path / "both"))
    assert streamed((tmp_path / "both" / "good-reply.txt").read_text()) == "one ST"


@pytest.mark.slow
def test_a_program_that_a_report_names_is_not_started(tmp_path):
    (program := tmp_path / "llama-server").write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    program.chmod(0o755)
    path = saved(tmp_path / "r.json", replace(CURRENT, target=replace(CURRENT.target, name=f"llama-server:{program}")))
    done = sayback("bundle", path, HELD, "-o", tmp_path / "b")
    assert (done.returncode, "--bad TARGET" in done.stdout, (tmp_path / "started").exists()) == (0, True, False)


@pytest.mark.engine
def test_the_script_shows_a_fault_of_ollama(tmp_path):
    folder = bundled(tmp_path, engines.ollama("0.24.0"), "stop/earliest_stop_string_wins/one-token/chat")
    done = reproduce(folder)
    assert (done.returncode, json.loads(done.stdout)["choices"][0]["message"]["content"]) == (1, "x1A2")


@pytest.mark.engine
def test_a_twins_finding_of_a_gate_is_bundled_elsewhere_and_its_script_finds_a_port(tmp_path, monkeypatch):
    engine, folder = engines.llama_server(9222), write_folder(tmp_path / "mine")
    monkeypatch.setenv("SAYBACK_CACHE", str(tmp_path / "cache"))
    faulty, selection = (
        f"{engine} --skip-chat-parsing",
        ["--suite=template", "-k", "test_call_comes_back and not stream"],
    )
    assert sayback("gate", engine, faulty, "--for", folder, *selection, "--json", tmp_path / "g.json").returncode == 1

    def bundle(name, *options):
        return invoked(
            "bundle", tmp_path / "g.json", "-o", tmp_path / name, "--bad", faulty, "--good", engine, *options
        )

    moved = folder.rename(folder.with_name("elsewhere"))
    assert "give the twin's model with --for MODEL" in bundle("cached").output
    monkeypatch.setenv("SAYBACK_CACHE", str(tmp_path / "another machine"))
    assert "with --for MODEL" in bundle("refused").stderr
    assert "not the model" in bundle("refused", "--for", write_folder(tmp_path / "x/mine", f"{TEMPLATE}.")).stderr
    moved.rename(folder)
    done = bundle("made")
    assert (done.exit_code, "not made smaller" in done.output) == (0, False), done.output
    assert bundle("given", "--for", write_folder(tmp_path / "y/mine")).exit_code == 0
    with nobody_listening() as place:  # as the closed connections of a run just before hold the port
        assert reproduce(tmp_path / "given", PORT=place.partition(":")[2]).returncode == 1


def test_a_finding_without_a_request_says_so_and_holds_nothing_of_the_users_texts(tmp_path):
    measured = Measurement("odds", odds=({"private": -0.1},))
    own = result(
        "model/odds_on_your_texts_are_as_before/real-mine/completion", "fail", model="real-mine", measured=measured
    )
    old = report(result(own.id, model="real-mine"), name="llama.cpp@1", devices={"real-mine": Device("CUDA")})
    new = report(own, name="llama.cpp@2", devices={"real-mine": Device()})
    path = saved(tmp_path / "gate.json", compare(old, new))
    for suite, words in (("model", "--texts gave are never included"), ("setup", "how the engine was set up")):
        done = invoked("bundle", path, suite, "-o", tmp_path / suite)
        files = {each.name: each.read_text() for each in (tmp_path / suite).iterdir()}
        assert sorted(files) == ["ISSUE.md", "README.md", "result.json"]
        assert all(words in each for each in (done.stdout, files["README.md"], files["ISSUE.md"]))
        assert "private" not in "".join(files.values())


def test_a_failure_that_both_sides_of_a_gate_share_is_bundled_by_name(tmp_path):
    path = saved(tmp_path / "gate.json", compare(CURRENT, CURRENT))
    assert invoked("bundle", path, HELD, "-o", tmp_path / "b").exit_code == 0


@pytest.mark.engine
@pytest.mark.heavy
def test_the_script_shows_a_fault_of_the_binding(tmp_path):
    folder = bundled(tmp_path, engines.binding(), "utf8/tokens_that_straddle_characters/chat-stream")
    done = reproduce(folder)
    chunks = map(ast.literal_eval, done.stdout.splitlines())
    assert done.returncode == 1
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == "az"
    assert "import sayback" not in (folder / "request.sh").read_text()


@pytest.mark.slow
def test_the_script_shows_a_fault_of_a_running_server_and_holds_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("SAYBACK_API_KEY", "very-secret")
    with serving("chat-stream-loses-prefix-at-limit") as url:
        folder = bundled(tmp_path, url, f"{HELD}/chat-stream")
        assert streamed(reproduce(folder).stdout) == "one "
    assert "First serve `echo.gguf`" in (folder / "README.md").read_text()
    assert not any(b"very-secret" in path.read_bytes() for path in folder.iterdir())


@pytest.mark.slow
def test_the_archive_holds_the_evidence(tmp_path):
    assert sayback("bundle", saved(tmp_path / "r.json", CURRENT), HELD, cwd=tmp_path).returncode == 0
    with zipfile.ZipFile(tmp_path / f"{HELD.replace('/', '-')}.zip") as archive:
        files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    failed = next(each for each in CURRENT.results if each.id == f"{HELD}/chat-stream")
    assert files["echo.gguf"] == build(standard("echo"), tmp_path / "echo.gguf").path.read_bytes()
    assert files["request.txt"].decode() == failed.evidence[0].request
    assert files["reply.txt"].decode() == failed.evidence[0].body
    assert files["server.log"].decode() == failed.log + "\n"
    assert b'"$ENGINE" -m echo.gguf -c 4096' in files["serve.sh"]
    assert b'- observed: `{"text": "one", "finish_reason": "length"}`' in files["README.md"]


@pytest.mark.slow
def test_a_gates_one_regression_needs_no_id(tmp_path):
    old = replace(CURRENT, results=[replace(r, outcome="pass") if r.check == HELD else r for r in CURRENT.results])
    done = sayback("bundle", saved(tmp_path / "gate.json", compare(old, CURRENT)), "-o", tmp_path / "b")
    assert f"{HELD}/chat-stream" in done.stdout
    assert (tmp_path / "b" / "echo.gguf").exists()


@pytest.mark.slow
def test_the_script_stops_at_a_taken_port_and_at_an_engine_that_does_not_start(tmp_path):
    sayback("bundle", saved(tmp_path / "r.json", CURRENT), HELD, "-o", tmp_path / "b")
    with serving() as url:
        taken = reproduce(tmp_path / "b", PORT=url.rpartition(":")[2])
    absent = reproduce(tmp_path / "b", ENGINE=str(tmp_path / "absent"))
    assert (taken.returncode, taken.stdout, "is taken" in taken.stderr) == (128, "", True)
    assert (absent.returncode, absent.stdout, "did not start" in absent.stderr) == (125, "", True)


@pytest.mark.slow
def test_a_fixture_of_the_users_own_has_to_be_given(tmp_path):
    (spec := tmp_path / "mine.toml").write_text('extends = "echo"\npieces = ["of my own"]\n')
    path = saved(tmp_path / "r.json", replace(CURRENT, fixtures={"echo": load_spec(spec).fingerprint}))
    done = sayback("bundle", path, HELD, "-o", tmp_path / "b")
    assert (done.returncode, "--fixture" in done.stderr) == (2, True)
    assert sayback("bundle", path, HELD, "-o", tmp_path / "b", "--fixture", spec).returncode == 0
    assert b"of\xc4\xa0my\xc4\xa0own" in (tmp_path / "b" / "mine.gguf").read_bytes()


def test_an_adapter_of_saybacks_is_copied_in_and_the_request_is_left_alone():
    adapter = ADAPTERS / "llama_cpp_python.py"
    request = "printf '%s' '{\"prompt\": \"/a/b 8080\"}'"
    files = scripts_of(
        result("a/b/decode", "fail", repro=f"{request} | /env/bin/python {shlex.quote(str(adapter))}"), Fault()
    )
    assert files[adapter.name] == adapter.read_bytes()
    assert files["request.sh"].decode().endswith(f'{request} | "$ENGINE" {adapter.name}\n')


def test_a_grpc_backend_gets_its_protocol_and_its_own_port():
    folder = shlex.quote(str(ADAPTERS.parent / "targets"))
    call = f"grpcurl -import-path {folder} -proto localai.proto 127.0.0.1:50051 a.B/C"
    files = scripts_of(
        result("a/b/chat", "fail", launch=f"/bin/server --addr 127.0.0.1:50051 & {call}", repro=call), Fault()
    )
    assert b"service Backend" in files["localai.proto"]
    assert files["request.sh"].endswith(b'grpcurl -import-path . -proto localai.proto "127.0.0.1:${PORT}" a.B/C\n')
    assert all(b"${PORT:-50051}" in files[name] for name in ("reproduce.sh", "serve.sh", "request.sh"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subject", "arguments", "cause"),
    [
        (CURRENT, [], f"Name one of:\n  stop/every_form_of_the_parameter\n  {HELD}"),
        (CURRENT, [HELD[:-1]], f"Did you mean '{HELD}'?"),
        (CURRENT, [f"{HELD}/chat"], "did not fail"),
        (CURRENT, [HELD, "-o", "."], "is no empty folder"),
        (CURRENT, [HELD, "-o", "r.json/b"], "cannot be written"),
        (report(result("a/b/chat")), [], "holds no failure"),
    ],
)
def test_wrong_usage_writes_nothing(tmp_path, subject, arguments, cause):
    path = saved(tmp_path / "r.json", subject)
    done = sayback("bundle", path, *arguments, cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == [path]
