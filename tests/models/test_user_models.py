"""What --for names, and the reader of GGUF headers."""

import hashlib
import json
import random
import struct

import gguf
import numpy as np
import pytest

from sayback import Settings
from sayback.errors import UsageError
from sayback.github_action import _selection
from sayback.models.gguf_header import read_header
from sayback.models.ollama_store import OllamaRecipe
from sayback.models.user_model import user_model, user_models
from sayback.targets.resolve import resolve

Q8 = gguf.GGMLQuantizationType.Q8_0


def write(path, **options):
    writer = gguf.GGUFWriter(path, "qwen3", **options)
    writer.add_context_length(777)
    writer.add_token_list(["a", "é"])
    writer.add_tensor("norm", np.ones(32, np.float32))
    writer.add_tensor("w", gguf.quantize(np.ones((16, 32), np.float32), Q8), raw_dtype=Q8)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    return path


def test_header_gives_keys_architecture_and_types(tmp_path):
    header = read_header(write(tmp_path / "m.gguf"))
    assert (header.architecture, header.context, header.tensor_types) == ("qwen3", 777, {"F32", "Q8_0"})
    assert header.get("tokenizer.ggml.tokens", list, []) == ["a", "é"]
    assert (header.has_weights, header.damage) == (True, "")
    with pytest.raises(UsageError, match="not of the type"):
        header.get("general.architecture", int, 0)


def test_any_part_stands_for_a_split_model(tmp_path):
    write(tmp_path / "m.gguf", split_max_tensors=1)
    first, second = sorted(tmp_path.iterdir())
    model = user_model(str(second))
    assert (model.name, model.path, model.architecture, model.tensor_types) == ("m", first, "qwen3", {"F32", "Q8_0"})
    second.unlink()
    assert read_header(first).damage == "its part m-00002-of-00002.gguf is missing"


def test_every_truncation_is_noticed(tmp_path):
    whole, cut, endings = write(tmp_path / "m.gguf").read_bytes(), tmp_path / "cut.gguf", set()
    for size in range(0, len(whole) - 32, 3):
        cut.write_bytes(whole[:size])
        try:
            header = read_header(cut)
        except UsageError as error:
            endings.add(error.message.split(": ")[1])
        else:
            endings.add("weights" if header.has_weights else "a header alone")
    unreadable = {"this is not a GGUF file", "this GGUF file cannot be read"}
    assert endings == {*unreadable, "a header alone"}


def test_damage_gives_a_usage_error_or_nothing(tmp_path):
    whole, dice, refused = write(tmp_path / "m.gguf").read_bytes(), random.Random(1), 0
    for _ in range(300):
        data = bytearray(whole)
        data[dice.randrange(260)] = dice.randrange(256)
        (tmp_path / "bad.gguf").write_bytes(data)
        try:
            assert read_header(tmp_path / "bad.gguf").context >= 0
        except UsageError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"GGUF" + struct.pack(">I", 3), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**40, 0), "tensors, and no model"),
        (b"GGUF" + struct.pack("<IQQQsIIQ", 3, 0, 1, 1, b"k", 9, 8, 2**40), "items in one list"),
        (b"GGUF" + struct.pack("<IQQQsIQ", 3, 0, 1, 1, b"k", 8, 2**28), "larger than 128 MB"),
    ],
)
def test_foreign_and_enormous_files_are_refused(tmp_path, start, words):
    with (tmp_path / "m.gguf").open("wb") as file:
        file.write(start)
        file.truncate(2**29)
    with pytest.raises(UsageError, match=words):
        user_models([str(tmp_path / "m.gguf")])


def test_model_of_the_ollama_store_comes_with_its_recipe(tmp_path, monkeypatch):
    def layer(kind, data):
        digest = hashlib.sha256(data).hexdigest()
        (tmp_path / "blobs" / f"sha256-{digest}").write_bytes(data)
        return {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}

    (tmp_path / "blobs").mkdir()
    layers = [layer("model", write(tmp_path / "m.gguf").read_bytes()), layer("template", b"{{ .Prompt }}")]
    manifest = tmp_path / "manifests" / "registry.example" / "library" / "mine" / "8b"
    manifest.parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"config": layer("config", b'{"parser": "qwen3"}'), "layers": layers}))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    model = user_model("mine:8b")
    assert (model.name, model.architecture) == ("mine-8b", "qwen3")
    assert model.recipe == OllamaRecipe(template="{{ .Prompt }}", parser="qwen3")
    with pytest.raises(UsageError, match="no such file, folder or Ollama model"):
        user_model("mine")
    manifest.write_text('{"layers": 1}')
    with pytest.raises(UsageError, match="not the manifest"):
        user_model("mine:8b")


def test_two_models_cannot_share_a_name(tmp_path):
    (tmp_path / "m.jinja").write_text("")
    file = str(write(tmp_path / "m.gguf"))
    assert len(user_models([file, file])) == 1
    with pytest.raises(UsageError, match="would both be called m"):
        user_models([file, str(tmp_path / "m.jinja")])


def test_configuration_and_action_name_models(tmp_path):
    file = write(tmp_path / "m.gguf")
    (tmp_path / "sayback.toml").write_text('[targets.a]\nurl = "http://127.0.0.1:1"\nfor = ["m.gguf"]\n')
    assert resolve(Settings(target="a", config=str(tmp_path / "sayback.toml"))).settings.for_models == (str(file),)
    assert _selection({"for": "a b.gguf\n\n c.jinja\n"}) == ["--for=a b.gguf", "--for=c.jinja"]


def test_names_that_differ_only_beyond_ascii_are_told_apart(tmp_path):
    paths = [tmp_path / f"{name}.jinja" for name in ("模型", "小模型", "plain")]
    for path in paths:
        path.write_text("{{ messages }}")
    first, second, plain = (model.name for model in user_models(list(map(str, paths))))
    assert first != second and first.startswith("model-") and plain == "plain"
    assert [model.name for model in user_models([str(paths[1]), str(paths[0])])] == [second, first]
