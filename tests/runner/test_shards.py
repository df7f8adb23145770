"""A plan on several machines."""

import json

import pytest

import engines
from command import invoked, sayback
from judging import cases_for
from records import report, result
from sayback import Settings, UsageError
from sayback.policy.gate import compare
from sayback.runner.dealing import dealt
from sayback.selection import Selection, Shard
from small_models import TEMPLATE


@pytest.fixture
def models(tmp_path):
    (folder := tmp_path / "models").mkdir()
    for name in ("a", "b", "c"):
        (folder / f"{name}.jinja").write_text(TEMPLATE)
    return folder


def deals(settings, machines):
    cases = cases_for(settings)
    shards = [Shard((number + 1,), machines) for number in range(machines)]
    return cases, [dealt(cases, Selection(for_models=settings.for_models, shard=each), settings) for each in shards]


@pytest.mark.parametrize("machines", [1, 2, 5])
def test_each_case_and_each_model_has_one_shard(models, machines):
    cases, parts = deals(Settings(for_models=(str(models),)), machines)
    assert sorted(case.id for part in parts for case in part.cases) == sorted(case.id for case in cases)
    assert sorted(name for part in parts for name in part.plan.models) == ["a", "b", "c"]
    assert all(part.cases for part in parts) and len({part.shard.plan for part in parts}) == 1


def test_more_machines_than_parts_are_refused():
    with pytest.raises(UsageError, match="only 1 part, for 2 machines"):
        deals(Settings(suites=("utf8",)), 2)


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/0", "a/b"])
def test_shard_that_cannot_be_is_refused(text):
    with pytest.raises(UsageError, match="K from 1 to N"):
        Shard.parsed(text)


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [("pass", "unsupported", 0), ("fail", "unsupported", 1), ("pass", "error", 3), ("fail", "error", 1)],
)
def test_shard_with_nothing_to_judge_leaves_the_verdict_to_the_whole(first, second, code, tmp_path):
    for number, endings in enumerate([("pass", first), (second, second)], 1):
        selection = Selection(shard=Shard((number,), 2))
        part = compare(*(report(result(f"s/check{number}/chat", each), selection=selection) for each in endings))
        (tmp_path / f"{number}.json").write_text(part.dumps())
    assert part.refusal
    assert invoked("report", tmp_path / "1.json", tmp_path / "2.json").exit_code == code


@pytest.mark.engine
def test_shards_of_a_gate_merge_and_a_missing_one_is_no_pass(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (models / "b.jinja").write_text("Be brief.\n" + TEMPLATE)
    engine, selection = engines.llama_server(9222), ["--for=models", "-k", "own/question"]
    sides = [engine, f"{engine} --chat-template chatml"]
    for k, code in (("1", 0), ("2", 1)):
        done = sayback("gate", *sides, *selection, f"--shard={k}/2", f"--json={k}.json", env={"PYTHONHASHSEED": k})
        assert done.returncode == code, done.output

    whole = invoked("report", "1.json", "2.json", "--json=all.json")
    rows = {each["name"]: each["verdict"] for each in json.loads((tmp_path / "all.json").read_text())["models"]}
    assert (whole.exit_code, rows) == (1, {"a": "same", "b": "worse", "c": "same"})
    for words in (["report", "1.json"], ["report", "1.json", "1.json"], ["gate", "1.json", "1.json"]):
        part = invoked(*words)
        assert (part.exit_code, "shard 2/2 is missing" in part.output) == (3, True), part.output

    other = json.loads((tmp_path / "2.json").read_text())
    other["reports"]["new"]["selection"]["shard"]["plan"] = "other"
    (tmp_path / "2.json").write_text(json.dumps(other))
    assert "not shards of one plan" in invoked("report", "1.json", "2.json").output
