"""The suites `model` and `speed` on a real engine. A miniature stands for the user's model."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

import engines
from command import sayback
from faulty_client import Faulty, error, in_deltas, when
from judging import cases_for
from sayback import EncoderSpec, Settings, build, load_spec
from sayback.checks.catalogue import check_id
from sayback.checks.judge import Judge
from sayback.engine.session import Session
from sayback.models.real import RealSpec
from sayback.models.ref import ModelRef
from sayback.targets.resolve import resolve

pytestmark = pytest.mark.engine


@pytest.fixture
def gate(tmp_path):
    build(load_spec("mini-llama"), tmp_path / "mine.gguf")

    def run(old, new, *options):
        done = sayback("gate", old, new, "--for=mine.gguf", "--json=g.json", *options, cwd=tmp_path)
        return done, json.loads((tmp_path / "g.json").read_text())

    return run


def blocking(record):
    return {each["new"]["check"] for each in record["regressions"]}


@pytest.mark.heavy
def test_saved_report_tells_harmless_flags_from_harmful_ones(gate, tmp_path):
    engine, selection = f"{engines.llama_server(9222)} -t 1", ["--suite=model", "--texts=texts.txt"]
    (tmp_path / "texts.txt").write_text("A private text of mine, which is long enough to have several places in it.\n")
    assert sayback("run", engine, "--for=mine.gguf", *selection, "--json=old.json", cwd=tmp_path).returncode == 0
    assert "private" not in (tmp_path / "old.json").read_text()
    done, record = gate("old.json", f"{engine} -fa off -ub 16", *selection)
    assert (done.returncode, record["coverage"]["models"][0]["ran"]) == (0, ["model"]), done.output
    done, record = gate("old.json", f"{engine} --rope-freq-base 10 --chat-template gemma", *selection)
    odds = {f"model/odds_on_{texts}_are_as_before" for texts in ("short_texts", "a_long_text", "your_texts")}
    deep = "model/odds_deep_in_the_context_are_as_before"
    assert (done.returncode, blocking(record)) == (1, {*odds, deep, "model/prompt_is_as_before"}), done.output


def test_sides_take_turns_and_a_lost_cache_blocks(gate):
    engine = f"{engines.llama_server(9222)} -t 1"
    done, record = gate(engine, f"{engine} --no-cache-prompt", "--suite=speed", "--speed-tolerance=10000")
    assert blocking(record) == {"speed/repeated_prompt_is_served_from_the_cache"}, done.output
    costs = [each["measured"] for side in record["reports"].values() for each in side["results"] if each["measured"]]
    assert len(costs) == 14 and len({each["alternation"] for each in costs}) == 1
    assert all(len(each["samples"]) >= 4 for each in costs if each["subject"] != "memory-after-use")
    assert all(len(each["cpu"]) >= 10 for each in costs if each["subject"] in ("prompt", "generation", "depth"))


def test_embedding_model_is_held_to_its_vectors(gate, tmp_path):
    build(EncoderSpec(name="mine"), tmp_path / "mine.gguf")
    engine = f"{engines.llama_server(9222)} -t 1"
    (tmp_path / "texts.txt").write_text(f"hello world\n{'word ' * 2000}\n")
    done, record = gate(engine, f"{engine} --pooling cls", "--suite=model", "--texts=texts.txt")
    assert blocking(record) == {"model/vectors_are_as_before"}, done.output
    assert "text 2 is longer than the context" in done.stdout


def test_file_that_is_cut_after_its_header_has_no_weights_to_judge(tmp_path):
    path = build(load_spec("mini-llama"), tmp_path / "mine.gguf").path
    path.write_bytes(path.read_bytes()[:-5000])
    done = sayback("run", engines.llama_server(9222), "--for", path, "--suite=model")
    assert (done.returncode, "holds no weights, or not all" in done.stdout) == (3, True), done.output


def moved_odds(reply):
    def moved(entry):
        return replace(
            entry, top=tuple(replace(each, logprob=each.logprob - n % 2) for n, each in enumerate(entry.top))
        )

    return in_deltas(lambda delta: replace(delta, logprobs=tuple(map(moved, delta.logprobs))))(None, lambda _: reply)


def test_stale_cache_and_a_model_that_is_not_served_are_caught(tmp_path):
    path = str(build(load_spec("mini-llama"), tmp_path / "mine.gguf").path)
    resolved = resolve(Settings(target=f"{engines.llama_server(9222)} -t 1", for_models=(path,), suites=("model",)))
    cases = {check_id(case.function): case for case in cases_for(resolved.settings)}
    prompts = [""]

    def stale(request, send):
        after_another_end = "so forth" in prompts[-1] and "logprobs" in request.fields
        prompts.append(request.fields["prompt"])
        return moved_odds(send(request)) if after_another_end else send(request)

    with closing(resolved.open()) as target:
        engine = Session(target, resolved.settings).engine(ModelRef("mine", RealSpec))
        for check, fault in (("model/cached_equals_fresh", stale), ("model/loads", when(lambda *_: True, error))):
            judge = Judge(Session(Faulty(engine, fault), resolved.settings), {})
            assert judge.judge(cases[check])[0].outcome == "fail"
