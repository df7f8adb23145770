"""Saving a model without its weights, and listing it in the file of settings."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError

from sayback.config import Config, check_model_name, is_shared
from sayback.errors import UsageError
from sayback.files import check_writable, read_text, write_atomically, write_like
from sayback.models import gguf_keys
from sayback.models.gguf_header import header_bytes
from sayback.models.twin.sources import read_template
from sayback.models.twin.spec import check_template, twin_of
from sayback.models.user_model import RECIPE_KEY, UserModel, user_model

FOLDER = "sayback-models"


@dataclass(frozen=True)
class Added:
    name: str
    file: Path
    config: Path


def add_model(source: str, name: str, config: Config) -> Added:
    """Only a name that the user gives replaces an earlier file."""
    if name:
        check_model_name(name)
    path = config.path or Path("sayback.toml")
    check_writable(path)
    model = user_model(source)
    content, suffix = _saved_form(model)
    own_name = name or model.name.strip(".-")
    file = path.parent / FOLDER / f"{own_name}{suffix}"
    listed = config.models.get(own_name)
    is_another = listed and Path(listed.file).absolute() != file.absolute()
    if file.exists() and user_model(str(file)).has_weights:
        raise UsageError(f"{file}: this file holds weights, which would be lost", "Choose another --name.")
    if not name and (is_another or (file.exists() and file.read_bytes() != content)):
        hint = f"Give another --name, or `--name {own_name}` to replace it."
        raise UsageError(f"there is already a model called {own_name}", hint)
    if model.is_bare_template and listed and listed.template:
        raise UsageError(f"{own_name} has the template {listed.template}, which would hide this one", "Edit that key.")
    text = _with_model(path, own_name, f"{FOLDER}/{file.name}")
    write_atomically(file, content)
    write_like(path, text)
    return Added(own_name, file, path)


def _saved_form(model: UserModel) -> tuple[bytes, str]:
    """The file's content and suffix."""
    if model.trouble:
        raise UsageError(model.trouble)
    if model.is_bare_template:
        check_template(twin_of(model))
        return read_template(model.path).encode(), ".jinja"
    if not model.header:
        raise UsageError(f"{model.path}: a folder is not saved", "List it as `file` in a [models.NAME] table.")
    if model.header.damage:
        raise UsageError(f"{model.path}: {model.header.damage}")
    recipe = gguf_keys.encoded({RECIPE_KEY: msgspec.json.encode(model.recipe).decode()}) if model.recipe else {}
    return header_bytes(replace(model.header, encoded={**model.header.encoded, **recipe})), ".gguf"


def _with_model(path: Path, name: str, file: str) -> str:
    """The text of the file of settings, with all else as the user wrote it."""
    document = tomlkit.parse(read_text(path) if path.exists() else "")
    keys = ("tool", "sayback", "models", name) if is_shared(path, document) else ("models", name)
    wanted = document.unwrap()
    _table_in(wanted, keys, dict)["file"] = file
    with suppress(TOMLKitError, ValueError):
        models = _table_in(document, keys[:-1], lambda: tomlkit.table(is_super_table=True))
        if name in models:
            models[name]["file"] = file
        else:
            models[name] = {"file": file}
        if tomlkit.parse(text := tomlkit.dumps(document)).unwrap() == wanted:  # beside dotted keys it may not be
            return text
    hint = "Write each model as a table, under a line [models.NAME]."
    raise UsageError(f"{path}: a model cannot be added to this file as it is laid out", hint)


def _table_in(table: Any, keys: Sequence[str], new: Callable[[], Any]) -> Any:
    for key in keys:
        table = table.setdefault(key, new())
    return table
