"""Files of edition 1 against checks of edition 2, through the commands."""

import json
import subprocess
import sys

import pytest

from command import invoked
from reference import Change, api, serving
from reference.job import Refusal
from sayback.results.record import EDITION

pytestmark = [pytest.mark.slow, pytest.mark.heavy]

CHECKS = """
from sayback import Route, must, observed

CHAT = {"routes": Route.CHAT}

@must(edition=2, **CHAT)
def test_newer(say):
    assert say("one").text == "two"

@must(after="upgraded/newer", **CHAT)
def test_older(say):
    assert say("one", user="older").text == "one"

@must(optional=True, **CHAT)
def test_optional(say):
    say("one", user="optional")

@observed(**CHAT)
def test_old_value(say):
    return 1

@observed(edition=2, **CHAT)
def test_new_value(say):
    return 2
"""
SNAPSHOT = "# serializer version: 1\n# name: upgraded/old_value/chat\n  1\n# ---\n"


def answering(status, *users):
    def answer(correct, job, fields):
        if fields.get("user") in users:
            raise Refusal("boom", status)
        return correct(job, fields)

    return serving(Change(api.answer, answer))


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    path = tmp_path_factory.mktemp("checks") / "test_upgraded.py"
    path.write_text(CHECKS)
    return path


@pytest.fixture
def command(checks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.toml").write_text("# Ours.\nedition = 1\n")
    return lambda *arguments: invoked(*arguments, "--checks", checks, "--suite", "upgraded")


def test_newer_check_that_is_named_fails_until_it_is_adopted(command, tmp_path):
    with answering(500, "optional") as url:
        before = command("run", url, "--known=k.toml", "--strict", "--json=run.json")
        assert (before.exit_code, "2 checks failed" in before.stdout) == (1, True)
        assert command("known", "run.json", "k.toml", "--dry-run").exit_code == 1
        assert command("known", "run.json", "k.toml").exit_code == 0
        assert f'edition = 1\neditions."upgraded" = {EDITION}\n' in (tmp_path / "k.toml").read_text()
        after = command("run", url, "--known=k.toml", "--strict")
    assert (after.exit_code, "2 known" in after.stdout) == (0, True)


def test_newer_prerequisite_hides_no_older_check_under_plain_pytest(command, checks, tmp_path):
    with answering(500, "older") as url:
        options = [f"--sayback-target={url}", "--sayback-known=k.toml", "--sayback-json=run.json"]
        done = subprocess.run([sys.executable, "-m", "pytest", checks, *options], capture_output=True, text=True)
    results = {each["check"]: each for each in json.loads((tmp_path / "run.json").read_text())["results"]}
    assert (done.returncode, "1 failed, 3 passed" in done.stdout, "1 xfailed" in done.stdout) == (1, True, True), (
        done.stdout
    )
    assert (results["upgraded/older"]["outcome"], results["upgraded/newer"]["pending"]) == ("fail", True)


def test_snapshot_passes_until_it_adopts_and_then_holds_the_newer_value(command, tmp_path):
    (file := tmp_path / "s.ambr").write_text(SNAPSHOT)
    with serving() as url:
        before = command("snapshot", url, file)
        assert (before.exit_code, "--update` adopts them" in before.stdout) == (0, True)
        assert command("snapshot", url, file, "--update").exit_code == 0
        file.write_text(file.read_text().replace("new_value/chat\n  2", "new_value/chat\n  3"))
        assert command("snapshot", url, file).exit_code == 1


def test_gate_runs_what_lies_behind_a_shared_failure_and_known_accepts_its_regressions(command):
    with serving() as old, answering(400, "older", "optional") as new:
        red = command("gate", old, new, "--json=gate.json")
        assert (red.exit_code, "REGRESSION upgraded/older" in red.stdout) == (1, True)
        assert command("known", "gate.json", "k.toml").exit_code == 0
        green = command("gate", old, new, "--known=k.toml", "--strict")
    assert (green.exit_code, "2 accepted regressions" in green.stdout) == (0, True)


def test_known_writes_an_entry_for_what_the_target_refuses(command, tmp_path):
    with answering(400, "optional") as url:
        assert command("known", url, "new.toml").exit_code == 0
    text = (tmp_path / "new.toml").read_text()
    assert f"\nedition = {EDITION}\n" in text
    assert '[[unjudged]]\nid = "upgraded/optional"\nreason = "refused: HTTP 400: boom"\n' in text
