"""What a change of declarations is said to do, and what of it blocks."""

import json
from dataclasses import replace

import pytest

from sayback import Settings, UsageError
from sayback.c_interface.changes import PARTS, mismatches, together
from sayback.c_interface.declarations import Declarations, Interface, Struct
from sayback.policy.measurements import compare_measurements
from sayback.results.measurements import Measurement
from sayback.results.record import Report, Result, TargetInfo
from sayback.targets.libllama import declared_in
from sayback.targets.resolve import resolve

FIELDS = {"a": (0, "int4"), "b": (4, "int1"), "c": (8, "ptr")}
OLD = Interface(
    functions={"llama_f": ("int4", "ptr", "int4", "int4")},
    arguments={"llama_f": ("ctx", "p0", "p1")},
    structs={"llama_s": Struct(16, FIELDS)},
    constants={"LLAMA_A": 1, "LLAMA_A_COUNT": 2},
    defaults={"llama_s.a": "0"},
    makers={"llama_s": "llama_s_default_params"},
    by_value={"llama_f": ("llama_s",)},
    flags={"-fa": "a switch", "--old": "a switch"},
)


def struct(size=16, **fields):
    return {"structs": {"llama_s": Struct(size, {name: at for name, at in (FIELDS | fields).items() if at})}}


@pytest.mark.parametrize(
    "changes, breaks, words",
    [
        ({"functions": {}}, True, "fails to look them up: `llama_f`"),
        ({"functions": {}, "unexported": ("llama_f",)}, True, "no longer exported"),
        ({"functions": {"llama_f": ("int4", "ptr", "int4", "int4", "ptr")}}, True, "an argument that you do not pass"),
        ({"functions": {"llama_f": ("int1", "ptr", "int4", "int4")}}, True, "misread its result"),
        ({"functions": {"llama_f": ("int4", "ptr", "int4", "float4")}}, True, "takes your values for others"),
        ({"arguments": {"llama_f": ("ctx", "p1", "p0")}}, True, "in another order"),
        ({"functions": {**OLD.functions, "llama_g": ("void",)}}, False, "New: `llama_g`"),
        (struct(24, d=(16, "ptr")), True, "its default function writes 8 bytes past your struct"),
        (struct(d=(4, "int1"), b=(5, "int1")), True, "1 field of `llama_s` moved; it gained `d`; its size is the same"),
        (struct(a=(0, "float4")), True, "1 field of `llama_s` moved"),
        (struct(b=None, d=(4, "int1")), True, "lost `b`"),
        (struct(d=(5, "int1")), False, "in its padding"),
        ({"constants": {"LLAMA_A": 2, "LLAMA_A_COUNT": 2}}, True, "your value means another"),
        ({"constants": {"LLAMA_A": 1, "LLAMA_A_COUNT": 3}}, False, "was 2, and is 3"),
        ({"defaults": {"llama_s.a": "-1"}}, False, "`llama_s.a` was 0, and is -1"),
        ({"flags": {"-fa": "a switch"}}, False, "Gone: `--old`"),
    ],
)
def test_change_is_told(changes, breaks, words):
    (change,) = [change for part in PARTS.values() for change in part(OLD, replace(OLD, **changes))]
    assert (change.breaks, words in change.sentence) == (breaks, True), change.sentence


def test_layouts_stand_side_by_side():
    (change,) = PARTS["structs"](OLD, replace(OLD, **struct(d=(4, "int1"), b=(5, "int1"))))
    assert change.drawing.splitlines()[2:5] == [
        "   0   a int4        | a int4",
        "   4 * b int1        | d int1",
        "   5 *               | b int1",
    ]


def test_binding_answers_only_for_what_it_declares():
    binding = Declarations(OLD.functions, {"llama_s": Struct(16, FIELDS | {"_pad": (5, "bytes3")})}, {"LLAMA_MINE": 7})
    assert not list(mismatches(binding, replace(OLD, constants={"LLAMA_A": 5})))
    assert len(list(mismatches(binding, replace(OLD, functions={}, **struct(24))))) == 2


@pytest.mark.parametrize(
    "text, words",
    [
        ("{}", "declares no function"),
        ('{"functions": {"llama_f": ["i32"]}}', "has the shape 'i32'"),
        ('{"structs": {"llama_s": {"fields": {}}}}', "size"),
        ('{"functions": ', "JSON"),
    ],
)
def test_bad_file_of_a_binding_names_its_cause(text, words, tmp_path):
    (path := tmp_path / "binding.json").write_text(text)
    with pytest.raises(UsageError, match=words):
        declared_in(str(path))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_as_powershell_saves_it_is_read(encoding, tmp_path):
    (path := tmp_path / "binding.json").write_text(json.dumps({"functions": OLD.functions}), encoding=encoding)
    assert declared_in(str(path)).functions == OLD.functions


def gated(*measurements):
    """NEW's outcome."""
    results = [Result("interface/a", "interface", "must", "pass", measured=each) for each in measurements]
    _, new = compare_measurements(*(Report(TargetInfo(), (result,)) for result in results))
    return new.results[0].outcome


REORDERED = {"arguments": {"llama_f": ("ctx", "p1", "p0")}}


@pytest.mark.parametrize(
    "part, changes, binding, outcome",
    [
        ("structs", struct(24), Declarations(OLD.functions, {"LlamaS": OLD.structs["llama_s"]}), "fail"),
        ("structs", struct(24), Declarations(OLD.functions, **struct(24)), "pass"),
        ("structs", struct(24), Declarations({"llama_g": ("void",)}), "pass"),
        ("functions", REORDERED, Declarations(OLD.functions), "fail"),
        ("functions", REORDERED, Declarations({"llama_g": ("void",)}), "pass"),
    ],
)
def test_change_that_a_binding_uses_and_does_not_declare_blocks(part, changes, binding, outcome):
    sides = [Measurement("interface", part, interface=each, binding=binding) for each in (OLD, replace(OLD, **changes))]
    assert gated(*sides) == outcome


def test_functions_of_ggml_are_passed_over():
    assert not list(mismatches(Declarations({"ggml_backend_load_all": ("void",), **OLD.functions}), OLD))


def test_file_that_fits_hides_no_other_that_does_not():
    right, stale = Declarations(OLD.functions, OLD.structs), Declarations({"llama_f": ("void",)}, **struct(8))
    assert together([right, stale], OLD) == together([stale, right], OLD) == stale


def test_mismatch_of_a_saved_olds_binding_hides_no_new_one():
    old = Measurement("binding", interface=OLD, binding=Declarations(**struct(8)))
    new = Measurement("binding", interface=replace(OLD, **struct(24)), binding=Declarations(structs=OLD.structs))
    assert gated(old, new) == "fail"


def test_mismatch_of_one_field_hides_none_of_another():
    libraries = [replace(OLD, **changes) for changes in (struct(a=(0, "float4")), struct(b=(4, "int2")))]
    binding = Declarations(structs=OLD.structs)
    assert gated(*(Measurement("binding", interface=each, binding=binding) for each in libraries)) == "fail"


@pytest.mark.slow
def test_module_that_ends_its_process_is_named(tmp_path):
    (path := tmp_path / "binding.py").write_text("raise SystemExit")
    with pytest.raises(UsageError, match="cannot be run"):
        declared_in(str(path))


def test_binding_is_refused_where_it_would_not_be_judged_unless_it_is_from_the_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sayback.toml").write_text('bindings = ["mine.json"]')
    resolve(Settings("http://127.0.0.1:1"), judging=True).open().close()
    with pytest.raises(UsageError, match="only against a library"):
        resolve(Settings("http://127.0.0.1:1", bindings=("other.json",)), judging=True).open()
