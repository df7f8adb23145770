"""The suites of miniatures on real engines: errors that are planted in their files and requests, and their own."""

import os
import subprocess
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest

import engines
from command import sayback
from judging import cases_for, judge_of
from sayback import Launch, Route, Settings, build, run
from sayback.checks.catalogue import check_id, probe_name
from sayback.checks.judge import Judge
from sayback.engine.session import Session
from sayback.errors import CrashedAtStart
from sayback.models.miniatures import agreed, projector, weights
from sayback.models.miniatures import spec as miniature_file
from sayback.models.ref import ECHO
from sayback.results.ids import matches
from sayback.results.setup import Device
from sayback.runner.agreement import agreement
from sayback.targets.launch import claimed_port
from sayback.targets.resolve import resolve
from tampering import Tampered, with_fields

pytestmark = pytest.mark.engine
SUITES = ("architectures", "quantization", "cache", "speculation", "lora", "rerank", "vision")
STEPWISE, WINDOW, BATCHED = (
    f"architectures/{name}" for name in ("token_by_token", "past_the_window", "batched_prompt")
)


@cache
def all_cases():
    """test_derived.py has the others."""
    return [case for case in cases_for(Settings(suites=SUITES)) if probe_name(case.function) != "derived"]


@contextmanager
def judging(target, **tampering):
    """A function from patterns of ids to their results."""
    resolved = resolve(Settings(target=target, timeout=120))
    with closing(resolved.open()) as opened:
        judge = judge_of(Session(Tampered(opened, **tampering) if tampering else opened, resolved.settings))

        def results(*patterns):
            cases = [case for case in all_cases() if any(matches(pattern, case.id) for pattern in patterns)]
            assert cases, patterns
            return list(map(judge, cases))

        yield results


def judged(target, *patterns, **tampering):
    with judging(target, **tampering) as results:
        return results(*patterns)


def failed(results):
    assert not [(result.id, result.message) for result in results if result.outcome == "error"]
    return [result for result in results if result.outcome == "fail"]


def outcomes(results):
    return {result.outcome for result in results}


def with_keys(**changes):
    """The engine gets a file whose keys say something else. In a name, `__` stands for a dot."""

    def tamper(model):
        keys = {**model.spec.design.keys, **{key.replace("__", "."): value for key, value in changes.items()}}
        build(replace(model.spec, design=replace(model.spec.design, keys=keys)), model.path)
        return model

    return tamper


def with_a_scrambled_block(name):
    """In each row of one tensor, 16 bytes of one block are in the wrong order: an eighth of a Q4_K block's weights."""

    def tamper(model):
        tensors = dict(weights.tensors_of(model.spec.design))
        blocks = tensors[name].blocks.copy()
        blocks[..., 16:32] = blocks[..., 31:15:-1]
        miniature_file.write(model.path, model.spec.design, tensors | {name: replace(tensors[name], blocks=blocks)})
        return model

    return tamper


def without(field):
    return with_fields(lambda fields: {name: value for name, value in fields.items() if name != field})


@pytest.mark.parametrize(
    ("model", "tamper", "check", "position"),
    [
        ("gemma3", with_keys(attention__sliding_window=17), WINDOW, 16),
        ("gpt-oss", with_keys(attention__sliding_window=15), WINDOW, 15),
        ("qwen3", with_keys(rope__freq_base=10000.0), STEPWISE, None),
        ("gemma2", with_keys(attn_logit_softcapping=1e6), STEPWISE, 1),
        ("gemma2", with_keys(final_logit_softcapping=1e6), STEPWISE, 0),
        ("qwen3moe", with_keys(expert_used_count=3), STEPWISE, 0),
        ("qwen2", with_keys(attention__layer_norm_rms_epsilon=1e-5), STEPWISE, 0),
        ("mistral3", with_keys(attention__temperature_scale=0.0), BATCHED, 135),
    ],
)
def test_planted_error_is_one_finding(model, tamper, check, position):
    (result,) = failed(judged(engines.llama_server(9222), f"architectures/*/mini-{model}", model=tamper))
    assert (result.check, result.harm) == (check, "text")
    assert position in (None, result.parting.wrong[0][0])


@pytest.mark.parametrize("tensor", ["blk.0.attn_v.weight", "blk.0.ffn_down_exps.weight"])
def test_scrambled_block_is_caught_and_its_type_named(tensor):
    tamper = with_a_scrambled_block(tensor)
    results = judged(engines.llama_server(9222), "quantization/*/mini-type-q4_k", model=tamper)
    assert [result.unfolded().outcome for result in results] == ["fail", "fail"]
    assert "Q4_K" in failed(results)[0].message


@pytest.mark.heavy
def test_newest_build_is_right_on_every_miniature():
    results = judged(engines.xllamacpp(), "architectures", "quantization")
    assert {result.model for result in results if result.outcome != "pass"} == {"mini-type-f8_e4m3"}
    assert outcomes(results) == {"pass", "unsupported"}


def test_wrong_batch_is_found_and_an_unknown_architecture_excused():
    with judging(engines.llama_server(7880)) as results:
        assert [result.check for result in failed(results("architectures/*/mini-qwen3next"))] == [BATCHED]
        assert outcomes(results("architectures/*/mini-qwen35", "quantization/*/mini-type-nvfp4")) == {"unsupported"}


def test_known_architecture_that_does_not_load_fails():
    (result,) = failed(judged(engines.llama_server(9222), "architectures/*/mini-mamba2"))
    assert "wrong shape" in result.message


def test_ollamas_window_is_too_wide():
    results = judged(engines.ollama("0.24.0"), "architectures/*/mini-gemma3", "architectures/*/mini-qwen3moe")
    assert [(result.id, result.observed) for result in failed(results)] == [
        (f"{WINDOW}/mini-gemma3/logits", "those of mini-gemma3 part at position 16")
    ]
    assert outcomes(result for result in results if result.model == "mini-qwen3moe") == {"pass"}


FOUND_IN_REAL_BUILDS = [
    "cache/moved_chunk/mini-shift-phi3+chunk-reuse",
    "cache/restored_slot/end-edited/mini-lfm2+saved-slots",
    "cache/shifted_context/mini-shift-phi3+context-shift",
    "lora/cache_is_not_kept_across_scales/own-then-servers/mini-llama+adapter",
    "lora/cache_is_not_kept_across_scales/servers-is-changed/mini-llama+adapter",
]


def test_faults_of_the_cache_and_of_adapters_are_found():
    models = ("mini-lfm2+saved-slots", "mini-shift-llama+*", "mini-shift-phi3+*", "mini-llama+adapter*")
    results = judged(engines.llama_server(9222), *(f"*/{model}" for model in models))
    assert outcomes(results) == {"pass", "fail"}
    assert sorted(result.id.removesuffix("/logits") for result in failed(results)) == FOUND_IN_REAL_BUILDS


def stale_token(fields):
    """As if one cell of the cache were another prompt's."""
    if fields.get("cache_prompt") and "prompt" in fields:
        fields["prompt"] = [*fields["prompt"][:-6], 33, *fields["prompt"][-5:]]
    return fields


def wrong_in_a_large_batch(fields):
    """As if the kernel for many rows misread those after the 32nd, while that for a single row is right."""
    if len(fields.get("prompt", ())) > 32:
        fields["prompt"] = [*fields["prompt"][:32], *(33 for _ in fields["prompt"][32:])]
    return fields


def first_picture_stays():
    """As if a cached picture were kept, whichever one comes."""
    first = []

    def change(fields):
        for part in fields.get("messages", [{"content": []}])[0]["content"]:
            if part["type"] == "image_url" and fields["cache_prompt"]:
                first.append(part["image_url"])
                part["image_url"] = first[0]
        return fields

    return with_fields(change)


def pictures_swapped(fields):
    parts = fields.get("messages", [{"content": []}])[0]["content"]
    if len(parts) == 5:
        parts[1], parts[3] = parts[3], parts[1]
    return fields


def scale_sticks():
    last = {}

    def change(fields):
        if "prompt" in fields:
            last.update({"scales": fields["scales"]} if "scales" in fields else {})
            return last | fields
        return fields

    return with_fields(change)


def with_results(change):
    def tamper(reply):
        return replace(reply, chunks=tuple(replace(each, vectors=tuple(change(each.vectors))) for each in reply.chunks))

    return tamper


def rebuilt(model):
    """A model has one file, whatever it is started with."""
    build(model.spec, model.path)
    return model


def only_when_launched(tamper):
    return lambda model: tamper(model) if model.launches else rebuilt(model)


def unlaunched(model):
    return replace(model, launches=())


def other_projector(model):
    projector.write(model.companions[Launch.PROJECTOR], replace(model.spec.design, seed=1))
    return model


def last_token_changed(reply):
    chunk = reply.chunks[0]
    return replace(reply, chunks=(replace(chunk, deltas=(replace(chunk.deltas[0], data=chunk.data[:-1] + b"\x07"),)),))


OTHER_BASE = with_keys(rope__freq_base=10000.0)
PLANTED = {
    f"{STEPWISE}/mini-qwen3": {"model": OTHER_BASE},
    f"{WINDOW}/mini-gemma3": {"model": with_keys(attention__sliding_window=17)},
    f"{BATCHED}/mini-llama": {"request": with_fields(wrong_in_a_large_batch)},
    "architectures/past_a_micro_batch/mini-llama": {
        "request": with_fields(lambda f: wrong_in_a_large_batch(f) if len(f["prompt"]) > 512 else f)
    },
    "cache/short_prompt_sent_again/mini-llama": {
        "request": with_fields(
            lambda f: f | {"prompt": [0, 33, 33, 33]} if f["cache_prompt"] and len(f["prompt"]) == 4 else f
        )
    },
    "quantization/single_token/mini-type-q4_k": {"model": with_a_scrambled_block("blk.0.attn_v.weight")},
    "quantization/batch/mini-type-q4_k": {"request": with_fields(wrong_in_a_large_batch)},
    "cache/attention_and_cache_settings_change_nothing/mini-llama+q8-cache": {"model": only_when_launched(OTHER_BASE)},
    "cache/continued_prompt/mini-llama": {"request": with_fields(stale_token)},
    "cache/continued_prompt_is_not_read_again/mini-llama": {
        "request": with_fields(lambda f: f | {"cache_prompt": False})
    },
    "cache/prompt_sent_again_is_not_read_again/end-edited/mini-lfm2": {
        "request": with_fields(lambda f: f | {"cache_prompt": f.get("cache_prompt") and len(f["prompt"]) < 100})
    },
    "cache/restored_slot_is_not_read_again/mini-lfm2+saved-slots": {
        "request": lambda request: (
            replace(request, fields={**request.fields, "action": "save"}) if request.route is Route.SLOT else request
        )
    },
    "cache/changed_prompt/rolled-back/mini-lfm2": {"request": with_fields(stale_token)},
    "cache/prompt_continued_after_others/mini-llama": {"request": with_fields(stale_token)},
    "cache/prompts_side_by_side/mini-llama+parallel": {"request": with_fields(stale_token)},
    "lora/adapter_applies/mini-llama+adapter": {"model": unlaunched},
    "lora/scale_for_a_request/mini-llama+adapter": {"request": without("scales")},
    "lora/scale_ends_with_its_request/mini-llama+adapter": {"request": scale_sticks()},
    "lora/scale_for_the_server/mini-llama+adapter": {
        "request": lambda request: (
            replace(request, fields={"scales": [1]}) if request.route is Route.ADAPTERS else request
        )
    },
    "lora/scales_side_by_side/mini-llama+adapter+parallel": {"request": without("scales")},
    "rerank/score_is_the_models": {"request": with_fields(lambda fields: fields | {"query": "red"})},
    "rerank/each_document_has_its_own_score/several": {
        "reply": with_results(lambda results: (replace(each, index=place) for place, each in enumerate(results)))
    },
    "rerank/best_comes_first": {"reply": with_results(reversed)},
    "rerank/top_n_keeps_the_best/three": {"request": without("top_n")},
    "rerank/usage_counts_every_pair/all": {"request": with_fields(lambda f: f | {"documents": f["documents"][:4]})},
    "vision/projector_leaves_text_alone": {"model": OTHER_BASE},
    "vision/picture_reaches_the_model": {"model": other_projector},
    "vision/pictures_keep_their_order": {"request": with_fields(pictures_swapped)},
    "vision/cached_picture/other-picture": {"request": first_picture_stays()},
    "speculation/draft_is_used/echo+draft/completion": {"model": unlaunched},
    "speculation/rejected_draft_leaves_no_trace/mini-llama+ngrams": {"reply": last_token_changed},
}


@pytest.mark.parametrize("pattern", PLANTED)
def test_planted_fault_is_caught(pattern):
    (result,) = judged(engines.llama_server(9222), pattern, **PLANTED[pattern])
    assert (result.unfolded().outcome, result.unfolded().fault) == ("fail", ""), result.message


def test_each_passes_without_its_fault():
    assert outcomes(judged(engines.llama_server(9222), *PLANTED)) == {"pass"}


def test_every_check_can_fail():
    """Each name here is one that a test above sees fail."""
    proven = {"/".join(name.split("/")[:2]) for name in (*PLANTED, *FOUND_IN_REAL_BUILDS)}
    assert {check_id(case.function) for case in all_cases() if not case.check.repeats} == proven


def test_prerequisites_run_where_they_are_needed():
    listed = {(check_id(case.function), case.place) for case in all_cases()}
    assert {(name, case.place) for case in all_cases() for name in case.check.after} <= listed


def test_repeated_check_blames_a_draft_only_for_its_own_fault():
    pattern, drafting = "speculation/usage_limit_of_one/echo+wrong-draft/completion", []
    longer = with_fields(lambda fields: fields | {"max_tokens": 2} if fields.get("max_tokens") == 1 else fields)

    def noting(model):
        drafting.append(bool(model.launches))
        return model

    (always,) = judged(engines.llama_server(9222), pattern, request=longer)
    assert (always.outcome, "usage/limit_of_one" in always.message) == ("not-run", True)
    (drafted,) = judged(
        engines.llama_server(9222), pattern, model=noting, request=lambda each: longer(each) if drafting[-1] else each
    )
    assert drafted.outcome == "fail"


def test_run_that_asks_for_a_gpu_and_gets_none_has_no_verdict():
    results = judged(f"{engines.llama_server(7880)} -ngl 99", "architectures/*/mini-llama")
    assert outcomes(results) == {"error"}
    assert "nothing was offloaded" in results[0].message


@pytest.mark.parametrize(("on_cpu_too", "blame"), [(False, "the fault lies in the CUDA back end"), (True, "CPU too")])
def test_wrong_miniature_on_a_device_is_tried_on_the_cpu(on_cpu_too, blame):
    def tamper(model):
        return OTHER_BASE(model) if on_cpu_too or Launch.CPU not in model.launches else rebuilt(model)

    def on_a_device(engine):
        return engine if engine.launches else replace(engine, read_device=lambda: Device("CUDA"))

    (result,) = judged(engines.llama_server(9222), f"{BATCHED}/mini-llama", model=tamper, engine=on_a_device)
    assert blame in result.unfolded().message


def test_flags_of_the_users_model_do_not_reach_a_miniature():
    flags = "--mmproj absent.gguf -md absent.gguf --spec-type draft-simple --lora absent.gguf"
    assert outcomes(judged(f"{engines.llama_server(9222)} {flags}", f"{STEPWISE}/mini-llama")) == {"pass"}


@pytest.mark.parametrize("engine", [lambda: engines.llama_server(9222), engines.xllamacpp], ids=["9222", "11549"])
def test_cpu_serves_whatever_the_split_mode(engine):
    def on_the_cpu(model):
        return replace(model, launches=(Launch.CPU,))

    pattern = f"{STEPWISE}/mini-llama"
    assert outcomes(judged(f"{engine()} -sm none", pattern)) == {"pass"}
    assert outcomes(judged(f"{engine()} -ngl 0 -sm none --device none", pattern, model=on_the_cpu)) == {"pass"}


def test_context_of_a_launch_wins_over_the_users():
    assert outcomes(judged(f"{engines.llama_server(9222)} -c 4096", "cache/shifted_context/mini-shift-llama*")) == {
        "pass"
    }


def test_unknown_architecture_is_found_behind_a_wrappers_traceback(tmp_path):
    program = engines.llama_server(7880).partition(":")[2]
    (wrapper := tmp_path / "llama-server").write_text(f'#!/bin/sh\n{program} "$@" || {{ seq 100; exit 1; }}\n')
    wrapper.chmod(0o755)
    (result,) = judged(f"llama-server:{wrapper}", f"{STEPWISE}/mini-gemma4")
    assert (result.outcome, result.lacks) == ("unsupported", "model")


def test_model_loads_on_the_cpu_whatever_the_split_mode():
    resolved = resolve(Settings(target=f"{engines.llama_server(9222)} -sm none"))
    with closing(resolved.open()) as opened:
        assert Session(opened, resolved.settings).engine(ECHO.started_with(Launch.CPU)).device == Device()


@pytest.mark.parametrize(
    ("model", "backend", "outcome"),
    [("gemma4", "CUDA", "not-run"), ("gemma4", "Vulkan", "fail"), ("gemma4-gqa4", "CUDA", "fail")],
)
def test_abort_is_excused_only_for_the_heads_that_cuda_lacks(model, backend, outcome):
    def aborting(model):
        if model.name.startswith("mini-") and Launch.CPU not in model.launches:
            raise CrashedAtStart("the engine was killed by SIGABRT")
        return model

    def on_a_device(engine):
        return engine if engine.launches else replace(engine, read_device=lambda: Device(backend))

    (result,) = judged(engines.llama_server(9222), f"{STEPWISE}/mini-{model}", model=aborting, engine=on_a_device)
    assert result.outcome == outcome


def test_score_has_more_room_on_a_gpu():
    shifted = with_results(lambda results: (replace(each, values=(each.values[0] + 0.07,)) for each in results))
    for device, outcome in ((Device(), "fail"), (Device("CUDA"), "pass")):
        placed = partial(replace, read_device=lambda device=device: device)
        results = judged(engines.llama_server(9222), "rerank/score_is_the_models", reply=shifted, engine=placed)
        assert outcomes(results) == {outcome}


@pytest.mark.heavy
def test_hybrid_model_that_stops_using_its_cache_fails():
    pattern = "cache/prompt_sent_again_is_not_read_again/*/mini-lfm2"
    assert [outcomes(judged(engines.llama_server(build), pattern)) for build in (9222, 8224)] == [{"pass"}, {"fail"}]


def test_logits_that_are_no_numbers_fail():
    def tamper(model):
        tensors = dict(weights.tensors_of(model.spec.design))
        tensors["output_norm.weight"] = weights.SeededTensor(np.full(256, np.nan, np.float32))
        miniature_file.write(model.path, model.spec.design, tensors)
        return model

    assert failed(judged(engines.llama_server(9222), f"{STEPWISE}/mini-qwen2", model=tamper))


def test_users_architecture_is_judged_by_the_agreement_of_builds(tmp_path):
    entry = 'kind = "miniatures"\n[model.own]\narchitecture = "internlm2"\nlayers = ["1 attn norm ffn"]\n'
    (tmp_path / "mine.toml").write_text(entry)
    table, old, new = str(tmp_path / "mine.toml"), engines.llama_server(7880), engines.llama_server(9222)

    def judge(**tampering):
        resolved = resolve(Settings(target=new, fixtures=(table,), suites=("architectures",)))
        (case,) = [case for case in cases_for(resolved.settings) if matches(f"{STEPWISE}/mini-own", case.id)]
        with closing(resolved.open()) as opened:
            return Judge(Session(Tampered(opened, **tampering), resolved.settings), {}).judge(case)[0]

    assert judge(model=OTHER_BASE).outcome == "pass", "with no golden values, it only has to agree with itself"
    agreed.save(table, agreement(table, [old, new]))
    wrong = judge(model=OTHER_BASE)
    assert (judge().outcome, wrong.outcome) == ("pass", "fail")
    assert "(7880)" in wrong.expected


def test_builds_that_differ_record_nothing(tmp_path):
    (tmp_path / "mine.toml").write_text("""
        kind = "miniatures"
        [model.own]
        architecture = "qwen3next"
        sizes = { S = 64 }
        layers = ["3 delta delta_next post moe shared shared_gate", "1 attn gated qknorm post moe shared shared_gate"]
    """)
    done = sayback("agree", str(tmp_path / "mine.toml"), engines.llama_server(9222), engines.llama_server(7880))
    assert (done.returncode, "rows of logits are off" in done.stderr) == (3, True)
    assert not (tmp_path / "mine.golden.json").exists()


def test_bundle_holds_the_model_and_tells_a_good_build_from_a_bad_one(tmp_path):
    good, bad = (engines.llama_server(build) for build in (9222, 7880))
    report = run(Settings(target=bad, suites=("architectures",)), only=[f"{BATCHED}/mini-qwen3next/logits"])
    (tmp_path / "run.json").write_text(report.dumps())
    assert sayback("bundle", str(tmp_path / "run.json"), "-o", str(tmp_path / "bundle")).returncode == 0
    assert (tmp_path / "bundle" / "mini-qwen3next.gguf").exists()
    for target, status in ((bad, 1), (good, 0)):
        with claimed_port() as port:
            env = os.environ | {"ENGINE": target.partition(":")[2], "PORT": str(port)}
            done = subprocess.run(["bash", tmp_path / "bundle" / "reproduce.sh"], env=env, capture_output=True)
        assert done.returncode == status, done.stderr


def test_fixtures_writes_a_model_with_the_file_of_its_launch(tmp_path):
    assert sayback("fixtures", str(tmp_path), "mini-llama+adapter").returncode == 0
    assert sorted(path.name for path in tmp_path.glob("*.gguf")) == ["mini-llama.adapter.gguf", "mini-llama.gguf"]


@pytest.mark.heavy
def test_draft_cuts_replies_in_an_older_build():
    results = judged(engines.llama_server(8646), "speculation/usage_completion_tokens_at_*/echo+draft/completion")
    assert any(result.unfolded().outcome == "fail" for result in results)


@pytest.mark.heavy
def test_binding_is_right():
    patterns = ("architectures/*/mini-gemma4", "architectures/*/mini-qwen35", "quantization/*/mini-type-f8_e4m3")
    patterns += ("cache/continued_prompt/mini-llama*", "lora/adapter_applies")
    assert outcomes(judged(engines.binding(), *patterns)) == {"pass"}


@pytest.mark.heavy
def test_vulkan_back_end_is_judged_and_blamed():
    with judging(f"{engines.llama_server(9222)} {engines.lavapipe()}") as results:
        assert outcomes(results(f"{STEPWISE}/mini-qwen2")) == {"pass"}
        (result,) = failed(results("architectures/*/mini-qwen35"))
    assert "the fault lies in the Vulkan back end" in result.message
