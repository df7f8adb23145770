"""`sayback add`, and models at a URL."""

import http.server
import re
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import numpy as np
import pytest
import tomlkit

from command import invoked, sayback
from sayback import Settings, build, load_spec
from sayback.config import find_config
from sayback.models.deployment import Deployment
from sayback.models.gguf_header import read_header
from sayback.models.ollama_store import OllamaRecipe
from sayback.models.twin.spec import twin_of
from sayback.models.user_model import user_model, user_models
from sayback.system import WINDOWS
from small_models import TEMPLATE


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAYBACK_CACHE", str(tmp_path / "cache"))


def weights(name="mine.gguf"):
    return build(load_spec("mini-type-q4_k"), name).path


@contextmanager
def hosting(files, *, ranges=True, token="", most=2**30):
    """Its URL, and the headers and the size of each answer. A file that is a string is a redirect."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content, status, headers = files.get(self.path.partition("?")[0]), 200, {}
            if content is None or (token and self.headers["Authorization"] != f"Bearer {token}"):
                content, status = b"", 404 if content is None else 401
            elif isinstance(content, str):
                content, status, headers = b"", 302, {"Location": content}
            elif ranges:
                first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
                last = min(last, first + most - 1)
                headers = {"Content-Range": f"bytes {first}-{min(last, len(content) - 1)}/{len(content)}"}
                content, status = content[first : last + 1], 206
            seen.append((self.headers, len(content)))
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def test_header_stands_for_the_model_and_the_file_keeps_what_the_user_wrote():
    Path("sayback.toml").write_bytes(b"# Ours.\r\nstrict = true\r\n")
    original = user_model(str(weights()))
    assert invoked("add", "mine.gguf", "--name", "llama-3.1").exit_code == 0
    (saved,) = user_models(["sayback.toml"])
    assert (saved.name, saved.has_weights, saved.path.stat().st_size < 20_000) == ("llama-3.1", False, True)
    assert (saved.architecture, saved.tensor_types) == (original.architecture, original.tensor_types)
    assert twin_of(saved).fingerprint == twin_of(original).fingerprint
    assert Path("sayback.toml").read_bytes().startswith(b"# Ours.\r\nstrict = true\r\n")


def test_pyproject_gets_the_model_under_its_own_table():
    Path("pyproject.toml").write_text('[project]\nname = "x"\n\n[tool.sayback]\nstrict = true\n\n[tool.other]\na = 1\n')
    assert invoked("add", weights()).exit_code == invoked("add", weights("other.gguf")).exit_code == 0
    assert [model.name for model in user_models(["pyproject.toml"])] == ["mine", "other"]
    assert not Path("sayback.toml").exists()


def test_nothing_is_replaced_unless_it_is_named_and_weights_never_are():
    assert invoked("add", weights()).exit_code == invoked("add", "mine.gguf").exit_code == 0
    build(load_spec("mini-llama"), "mine.gguf")
    assert "already a model called mine" in invoked("add", "mine.gguf").stderr
    assert invoked("add", "mine.gguf", "--name=mine").exit_code == 0
    before = weights("sayback-models/big.gguf").read_bytes()
    assert "holds weights" in invoked("add", "sayback-models/big.gguf", "--name=big").stderr
    assert Path("sayback-models/big.gguf").read_bytes() == before


def test_ollama_model_keeps_its_recipe(monkeypatch):
    recipe = OllamaRecipe("{{ .Prompt }}", "qwen3", "qwen3", ("<end>",))
    monkeypatch.setattr(
        "sayback.models.user_model.stored_model", lambda name: (weights("blob").absolute(), recipe, Deployment())
    )
    assert invoked("add", "qwen3:8b").exit_code == 0
    assert [(model.name, model.recipe) for model in user_models(["sayback.toml"])] == [("qwen3-8b", recipe)]


@pytest.mark.slow
def test_template_is_saved_as_it_is():
    with hosting({"/t.jinja": TEMPLATE.encode()}) as (url, _):
        assert invoked("add", f"{url}/t.jinja").exit_code == 0
    assert Path("sayback-models/t.jinja").read_text() == TEMPLATE


def split_model():
    """Its header takes several requests, and its weights are far larger."""
    writer = gguf.GGUFWriter("big.gguf", "llama", split_max_tensors=1)
    writer.add_string("general.description", "x" * 3 * 2**20)
    writer.add_tensor("a", np.zeros(2**22, np.float32)), writer.add_tensor("b", np.zeros(2**22, np.float16))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    return {f"/{path.name}": path.read_bytes() for path in Path().glob("big-*.gguf")}


def test_only_the_header_of_each_part_is_fetched():
    with hosting(split_model()) as (url, seen):
        assert invoked("add", f"{url}/big-00002-of-00002.gguf?signature=SECRET").exit_code == 0
    header = read_header(Path("sayback-models/big.gguf"))
    assert (header.tensor_types, header.damage) == ({"F32", "F16"}, "")
    assert sum(size for _, size in seen) == 5 * 2**20 and "SECRET" not in Path("sayback.toml").read_text()


@pytest.mark.slow
def test_token_goes_to_the_hub_and_to_no_other_host():
    with hosting({"/blob": weights().read_bytes()}) as (store, elsewhere):
        with hosting({"/me/repo/resolve/main/a.gguf": f"{store}/blob"}, token="hf_ourtoken") as (hub, _):
            env = {"HF_TOKEN": "hf_ourtoken", "HF_ENDPOINT": hub}
            assert sayback("add", "hf://me/repo/a.gguf", env=env).returncode == 0
        assert sayback("add", f"{store}/blob", env=env).returncode == 0
    assert len(elsewhere) == 2 and not any("Authorization" in headers for headers, _ in elsewhere)


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (b"GGUF" + bytes(2**21), {"ranges": False}, "ignores range requests"),
        (b"GGUF", {"token": "theirs"}, "gated or private"),
        (b"PK" + bytes(99), {}, "not a GGUF file"),
        (b"GGUF\x03\0\0\0\x01", {}, "ends within its header"),
        (None, {}, "no such file"),
        (b"GGUF" + bytes(99), {"most": 10}, "only a part of the range"),
    ],
    ids=["no-ranges", "gated", "no-gguf", "cut", "absent", "capped"],
)
def test_what_cannot_be_fetched_is_named_and_nothing_is_written(content, options, words):
    with hosting({"/a.gguf": content}, **options) as (url, _):
        done = invoked("add", f"{url}/a.gguf?signature=SECRET")
    assert (done.exit_code, words in done.stderr, "SECRET" in done.output) == (2, True, False), done.output
    assert not list(Path().glob("sayback*"))


def test_folder_gives_each_model_once_and_an_odd_one_stops_no_other():
    split_model(), weights(), Path("odd.gguf").write_text("no model"), Path("notes.txt").write_text("x")
    Path("cut.gguf").write_bytes(Path("mine.gguf").read_bytes()[:-5000])
    found = [(model.name, model.has_weights, bool(model.trouble)) for model in user_models(["."])]
    assert found == [("big", True, False), ("cut", False, False), ("mine", True, False), ("odd", False, True)]


@pytest.mark.parametrize("text", ['models.a.file = "a.gguf"\nstrict = true\n', 'models = {a = {file = "a.gguf"}}\n'])
def test_file_with_another_layout_keeps_its_meaning(text):
    Path("sayback.toml").write_text(text)
    done = invoked("add", weights())
    added = {"mine": {"file": "sayback-models/mine.gguf"}} if done.exit_code == 0 else {}
    before, after = tomlkit.parse(text).unwrap(), tomlkit.parse(Path("sayback.toml").read_text()).unwrap()
    assert done.exit_code in (0, 2) and after == before | {"models": before["models"] | added}


@pytest.mark.parametrize("start", ["s3://", " https://"])
def test_url_of_another_kind_is_not_repeated(start):
    done = invoked("add", f"{start}me:SECRET@127.0.0.1/a.gguf?signature=SECRET")
    assert (done.exit_code, "cannot be fetched" in done.stderr, "SECRET" in done.output) == (2, True, False)


@pytest.mark.skipif(WINDOWS, reason="a symbolic link needs a privilege")
def test_folder_names_a_dead_link_and_a_model_without_its_first_part():
    split_model(), weights(), Path("big-00001-of-00002.gguf").unlink(), Path("gone.gguf").symlink_to("nothing")
    found = [(model.name, model.has_weights) for model in user_models(["."])]
    assert found == [("big", False), ("gone", False), ("mine", True)]


@pytest.mark.slow
def test_template_that_the_listed_one_would_hide_is_refused():
    Path("old.jinja").write_text(TEMPLATE), Path("new.jinja").write_text(TEMPLATE)
    Path("sayback.toml").write_text('[models.a]\nfile = "old.jinja"\ntemplate = "old.jinja"\n')
    assert "would hide this one" in invoked("add", "new.jinja", "--name=a").stderr


def test_named_file_of_settings_is_made_and_its_for_hides_no_model():
    assert invoked("add", weights(), "--config=ours.toml").exit_code == 0
    path = Path("ours.toml")
    path.write_text(f'for = ["{weights("other.gguf").name}"]\nknown = "~/k.toml"\n{path.read_text()}')
    settings = find_config("ours.toml").applied(Settings())
    assert [model.name for model in user_models(settings.for_models)] == ["other", "mine"]
    assert settings.known == str(Path.home() / "k.toml")
    assert "has to end in .toml" in invoked("run", "binding", "--config", path.rename("ours.cfg")).stderr
