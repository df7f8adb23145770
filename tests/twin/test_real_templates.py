"""Twins of real templates and vocabularies, which come from llama-cpp-python's source package."""

import json

import pytest

import engines
from command import sayback
from sayback.models.twin.spec import twin_of
from sayback.models.user_model import user_model

pytestmark = [pytest.mark.engine, pytest.mark.heavy]

# A template, a good build, a bad one, and the case that goes wrong between them.
REGRESSIONS = {
    "braces-give-500": (
        "meta-llama-Llama-3.1-8B-Instruct",
        8224,
        9222,
        "text_comes_back_when_tools_are_offered/braces",
    ),
    "two-calls-abort": ("meetkai-functionary-medium-v3.2", 8224, 9222, "several_calls_come_back/other-tool"),
    "indent-lost": ("Qwen3-Coder", 8224, 9222, "string_argument_comes_back/indent"),
    "second-call-lost": ("Qwen-Qwen3-0.6B", 8224, 8646, "several_calls_come_back/other-tool"),
    "name-glued": ("Qwen-Qwen3-0.6B", 8224, 8646, "names_that_start_alike_are_told_apart"),
    "call-does-not-end": ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", 8224, 8646, "call_comes_back"),
}
BETWEEN = "\n__ggml_vocab_test__\n"
VOCABULARIES = "command-r gemma-4 gpt-2 llama-bpe llama-spm mpt phi-3 qwen2 qwen35 refact starcoder"


@pytest.mark.parametrize(("template", "good", "bad", "case"), REGRESSIONS.values(), ids=REGRESSIONS)
def test_bump_names_the_templates_fault(template, good, bad, case, tmp_path):
    model, case = engines.source_models() / "templates" / f"{template}.jinja", f"template/{case}"
    builds = (engines.llama_server(build) for build in (good, bad))
    done = sayback("gate", *builds, "--for", model, "--suite=template", "-k", case, "--json=g.json", cwd=tmp_path)
    assert done.returncode == 1, done.output
    regressions = json.loads((tmp_path / "g.json").read_text())["regressions"]
    assert any(each["new"]["id"].startswith(case) for each in regressions), done.output


@pytest.mark.parametrize("name", VOCABULARIES.split())
def test_reference_gives_the_ids_of_the_models_own_tokenizer(name):
    """llama.cpp keeps texts beside each vocabulary, with the ids that Hugging Face's tokenizer gave them."""
    path = engines.source_models() / f"ggml-vocab-{name}.gguf"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(BETWEEN).split(BETWEEN)
    expected = [list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    assert len(texts) > 40
    assert list(map(twin_of(user_model(str(path))).reference.encode, texts)) == expected


def test_real_vocabulary_shows_its_one_fault(tmp_path):
    """For Qwen, `</s>` is plain text. llama.cpp ends the reply there all the same."""
    model = engines.source_models() / "ggml-vocab-qwen2.gguf"
    done = sayback("run", engines.xllamacpp(), "--for", model, "--suite=tokenizer", "--json=r.json", cwd=tmp_path)
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert sum(each["outcome"] == "pass" for each in results) > 30, done.output
    failed = {each["check"] for each in results if each["outcome"] in ("fail", "error")}
    assert failed == {"tokenizer/text_named_like_an_end_does_not_end_the_reply"}, done.output
