"""The published schemas are held to the record, and saved reports are read or clearly refused."""

import json
from dataclasses import fields
from importlib.resources import files

import pytest
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from command import sayback
from reference import serving
from saved import FORMAT_1, HELD, awkward_report, saved
from sayback.errors import UsageError
from sayback.policy.comparison import Difference
from sayback.policy.model_verdicts import ModelVerdict
from sayback.policy.verdict import Verdict, verdict_of
from sayback.results import record
from sayback.results.coverage import Coverage, Gap, ModelCoverage
from sayback.results.loading import load_report
from sayback.results.measurements import Measurement
from sayback.results.plan import Line, Plan
from sayback.results.setup import Device, Setup

SCHEMAS = {
    name: json.loads((files("sayback") / "results" / "schemas" / f"{name}.schema.json").read_text())
    for name in ("report", "gate")
}
PARTS = SCHEMAS["report"]["$defs"] | SCHEMAS["gate"]["$defs"] | {"report": SCHEMAS["report"]}
KINDS = {
    "report": record.Report,
    "target": record.TargetInfo,
    "setup": Setup,
    "device": Device,
    "result": record.Result,
    "evidence": record.Evidence,
    "piece": record.Piece,
    "selection": record.Selection,
    "obstacle": record.Obstacle,
    "difference": Difference,
    "verdict": Verdict,
    "coverage": Coverage,
    "gap": Gap,
    "model_verdict": ModelVerdict,
    "plan": Plan,
    "line": Line,
    "measurement": Measurement,
    "model_coverage": ModelCoverage,
}


def problems(name, data):
    Draft202012Validator.check_schema(SCHEMAS[name])
    registry = Registry().with_resource("report.schema.json", Resource.from_contents(SCHEMAS["report"]))
    return [error.json_path for error in Draft202012Validator(SCHEMAS[name], registry=registry).iter_errors(data)]


@pytest.mark.parametrize("name", PARTS)
def test_the_schema_lists_each_field_of_the_record(name):
    assert set(PARTS[name]["properties"]) - {"format", "coverage"} == {field.name for field in fields(KINDS[name])}


def test_the_schema_lists_the_records_choices():
    properties = PARTS["result"]["properties"]
    assert (*properties["outcome"]["enum"], *properties["level"]["enum"]) == (*record.OUTCOMES, *record.LEVELS)


@pytest.mark.slow
def test_real_output_fits_the_schemas(tmp_path):
    with serving() as old, serving("chat-stream-loses-prefix-at-limit") as new:
        assert sayback("run", new, "-k", HELD, "--json", tmp_path / "run.json").returncode == 1
        assert sayback("gate", old, tmp_path / "run.json", "-k", HELD, "--json", tmp_path / "gate.json").returncode == 1
    run, gate = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("run", "gate"))
    assert problems("report", run) == problems("gate", gate) == []
    assert set(gate) == set(SCHEMAS["gate"]["properties"])
    gate["regressions"][0]["new"]["outcome"] = "failed"
    assert problems("gate", gate) == ["$.regressions[0].new.outcome"]


def test_a_report_of_the_first_release_opens():
    assert problems("report", json.loads(FORMAT_1.read_text())) == []
    report = load_report(FORMAT_1)
    held = next(result for result in report.results if result.id == f"{HELD}/chat-stream")
    assert (report.target.version, verdict_of(report).reason) == ("9222", "2 checks failed")
    assert (held.outcome, held.expected["text"], held.observed["text"]) == ("fail", "one ST", "one")
    assert [bytes.fromhex(piece.hex) for piece in held.evidence[0].script] == [b"one", b" ST", b"OP", b""]


def test_any_text_survives_saving(tmp_path):
    assert load_report(saved(tmp_path / "r.json", awkward_report())) == awkward_report()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_windows_saved_or_a_later_release_added_to(tmp_path, encoding):
    data = json.loads(FORMAT_1.read_text())
    data["format"] = data["results"][0]["revision"] = 1.0
    data["later"] = data["results"][0]["later"] = data["target"]["later"] = [1]
    (tmp_path / "r.json").write_text(json.dumps(data, indent=2, sort_keys=True), encoding, newline="\r\n")
    assert load_report(tmp_path / "r.json") == load_report(FORMAT_1)


def changed(**values):
    row = {"id": "a/b/c", "suite": "a", "level": "must", "outcome": "pass"}
    return json.dumps({"format": 1, "target": {}, "results": [row, {**row, "id": "a/b/d", **values}]})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1, column 1: not JSON"),
        (FORMAT_1.read_text()[:5000], "not JSON"),
        ("[]", "not a sayback report"),
        ("[" * 100_000, "JSON"),
        ('{"format": 2}', "A newer sayback wrote it"),
        ('{"format": true}', "format: Expected `int`, got `bool`"),
        ('{"format": 1, "regressions": []}', "a gate's comparison"),
        ('{"format": 1, "target": {}}', "missing required field `results`"),
        (changed(outcome="passed"), "results[1].outcome: Invalid enum value 'passed'"),
        (changed(outcome="passed"), "Did you mean 'pass'?"),
        ('{"format": 1, "target": {}, "results": [], "seconds": NaN}', "seconds: expected a number, found NaN"),
        (changed(revision=1.5), "results[1].revision: Expected `int`, got `float`"),
        (changed(level=None), "results[1].level: Expected `str`, got `null`"),
        (changed(id="a/b/c"), "is also the id of results[0]"),
        (changed(evidence=[{"chunks": [{"shown": "", "hex": "f"}]}]), "results[1].evidence[0].chunks[0].hex"),
        (changed(observed=json.loads("[" * 100 + "]" * 100)), "results[1].observed: nested more than"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_report_names_the_file_the_place_and_the_cause(tmp_path, text, cause):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(UsageError) as raised:
        load_report(tmp_path / "r.json")
    assert str(raised.value).startswith(str(tmp_path / "r.json"))
    assert cause in str(raised.value)
