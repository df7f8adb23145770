"""Flags that belong to one model reach the user's own, and none of sayback's."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from programs import llama_server
from sayback import Settings, build, load_spec
from sayback.render.outline import outline_of
from sayback.results.record import Report, TargetInfo
from sayback.targets.model_flags import split_flags
from sayback.targets.resolve import resolve


@pytest.mark.parametrize(
    ("line", "of_a_model"),
    [
        ("-fa on --mmproj p.gguf GGML_X=1 --no-mmproj-offload", "--mmproj p.gguf"),
        ("--lora-scaled a -0.5 -ub 8 --lora-init-without-apply", "--lora-scaled a -0.5 --lora-init-without-apply"),
        ("-md d.gguf --spec-type draft-simple --spec-draft-n-max 4", "-md d.gguf --spec-type draft-simple"),
        ("--spec-type ngram-simple -ngl 99 -ot FFN=CPU --alias lora", ""),
        ("LLAMA_ARG_MMPROJ=p.gguf --override-kv a.b=int:1 -c 9", "LLAMA_ARG_MMPROJ=p.gguf --override-kv a.b=int:1"),
        ("lora n_batch=8 lora_path=a.gguf rope_freq_base=9", "lora_path=a.gguf rope_freq_base=9"),
        ("--clip_model_path=p.gguf --chat_format llava-1-5", "--clip_model_path=p.gguf --chat_format llava-1-5"),
        ("--chat_format chatml", ""),
        ("NBatch=8 MMProj=p DraftModel=d RopeFreqBase=9 parallel:4", "MMProj=p DraftModel=d RopeFreqBase=9"),
    ],
)
def test_flags_are_told_apart_with_their_values(line, of_a_model):
    found = split_flags(line.split())
    assert " ".join(found.of_a_model) == of_a_model
    assert sorted(found.shared + found.of_a_model) == sorted(line.split())


@pytest.mark.slow
def test_only_the_users_model_gets_them_and_the_report_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("SEEN", str(seen := tmp_path / "seen"))
    echo = build(load_spec("echo"), tmp_path / "echo.gguf")
    target = f"llama-server:{llama_server.written(tmp_path / 'server')} LLAMA_ARG_MODEL_DRAFT=d.gguf -ub 8"
    settings = Settings(target, engine_args="--mmproj p.gguf --pooling cls", any_model=True, model=str(echo.path))
    got, engines = [], []
    with closing(resolve(settings).open()) as opened:
        for model in (echo, replace(echo, spec=None), replace(echo, spec=None, embeds=True)):
            engines.append(opened.load(model))
            given = json.loads(seen.read_text())
            got.append({*given["argv"], *given["env"]} & {"-ub", "--mmproj", "--pooling", "LLAMA_ARG_MODEL_DRAFT"})
        assert [bool(engine.process.ending()) for engine in engines] == [True, True, False]
    assert got == [{"-ub"}, {"-ub", "--mmproj", "--pooling", "LLAMA_ARG_MODEL_DRAFT"}, {"-ub", "--pooling"}]
    (setup,) = {engine.setup for engine in engines}
    (note,) = outline_of(Report(TargetInfo("x", setup=setup), ())).notes
    assert "only for the weights of --for or --any-model: LLAMA_ARG_MODEL_DRAFT=d.gguf --mmproj" in note


def test_flags_for_a_models_keys_reach_the_fixtures_where_the_user_has_no_model():
    found = split_flags(["--pooling", "cls", "--mmproj", "p.gguf"], with_keys=False)
    assert (found.shared, found.of_a_model) == (("--pooling", "cls"), ("--mmproj", "p.gguf"))
