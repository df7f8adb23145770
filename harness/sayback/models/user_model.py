"""What `--for` names: a GGUF file, a Hugging Face folder, a chat template, or a model of the user's Ollama store."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sayback.errors import UsageError
from sayback.models import ollama_store
from sayback.models.gguf_header import Header, read_header
from sayback.models.ollama_store import OllamaRecipe

TWIN_SUITES, MODEL, SPEED = ("template", "tokenizer"), "model", "speed"
FOR_SUITES = (*TWIN_SUITES, MODEL, SPEED)
_FORMS = "--for takes a GGUF file, a Hugging Face folder, a .jinja file, or a name that `ollama list` shows."
_TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2")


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
        return self.header.parts if self.header else (self.path,)


def user_models(names: Sequence[str]) -> list[UserModel]:
    """The values of --for, each read once. One that cannot be used is a UsageError."""
    models: dict[str, UserModel] = {}
    for model in map(user_model, names):
        other = models.setdefault(model.name, model)
        if not other.path.samefile(model.path) or other.recipe != model.recipe:
            hint = "Results carry a model's name. Rename one of them, or judge them in two runs."
            raise UsageError(f"{other.path} and {model.path} would both be called {model.name}", hint)
    return list(models.values())


def user_model(given: str) -> UserModel:
    path = Path(given).expanduser().absolute()
    if given and os.access(path, os.F_OK):
        status = path.stat()
        return _at(path, (status.st_mtime_ns, status.st_size))
    if stored := ollama_store.stored_model(given):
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
