"""The cached builds, the nox sessions and the GitHub Action."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

import engines
from command import sayback
from programs.llama_server import script
from reference import serving
from sayback import Settings
from sayback.errors import NoVerdict, UsageError
from sayback.github_action import post_comment
from sayback.targets.install import commits
from sayback.targets.resolve import resolve

ROOT = Path(__file__).parents[1]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
HELD = "held_prefix_is_released_at_the_budget"


def git(folder, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Two commits, of which the second has a fault."""
    monkeypatch.setenv("SAYBACK_CACHE", str(tmp_path / "the cache"))
    (folder := tmp_path / "checkout").mkdir()
    git(folder, "init")
    for faults in ([], ["chat-stream-loses-prefix-at-limit"]):
        (folder / "server").write_text(script(*faults))
        git(folder, "add", "server")
        git(folder, "commit", "-m", "server")
    return folder


def build_command(log):
    return f"echo built >> {shlex.quote(str(log))} && install server build/bin/llama-server"


def nox(folder, session, *arguments, file=ROOT / "noxfile.py"):
    """In this environment, which holds all that the sessions would install."""
    options = ["-f", file, "--no-venv", "--no-install", *(["-s", session] if session else []), "--", *arguments]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, "-m", "nox", *map(str, options)]
    return subprocess.run(command, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True)


@pytest.mark.slow
def test_commit_is_built_once_and_the_checkout_is_left_alone(checkout, tmp_path):
    (checkout / "server").write_text("work in progress")
    log = tmp_path / "log"
    old, new, again = (commits.build(checkout, name, build_command(log)) for name in ("HEAD~1", "HEAD", "@^"))
    assert (again, log.read_text()) == (old, "built\nbuilt\n")
    assert ["loses" in (each / "bin/llama-server").read_text() for each in (old, new)] == [False, True]
    assert git(checkout, "status", "--short") == " M server\n"


@pytest.mark.slow
def test_commit_of_a_partial_clone_is_built(checkout, tmp_path):
    git(checkout, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", checkout.as_uri(), "partial")
    built = commits.build(tmp_path / "partial", "HEAD~1", build_command(tmp_path / "log"))
    assert (built / "bin/llama-server").read_text() == script()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("revision", "command", "error", "words"),
    [
        ("nothing", "true", UsageError, "cannot find the commit 'nothing'"),
        ("--all", "true", UsageError, "cannot find the commit"),
        ("HEAD", "true", UsageError, "did not make build/bin/llama-server"),
        ("HEAD", "no-such-make", UsageError, "names a program that cannot be run"),
        ("HEAD", "touch build/bin/llama-server; false", NoVerdict, "HEAD does not build"),
    ],
)
def test_failed_build_is_not_cached(checkout, revision, command, error, words):
    for _ in range(2):
        with pytest.raises(error, match=words):
            commits.build(checkout, revision, command)


@pytest.mark.slow
def test_commits_of_a_product_are_gated_through_its_own_command(checkout, tmp_path):
    """The product holds the engine as a submodule, and only that moves."""
    (product := tmp_path / "product").mkdir()
    git(product, "init")
    git(product, "clone", checkout, "vendor")
    for revision in ("origin/HEAD~1", "origin/HEAD"):
        git(product / "vendor", "checkout", revision)
        git(product, "add", "vendor")
        git(product, "commit", "-m", "bump")
    (product / "sayback.toml").write_text(
        "build_command = 'install vendor/server \"$SAYBACK_BUILD\"'\nbuild_target = 'mine'\n"
        "[targets.mine]\ncommand = '{build}/server -m {model} --port {port}'\n"
    )
    done = sayback("gate", ".@HEAD~1", ".@HEAD", "-k", HELD, cwd=product)
    assert (done.returncode, "product HEAD~1 -> product HEAD" in done.stdout) == (1, True), done.output
    as_a_kind = sayback("run", ".@HEAD~1", "--build-target=llama-server:{build}/server", "-k", HELD, cwd=product)
    assert (as_a_kind.returncode, "Installing" in as_a_kind.stderr) == (0, False), as_a_kind.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wanted", "cause"), [("binding", "does not use {build}"), ("python:{build}/a.py:f", "a named command, or KIND")]
)
def test_build_target_that_would_not_judge_the_commit_is_refused(checkout, wanted, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        resolve(Settings(target=f"{checkout}@HEAD", build_command="true", build_target=wanted))


@pytest.mark.slow
def test_bisect_builds_only_the_commits_of_a_range_that_it_needs(checkout, tmp_path):
    bad = git(checkout, "rev-parse", "HEAD")[:12]
    for _ in range(14):
        git(checkout, "commit", "--allow-empty", "-m", "later")
    building = ["--build-command", build_command(tmp_path / "log"), "--check", f"stop/{HELD}/chat-stream"]
    done = sayback("bisect", f"{checkout}@HEAD~15..HEAD", *building)
    assert (done.returncode, f"First bad build: llama.cpp {bad}" in done.stdout) == (1, True), done.output
    assert len((tmp_path / "log").read_text().split()) == 5
    with pytest.raises(UsageError, match="does not come after"):
        commits.commits_between(checkout, "HEAD", "HEAD~1")


@pytest.mark.slow
def test_nox_gates_two_commits(checkout, tmp_path):
    building = ["--checkout", "checkout", "--build-command", build_command(tmp_path / "log")]
    done = nox(tmp_path, "gate-llama-cpp", "HEAD~1", "HEAD", *building, "-k", HELD, "--json", "gate.json")
    assert (done.returncode, "FAIL  HEAD~1 -> HEAD: 1 regression\n" in done.stdout) == (1, True), done.stderr
    assert json.loads((tmp_path / "gate.json").read_text())["regressions"][0]["id"] == f"stop/{HELD}/chat-stream"


@pytest.mark.slow
def test_commit_is_a_target_in_the_configuration(checkout, tmp_path):
    command = json.dumps(build_command(tmp_path / "log"))
    (checkout / "sayback.toml").write_text(
        f'[targets.before]\ntarget = ".@HEAD@{{1}} -ub 8"\nbuild_command = {command}\n'
    )
    done = sayback("run", "before", "--config", checkout / "sayback.toml", "-k", HELD, "--json", "r.json", cwd=tmp_path)
    target = json.loads((tmp_path / "r.json").read_text())["target"]
    assert (done.returncode, target["label"]) == (0, "llama.cpp HEAD@{1} -ub 8")
    assert target["setup"]["build"] == git(checkout, "rev-parse", "HEAD~1").strip()


def test_default_build_runs_on_any_runner_and_needs_no_npm():
    assert {"-DGGML_NATIVE=OFF", "-DLLAMA_BUILD_UI=OFF"} <= set(commits.BUILD_COMMAND.split())


@pytest.mark.engine
def test_default_nox_session_passes_on_the_pinned_build(tmp_path):
    engines.llama_server(9222)
    done = nox(tmp_path, None, "--suite", "utf8")
    assert (done.returncode, "PASS  llama.cpp 9222" in done.stdout, " known" in done.stdout) == (0, True, True)


@pytest.mark.engine
def test_session_for_the_users_own_noxfile(tmp_path):
    for build in (7880, 9222):
        engines.llama_server(build)
    example = ROOT / "examples/noxfile.py"
    assert len([line for line in example.read_text().splitlines() if line]) == 5
    done = nox(
        tmp_path, "gate", "llama.cpp@9222", "-k", "valid_text_survives_invalid_bytes/never-valid/chat", file=example
    )
    assert (done.returncode, "FAIL  llama.cpp 7880 -> llama.cpp 9222" in done.stdout) == (1, True), done.stderr


@pytest.mark.engine
@pytest.mark.heavy
def test_nox_gates_two_releases(tmp_path):
    for build in (6191, 6402):
        engines.llama_server(build)
    done = nox(tmp_path, "gate-llama-cpp", 6191, "b6402", "-k", "no_unrequested_chunk")
    assert done.returncode == 1
    assert "REGRESSION stream/no_unrequested_chunk_with_empty_choices" in done.stdout


@pytest.mark.engine
@pytest.mark.heavy
def test_nox_gates_two_bindings(tmp_path):
    engines.binding()
    done = nox(tmp_path, "gate-binding", sys.executable, sys.executable, "-k", HELD)
    assert (done.returncode, ": no difference\n" in done.stdout) == (0, True), done.stderr


def run_action(folder, **given):
    """The action's last step as the runner would start it, with this Python in place of the one that it installs."""
    (python := folder / "sayback/bin/python").parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    inputs = {name: about.get("default") for name, about in ACTION["inputs"].items()} | given
    step = ACTION["runs"]["steps"][-1]
    named = {name: re.fullmatch(r"\$\{\{ inputs\.(\S+) \}\}", value) for name, value in step["env"].items()}
    env = {name: inputs[match[1]] for name, match in named.items() if match}
    env |= {"RUNNER_TEMP": str(folder), "GITHUB_STEP_SUMMARY": "summary", "GITHUB_OUTPUT": "outputs"}
    command = ["bash", "-e", "-c", step["run"]]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


@pytest.mark.slow
def test_action_gates_two_commits(checkout, tmp_path):
    label = '$(touch ran) "; touch ran'
    inputs = {"package": "llama.cpp", "checkout": "checkout", "build-command": build_command(tmp_path / "log")}
    done = run_action(
        tmp_path, old="HEAD~1", new="HEAD", args=f"-k '{HELD} and chat'", **inputs, **{"new-label": label}
    )
    assert (done.returncode, (tmp_path / "outputs").read_text()) == (1, "exit-code=1\n")
    assert f"llama.cpp HEAD~1 -> {label}: 1 regression" in done.stdout
    assert not (tmp_path / "ran").exists()
    assert (tmp_path / "summary").read_text() == (tmp_path / "sayback-reports/report.md").read_text()


@pytest.mark.slow
def test_action_judges_one_target(tmp_path):
    (tmp_path / "k.toml").write_text(f'[[failure]]\nid = "stop/{HELD}/chat-stream"\nreason = "upstream"\n')
    with serving("chat-stream-loses-prefix-at-limit") as url:
        done = run_action(tmp_path, new=url, known="k.toml", args=f"-k {HELD}")
    assert (done.returncode, "1 known" in done.stdout) == (0, True)
    assert sorted(path.suffix for path in (tmp_path / "sayback-reports").iterdir()) == [".html", ".json", ".md", ".xml"]


@pytest.mark.slow
def test_action_refuses_a_wrong_input(tmp_path):
    done = run_action(tmp_path, new="1", package="llamacpp")
    assert (done.returncode, "there is no package 'llamacpp'" in done.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gate-submodule", "gate-makefile-pin"])
def test_workflow_finds_the_commits_of_a_bump_and_main_keeps_the_cache(name, checkout, tmp_path):
    workflow = yaml.safe_load((ROOT / f"examples/workflows/{name}.yml").read_text())
    steps = workflow["jobs"]["gate"]["steps"]
    (project := tmp_path / "project").mkdir()
    git(project, "init")
    old, new = git(checkout, "rev-parse", "HEAD~1", "HEAD").split()
    for commit in (old, new):
        (project / "Makefile").write_text(f"all:\nLLAMA_VERSION?={commit}\n")
        git(project, "add", "Makefile")
        git(project, "update-index", "--add", "--cacheinfo", f"160000,{commit},vendor/llama.cpp")
        git(project, "commit", "-m", "bump")
    (naming,) = (step["run"] for step in steps if step.get("id") == "commits")
    for base, before in (("HEAD~1", old), ("", new)):
        env = os.environ | {"BASE": base, "GITHUB_OUTPUT": "/dev/stdout"}
        printed = subprocess.check_output(["bash", "-e", "-c", naming], cwd=project, env=env, text=True)
        assert printed.split() == [f"old={before}", f"new={new}"]
    restore, save = (step for step in steps if step.get("uses", "").startswith("actions/cache/"))
    assert save["with"]["key"].startswith(restore["with"]["restore-keys"])
    assert ("main" in workflow[True]["push"]["branches"], "!cancelled()" in save["if"]) == (True, True)


def test_no_script_has_an_expression_in_its_text():
    workflows = [yaml.safe_load(path.read_text()) for path in (ROOT / "examples/workflows").iterdir()]
    jobs = [ACTION["runs"], *(job for workflow in workflows for job in workflow["jobs"].values())]
    scripts = [step["run"] for job in jobs for step in job["steps"] if "run" in step]
    assert scripts
    assert [text for text in scripts if "${{" in text] == []


@pytest.mark.engine
def test_actionlint_accepts_the_action_and_the_workflows(tmp_path):
    """It checks a local action and the inputs given to it, and the action's steps only when they stand in a job."""
    try:
        program = shutil.which("actionlint") or engines.conda_build("actionlint", "1.7.12", "*") / "bin/actionlint"
    except NoVerdict as error:
        engines.missing(f"actionlint: {error}")
    git(tmp_path, "init")
    shutil.copy(ROOT / "action.yml", tmp_path)
    (folder := tmp_path / ".github/workflows").mkdir(parents=True)
    for path in (ROOT / "examples/workflows").iterdir():
        (folder / path.name).write_text(path.read_text().replace("OWNER/sayback@main", "./"))
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    (folder / "steps.yml").write_text(json.dumps({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"job": job}}))
    done = subprocess.run([program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")

    (folder / "wrong.yml").write_text(
        (folder / "gate-releases.yml").read_text().replace("  new: llama", "  parcel: llama")
    )
    assert "parcel" in subprocess.run([program], cwd=tmp_path, capture_output=True, text=True).stdout


def test_action_posts_one_comment_and_then_updates_it():
    mark = "<!-- sayback a -->"
    comments = [{"id": 1, "body": f"{mark} quoted by somebody", "user": {"type": "User"}}]

    def github(request):
        """With one comment on a page."""
        if request.method == "GET":
            page = int(request.url.params.get("page", 1))
            following = {"Link": f'<{request.url.copy_set_param("page", page + 1)}>; rel="next"'}
            return httpx.Response(
                200, json=comments[page - 1 : page], headers=following if page < len(comments) else {}
            )
        if request.method == "POST":
            assert request.url.path == "/repos/me/repo/issues/7/comments"
            comments.append({"id": len(comments) + 1, "user": {"type": "Bot"}})
        else:
            assert request.url.path == "/repos/me/repo/issues/comments/2"
        comments[-1] |= json.loads(request.content)
        return httpx.Response(200, json=comments[-1])

    with httpx.Client(base_url="http://127.0.0.1/repos/me/repo/", transport=httpx.MockTransport(github)) as client:
        for text in ("first", "second"):
            post_comment(text, mark, "7", client)
    assert [each["body"] for each in comments] == [f"{mark} quoted by somebody", f"{mark}\nsecond"]
