"""What `--for` names: a GGUF file, a Hugging Face folder, a chat template, a model of the user's Ollama store, a
folder of those, or the models of a file of settings.
"""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from sayback.config import ModelTable, read_config
from sayback.errors import UsageError, suggestion
from sayback.files import read_text
from sayback.models.deployment import Deployment
from sayback.models.gguf_header import PART, Header, model_stem, read_header
from sayback.models.ollama_store import OllamaRecipe, stored_model
from sayback.models.remote import TEMPLATE_SUFFIXES, local_source
from sayback.models.twin import chat_template

TWIN_SUITES, MODEL, SPEED = ("template", "tokenizer"), "model", "speed"
FOR_SUITES = (*TWIN_SUITES, MODEL, SPEED)
RECIPE_KEY = "sayback.ollama"  # in a saved header: the recipe that the model had in Ollama's store, as JSON
_BESIDE = ("projector", "draft", "adapter", "requests")
_FORMS = (
    "--for takes a GGUF file, a Hugging Face folder, a .jinja file, a folder of those, a URL, hf://OWNER/REPO/FILE, "
    "or a name from sayback.toml or `ollama list`."
)


@dataclass(frozen=True, eq=False)
class UserModel:
    """Without a header it is a folder or a template."""

    name: str  # as ids and file names have it
    path: Path
    header: Header | None = None
    recipe: OllamaRecipe | None = None  # of a model in Ollama's store
    template: Path | None = None  # the one that the user ships for it, in place of its own
    texts: str = ""  # its own file, in place of --texts
    is_named: bool = True  # False if it is there only because the file of settings lists it
    trouble: str = ""  # why it cannot be read. One odd model does not stop the others
    deployment: Deployment = field(default_factory=Deployment)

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
    def lists_tensors(self) -> bool:
        return bool(self.header and self.header.tensors)

    @property
    def has_weights(self) -> bool:
        return bool(self.header and self.header.has_weights)

    @property
    def is_bare_template(self) -> bool:
        return not self.header and not self.trouble and not self.path.is_dir()

    @property
    def files(self) -> list[Path]:
        own = list(self.header.parts) if self.header else [self.path]
        if self.path.is_dir():
            own += [*self.path.glob("*"), *self.path.glob("*/*.jinja")]
        return own + [Path(name) for name in (self.template, self.texts) if name] + self.deployment.files

    @property
    def projector(self) -> "UserModel | None":
        """Its own, or itself if it is one."""
        if self.architecture == "clip":
            return self
        return user_model(str(self.deployment.projector)) if self.deployment.projector else None


def user_models(names: Sequence[str]) -> list[UserModel]:
    """The values of --for, each read once. One that does not exist, or the only one if it is odd, is a UsageError."""
    given = [model for name in names for model in _models_of(name)]
    if len(given) == 1 and given[0].trouble:
        raise UsageError(given[0].trouble, "" if given[0].path.suffix in (".gguf", ".toml") else _FORMS)
    stems = defaultdict(set)
    for model in given:
        stems[model.name].add(model.path.stem)
    models: dict[str, UserModel] = {}
    for model in given:
        if len(stems[model.name]) > 1:
            model = _told_apart(model)
        other = models.setdefault(model.name, model)
        if other is not model and not _are_one(other, model):
            hint = "Results carry a model's name. Give each its own with `sayback add --name`."
            raise UsageError(f"{other.path} and {model.path} would both be called {model.name}", hint)
    return list(models.values())


def _are_one(first: UserModel, second: UserModel) -> bool:
    is_one_file = first.path.exists() and second.path.exists() and first.path.samefile(second.path)
    return is_one_file and all(
        getattr(first, key) == getattr(second, key) for key in ("recipe", "template", "deployment")
    )


def user_model(given: str) -> UserModel:
    """One file, Hugging Face folder or Ollama model."""
    path = Path(local_source(given)).expanduser().absolute()
    if given and "\0" not in given and os.access(path, os.F_OK):
        status = path.stat()
        return _at(path, (status.st_mtime_ns, status.st_size))
    if "://" in given:  # the rest may hold a password or a signature
        raise UsageError(f"a URL that starts with {given.partition('://')[0] + '://'!r} cannot be fetched", _FORMS)
    if stored := stored_model(given):
        return _stored(_plain(given.rpartition("/")[2].removesuffix(":latest")), *stored)
    raise UsageError(f"{given!r}: no such file, folder or Ollama model", _FORMS)


def guessed_names(given: Sequence[str]) -> set[str]:
    """The names of those that are a template alone. No file is read, so this serves for a saved report."""
    return {_plain(path.stem) for path in map(Path, given) if path.suffix.lower() in TEMPLATE_SUFFIXES}


def _models_of(given: str) -> list[UserModel]:
    if of_a_config := re.fullmatch(r"(?i)(.+\.toml)(?:#([\w.-]+))?", given):
        return _in_config(Path(of_a_config[1]), of_a_config[2])
    path = Path(given).expanduser()
    if given and os.access(path, os.F_OK) and path.is_dir() and not _is_hugging_face_folder(path):
        return _in_folder(path)
    return [user_model(given)]


def _in_config(path: Path, wanted: str | None) -> list[UserModel]:
    tables = read_config(path).models
    if not tables or (wanted and wanted not in tables):
        hint = suggestion(wanted or "", tables) or "`sayback add` adds one."
        raise UsageError(f"{path}: it has no model {wanted or ''}".rstrip(), hint)
    models = []
    for name in [wanted] if wanted else tables:
        table = tables[name]
        try:
            models.append(_as_listed(user_model(table.file), name, table, bool(wanted), _version_of(table.template)))
        except UsageError as error:
            trouble = f"{path}, model {name!r}: {error.message}"
            models.append(UserModel(name, path.absolute(), is_named=bool(wanted), trouble=trouble))
    return models


def _version_of(template: str) -> object:
    return template and read_text(Path(template), chat_template.MOST_BYTES)


@cache
def _as_listed(model: UserModel, name: str, table: ModelTable, is_named: bool, version: object) -> UserModel:
    template = Path(table.template).absolute() if table.template else None
    files: dict[str, Any] = {key: _beside(table, key) for key in _BESIDE if getattr(table, key)}
    deployment = replace(model.deployment, args=tuple(table.args), **files)
    return replace(model, name=name, template=template, texts=table.texts, is_named=is_named, deployment=deployment)


def _beside(table: ModelTable, key: str) -> Path:
    """The file, once it is known to be what the key says."""
    path = Path(getattr(table, key)).absolute()
    if not path.is_file():
        raise UsageError(f"its {key}, {getattr(table, key)}, is no file")
    if key != "requests" and (read_header(path).architecture == "clip") != (key == "projector"):
        raise UsageError(f"its {key}, {getattr(table, key)}, is another kind of GGUF file")
    return path


def _in_folder(folder: Path) -> list[UserModel]:
    """A split model stands once."""
    paths: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in (".gguf", *TEMPLATE_SUFFIXES) or _is_hugging_face_folder(path):
            part = PART.fullmatch(path.name)
            paths.setdefault(f"{part[1]}/{part[3]}" if part else path.name, path)
    models = list(map(_found_at, paths.values()))
    if not models:
        raise UsageError(f"{folder}: this folder has no tokenizer.json, and holds no model", _FORMS)
    return models


def _found_at(path: Path) -> UserModel:
    if not path.exists():
        return UserModel(_plain(path.stem), path.absolute(), trouble=f"{path}: this link leads to no file")
    return user_model(str(path))


def _is_hugging_face_folder(path: Path) -> bool:
    return (path / "tokenizer.json").is_file()


@cache
def _at(path: Path, version: object) -> UserModel:
    if path.is_dir():
        if not _is_hugging_face_folder(path):
            raise UsageError(f"{path}: this folder has no tokenizer.json", _FORMS)
        return UserModel(_plain(path.resolve().name), path)
    if path.suffix.lower() in TEMPLATE_SUFFIXES and path.is_file():
        return UserModel(_plain(path.stem), path)
    name = _plain(model_stem(path.name))
    try:
        header = read_header(path)
        model = UserModel(name, header.path, header, _recipe_in(header))
        _ = model.embeds  # its keys have the types that they should
    except UsageError as error:
        return UserModel(name, path, trouble=str(error))
    return model


def _recipe_in(header: Header) -> OllamaRecipe | None:
    if RECIPE_KEY not in header.encoded:
        return None
    try:
        return msgspec.json.decode(header.get(RECIPE_KEY, str, ""), type=OllamaRecipe)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(f"{header.path}: its key {RECIPE_KEY} cannot be read: {error}") from None


@cache
def _stored(name: str, blob: Path, recipe: OllamaRecipe, deployment: Deployment) -> UserModel:
    """A blob is named by its content, and so never changes."""
    return UserModel(name, blob, read_header(blob), recipe, deployment=deployment)


@cache
def _told_apart(model: UserModel) -> UserModel:
    """For names that differ only in what an id cannot hold, such as Chinese characters."""
    mark = hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", model.path.stem))).hexdigest()[:6]
    return replace(model, name=f"{model.name}-{mark}")


def _plain(name: str) -> str:
    """A name that -k, a file system and every engine take."""
    return re.sub(r"[^A-Za-z0-9._]+", "-", name).strip("-.")[:60] or "model"
