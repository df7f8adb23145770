"""What Ollama is given, and what it cannot be judged on."""

import json
import re
from contextlib import closing
from dataclasses import replace

import pytest

import engines
from command import invoked
from sayback import Launch, Settings, build, load_spec
from sayback.errors import Declined
from sayback.models import gguf_keys
from sayback.models.gguf_header import read_header
from sayback.models.ollama_store import OllamaRecipe
from sayback.models.ref import Model
from sayback.models.twin.sources import folder_keys
from sayback.models.twin.spec import twin_of
from sayback.models.user_model import UserModel
from sayback.targets import ollama
from sayback.targets.resolve import resolve
from small_models import write_folder


def twin(folder, architecture, recipe=None):
    values = folder_keys(write_folder(folder / "hf")) | {"general.architecture": architecture}
    gguf_keys.write(path := folder / "mine.gguf", gguf_keys.encoded(values), {})
    return Model.of(twin_of(UserModel("mine", path, read_header(path), recipe)), folder / "twin-mine.gguf")


@pytest.mark.parametrize(
    ("architecture", "recipe", "is_alike"),
    [
        ("qwen3", None, True),
        ("gptoss", OllamaRecipe("<|start|>{{ .Prompt }}<|end|>"), False),
        ("gpt-oss", None, False),
        ("nemotron_h_moe", None, False),
        ("laguna", OllamaRecipe(renderer="laguna"), False),
        ("laguna", OllamaRecipe(renderer="laguna", parser="laguna"), True),
    ],
)
def test_twin_that_would_take_another_path_is_not_judged(architecture, recipe, is_alike, tmp_path):
    model = twin(tmp_path, architecture, recipe)
    assert bool(ollama.why_not_alike(model)) != is_alike
    if not is_alike:
        with pytest.raises(Declined, match=architecture):
            ollama.Ollama("/bin/sh", Settings()).load(model)


@pytest.mark.slow
def test_such_a_twin_gets_no_modelfile(tmp_path):
    (write_folder(tmp_path / "mine") / "config.json").write_text(json.dumps({"model_type": "gpt_oss"}))
    done = invoked("fixtures", tmp_path / "out", "encoder", "--for", tmp_path / "mine")
    assert "It has no Modelfile: Ollama picks its parser" in done.output
    assert [path.name for path in tmp_path.glob("out/*.Modelfile")] == ["encoder.Modelfile"]


def test_every_part_of_a_split_model_is_named(tmp_path):
    parts = [tmp_path / f"m-0000{number}-of-00002.gguf" for number in (1, 2)]
    for part in parts:
        part.touch()
    text = ollama.modelfile(Model("own", parts[0]), str(parts[0]))
    assert re.findall(r'FROM "(.*)"', text) == list(map(str, parts))


@pytest.mark.engine
def test_launch_wins_over_the_targets_variables_and_a_large_file_has_time_to_be_copied(tmp_path, monkeypatch):
    real = engines.ollama("0.24.0").partition(":")[2]
    (tmp_path / "ollama").write_text(f'#!/bin/sh\nif [ "$1" = create ]; then sleep 0.5; fi\nexec {real} "$@"\n')
    (tmp_path / "ollama").chmod(0o755)
    monkeypatch.setenv("OLLAMA_GO_TEMPLATE", "0")
    echo = replace(build(load_spec("echo"), tmp_path / "echo.gguf"), launches=(Launch.FLASH_OFF,))
    target = f"ollama:{tmp_path} OLLAMA_FLASH_ATTENTION=1 OLLAMA_KV_CACHE_TYPE=q8_0"
    with closing(resolve(Settings(target)).open()) as opened:
        engine = opened.load(echo)
        read = next(line for line in engine.process.lines_from(0) if b"server config" in line)
        assert (b"OLLAMA_FLASH_ATTENTION:false" in read, b"OLLAMA_KV_CACHE_TYPE:f16" in read) == (True, True)
        assert engine.setup.ignored == ("OLLAMA_GO_TEMPLATE",)
        monkeypatch.setattr(ollama, "_SLOWEST_COPY", echo.path.stat().st_size / 30)
        monkeypatch.setattr(opened, "_settings", Settings(timeout=0.1))
        opened.load(replace(echo, name="large"))
