"""Derived miniatures on real engines: planted errors, and those of released builds."""

import json
import os
import subprocess
from dataclasses import replace

import pytest

import engines
from command import sayback
from headers import catalogued, small_projector, written
from judging import cases_for, judge_of
from sayback import Launch, Settings
from sayback.checks.catalogue import check_id, probe_name
from sayback.checks.planning import Planner
from sayback.engine.session import Session
from sayback.errors import CrashedAtStart, WouldNotStart
from sayback.models.derived import writing
from sayback.models.derived.layout import Stack, Tensor
from sayback.policy.gate import compare, concluded
from sayback.results.ids import matches
from sayback.results.record import EDITION, Report, TargetInfo
from sayback.results.setup import Device
from sayback.selection import Selection
from sayback.targets.launch import claimed_port
from sayback.targets.resolve import resolve
from tampering import Tampered, with_fields

pytestmark = pytest.mark.engine


def few_layers(name):
    return Stack(catalogued(name)).first(2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Small headers. `own` has real sizes that are small too."""
    folder = tmp_path_factory.mktemp("headers")
    written(folder / "own.gguf", few_layers("ernie4_5"))
    written(folder / "vectors.gguf", few_layers("bert"))
    written(folder / "eyes.gguf", small_projector("vision"))
    written(folder / "ears.gguf", small_projector("audio"))
    return folder


def report_on(source, *patterns, target=None, every_suite=True, **tampering):
    settings = Settings(target=target or engines.llama_server(9222), for_models=(str(source),), timeout=120)
    resolved = resolve(replace(settings, all=every_suite))
    cases = [case for case in cases_for(resolved.settings) if any(matches(each, case.id) for each in patterns)]
    assert cases, patterns
    opened = resolved.open()
    try:
        session = Session(Tampered(opened, **tampering), resolved.settings, resolved.store())
        results = tuple(map(judge_of(session), cases))
    finally:
        opened.close()
    plan = Planner(Selection(for_models=(str(source),)), settings).plan(cases)
    plan = replace(plan, named=())
    return Report(TargetInfo(), results, plan=plan, edition=EDITION, shapes=session.store.derived.wishes)


def with_keys(when=lambda model: True, **changes):
    def tamper(model):
        if not (when(model) and hasattr(model.spec, "layout")):
            return model
        layout = model.spec.layout.with_keys({key.replace("__", "."): value for key, value in changes.items()})
        writing.write(path := model.path.with_name("tampered.gguf"), layout)
        return replace(model, path=path)

    return tamper


def another_token(when):
    def change(fields):
        if isinstance(fields.get("prompt"), list) and when(fields):
            fields["prompt"] = [*fields["prompt"][:-2], 33, fields["prompt"][-1]]
        return fields

    return with_fields(change)


def lost_start(fields):
    if fields["cache_prompt"]:
        fields["prompt"] = [0, *[33] * 200, *fields["prompt"][201:]]
    return fields


def crashing(launch):
    def tamper(model):
        if launch is None or launch in model.launches:
            raise CrashedAtStart("the engine ended by signal 8")
        return model

    return lambda model: model if model.name == "echo" else tamper(model)


def on_a_device(engine):
    return engine if engine.launches else replace(engine, read_device=lambda: Device("CUDA"))


def one_picture(fields):
    for message in fields.get("messages", ()):
        message["content"] = message["content"][:1]
    return fields


OTHER_BASE = {"rope__freq_base": 10.0}
LAUNCHED = with_keys(lambda model: bool(model.launches), **OTHER_BASE)
IN_A_BATCH = another_token(lambda fields: len(fields["prompt"]) > 20)
CACHED = another_token(lambda fields: fields["cache_prompt"])
PLANTED = {
    "architectures/derived_miniature_is_served/derived-own": {"model": crashing(None)},
    "architectures/derived_batch_equals_single_tokens/derived-own": {"request": IN_A_BATCH},
    "architectures/derived_batch_equals_single_tokens/derived-vectors": {
        "request": with_fields(lambda f: f | {"input": f["input"][::-1]} if isinstance(f["input"], list) else f)
    },
    "architectures/derived_long_prompt_equals_its_parts/derived-own": {"request": with_fields(lost_start)},
    "architectures/derived_device_agrees_with_the_cpu/derived-own": {"model": LAUNCHED, "engine": on_a_device},
    "architectures/derived_key_is_read/derived-own+other-epsilon": {
        "model": with_keys(attention__layer_norm_rms_epsilon=1e-5)
    },
    "architectures/derived_attention_kernels_agree/derived-own+flash-off": {"model": LAUNCHED},
    "architectures/derived_sequences_side_by_side/derived-own+flash-on+parallel": {"request": CACHED},
    "architectures/derived_miniature_is_served_with_a_q8_cache/derived-own+q8-cache": {
        "model": crashing(Launch.Q8_CACHE)
    },
    "architectures/derived_real_sizes_hold/derived-own+real-sizes": {"request": IN_A_BATCH},
    "quantization/derived_types_agree_with_themselves/derived-own+own-types": {"request": IN_A_BATCH},
    "cache/derived_cached_equals_fresh/derived-own": {"request": CACHED},
    "vision/derived_projector_is_served/derived-eyes": {"model": crashing(None)},
    "vision/derived_projector_is_as_before/picture/derived-eyes": {"request": with_fields(one_picture)},
    "vision/derived_projector_is_as_before/sound/derived-ears": {"request": with_fields(one_picture)},
}
COMPARED = (
    "architectures/derived_logits_are_as_before/derived-own",
    "architectures/derived_logits_are_as_before/derived-vectors",
    "quantization/derived_types_are_as_before/derived-own+own-types",
)


@pytest.mark.parametrize("pattern", PLANTED)
def test_planted_fault_is_caught(pattern, folder):
    (result,) = report_on(folder, pattern, **PLANTED[pattern]).results
    assert result.unfolded().outcome == "fail", result.message


def test_sound_build_passes_or_has_nothing_to_judge(folder):
    results = report_on(folder, *(f"*/derived-{name}*" for name in ("own", "vectors", "eyes", "ears"))).results
    assert [(each.id, each.message) for each in results if each.outcome != "pass" and each.applies] == []
    passed = {each.id.removesuffix("/logits") for each in results if each.outcome == "pass"}
    assert {*PLANTED, *COMPARED} - passed == {"architectures/derived_device_agrees_with_the_cpu/derived-own"}


def test_every_check_can_fail():
    checks = {
        check_id(case.function) for case in cases_for(Settings(all=True)) if probe_name(case.function) == "derived"
    }
    assert checks == {"/".join(name.split("/")[:2]) for name in (*PLANTED, *COMPARED)}


def gate(source, *patterns, **tampering):
    return concluded(compare(report_on(source, *patterns), report_on(source, *patterns, **tampering)))


def test_other_logits_block_for_the_users_models_and_are_a_change_for_others(folder):
    others = with_keys(attention__layer_norm_rms_epsilon=1e-5, attention__layer_norm_epsilon=0.5, rope__freq_base=10.0)
    usual = lambda model: model if "+other-" in model.name else others(model)  # noqa: E731
    found = gate(folder, *COMPARED, "architectures/derived_logits_are_as_before/mini-arcee", model=usual)
    assert sorted(each.id.removesuffix("/logits") for each in found.regressions) == sorted(COMPARED)
    assert [each.new.model for each in found.changes] == ["mini-arcee"]
    assert all("may be a fix" in model.reason for model in found.models)


@pytest.mark.parametrize("olds_flags", ["", " -np 4"])
def test_logits_are_compared_where_the_long_prompt_does_not_fit(olds_flags, folder):
    server, other = engines.llama_server(9222), with_keys(lambda model: not model.launches, **OTHER_BASE)
    old = report_on(folder / "own.gguf", COMPARED[0], target=server + olds_flags)
    new = report_on(folder / "own.gguf", COMPARED[0], target=f"{server} -np 4", model=other)
    assert [each.new.measured.texts for each in compare(old, new).regressions] == [(3, 12, 28)]


def test_miniature_that_shows_no_planted_change_is_not_compared(folder):
    deaf = with_keys(attention__layer_norm_rms_epsilon=1e-5, **OTHER_BASE)
    (result,) = report_on(folder, COMPARED[0], model=deaf).results
    assert (result.outcome, "shows no planted change" in result.caveat) == ("unsupported", True)


def test_engine_corrects_a_shape_that_sayback_guessed_wrong(tmp_path):
    layout = few_layers("ernie4_5")
    odd = {name: Tensor((999, 999), "F16") for name in layout.tensors if name.endswith("ffn_up.weight")}
    report = report_on(written(tmp_path / "own.gguf", replace(layout, tensors={**layout.tensors, **odd})), COMPARED[0])
    assert report.results[0].outcome == "pass"
    assert report.shapes == {"derived-own": {"plain": {"blk.0.ffn_up.weight": (256, 32)}}}


def test_refusal_blocks_only_if_it_is_new(folder):
    def refusing(model):
        if model.name == "echo":
            return model
        raise WouldNotStart("it exited", "error loading model: missing tensor 'x'")

    served, refused = (report_on(folder / "own.gguf", "*/derived-own", **each) for each in ({}, {"model": refusing}))
    (worse,), (unjudged,) = (concluded(compare(old, refused)).models for old in (served, refused))
    assert (worse.verdict, unjudged.verdict) == ("worse", "not-judged")
    assert all("the engine refuses its miniature: missing tensor 'x'" in row.reason for row in (worse, unjudged))
    assert concluded(compare(refused, served)).verdict.exit_code != 1


def test_crash_under_another_setting_blocks_only_if_it_is_new(folder):
    pattern = "architectures/derived_miniature_is_served*/derived-own*"
    sound = report_on(folder / "own.gguf", pattern)
    crashes = report_on(folder / "own.gguf", pattern, model=crashing(Launch.Q8_CACHE))
    gates = [concluded(compare(old, crashes)) for old in (sound, crashes)]
    assert [(each.verdict.exit_code, each.models[0].verdict) for each in gates] == [(1, "worse"), (0, "same")]


def test_row_says_nothing_of_real_sizes_that_were_not_asked_for(tmp_path):
    path = written(tmp_path / "wide.gguf", catalogued("gemma"))
    (result,) = report_on(path, "architectures/derived_real_sizes_hold/derived-wide*", every_suite=False).results
    assert (result.applies, result.caveat) == (False, "")


def test_row_says_that_layers_were_cut(tmp_path):
    path = written(tmp_path / "big.gguf", catalogued("hy_v3"))
    report = report_on(path, "architectures/derived_miniature_is_served/derived-big", target=engines.xllamacpp())
    assert "(its miniature has 19 of 80 layers)" in concluded(compare(report, report)).models[0].reason


def test_ollama_serves_a_derived_miniature(folder):
    path = written(folder.parent / "smol.gguf", few_layers("olmo2"))
    patterns = [f"architectures/derived_{name}/derived-smol*" for name in ("logits_are_as_before", "batch_equals_*")]
    report = report_on(path, *patterns, target=engines.ollama("0.24.0"))
    found = compare(report_on(path, *patterns), report)
    assert ([each.outcome for each in report.results], found.regressions) == (["pass", "pass"], ())


def test_ignored_epsilon_is_named_and_bundled(tmp_path):
    written(tmp_path / "qwen.gguf", few_layers("qwen2vl"))
    good, bad = (engines.llama_server(build) for build in (7880, 9222))
    selection = ["--for=qwen.gguf", "-k", "derived_logits or other-epsilon", "--json=g.json"]
    done = sayback("gate", good, bad, *selection, cwd=tmp_path)
    assert done.returncode == 1, done.output
    (row,) = json.loads((tmp_path / "g.json").read_text())["models"]
    assert (done.returncode, row["verdict"], "epsilon" in row["reason"]) == (1, "worse", True), done.output
    done = sayback("bundle", "g.json", "architectures/derived_logits_are_as_before", "-o", "bundle", cwd=tmp_path)
    assert (tmp_path / "bundle" / "derived-qwen.gguf").stat().st_size < 20e6, done.output
    for target, status in ((bad, 1), (good, 0)):
        with claimed_port() as port:
            env = os.environ | {"ENGINE": target.partition(":")[2], "PORT": str(port)}
            done = subprocess.run(["bash", tmp_path / "bundle" / "reproduce.sh"], env=env, capture_output=True)
        assert done.returncode == status, done.stderr


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "good", "bad", "check"),
    [
        ("nemotron_h", 7327, 7423, "architectures/derived_miniature_is_served"),
        ("mmproj-qwen2.5vl_merger", 7880, 8646, "vision/derived_projector_is_as_before/resized-picture"),
    ],
)
def test_regression_of_a_released_build_blocks(name, good, bad, check, tmp_path):
    path, pattern = written(tmp_path / "own.gguf", catalogued(name)), f"{check}/derived-own"
    found = concluded(compare(*(report_on(path, pattern, target=engines.llama_server(each)) for each in (good, bad))))
    assert (found.verdict.exit_code, [each.id for each in found.regressions]) == (1, [f"{pattern}/logits"])


@pytest.mark.heavy
def test_vulkan_back_end_is_held_to_the_cpu(folder):
    patterns = [f"*/derived_{name}/derived-own*" for name in ("device_agrees_*", "real_sizes_hold", "types_agree_*")]
    results = report_on(folder, *patterns, target=f"{engines.llama_server(9222)} {engines.lavapipe()}").results
    assert [(each.outcome, each.message) for each in results] == [("pass", "")] * 3
