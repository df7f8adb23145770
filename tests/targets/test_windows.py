"""Windows, under Wine."""

import json

import pytest

import engines
import wine
from command import sayback

pytestmark = [pytest.mark.heavy, pytest.mark.engine, pytest.mark.xdist_group("wine")]
WINE_FAILED = "cannot be executed: Internal error"  # rarely, Wine itself fails to start a process


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    with wine.python_in(tmp_path_factory.mktemp("wine")) as python:
        yield python


@pytest.mark.parametrize(
    "selection", [("-m", "quick"), ("-m", "slow", "tests/test_system.py")], ids=["quick", "system"]
)
def test_tests_pass(python, selection):
    done = python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *selection, cwd=wine.ROOT)
    assert done.returncode == 0, done.stdout[-8000:]


def test_gate_on_the_windows_wheel_has_the_outcomes_of_linux(python, tmp_path):
    selection, side = (
        ("--suite", "stop", "-k", "chat-stream and not last_id"),
        f'xllamacpp:"{python.program}" --device none',
    )
    done = python("-m", "sayback", "gate", side, side, *selection, "--json", "gate.json", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    sayback("run", engines.xllamacpp(), *selection, "--json", tmp_path / "linux.json")
    reports = json.loads((tmp_path / "gate.json").read_text())["reports"]
    old, new, linux = (
        {each["id"]: each["outcome"] for each in report["results"]}
        for report in (reports["old"], reports["new"], json.loads((tmp_path / "linux.json").read_text()))
    )
    lost = {each["id"] for side in reports.values() for each in side["results"] if WINE_FAILED in each["message"]}
    assert {name for name in linux if not old[name] == new[name] == linux[name]} <= lost
    assert len(lost) <= 1
    assert list(linux.values()).count("pass") > 30
