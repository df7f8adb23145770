"""OLD's results come from an earlier gate only if nothing that bears on them has changed."""

import json
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

import engines
from command import invoked
from judging import cases_for
from programs.llama_server import written
from sayback import Settings
from sayback.models.user_model import user_model
from sayback.policy import reruns
from sayback.runner import reuse
from sayback.runner.reuse import KeptResults
from sayback.targets.resolve import resolve
from small_models import TEMPLATE, write_folder

pytestmark = pytest.mark.engine


def keys(target, **options):
    settings = Settings(target=target, **{"suites": ("control",)} | options)
    resolved = resolve(settings)
    files = KeptResults.of(resolved, cases_for(resolved.settings)).files
    return {str(cases[0].place.model): path for path, cases in files.items()}


def test_another_library_flag_file_variable_or_check_has_another_key(tmp_path, monkeypatch):
    server = engines.llama_server(9222)
    library = Path(shutil.copy(Path(server.partition(":")[2]).parents[1] / "lib/libz.so.1", tmp_path))
    (template := tmp_path / "t.jinja").write_text(TEMPLATE)
    target = f"{server} LD_PRELOAD={library} --chat-template-file {template}"
    found = [keys(target)["echo"]]
    assert keys(target, label="other", strict=True)["echo"] == found[0]
    found += [keys(f"{target} -ub 32")["echo"], keys(target, timeout=9.0)["echo"]]
    found.append(keys(target, suites=("control", "stop"))["echo"])
    for path in (library, template):
        path.write_bytes(path.read_bytes() + b" ")
        found.append(keys(target)["echo"])
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    found.append(keys(target)["echo"])
    (suites := tmp_path / "suites").mkdir()
    monkeypatch.setattr(reuse, "SUITES", suites)
    monkeypatch.setattr(reuse, "_own_key", reuse._own_key.__wrapped__)
    for text in ("one", "two"):
        (suites / "test_stop.py").write_text(text)
        found.append(keys(target)["echo"])
    assert len(set(found)) == len(found)


def test_changed_model_alone_has_another_key(tmp_path):
    for name in ("one", "two"):
        (tmp_path / f"{name}.jinja").write_text(TEMPLATE)
    options = {"for_models": (str(tmp_path),), "suites": ("template",)}
    before = keys(engines.llama_server(9222), **options)
    (tmp_path / "two.jinja").write_text(f"Hi{TEMPLATE}")
    after = keys(engines.llama_server(9222), **options)
    assert {name: before[name] == after[name] for name in before} == {"twin-one": True, "twin-two": False}


def test_library_is_never_kept_since_its_binding_may_change():
    assert keys(engines.installed("libllama", 9222)) == {}


def test_weights_in_a_folder_are_not_read(tmp_path):
    model = user_model(str(write_folder(tmp_path)))
    found = [reuse._model_key(model)]
    for name in ("model.safetensors", "chat_template.jinja"):
        (tmp_path / name).write_text("new")
        found.append(reuse._model_key(model))
    assert found[0] == found[1] != found[2]


def test_script_and_users_own_checks_are_never_kept(tmp_path):
    assert keys(f"llama-server:{written(tmp_path / 'server')}") == {}
    resolved = resolve(Settings(target=engines.llama_server(9222), suites=("control",)))
    own = [replace(case, function=keys) for case in cases_for(resolved.settings)]
    assert KeptResults.of(resolved, own).files == {}


def test_yesterdays_new_is_reused_and_a_wrong_file_raises_no_alarm(tmp_path, monkeypatch):
    def gate(old, new, *options):
        done = invoked("gate", old, new, "-k", "json_mode_gives_an_object and chat", "--json=gate.json", *options)
        done.reused = [each["reused"] for each in json.loads((tmp_path / "gate.json").read_text())["reports"].values()]
        return done

    good, bad = engines.llama_server(7880), engines.llama_server(9222)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAYBACK_CACHE", str(tmp_path))
    assert gate(bad, good).reused == [0, 0]
    done = gate(good, bad)
    assert (done.exit_code, done.reused) == (1, [4, 0]), done.output
    assert "4 of OLD's 4 results were kept from an earlier gate" in done.stdout
    assert gate(good, good, "--fresh").reused == [0, 0]
    for path in (tmp_path / "results").iterdir():
        path.write_text(path.read_text().replace('"outcome": "fail"', '"outcome": "pass"'))
    monkeypatch.setattr(reruns, "BATCHES", (9, 2))  # a pass that OLD never repeats is looked for in every batch
    done = gate(bad, bad)
    assert (done.exit_code, done.reused) == (0, [4, 0]), done.output


def test_large_file_that_is_changed_in_place_has_another_digest(tmp_path, monkeypatch):
    monkeypatch.setenv("SAYBACK_CACHE", str(tmp_path))
    monkeypatch.setattr(reuse, "_SETTLED", -1)
    (path := tmp_path / "library").write_bytes(b"a" * 2**20)
    before, first = path.stat(), reuse._contents([path])
    assert reuse._contents([path]) == first
    time.sleep(0.05)
    path.write_bytes(b"b" * 2**20)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reuse._contents([path]) != first
