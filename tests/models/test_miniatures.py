"""The table of miniatures, their files, and the NumPy pass."""

import json
from dataclasses import replace

import gguf
import numpy as np
import pytest

from sayback import UsageError, build
from sayback.launches import Launch
from sayback.models.miniatures import golden, quants, reference, table
from sayback.models.miniatures.design import BOS, letters
from sayback.models.miniatures.weights import tensors_of
from sayback.models.ref import ModelRef
from sayback.models.store import specs_with, standard_specs

STORED = {row["model"]: row for row in json.loads(golden.PATH.read_text())["models"]}
MINE = 'kind = "miniatures"\n[model.mine]\narchitecture = "qwen3"\n'
LAYERS = 'layers = ["1 attn qknorm norm ffn"]\n'


def own(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return specs_with([str(tmp_path / "mine.toml")])


def test_every_miniature_has_golden_values_and_is_no_standard_fixture():
    assert {name: spec.fingerprint for name, spec in table.shipped().items()} == {
        name: row["fingerprint"] for name, row in STORED.items()
    }
    assert not STORED.keys() & {spec.name for spec in standard_specs()}


@pytest.mark.slow
def test_files_and_logits_are_the_stored_ones():
    for name, spec in table.shipped().items():
        made = golden.entry(spec)
        assert made["sha256"] == STORED[name]["sha256"], name
        assert made["logits"] == pytest.approx(STORED[name]["logits"], abs=5e-4), name


def test_every_type_has_a_miniature():
    assert {
        spec.design.type for spec in table.shipped().values() if spec.suite == "quantization"
    } == quants.TYPES.keys()


@pytest.mark.parametrize("name", quants.TYPES)
def test_blocks_have_the_usual_spread(name):
    blocks, values = quants.seeded_blocks(name, "label", (64, 256))
    assert blocks.size * quants.TYPES[name].block == values.size * quants.TYPES[name].size
    assert 0.6 < values.std() * 16 < 1.6


def test_file_holds_what_the_pass_computes_with(tmp_path):
    spec = table.shipped()["mini-type-q4_k"]
    held = gguf.GGUFReader(build(spec, tmp_path / "model.gguf").path).tensors
    for tensor in held:
        assert np.array_equal(
            gguf.dequantize(tensor.data, tensor.tensor_type), tensors_of(spec.design)[tensor.name].values
        )
    quantized = {tensor.name for tensor in held if tensor.tensor_type.name == "Q4_K"}
    assert {"token_embd.weight", "blk.0.attn_q.weight", "blk.0.ffn_down_exps.weight", "output.weight"} <= quantized


@pytest.mark.parametrize("name", ["mini-mixtral", "mini-type-iq4_xs", "mini-type-q1_0"])
def test_no_token_is_near_a_tie_between_experts(name):
    tensors = tensors_of(table.shipped()[name].design)
    tokens = tensors["token_embd.weight"].values[[BOS, *range(33, 127)]]
    scores = tokens @ tensors["blk.1.ffn_gate_inp.weight"].values.T
    assert (np.diff(np.sort(scores)) / np.abs(scores).max(1, keepdims=True)).min() > 0.003
    assert len(set(scores.argmax(1))) == 4


@pytest.mark.parametrize("name", ["mini-gemma2", "mini-mamba2", "mini-lfm2"])
def test_a_row_depends_on_earlier_tokens_and_on_no_later_one(name):
    design, ids = table.shipped()[name].design, [BOS, *letters("text", 11).encode()]
    rows, edited = reference.logits(design, ids), reference.logits(design, [*ids[:8], ord("!"), *ids[9:]])
    assert np.allclose(rows[:8], edited[:8], atol=1e-5)
    assert (rows[9] - edited[9]).std() > 0.05


def test_users_table_adds_a_model_from_shipped_parts(tmp_path):
    spec = own(tmp_path, MINE + LAYERS + "sizes = { D = 80 }\nseed = 3\nnumpy = {}")["mini-mine"]
    assert spec.design.shapes["blk.0.attn_q.weight"] == (320, 256)
    assert reference.logits(spec.design, [BOS, 97]).shape == (2, 128)
    assert spec.fingerprint != replace(spec, design=replace(spec.design, seed=4)).fingerprint


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('kind = "miniatures"', "has no model"),
        (MINE.replace("miniatures", "miniature") + LAYERS, "starts with the line kind"),
        (MINE, "from 1 to 64 layers"),
        (MINE + 'layers = ["attn ffn"]', "not a count of layers"),
        (MINE + 'layers = ["1 atn"]', "no part 'atn'\nDid you mean 'attn'"),
        (MINE + LAYERS + 'types = ["Q9_K"]', "no type 'Q9_K'"),
        (MINE + LAYERS + "sizes = { E = 100000 }", "are no miniature"),
        (MINE + LAYERS + "sizes = { E = 0 }", "sizes above 0"),
        (MINE + LAYERS + "sizes = { E = 1.5 }", "must be an integer"),
        (MINE + LAYERS + 'keys = { a = "D/0" }', "whole number"),
        (MINE + LAYERS + 'keys = { a = "Z" }', "no size 'Z'"),
        (MINE + LAYERS + "keys = { rope.freq_base = 1.0 }", "needs quotes"),
        (MINE + LAYERS + "keys = { a = [] }", "of one kind"),
        (MINE + LAYERS + "keys = { context_length = 64 }", "context_length of at least 256"),
        (MINE + LAYERS + 'numpy = { rope = "neox" }', "rope"),
        (MINE + LAYERS + "layer = 1", "unknown key 'layer'"),
        (MINE.replace("mine", "qwen3") + LAYERS, "has mini-qwen3 already"),
        (MINE.replace("mine", '"../x"') + LAYERS, "a model's name"),
    ],
)
def test_bad_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        own(tmp_path, text)
    assert "mine.toml" in str(raised.value)


def test_pass_says_when_an_entry_does_not_suit_it(tmp_path):
    spec = own(tmp_path, MINE + 'layers = ["1 norm ffn"]\nnumpy = {}')["mini-mine"]
    with pytest.raises(UsageError, match="the NumPy pass cannot compute this qwen3"):
        reference.logits(spec.design, [BOS])


def test_name_carries_its_launches():
    (name,) = Launch.CPU.of(*Launch.FLASH_OFF.of("c++"))
    assert ModelRef.of_fixture(name) == ModelRef("c++", launches=(Launch.FLASH_OFF, Launch.CPU))
    assert ModelRef.of_fixture("cpu") == ModelRef("cpu")
