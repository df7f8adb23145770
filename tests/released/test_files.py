"""Files that the last release wrote open whole, and give the verdicts that they gave then."""

import json
import zipfile

import pytest

import engines
from command import invoked, sayback
from reference import serving
from released import SAMPLES, unpacked
from sayback import build, load_spec
from sayback.policy.known import load_known


def holds(new, old):
    """Whether JSON has all that other JSON has. A later release may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_report_is_read_whole_and_still_fails(tmp_path):
    saved, again = unpacked("9222.json", tmp_path), tmp_path / "again.json"
    done = invoked("report", saved, "--json", again)
    assert done.exit_code == 1
    assert "18 checks failed" in done.stdout
    assert holds(json.loads(again.read_text()), json.loads(saved.read_text()))


def test_two_reports_give_the_gate_that_they_gave(tmp_path):
    old, new, record = (unpacked(name, tmp_path) for name in ("7880.json", "9222.json", "gate.json"))
    assert invoked("gate", old, new, "--json", tmp_path / "now.json").exit_code == 1
    then, now = (json.loads(path.read_text()) for path in (record, tmp_path / "now.json"))
    for kind in ("regressions", "fixes", "changes"):
        assert {each["id"] for each in now[kind]} == {each["id"] for each in then[kind]}


def test_gate_record_gives_a_bundle(tmp_path):
    check, bundle = "structured/json_mode_gives_an_object", tmp_path / "bundle.zip"
    assert invoked("bundle", unpacked("gate.json", tmp_path), check, "-o", bundle).exit_code == 0
    with zipfile.ZipFile(bundle) as archive:
        assert {"bundle/echo.gguf", "bundle/reproduce.sh"} <= set(archive.namelist())


def test_known_failures_and_snapshots_hold_for_their_report(tmp_path):
    report = unpacked("9222.json", tmp_path)
    assert invoked("gate", unpacked("7880.json", tmp_path), report, "--known", SAMPLES / "known.toml").exit_code == 0
    assert invoked("snapshot", report, SAMPLES / "snapshots.ambr").exit_code == 0


@pytest.mark.parametrize(
    "files",
    [("--golden", SAMPLES / "golden.json"), ("--texts", SAMPLES / "texts.txt", "--values", SAMPLES / "values.txt")],
)
def test_golden_files_pass_and_can_fail(files):
    with serving() as url:
        assert invoked("golden", "check", url, "--model", "encoder", *files).exit_code == 0
        assert invoked("golden", "check", url, "--model", "encoder-cls", *files).exit_code == 1


def test_configuration_names_a_running_server(monkeypatch):
    with serving() as url:
        monkeypatch.setenv("STAGING_URL", url)
        done = invoked("run", "staging", "--config", SAMPLES / "sayback.toml", "--suite", "control")
    assert done.exit_code == 0
    assert "staging" in done.stdout


@pytest.mark.engine
@pytest.mark.parametrize("name", ["pinned", "mine"])
def test_configuration_starts_an_engine(name):
    variables = {"LLAMA_SERVER": engines.llama_server(9222).partition(":")[2]}
    done = sayback("run", name, "--config", SAMPLES / "sayback.toml", "-k", "end_token_mid_reply", env=variables)
    assert done.returncode == 0, done.output


def encoder(folder):
    return build(load_spec("encoder"), folder / "encoder.gguf").path


def test_gate_record_opens_in_every_format_and_keeps_its_verdict(tmp_path):
    record, again = unpacked("gate.json", tmp_path), tmp_path / "again.json"
    formats = [f"--{name}={tmp_path / name}" for name in ("html", "junit", "markdown")]
    for source, options in ((record, [f"--json={again}", *formats]), (again, [])):
        done = invoked("report", source, *options)
        assert (done.exit_code, "3 regressions, 4 fixes, 6 changes" in done.stdout) == (1, True), done.output
        assert "1245 results compared" in done.stdout


@pytest.mark.parametrize("fresh", [False, True])
def test_known_takes_just_the_regressions_of_a_gate(fresh, tmp_path):
    record, known = unpacked("gate.json", tmp_path), tmp_path / "known.toml"
    sides = [unpacked(name, tmp_path) for name in ("7880.json", "9222.json")]
    if fresh:
        invoked("gate", *sides, "--json", record)
    assert invoked("known", record, known).exit_code == 0
    regressions = {each["new"]["check"] for each in json.loads(record.read_text())["regressions"]}
    listed = {"/".join(pattern.split("/")[:2]) for entry in load_known(known).entries for pattern in entry.patterns}
    assert listed == regressions
    assert invoked("gate", *sides, "--known", known).exit_code == 0


@pytest.mark.engine
def test_golden_file_passes_on_a_live_engine(tmp_path):
    options = ["--golden", SAMPLES / "golden.json", "--model", encoder(tmp_path)]
    done = sayback("golden", "check", engines.llama_server(9222), *options)
    assert done.returncode == 0, done.output
