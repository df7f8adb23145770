"""Files come first, and whatever goes wrong, exit 0 and 1 stay verdicts."""

import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from command import invoked
from records import report, result
from reference import Change, api, serving
from saved import saved
from sayback import Settings
from sayback.cli import run as run_command
from sayback.cli.options import take_settings
from sayback.errors import NotInstalled
from sayback.render import html
from sayback.runner import bisect
from sayback.targets.install.packages import Package
from sayback.targets.resolve import resolve

CHECK = "stop/end_token_first"


@pytest.fixture
def good(tmp_path):
    return saved(tmp_path / "good.json", report(result(f"{CHECK}/chat")))


def started(*arguments, **streams):
    return subprocess.Popen([sys.executable, "-m", "sayback", *map(str, arguments)], **streams)


@pytest.fixture(params=["closed-pipe", "full-disk"])
def unwritable(request):
    if request.param == "full-disk":
        descriptor = os.open("/dev/full", os.O_WRONLY)
    else:
        reader, descriptor = os.pipe()
        os.close(reader)
    yield descriptor
    os.close(descriptor)


@pytest.mark.slow
def test_output_that_cannot_be_printed_loses_no_file_and_is_no_verdict(good, unwritable, tmp_path):
    streams = {"stdout": unwritable, "stderr": unwritable}
    assert started("gate", good, good, "--json", tmp_path / "gate.json", **streams).wait() == 3
    assert json.loads((tmp_path / "gate.json").read_text())["verdict"]["exit_code"] == 0
    assert started("bisect", "--git", good, "--check", CHECK, **streams).wait() == 128


def boom(*_):
    raise RuntimeError("boom")


def test_unexpected_exception_is_exit_3_and_the_other_files_are_written(good, tmp_path, monkeypatch):
    monkeypatch.setattr(html, "render", boom)
    done = invoked("report", good, "--html", tmp_path / "a.html", "--json", tmp_path / "a.json")
    assert (done.exit_code, "RuntimeError: boom" in done.stderr, (tmp_path / "a.json").exists()) == (3, True, True)


def test_unexpected_exception_stops_git_bisect(good, monkeypatch):
    monkeypatch.setattr(bisect, "mark_commit", boom)
    assert invoked("bisect", "--git", good, "--check", CHECK).exit_code == 128


def test_work_that_ends_without_a_report_leaves_no_earlier_one(good, monkeypatch):
    monkeypatch.setattr(sys.modules["sayback.runner.run"], "run_one", boom)
    assert invoked("run", "binding", "--json", good).exit_code == 3
    assert invoked("report", good).exit_code == 3


@pytest.mark.slow
def test_gate_that_is_ended_while_it_judges_old_writes_partial_reports(good):
    reached, ended = threading.Event(), threading.Event()

    def waits(correct, job):
        if b'"stop"' in job.body:
            reached.set()
            ended.wait()
        return correct(job)

    with serving(Change(api.respond, waits)) as old, serving() as new:
        with started("gate", old, new, "--suite", "stop", "--json", good, stdout=subprocess.DEVNULL) as process:
            assert reached.wait(60)
            process.send_signal(signal.SIGTERM)
        ended.set()
    record = json.loads(good.read_text())
    assert (process.returncode, "interrupted" in record["verdict"]["reason"]) == (3, True)
    assert record["reports"]["old"]["results"]


@pytest.mark.parametrize("command", ["run binding", "gate binding binding", "bisect binding binding --check stop"])
@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("--config=a.toml", "a.toml"),
        ("--fixture=a.toml", "a.toml"),
        ("--checks=.", "test_a.py"),
        ("--texts=eval.json", "eval.json"),
        ("--engine-args=--chat-template-file a.jinja", "a.jinja"),
        ("-kx", "sayback.toml"),
    ],
)
def test_no_output_replaces_an_input(command, option, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("# mine\n")
    done = invoked(*command.split(), option, "--markdown", name)
    assert (done.exit_code, "would replace" in done.stderr, (tmp_path / name).read_text()) == (2, True, "# mine\n")


@pytest.mark.slow
@pytest.mark.parametrize(("build", "code"), [("cmkae --build build", 128), ("make 'all", 128), ("false", 125)])
def test_build_command_that_cannot_run_stops_git_bisect(good, build, code):
    assert invoked("bisect", "--git", good, "--check", CHECK, "--build", build).exit_code == code


@pytest.mark.parametrize("command", ["run", "gate {good}", "known", "bisect {good}"])
def test_repeat_0_is_refused(good, command):
    done = invoked(*command.format(good=good).split(), good, "--repeat", 0)
    assert (done.exit_code, "--repeat takes a number from 1 up" in done.stderr) == (2, True)


@pytest.mark.parametrize(("flags", "timeout"), [([], 90), (["--timeout", "30"], 30)])
def test_timeout_on_the_command_line_comes_before_a_named_targets(flags, timeout, tmp_path):
    (tmp_path / "a.toml").write_text('[targets.slow]\ntarget = "binding"\ntimeout = 90\n')
    values = run_command.run.make_context("run", ["slow", "--config", str(tmp_path / "a.toml"), *flags]).params
    assert resolve(take_settings(values)).settings.timeout == timeout
    assert resolve(Settings(target="slow", config=str(tmp_path / "a.toml"), timeout=30)).settings.timeout == 30


def test_say_adds_nothing_to_the_count_of_bos():
    with serving() as url:
        assert 'text     "(count)(one bos)one"' in invoked("say", url, "[[COUNT_BOS]]", "one").stdout


@pytest.mark.parametrize("command", ["run", "gate {good}"])
def test_version_that_cannot_be_looked_up_leaves_a_report_that_says_so(command, good, tmp_path, monkeypatch):
    def offline(package, wanted):
        raise NotInstalled("cannot look up llama.cpp")

    monkeypatch.setattr(Package, "version", offline)
    yesterday = saved(tmp_path / "yesterday.json", report(result(f"{CHECK}/chat")))
    arguments = [*command.format(good=good).split(), "llama.cpp@9222", "-k", "end_token_first", "-n", 0]
    assert invoked(*arguments, "--json", yesterday).exit_code == 3
    done = invoked("report", yesterday)
    assert (done.exit_code, "cannot look up llama.cpp" in done.stdout) == (3, True)
