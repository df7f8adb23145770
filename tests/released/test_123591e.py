"""What release 123591e stored opens whole and means what it did, seen through the command line and public names."""

import gzip
import hashlib
import json
import re
import zipfile
from pathlib import Path

import pytest

import engines
from command import invoked, sayback
from reference import serving
from released.test_files import holds
from sayback import load_spec
from sayback.policy.editions import Editions
from sayback.policy.known import load_known

SAMPLES = Path(__file__).with_name("123591e")
SURFACE = json.loads((SAMPLES / "surface.json").read_text())
BATCHED = "architectures/batched_prompt/mini-qwen3next/logits"
REGRESSIONS = {
    "gate-api.json": {
        "structured/json_mode_gives_an_object/prose-first/chat",
        "structured/json_mode_gives_an_object/prose-first/chat-stream",
        "structured/json_mode_gives_an_object/prose-last/chat",
        "structured/json_mode_gives_an_object/prose-last/chat-stream",
    },
    "gate-for.json": {
        "model/odds_on_a_long_text_are_as_before/real-weights/completion",
        "model/odds_on_short_texts_are_as_before/real-weights/completion",
        "speed/repeated_prompt_is_served_from_the_cache/real-weights/completion",
    },
    "gate-miniatures.json": {BATCHED},
}


@pytest.fixture
def sample(tmp_path):
    """Gives the path of a sample's copy, unpacked."""

    def copy(name):
        packed, path = SAMPLES / f"{name}.gz", tmp_path / name
        path.write_bytes(gzip.decompress(packed.read_bytes()) if packed.exists() else (SAMPLES / name).read_bytes())
        return path

    return copy


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def ids(entries):
    return {entry["id"] for entry in entries}


def outcomes(report):
    return {result["id"]: result["outcome"] for result in read(report)["results"]}


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("api.json", 1, "2 checks failed"),
        ("for.json", 0, "107 of 107 results judged, 33 more do not apply"),
        ("weights.json", 0, "10 of 10 results judged, 10 more do not apply"),
        ("miniatures.json", 1, "1 check failed"),
        ("any-model.json", 1, "any-model/reply_is_bounded"),
        ("repeat.json", 1, "1 check failed"),
        ("known.json", 0, "14 known"),
        ("gate-api.json", 1, "1 regression, 1 fix, 1 change"),
        ("gate-for.json", 1, "3 regressions"),
        ("gate-miniatures.json", 1, "1 regression"),
    ],
)
def test_record_opens_whole_and_keeps_its_verdict(name, status, words, sample, tmp_path):
    saved, again = sample(name), tmp_path / "again.json"
    done = invoked("report", saved, "--json", again)
    assert (done.exit_code, words in done.stdout) == (status, True), done.output
    then = read(saved)
    then.get("verdict", {}).pop("reason", None)  # its words are worked out anew
    assert holds(read(again), then)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_sides_of_a_gate_give_its_regressions_again(name, sample, tmp_path):
    then = read(sample(name))
    old, new, record = tmp_path / "old.json", tmp_path / "new.json", tmp_path / "now.json"
    old.write_text(json.dumps({"format": 1, **then["reports"]["old"]}))
    new.write_text(json.dumps({"format": 1, **then["reports"]["new"]}))
    assert invoked("gate", old, new, "--json", record).exit_code == 1
    now = read(record)
    assert ids(now["regressions"]) == ids(then["regressions"]) == REGRESSIONS[name]
    assert (ids(now["fixes"]), ids(now["changes"])) == (ids(then["fixes"]), ids(then["changes"]))


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("api.json", 0),
        ("for.json", 0),
        ("weights.json", 0),
        ("repeat.json", 0),
        ("known.json", 0),
        ("any-model.json", 3),
    ],
)
def test_report_serves_as_a_baseline(name, status, sample):
    done = invoked("gate", sample(name), sample(name))
    assert done.exit_code == status, done.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("report", "known", "options", "status"),
    [
        ("api.json", "known.toml", (), 0),
        ("known.json", "pinned.toml", (), 0),
        ("known.json", "partial.toml", ("--suite", "stop"), 0),
        ("api.json", "pinned.toml", (), 1),
    ],
)
def test_known_failures_hold_for_their_report_alone(report, known, options, status, sample):
    done = invoked("known", sample(report), sample(known), "--dry-run", *options)
    assert done.exit_code == status, done.output


@pytest.mark.slow
def test_pin_still_binds(sample):
    report, known = sample("known.json"), sample("pinned.toml")
    known.write_text(known.read_text(encoding="utf-8").replace("value = true", "value = false"), encoding="utf-8")
    done = invoked("known", report, known, "--dry-run")
    assert (done.exit_code, "The pin on usage/end_token_is_counted" in done.stdout) == (1, True), done.output


def test_partial_edition_adopts_only_its_suite(sample):
    assert load_known(sample("partial.toml")).editions == Editions(1, {"stop": 2})


@pytest.mark.slow
def test_snapshots_hold_for_their_report_and_can_fail(sample):
    report, snapshots = sample("api.json"), sample("snapshots.ambr")
    assert invoked("snapshot", report, snapshots).exit_code == 0
    snapshots.write_text(snapshots.read_text().replace("'two '", "' two '"))
    done = invoked("snapshot", report, snapshots)
    assert (done.exit_code, "stream/outer_white_space/messages/chat" in done.stdout) == (1, True), done.output


@pytest.mark.engine
def test_miniatures_finding_gives_a_bundle(sample, tmp_path):
    bad, good = engines.llama_server(7880), engines.llama_server(9222)
    bundle = tmp_path / "bundle.zip"
    done = sayback("bundle", sample("gate-miniatures.json"), BATCHED, "-o", bundle, "--bad", bad, "--good", good)
    assert done.returncode == 0, done.output
    with zipfile.ZipFile(bundle) as archive:
        assert "bundle/reproduce.sh" in archive.namelist()
        model = archive.read("bundle/mini-qwen3next.gguf")
    assert hashlib.sha256(model).hexdigest() == SURFACE["sha256"]["mini-qwen3next.gguf"]


@pytest.mark.engine
def test_users_table_is_judged_by_its_golden_logits(sample, tmp_path):
    table, golden, report = sample("table.toml"), sample("table.golden.json"), tmp_path / "run.json"
    own, narrow = (f"architectures/token_by_token/{name}/logits" for name in ("mini-own", "mini-narrow"))

    def run():
        selection = ["--suite", "architectures", "-k", "token_by_token and (mini-own or mini-narrow)", "-n", "0"]
        done = sayback("run", engines.llama_server(9222), "--fixture", table, *selection, "--json", report)
        return done.returncode, outcomes(report)

    assert run() == (0, {own: "pass", narrow: "pass"})
    models = read(golden)
    for rows in models[0]["logits"].values():
        rows[-1] = [None if logit is None else logit + token % 2 for token, logit in enumerate(rows[-1])]
    golden.write_text(json.dumps(models))
    assert run() == (1, {own: "fail", narrow: "pass"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "selection"),
    [
        ("narrow", {"suites": ["stop", "usage"], "apis": ["messages", "responses"], "all": False}),
        ("wide", {"suites": [], "all": True}),
    ],
)
def test_configuration_selects_suites_and_apis(name, selection, tmp_path):
    report, options = tmp_path / "run.json", ["--config", SAMPLES / "sayback.toml", "-k", "stop_string_ends_the_reply"]
    with serving() as url:
        done = sayback("run", name, *options, "--json", report, env={"STAGING_URL": url})
    assert done.returncode == 0, done.output
    assert holds(read(report)["selection"], selection)
    assert outcomes(report)["stop/stop_string_ends_the_reply/messages/chat"] == "pass"


@pytest.mark.engine
def test_configuration_names_a_template(tmp_path):
    variables = {"LLAMA_SERVER": engines.llama_server(9222).partition(":")[2]}
    report, options = tmp_path / "run.json", ["--config", SAMPLES / "sayback.toml", "-k", "call_comes_back"]
    done = sayback("run", "shipped", *options, "-n", "0", "--json", report, env=variables)
    assert done.returncode == 0, done.output
    assert outcomes(report)["template/call_comes_back/twin-ours/chat"] == "pass"


@pytest.mark.slow
def test_result_ids_stay(sample):
    listed = sayback("list", "--all", "--ids").stdout.splitlines()
    assert set(sample("ids.txt").read_text(encoding="utf-8").splitlines()) - set(listed) == set()


@pytest.mark.parametrize("words", SURFACE["commands"])
def test_command_keeps_its_flags(words):
    shown = re.findall(r"(?<![\w-])--?[a-z][a-z-]*", invoked(*words.split(), "--help").stdout)
    assert set(SURFACE["commands"][words]) - set(shown) == set()


def test_fixtures_keep_their_fingerprints():
    assert {name: load_spec(name).fingerprint for name in SURFACE["fingerprints"]} == SURFACE["fingerprints"]


@pytest.mark.slow
def test_fixtures_keep_their_bytes(tmp_path):
    with_companions = ["mini-llama+adapter", "mini-gemma3+projector", "echo+wrong-draft"]
    for specs in (SURFACE["fingerprints"], [*with_companions, SAMPLES / "table.toml", "--for", SAMPLES / "ours.jinja"]):
        done = sayback("fixtures", tmp_path, *specs)
        assert done.returncode == 0, done.output
    written = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in tmp_path.glob("*.gguf")}
    assert written == SURFACE["sha256"]
