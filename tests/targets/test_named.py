"""Named targets, and targets written in Python."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest

from command import sayback
from programs.configs import SERVE, named
from reference import serving
from sayback import Settings, UsageError, run
from sayback.config import find_config
from sayback.paths import SUITES
from sayback.targets.named import named_targets
from sayback.targets.resolve import resolve

FEW = "end_token_first or (vector_comes_back and not encoder-)"
COMMAND = 'command = "serve {model} {port}"'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def opened(folder, text, **given):
    (folder / "sayback.toml").write_text(text, encoding="utf-8")
    return named_targets(find_config(""))["mine"].applied(Settings(target="mine", **given))


def outcomes(path):
    return {result["id"]: result["outcome"] for result in json.loads(path.read_text())["results"]}


@pytest.mark.slow
def test_a_launch_command_with_a_key_a_probe_and_a_path_of_its_own(folder):
    more = f"""
        embedding_command = {json.dumps(f"{SERVE} wants_a_key under_api")}
        env.SERVER_KEY = "${{MY_KEY}}"
        api_key_env = "MY_KEY"
        headers = {{ X-Team = "search" }}
        ready = "/health"
        path = "/api"
        label = "my server"
    """
    named(folder, "wants_a_key", "under_api", more=more)
    done = sayback("run", "mine", "-k", FEW, "-n", "2", "--json", "report.json", env={"MY_KEY": "sk-very-secret"})
    assert done.returncode == 0, done.output
    assert done.stdout.startswith("PASS  my server")
    assert list(outcomes(folder / "report.json").values()) == ["pass"] * 5
    assert "very-secret" not in done.output + (folder / "report.json").read_text()


def test_without_an_embedding_command_embeddings_are_not_run(folder):
    named(folder)
    (result,) = run(Settings(target="mine"), only=["control/vector_comes_back/embeddings"]).results
    assert (result.outcome, result.message) == ("not-run", "the target 'mine' has no embedding_command")


@pytest.mark.heavy
@pytest.mark.slow
def test_a_name_works_in_every_command(folder):
    (folder / "texts.txt").write_text("hello\n")
    with serving() as good, serving("end-token-reported-as-length") as bad:
        (folder / "pyproject.toml").write_text(
            f'[tool.sayback.targets]\nold = {{ url = "{good}", embedding_model = "encoder" }}\n'
            f'new = {{ url = "{bad}", label = "the bump" }}\n'
        )
        (folder / "below").mkdir()
        assert '"Hello"' in sayback("say", "old", "Hello", cwd=folder / "below").stdout
        gate = sayback("gate", "old", "new", "-k", "end_token_mid_reply")
        assert (gate.returncode, "the bump" in gate.stdout) == (1, True), gate.output
        for command in (
            ("bisect", "old", "new", "--check", "stop/end_token_mid_reply"),
            ("fuzz", "old", "--cases", "5"),
            ("golden", "record", "old", "--model", "encoder", "--texts", "texts.txt"),
        ):
            done = sayback(*command)
            assert done.returncode in (0, 1) and "unknown target" not in done.output, done.output


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_name_works_under_plain_pytest(folder, workers):
    with serving() as url:
        (folder / "elsewhere.toml").write_text(f'[targets.mine]\nurl = "{url}"\nlabel = "from the file"\n')
        flags = ["--sayback-target=mine", "--sayback-config=elsewhere.toml", "--sayback-json=report.json"]
        argv = [sys.executable, "-m", "pytest", SUITES / "test_stop_tokens.py", "-k", "token_first", "-n", workers]
        done = subprocess.run([*argv, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(outcomes(folder / "report.json").values()) == ["pass"] * 4
    assert json.loads((folder / "report.json").read_text())["target"]["label"] == "from the file"


def test_the_command_line_wins_and_adds(folder, monkeypatch):
    monkeypatch.setenv("TEAM", "a b")
    text = """[targets.mine]
        target = "llama-server:./build/llama-server"
        engine_args = "--alias ${TEAM}"
        headers = { X-Team = "${TEAM}" }
        model = "from-file"
        label = "from-file"
        timeout = 90
    """
    settings = opened(folder, text, model="given", engine_args="-b 32", headers=("X-More: 1",))
    program = shlex.quote(str(folder / "build/llama-server"))
    assert settings == replace(
        Settings(target=f"llama-server:{program}", model="given", label="from-file", timeout=90.0),
        engine_args="--alias 'a b' -b 32",
        headers=("X-Team: a b", "X-More: 1"),
    )
    assert resolve(Settings(target="mine", timeout=5.0)).settings.timeout == 5
    assert resolve(Settings(target="mine", engine_args="-ngl 0")).can_run_beside_another


def test_a_name_may_be_that_of_a_kind(folder):
    with serving() as url:
        (folder / "sayback.toml").write_text(f'[targets.ollama]\nurl = "{url}"\n')
        report = run(Settings(target="ollama"), only=["control/script_comes_back/chat"])
    assert [result.outcome for result in report.results] == ["pass"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(folder, encoding):
    (folder / "sayback.toml").write_bytes(
        '[targets.mine]\r\nurl = "http://127.0.0.1:1"\r\nlabel = "é"\r\n'.encode(encoding)
    )
    assert resolve(Settings(target="mine")).settings.label == "é"


def test_files_that_are_not_about_this_target_are_no_obstacle(folder):
    (folder / "pyproject.toml").write_text("[project\n")
    assert named_targets(find_config("")) == {}
    (folder / "sayback.toml").write_text("[targets\n")
    resolve(Settings(target="http://127.0.0.1:1")).open().close()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[targets.mien]\nurl = "http://x"', "Did you mean 'mien'?"),
        ('[target.mine]\nurl = "http://x"', "Did you mean 'targets'?"),
        (
            '[targets.mine]\nurl = "http://x"\nheader = {}',
            "target 'mine': unknown key 'header'\nDid you mean 'headers'?",
        ),
        ('[targets.mine]\nurl = "http://x"\nembedding-url = "x"', "Did you mean 'embedding_url'?"),
        ('[targets.mine]\nurl = "http://x"\napi_key = "sk-1"', "api_key_env"),
        ('[targets.mine]\nurl = "localhost:8080"', "'url' must start with http://"),
        ('[targets.mine]\nurl = "http://${NO_SUCH_HOST}"', "the variable NO_SUCH_HOST is not set"),
        ('[targets.mine]\nurl = "http://x"\ntimeout = "60"', "'timeout' must be a number, not a string"),
        ('[targets.mine]\nurl = "http://x"\ntimeout = nan', "'timeout' must be a number of seconds"),
        ('[targets.mine]\nurl = "http://x"\nready = "/"', "'ready' goes with 'command'"),
        ('[targets.mine]\nlabel = "x"', "exactly one of"),
        (f'[targets.mine]\nurl = "http://x"\n{COMMAND}', "exactly one of"),
        ('[targets.mine]\ntarget = "olama:x"', "Did you mean 'ollama'?"),
        ('[targets.mine]\ntarget = "mine"', "target 'mine': unknown target 'mine'"),
        ('[targets.mine]\ncommand = "serve {modle} {port}"', "Did you mean 'model'?"),
        ('[targets.mine]\ncommand = "serve {model}"', "needs a program, {model} and {port}"),
        ('[targets.mine]\ncommand = "serve \'{model} {port}"', "No closing quotation"),
        ('[targets.mine]\ncommand = ["serve", "{model}", 8080]', "Put each value in quotes"),
        (f'[targets.mine]\n{COMMAND}\nready = "health"', "starts with a slash"),
        (f'[targets.mine]\n{COMMAND}\nenv = {{ "A=B" = "c" }}', "not a variable's name"),
        ('[targets.v0.24]\nurl = "http://x"', "A name with a dot needs quotes"),
        ('[targets."a:b"]\nurl = "http://x"', "cannot be a target's name"),
        ('[targets]\nmine = "http://x"', "'mine' must be a table"),
        ("[targets.mine]\nurl = http://x", "not valid TOML: Invalid value (at line 2"),
    ],
)
def test_a_mistake_is_named_with_its_file(folder, text, message):
    (folder / "sayback.toml").write_text(text)
    with pytest.raises(UsageError) as raised:
        resolve(Settings(target="mine")).open()
    assert message in str(raised.value)
    assert "sayback.toml" in str(raised.value)


def test_a_missing_file_is_an_error_for_any_target():
    with pytest.raises(UsageError, match=r"absent\.toml: cannot be read"):
        resolve(Settings(target="http://127.0.0.1:1", config="absent.toml")).open()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-server {model} {port}", "no-such-server does not exist"),
        ("sh -c 'echo out of memory; exit 7' {model} {port}", "exited with status 7 before it was ready"),
        ("sh -c 'echo loading; sleep 60' {model} {port}", "was not ready after 0.3 s"),
    ],
)
def test_a_command_that_never_gets_ready(folder, command, message):
    (folder / "sayback.toml").write_text(
        f"[targets.mine]\ncommand = {json.dumps(command)}\ntimeout = {0.3 if 'sleep' in command else 30}"
    )
    report = run(Settings(target="mine"), only=["control/script_comes_back/chat"])
    assert (report.obstacle.kind, message in report.obstacle.message) == ("would-not-start", True)
    assert ("The end of its log" in report.obstacle.hint) == command.startswith("sh")


OWN_TARGET = """
from dataclasses import replace

import sayback
from sayback.targets.url import RunningServer


class Lossy:
    def __init__(self, client):
        self.offer, self.inner = client.offer, client

    def send(self, request):
        reply = self.inner.send(request)
        return replace(reply, chunks=reply.chunks[:-1]) if request.route is sayback.Route.CHAT_STREAM else reply


class Mine:
    def __init__(self, settings):
        self.server = RunningServer(settings.engine_args, settings)

    def load(self, model):
        return sayback.Engine(Lossy(self.server.load(model).client), version="1.2")

    def close(self):
        pass


def broken(settings):
    raise RuntimeError("no licence")


def nothing(settings):
    return None


class CannotLoad(Mine):
    def load(self, model):
        raise OSError("no device")


class CannotSend(Mine):
    def load(self, model):
        self.offer = sayback.Offer(frozenset(sayback.Route), frozenset())
        return sayback.Engine(self)

    def send(self, request):
        raise OSError("no device")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("source", "workers"), [("own_target", "0"), ("own_target.py", "2")])
def test_a_target_in_python(folder, source, workers):
    (folder / "own_target.py").write_text(OWN_TARGET)
    with serving() as url:
        flags = ("--engine-args", url, "-k", "end_token_first", "-n", workers, "--json", "report.json")
        done = sayback("run", f"python:{source}:Mine", *flags)
    assert (done.returncode, "(1.2)" in done.stdout) == (1, True), done.output
    failed = [name for name, outcome in outcomes(folder / "report.json").items() if outcome != "pass"]
    assert failed == ["stop/end_token_first/chat-stream"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("faulty_target", "names no factory"),
        ("absent:make", "No module named 'absent'"),
        ("absent.py:make", "absent.py: no such file"),
        ("faulty_target:Mien", "Did you mean 'Mine'?"),
        ("faulty_target:broken", "RuntimeError: no licence"),
        ("faulty_target:nothing", "returned no target"),
    ],
)
def test_a_python_target_that_cannot_be_had(folder, monkeypatch, line, message):
    (folder / "faulty_target.py").write_text(OWN_TARGET)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "faulty_target", raising=False)
    with pytest.raises(UsageError) as raised:
        resolve(Settings(target=f"python:{line}")).open()
    assert message in str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("factory", ["CannotLoad", "CannotSend"])
def test_a_python_target_that_raises_is_no_verdict(folder, factory):
    (folder / "own_target.py").write_text(OWN_TARGET)
    done = sayback("say", f"python:own_target:{factory}", "x", "--engine-args", "http://127.0.0.1:1")
    assert (done.returncode, "OSError: no device" in done.stderr) == (3, True), done.output
