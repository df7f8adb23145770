"""Deriving a miniature from a header, without an engine."""

import hashlib
from dataclasses import replace

import gguf
import numpy as np
import pytest

from headers import catalogued, written
from sayback import Launch, build
from sayback.errors import Inapplicable, NoMiniature
from sayback.models.derived import catalogue, shrinking
from sayback.models.derived.files import DerivedFiles
from sayback.models.derived.layout import Layout, Stack, Tensor
from sayback.models.derived.spec import DerivedSpec, Source, derived_of
from sayback.models.gguf_header import read_header
from sayback.models.ref import ModelRef
from sayback.models.user_model import user_model


def spec_of(layout, variant=None):
    return DerivedSpec("x", lambda: Source(layout), variant=variant)


def digest(spec, path):
    return hashlib.sha256(build(spec, path).path.read_bytes()).hexdigest()[:16]


def test_header_gives_the_same_bytes_as_its_entry_and_as_ever(tmp_path):
    """When this changes, raise `_RULES` in models/derived/spec.py."""
    own = derived_of(user_model(str(written(tmp_path / "own.gguf", catalogued("lfm2moe")))))
    found = {digest(spec, tmp_path / "x.gguf") for spec in (own, catalogue.shipped()["mini-lfm2moe"])}
    assert (found, own.fingerprint) == ({"0a6ff092b8a86534"}, "844da850d4")


def test_catalogue_is_as_sayback_writes_it():
    files = sorted(catalogue.FOLDER.glob("*/*.toml"))
    assert len(files) > 60
    for path in files[::8]:
        origin = path.read_text().partition("\n")[0].removeprefix('origin = "').removesuffix('"')
        assert catalogue.entry_text(catalogue.read_entry(path), origin) == path.read_text()


def test_every_layer_stays_where_all_fit():
    spec = catalogue.shipped()["mini-exaone4-32b"]
    assert (spec.layers, spec.layout.size("attention.sliding_window")) == ((64, 64), 16)


def test_cut_keeps_each_kind_of_layer_and_those_that_predict_further_tokens():
    real = catalogued("dots1").with_keys({"nextn_predict_layers": 1})
    marked = {"blk.61.nextn.enorm.weight": Tensor((real.size("embedding_length"),), "F32")}
    marked["blk.30.odd.weight"] = Tensor((7,), "F32")
    layout = spec_of(replace(real, tensors={**real.tensors, **marked})).layout
    assert Stack(layout).count == 32
    assert layout.tensors["blk.31.nextn.enorm.weight"].shape == (layout.size("embedding_length"),)
    assert "blk.30.odd.weight" in layout.tensors


def test_own_types_stay(tmp_path):
    real = catalogued("olmoe-q4_k_m")
    header = read_header(build(spec_of(real, Launch.OWN_TYPES), tmp_path / "x.gguf").path)
    assert header.has_weights
    assert {each.name: each.type for each in header.tensors}.items() <= {
        n: t.type for n, t in real.tensors.items()
    }.items()
    assert {"Q4_K", "Q6_K"} <= header.tensor_types


def test_real_sizes_keep_widths_heads_and_experts():
    real = catalogued("qwen35moe-q4_k_m")
    layout = spec_of(real, Launch.REAL_SIZES).layout
    for key in ("embedding_length", "attention.head_count", "attention.key_length", "expert_used_count"):
        assert layout.size(key) == real.size(key)
    assert (Stack(layout).count, layout.size("expert_count"), layout.bytes <= 2**30) == (4, 128, True)


def test_routers_read_only_lanes_that_no_layer_writes_to(tmp_path):
    path = build(catalogue.shipped()["mini-olmoe"], tmp_path / "x.gguf").path
    tensors = {each.name: np.array(each.data) for each in gguf.GGUFReader(path).tensors}
    router = tensors["blk.3.ffn_gate_inp.weight"]
    assert router[:, -32:].any() and not router[:, :-32].any()
    for name in ("blk.2.attn_output.weight", "blk.2.ffn_down_exps.weight"):
        assert tensors[name][..., :-32, :].any() and not tensors[name][..., -32:, :].any()


def test_changed_key_changes_nothing_else(tmp_path):
    spec, files = catalogue.shipped()["mini-arcee"], DerivedFiles(tmp_path)
    changed = files.written(spec, ModelRef(spec.name, launches=(Launch.OTHER_ROPE_BASE,)))
    one, other = (np.fromfile(path, np.uint8) for path in (tmp_path / "mini-arcee.gguf", changed.path))
    assert 0 < (one != other).sum() <= 4
    with pytest.raises(Inapplicable, match="no key for its window"):
        files.model(spec, ModelRef(spec.name, launches=(Launch.OTHER_WINDOW,)))
    files.provide(files.model(catalogue.shipped()["mini-bert"], ModelRef("mini-bert")))
    assert [path.name for path in tmp_path.iterdir()] == ["mini-bert.gguf"]


def test_wish_holds_for_like_tensors_of_other_layers():
    layout = shrinking.corrected(catalogue.shipped()["mini-arcee"].layout, {"blk.0.ffn_up.weight": (160, 7)})
    assert {tensor.shape for name, tensor in layout.tensors.items() if "ffn_up" in name} == {(160, 7)}


def with_tensor(name, tensor):
    return lambda layout: replace(layout, tensors={**layout.tensors, name: tensor})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda layout: layout.with_keys({"block_count": 10**6}), "claims to have 1000000 layers"),
        (lambda layout: layout.with_keys({"embedding_length": 2**31}), "embedding_length is no usable size"),
        (lambda layout: layout.with_keys({"attention.head_count": "many"}), "head_count is no usable size"),
        (lambda layout: layout.with_keys({"embedding_length": 0}), "names no width"),
        (with_tensor("blk.0.odd.weight", Tensor((2**20, 2**20), "F16")), "would still have"),
        (with_tensor("blk.0.odd.weight", Tensor((0, 2), "F16")), "no usable shape"),
        (with_tensor("dec.output_norm.weight", Tensor((2,), "F32")), "an encoder and a decoder"),
    ],
)
@pytest.mark.parametrize("launches", [(), (Launch.OWN_TYPES,), (Launch.REAL_SIZES,)])
def test_header_is_not_trusted(change, cause, launches, tmp_path):
    spec = derived_of(user_model(str(written(tmp_path / "own.gguf", change(catalogued("arcee"))))))
    with pytest.raises(NoMiniature, match=f"its miniature cannot be derived: .*{cause}"):
        DerivedFiles(tmp_path).model(spec, ModelRef("own", DerivedSpec, launches=launches))


def test_keys_keep_the_types_that_the_header_gave_them(tmp_path):
    wide = b"\x0a\0\0\0" + (7).to_bytes(8, "little")
    layout = catalogued("arcee").with_keys({"odd": 7})
    path = written(tmp_path / "own.gguf", replace(layout, as_written={"arcee.odd": wide}))
    made = build(spec_of(Layout.of(read_header(path))), tmp_path / "x.gguf")
    assert read_header(made.path).encoded["arcee.odd"] == wide
