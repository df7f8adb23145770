"""What has to hold on every system. CI also runs this file under Wine."""

import json
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

import sayback as package
from command import sayback
from programs import command, run
from reference import serving
from sayback import Settings, system
from sayback.targets import launch
from sayback.targets.by_name import is_by_name


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def have_gone(file):
    def is_there(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(is_there(int(pid)) for pid in file.read_text().split())


def test_paths_keep_their_backslashes_on_windows(monkeypatch):
    monkeypatch.setattr(system, "WINDOWS", True)
    assert launch.words(r'"C:\my apps\a.exe" -m D:\b.gguf') == [r"C:\my apps\a.exe", "-m", r"D:\b.gguf"]
    assert [is_by_name(each) for each in (r"C:\llama.cpp@HEAD", r"llama-server:C:\a@b")] == [True, False]


def test_crash_is_known_by_its_status(monkeypatch):
    monkeypatch.setattr(system, "WINDOWS", True)
    assert [system.is_crash(status, "") for status in (0xC0000005, 0xC0000409, 0xC0000135, 3)] == [
        True,
        True,
        False,
        False,
    ]
    assert system.ending_of(0xC0000135) == "ended by exception 0xC0000135 (a library is missing)"


@pytest.mark.slow
def test_planted_crash_is_a_crash_and_leaves_no_child(tmp_path):
    run(tmp_path, f"exec:{command('adapter_with_a_child', tmp_path / 'ids', 'crash')}", "--suite", "control")
    assert json.loads((tmp_path / "report.json").read_text())["obstacle"]["kind"] == "crashed"
    wait_until(lambda: have_gone(tmp_path / "ids"))


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_killing_sayback_leaves_no_process(workers, tmp_path):
    target = f"exec:{command('adapter_with_a_child', tmp_path / 'ids', 'stall')}"
    argv = [sys.executable, "-m", "sayback", "run", target, "--suite", "control", "-n", workers]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            wait_until((tmp_path / "ids").exists)
            assert not have_gone(tmp_path / "ids")
        finally:
            process.kill()
    wait_until(lambda: have_gone(tmp_path / "ids"))


@pytest.mark.slow
def test_console_of_any_code_page_takes_any_text():
    with serving() as url:
        emoji = ("[[F0]]", "[[9F]]", "[[98]]", "[[80]]")
        assert sayback("say", url, "x", *emoji, env={"PYTHONIOENCODING": "ascii"}).returncode == 0


@pytest.mark.slow
def test_spawned_workers_give_the_report_of_any_others(monkeypatch):
    def outcomes(workers):
        settings = Settings(url, suites=("usage",), headers=("X-Key: hunter2hunter2",))
        report = package.run(settings, keyword="chat-stream", workers=workers)
        assert "hunter2" not in report.dumps()
        return [replace(each, seconds=0, evidence=()) for each in report.results], report.plan, report.fixtures

    with serving() as url:
        usual = outcomes("0" if system.START_METHOD == "spawn" else "2")
        monkeypatch.setattr(system, "START_METHOD", "spawn")
        assert outcomes("2") == usual
