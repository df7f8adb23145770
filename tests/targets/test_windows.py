"""Windows, simulated by taking away what only Unix has."""

import os
import subprocess

import pytest

from programs import command
from reference import serving
from sayback import Settings, UsageError, builds
from sayback.targets.kinds import KINDS
from sayback.targets.resolve import open_target


@pytest.mark.parametrize("target", ["llama.cpp@9222", "./a@HEAD", *(f"{kind}:a" for kind in KINDS if kind != "python")])
def test_starting_an_engine_is_refused_at_once(target, monkeypatch):
    monkeypatch.delattr(os, "killpg")
    with pytest.raises(UsageError, match=r"on Windows\n.*give its URL"):
        open_target(Settings(target))


def test_installing_is_refused_too(monkeypatch):
    monkeypatch.delattr(os, "killpg")
    with pytest.raises(UsageError, match="on Windows"):
        builds.target_of("ollama", "0.24.0")


@pytest.mark.slow
def test_urls_and_saved_reports_need_nothing_from_unix(tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec {command("windows")} "$@"\n')
    python.chmod(0o755)
    (tmp_path / "temp").mkdir()

    def sayback(*arguments):
        env = os.environ | {"WINDOWS_PYTHON": str(python), "TMPDIR": str(tmp_path / "temp")}
        done = subprocess.run(
            [python, "-m", "sayback", *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode

    held = ("-k", "held_prefix_is_released_at_the_budget")
    with serving() as old, serving("chat-stream-loses-prefix-at-limit") as new:
        assert sayback("run", old, *held, "-n2", "--json", "old.json") == 0
        assert sayback("gate", "old.json", new, *held, "--json", "gate.json") == 1
    assert sayback("report", "old.json", "--html", "old.html") == 0
    assert ((tmp_path / "old.html").exists(), list((tmp_path / "temp").iterdir())) == (True, [])
