"""What `--for` names: a GGUF file, a Hugging Face folder, a chat template, or a model of the user's Ollama store."""

import glob
import hashlib
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from sayback.errors import Declined, UsageError
from sayback.files import read_json, read_text
from sayback.models.gguf_header import Header, read_header

_OLLAMA_NAME = re.compile(r"(?:(?:([\w][\w.:-]*)/)?([\w][\w.-]*)/)?([\w][\w.-]*)(?::([\w][\w.-]*))?")
_LAYER = "application/vnd.ollama.image."
_OF_THE_SERVICE = Path("/usr/share/ollama/.ollama/models")

TWIN_SUITES, MODEL, SPEED = ("template", "tokenizer"), "model", "speed"
FOR_SUITES = (*TWIN_SUITES, MODEL, SPEED)
_FORMS = "--for takes a GGUF file, a Hugging Face folder, a .jinja file, or a name that `ollama list` shows."
_TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2")


@dataclass(frozen=True)
class OllamaRecipe:
    """What a Modelfile says of how to build a prompt and read a reply."""

    template: str = ""  # in Go's template language
    renderer: str = ""
    parser: str = ""
    stops: tuple[str, ...] = ()

    def modelfile_lines(self) -> list[str]:
        if any('"""' in text or text.endswith('"') for text in (self.template, *self.stops)):
            raise Declined("a Modelfile cannot quote this model's template or its stop strings")
        words = {"RENDERER": self.renderer, "PARSER": self.parser}
        lines = [f"{key} {word}" for key, word in words.items() if word]
        if self.template:
            lines.append(f'TEMPLATE """{self.template}"""')
        return [*lines, *(f'PARAMETER stop """{stop}"""' for stop in self.stops)]


def stores() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen).expanduser()]
    return [Path.home() / ".ollama" / "models", _OF_THE_SERVICE]


def _stored_model(name: str) -> tuple[Path, OllamaRecipe] | None:
    """The GGUF file and the recipe of a model such as `qwen3:8b`, if a store has it."""
    parts = _OLLAMA_NAME.fullmatch(name)
    if not parts:
        return None
    place = [glob.escape(parts[1] or "") or "*", parts[2] or "library", parts[3], parts[4] or "latest"]
    for store in stores():
        if os.access(store, os.R_OK | os.X_OK) and (found := sorted(store.glob("/".join(["manifests", *place])))):
            try:
                return _read_manifest(store, read_json(found[0]))
            except (LookupError, TypeError, AttributeError):
                raise UsageError(f"{found[0]}: this is not the manifest of a GGUF model") from None
    return None


def _read_manifest(store: Path, manifest: Any) -> tuple[Path, OllamaRecipe]:
    def blob(layer: Any) -> Path:
        if not re.fullmatch(r"sha256:[0-9a-f]{64}", layer["digest"]):
            raise LookupError
        return store / "blobs" / str(layer["digest"]).replace(":", "-")

    layers = {layer["mediaType"].removeprefix(_LAYER): blob(layer) for layer in reversed(manifest["layers"])}
    config = read_json(blob(manifest["config"]))
    parameters = read_json(layers["params"]) if "params" in layers else {}
    recipe = OllamaRecipe(
        template=read_text(layers["template"]) if "template" in layers else "",
        renderer=config.get("renderer", ""),
        parser=config.get("parser", ""),
        stops=tuple(map(str, parameters.get("stop") or ())),
    )
    if not re.fullmatch(r"[\w.:-]*", recipe.renderer + recipe.parser):
        raise LookupError
    return layers["model"], recipe


@dataclass(frozen=True, eq=False)
class UserModel:
    """Without a header it is a folder or a template."""

    name: str  # as ids and file names have it
    path: Path
    header: Header | None = None
    recipe: OllamaRecipe | None = None  # of a model in Ollama's store

    @property
    def architecture(self) -> str:
        """As GGUF names it. Only a GGUF file says."""
        return self.header.architecture if self.header else ""

    @property
    def tensor_types(self) -> frozenset[str]:
        """Such as F32 and Q4_K."""
        return self.header.tensor_types if self.header else frozenset()

    @property
    def embeds(self) -> bool:
        """Whether it gives vectors, and no text."""
        if not self.header:
            return False
        is_causal = self.header.get(f"{self.architecture}.attention.causal", bool, True)
        return not is_causal or self.header.get(f"{self.architecture}.pooling_type", int, 0) > 0

    @property
    def is_bare_template(self) -> bool:
        return not self.header and not self.path.is_dir()

    @property
    def files(self) -> tuple[Path, ...]:
        if self.header:
            return self.header.parts
        return (*self.path.glob("*"), *self.path.glob("*/*.jinja")) if self.path.is_dir() else (self.path,)


def user_models(names: Sequence[str]) -> list[UserModel]:
    """The values of --for, each read once. One that cannot be used is a UsageError."""
    given = list(map(user_model, names))
    models: dict[str, UserModel] = {}
    for model in given:
        if any(other.name == model.name and other.path.stem != model.path.stem for other in given):
            model = _told_apart(model)
        other = models.setdefault(model.name, model)
        if not other.path.samefile(model.path) or other.recipe != model.recipe:
            hint = "Results carry a model's name. Rename one of them, or judge them in two runs."
            raise UsageError(f"{other.path} and {model.path} would both be called {model.name}", hint)
    return list(models.values())


@cache
def _told_apart(model: UserModel) -> UserModel:
    """For names that differ only in what an id cannot hold, such as Chinese characters."""
    mark = hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", model.path.stem))).hexdigest()[:6]
    return replace(model, name=f"{model.name}-{mark}")


def user_model(given: str) -> UserModel:
    path = Path(given).expanduser().absolute()
    if given and os.access(path, os.F_OK):
        status = path.stat()
        return _at(path, (status.st_mtime_ns, status.st_size))
    if stored := _stored_model(given):
        return _stored(_plain(given.rpartition("/")[2].removesuffix(":latest")), *stored)
    raise UsageError(f"--for {given!r}: no such file, folder or Ollama model", _FORMS)


@cache
def _at(path: Path, version: object) -> UserModel:
    if path.is_dir():
        if not (path / "tokenizer.json").is_file():
            raise UsageError(f"{path}: this folder has no tokenizer.json", _FORMS)
        return UserModel(_plain(path.resolve().name), path)
    if path.suffix.lower() in _TEMPLATE_SUFFIXES and path.is_file():
        return UserModel(_plain(path.stem), path)
    try:
        header = read_header(path)
    except UsageError as error:
        hint = "" if path.suffix == ".gguf" else _FORMS
        raise UsageError(error.message, error.hint or hint) from None
    return UserModel(_plain(re.sub(r"(?i)(-\d{5}-of-\d{5})?\.gguf$", "", path.name)), header.path, header)


@cache
def _stored(name: str, blob: Path, recipe: OllamaRecipe) -> UserModel:
    """A blob is named by its content, and so never changes."""
    return UserModel(name, blob, read_header(blob), recipe)


def guessed_names(given: Sequence[str]) -> set[str]:
    """The names of those that are a template alone. No file is read, so this serves for a saved report too."""
    return {_plain(path.stem) for path in map(Path, given) if path.suffix.lower() in _TEMPLATE_SUFFIXES}


def _plain(name: str) -> str:
    """A name that -k, a file system and every engine take."""
    return re.sub(r"[^A-Za-z0-9._]+", "-", name).strip("-.")[:60] or "model"
