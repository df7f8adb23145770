"""sayback as strangers get it: from a wheel or a git URL, in a new environment outside the checkout."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import engines
from reference import serving

pytestmark = [pytest.mark.engine, pytest.mark.heavy, pytest.mark.xdist_group("install")]
ROOT = Path(__file__).parents[1]
OUTSIDE = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "PYTHONPATH"))}


def call(*argv, cwd, **env):
    return subprocess.run(list(map(str, argv)), cwd=cwd, env=OUTSIDE | env, capture_output=True, text=True)


def environment(folder, requirement):
    python = folder / "bin" / "python"
    for step in (
        [sys.executable, "-m", "venv", folder],
        [python, "-m", "pip", "install", "-q", "--no-compile", requirement],
    ):
        done = call(*step, cwd=folder)
        assert done.returncode == 0, done.stderr
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    done = call(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)  # by way of the source package
    assert done.returncode == 0, done.stdout + done.stderr
    return environment(tmp_path_factory.mktemp("from-wheel"), next(folder.glob("*.whl")))


@pytest.fixture(scope="module")
def git(tmp_path_factory):
    if not (ROOT / ".git").exists():
        engines.missing("a git checkout")
    return environment(tmp_path_factory.mktemp("from-git"), f"git+{ROOT.as_uri()}")


@pytest.fixture
def project(tmp_path):
    """A folder whose own pytest settings would wreck any run that took them up."""
    (tmp_path / "conftest.py").write_text("raise SystemExit('the user\\'s conftest.py was loaded')")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-flag\npython_functions = none_*\n")
    return tmp_path


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_main_job_runs_in_a_project_with_its_own_pytest_settings(request, source, project):
    programs, target = request.getfixturevalue(source), "llama.cpp@9222"
    engines.llama_server(9222)
    outputs = ["--json", "run.json", "--html", "run.html"]
    selection = ["--suite", "utf8", "--suite", "embeddings"]
    hostile = {"PYTEST_ADDOPTS": "-x --no-such-flag", "PYTEST_PLUGINS": "no_such_plugin"}
    done = call(programs / "sayback", "run", target, *selection, *outputs, cwd=project, **hostile)
    assert done.returncode == 1, done.stdout + done.stderr
    results = json.loads((project / "run.json").read_text())["results"]
    assert {"utf8", "embeddings"} <= {result["suite"] for result in results if result["outcome"] == "pass"}
    assert "error" not in {result["outcome"] for result in results}
    assert {path.name for path in project.iterdir()} == {"conftest.py", "pytest.ini", "run.json", "run.html"}


def test_wheel_holds_the_known_failures_and_the_adapters(wheel, project):
    engines.llama_server(9222)
    engines.xllamacpp()
    for arguments in (
        ["llama.cpp@9222", "--known", "llama.cpp@9222", "--suite", "utf8"],
        ["xllamacpp@11549", "-k", "end_token_mid_reply"],
    ):
        done = call(wheel / "sayback", "run", *arguments, cwd=project)
        assert done.returncode == 0, done.stdout + done.stderr


def test_missing_binding_names_the_extra(wheel, tmp_path):
    done = call(wheel / "sayback", "run", cwd=tmp_path)
    assert done.returncode in (2, 3)
    assert "binding" in done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr


def test_other_pytest_runs_are_as_they_were(wheel, tmp_path):
    (tmp_path / "test_mine.py").write_text("""
import sys, pytest

@pytest.fixture
def say():
    return "mine"

def test_own_fixture_keeps_its_name(say):
    assert say == "mine"

def test_nothing_heavy_is_loaded():
    assert not {"numpy", "gguf", "sayback.plugin.checking"} & set(sys.modules)

def test_no_fixture_is_added(request):
    with pytest.raises(pytest.FixtureLookupError):
        request.getfixturevalue("embed")
""")
    done = call(wheel / "pytest", "-q", "--strict-markers", "-W", "error", cwd=tmp_path)
    assert (done.returncode, "3 passed" in done.stdout, "sayback" in done.stdout) == (0, True, False), done.stdout


@contextlib.contextmanager
def socket_worker(programs, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    folder.mkdir()
    argv = [programs / "python", "-u", "-m", "execnet.script.socketserver", address]
    with subprocess.Popen(argv, cwd=folder, env=OUTSIDE, stdout=subprocess.PIPE, text=True) as worker:
        try:
            assert "Entering Accept loop" in worker.stdout.readline()
            yield f"--tx=socket={address}"
        finally:
            worker.kill()


def test_socket_workers_with_an_installation_each(wheel, git, tmp_path):
    def outcomes(*workers):
        options = [f"--sayback-target={url}", "--sayback-suite=usage", "--sayback-json=run.json"]
        done = call(wheel / "pytest", "--pyargs", "sayback.suites", "-v", *workers, *options, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        return {r["id"]: r["outcome"] for r in json.loads((tmp_path / "run.json").read_text())["results"]}, done.stdout

    with serving() as url, socket_worker(wheel, tmp_path / "a") as one, socket_worker(git, tmp_path / "b") as two:
        (alone, _), (shared, log) = outcomes(), outcomes("--dist=load", one, two)
    assert shared == alone
    assert "pass" in shared.values()
    assert "[gw0]" in log
    assert "[gw1]" in log
