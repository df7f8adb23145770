"""A program that was written against the last release keeps working."""

import dataclasses
import hashlib
import inspect
import json

import pytest

import sayback
from judging import cases_for
from released import SAMPLES, unpacked
from sayback.cli import main
from sayback.paths import PACKAGE

SURFACE = json.loads((SAMPLES / "surface.json").read_text())


@pytest.mark.parametrize("name", SURFACE["names"])
def test_name_keeps_its_fields_members_and_parameters(name):
    released, value = SURFACE["names"][name], getattr(sayback, name)
    assert name in sayback.__all__
    assert [member for member in released.get("members", ()) if not hasattr(value, member)] == []
    if "parameters" in released:
        assert list(inspect.signature(value).parameters)[: len(released["parameters"])] == released["parameters"]
    if "fields" in released:
        fields, count = dataclasses.fields(value), len(released["fields"])
        assert [field.name for field in fields[:count]] == released["fields"]
        assert all(has_default(field) for field in fields[count:])


def has_default(field):
    return field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING


@pytest.mark.parametrize("words", SURFACE["commands"])
def test_command_keeps_its_flags(words):
    command = main
    for word in words.split():
        command = command.get_command(None, word)
    assert set(SURFACE["commands"][words]) <= {flag for parameter in command.params for flag in parameter.opts}


def test_result_ids_stay(tmp_path):
    listed = cases_for(sayback.Settings(any_model=True))
    assert set(unpacked("ids.txt", tmp_path).read_text().split()) <= {result.id for result in listed}


@pytest.mark.parametrize("name", SURFACE["fixtures"])
def test_fixture_keeps_its_fingerprint_and_its_bytes(name, tmp_path):
    spec = sayback.load_spec(name)
    data = sayback.build(spec, tmp_path / "model.gguf").path.read_bytes()
    assert {"fingerprint": spec.fingerprint, "sha256": hashlib.sha256(data).hexdigest()} == SURFACE["fixtures"][name]


@pytest.mark.parametrize("name", SURFACE["specs"])
def test_users_spec_keeps_its_fingerprint(name):
    assert sayback.load_spec(SAMPLES / name).fingerprint == SURFACE["specs"][name]


def test_files_that_saved_reproductions_name_stay():
    adapters = ("adapters/bare_http.py", "adapters/llama_cpp_python.py", "adapters/node_llama_cpp.mjs")
    schemas = ("results/schemas/report.schema.json", "results/schemas/gate.schema.json")
    assert [name for name in (*adapters, *schemas, "targets/localai.proto") if not (PACKAGE / name).is_file()] == []


def test_new_field_and_new_class_name_leave_a_fingerprint_as_it_is():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Renamed(sayback.EchoSpec):
        extra: int = 0

    values = dataclasses.asdict(sayback.load_spec("echo"))
    assert Renamed(**values).fingerprint == "301ff39c54"
    assert Renamed(**values, extra=1).fingerprint != "301ff39c54"
