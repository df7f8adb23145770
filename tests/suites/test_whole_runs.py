"""The default suites on the pinned llama.cpp. Two whole runs serve every test here."""

import json

import pytest

import engines
from command import sayback
from released import SAMPLES, unpacked
from sayback.paths import GOLDEN

pytestmark = [pytest.mark.engine, pytest.mark.heavy, pytest.mark.xdist_group("whole runs")]


def whole_run(folder, *options, env=None):
    done = sayback("run", engines.llama_server(9222), *options, "--json", folder / "run.json", env=env)
    done.report = folder / "run.json"
    return done


@pytest.fixture(scope="module")
def with_shipped_file(tmp_path_factory):
    return whole_run(tmp_path_factory.mktemp("run"), "--strict", "--known", GOLDEN / "known/llama.cpp-9222.toml")


@pytest.fixture(scope="module")
def with_first_releases_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "known.toml").write_bytes(b"edition = 1\n" + (SAMPLES / "known.toml").read_bytes())  # the upgrade step
    return whole_run(folder, "--known", folder / "known.toml", env={"PYTHONHASHSEED": "1"})


def test_golden_files_hold(with_shipped_file):
    snapshot = sayback("snapshot", engines.llama_server(9222), GOLDEN / "snapshots/llama.cpp-9222.ambr")
    for done in (with_shipped_file, snapshot):
        assert done.returncode == 0, f"{done.stdout}\ndocs/known-failures.md shows how to write the files anew."


def test_first_releases_baseline_known_failures_and_snapshots_pass(with_first_releases_file, tmp_path):
    live = with_first_releases_file.report
    gate = sayback("gate", unpacked("9222.json", tmp_path), live)
    for done in (with_first_releases_file, gate, sayback("snapshot", live, SAMPLES / "snapshots.ambr")):
        assert done.returncode == 0, done.output


def test_two_runs_agree_on_every_result(with_shipped_file, with_first_releases_file):
    gate = sayback("gate", with_shipped_file.report, with_first_releases_file.report, "--strict")
    assert (gate.returncode, ": no difference" in gate.stdout) == (0, True), gate.output
    results = json.loads(with_shipped_file.report.read_text())["results"]
    assert {each["outcome"] for each in results} & {"pass", "known", "error"} == {"pass", "known"}
