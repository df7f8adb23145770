"""Which miniatures a selection takes, and the flags that a build gets for a launch."""

from dataclasses import replace

import pytest

from headers import written
from judging import cases_for, judge_of
from records import report, result
from sayback import Launch, Route, Settings, Unsupported, build
from sayback.engine.session import Session
from sayback.models.derived.layout import Layout
from sayback.models.miniatures import table
from sayback.policy.known import Entry, Known
from sayback.runner.cases import stale_entries
from sayback.selection import Selection
from sayback.targets.llama_flags import Help, flags_for, without_flash_switch

OLD_HELP = Help("""\
-fa,   --flash-attn                     enable Flash Attention (default: disabled)
--draft-max, --draft, --draft-n N       number of tokens to draft
-md,   --model-draft FNAME              draft model for speculative decoding
""")
NEW_HELP = Help("""\
-fa,   --flash-attn [on|off|auto]       set Flash Attention use
--spec-draft-n-max N                    number of tokens to draft
--spec-draft-model, -md, --model-draft FNAME
--spec-type none,draft-simple,ngram-simple
--draft, --draft-n, --draft-max N       the argument has been removed. use --spec-draft-n-max
""")


def cases_with(path, **selection):
    cases = cases_for(Settings(for_models=(str(path),), **selection))
    return [case for case in cases if case.place.route is Route.LOGITS]


def models_for(path, **selection):
    return {case.place.model.name for case in cases_with(path, **selection)}


def own_model(tmp_path, architecture):
    spec = table.shipped()["mini-type-q4_k"]
    return build(replace(spec, design=replace(spec.design, architecture=architecture)), tmp_path / "own.gguf").path


def test_for_takes_the_miniatures_of_the_files_architecture_and_types(tmp_path):
    path = own_model(tmp_path, "llama")
    assert models_for(path) == {"mini-llama", "mini-mixtral", "mini-type-q4_k", "own"}
    assert models_for(path, suites=("quantization",)) == {"mini-type-q4_k", "own"}


def test_for_says_when_nothing_stands_for_an_architecture(tmp_path):
    assert models_for(own_model(tmp_path, "novel"), suites=("architectures",)) == {"own"}
    cases = cases_with(written(tmp_path / "bare.gguf", Layout("novel", {}, {})), suites=("architectures",))
    assert {case.place.model.name for case in cases} == {"mini-novel"}
    found = judge_of(Session(None, Settings()))(cases[0])
    assert found.outcome == "not-run" and "the table of miniatures has no novel" in found.message


@pytest.mark.parametrize(
    ("listed", "launch", "flags"),
    [
        (OLD_HELP, Launch.FLASH_ON, "--flash-attn"),
        (NEW_HELP, Launch.FLASH_ON, "--flash-attn on"),
        (OLD_HELP, Launch.DRAFT, "--model-draft d.gguf --draft-max 6"),
        (NEW_HELP, Launch.DRAFT, "--model-draft d.gguf --spec-draft-n-max 6 --spec-type draft-simple"),
    ],
)
def test_flags_are_those_that_the_build_lists(listed, launch, flags):
    assert flags_for(launch, listed, {Launch.DRAFT: "d.gguf"}) == flags.split()


def test_flash_off_wins_over_the_users_switch():
    assert without_flash_switch(["-fa", "-ub", "8"], OLD_HELP) == ["-ub", "8"]
    assert without_flash_switch(["-fa", "on"], NEW_HELP) == ["-fa", "on"]


def test_launch_that_a_build_lacks_is_unsupported():
    with pytest.raises(Unsupported, match="no --spec-type"):
        flags_for(Launch.NGRAMS, OLD_HELP, {})
    assert not NEW_HELP.line("--draft-max")


def test_known_failure_of_the_users_own_miniature_is_not_stale(tmp_path):
    entry = 'kind = "miniatures"\n[model.own]\narchitecture = "internlm2"\nlayers = ["1 attn norm ffn"]\n'
    (tmp_path / "mine.toml").write_text(entry)
    name = "architectures/token_by_token/mini-own/logits"
    known, run = Known((Entry("failure", (name,)),)), report(result(name, "fail"))
    selection = Selection(suites=("architectures",))
    assert stale_entries(known, selection, Settings(fixtures=(str(tmp_path / "mine.toml"),)), run) == []
    assert stale_entries(known, selection, Settings(), run)
