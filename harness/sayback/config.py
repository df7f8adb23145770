"""The file of settings: sayback.toml, or [tool.sayback] in pyproject.toml. Its paths start at its own folder."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from sayback import system
from sayback.errors import UsageError
from sayback.files import read_text
from sayback.settings import Settings, options
from sayback.tomlfile import check_keys, convert, located, read_toml

_MODEL_NAME = re.compile(r"[A-Za-z0-9_]([A-Za-z0-9._-]{0,58}[A-Za-z0-9_])?")
SHIPPED_LIST = re.compile(r"[\w.-]+@[\d.]+")  # the name of known failures that come with sayback
OUTPUTS = ("json", "junit", "markdown", "html")
_FILES_OF_A_MODEL = ("template", "texts", "projector", "draft", "adapter", "requests")
_OF_ONE_TARGET = ("target", "label", "config", "headers", "in_process", "model", "embedding_model", "embedding_url")
_OPTIONS = {
    "for" if option.name == "for_models" else option.name: option
    for option in options()
    if option.name not in (*_OF_ONE_TARGET, "api_key_env")
}


class ModelTable(msgspec.Struct, frozen=True):
    """The keys of a [models.NAME] table."""

    file: str
    template: str = ""
    texts: str = ""
    args: str | tuple[str, ...] = ""
    projector: str = ""
    draft: str = ""
    adapter: str = ""
    requests: str = ""


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # by the name of the setting
    checks: tuple[str, ...] = ()
    outputs: Mapping[str, Path] = field(default_factory=dict)  # by format
    targets: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    models: Mapping[str, ModelTable] = field(default_factory=dict)

    def applied(self, settings: Settings) -> Settings:
        """The settings with this file's options wherever they have none, and then with all its models."""
        unset = {name: value for name, value in self.options.items() if not settings.was_given(name)}
        if settings.apis:  # or they would have no effect
            unset.pop("all", None)
        if "engine_args" in self.options:  # an engine takes the last of a flag that is given twice
            unset["engine_args"] = f"{self.options['engine_args']} {settings.engine_args}".strip()
        filled = replace(settings, **unset)
        if self.path and self.models and not settings.for_models and not filled.any_model:
            return replace(filled, for_models=(*filled.for_models, _near(self.path)))
        return filled

    def source_of(self, given: str) -> str:
        """A value of --for, in a form that needs no search for this file."""
        return f"{_near(self.path)}#{given}" if self.path and given in self.models else given


def find_config(given: str) -> Config:
    """The file that was given, or else the nearest one, from the current folder upwards."""
    if given:
        return read_config(Path(given).expanduser())
    for folder in (Path.cwd(), *Path.cwd().parents):
        own, shared = folder / "sayback.toml", folder / "pyproject.toml"
        if os.access(own, os.F_OK) and own.is_file():
            return read_config(own)
        if os.access(shared, os.F_OK) and _has_our_table(shared):
            return read_config(shared)
    return Config()


def read_config(path: Path) -> Config:
    return _parsed(path, read_text(path), Path.cwd())


def is_shared(path: Path, values: Mapping[str, Any]) -> bool:
    """Whether sayback's settings stand in [tool.sayback]."""
    return path.name == "pyproject.toml" or "tool" in values


def _has_our_table(path: Path) -> bool:
    """Another project's file, which may be unreadable or invalid, must not stop a run."""
    try:
        text = read_text(path)
    except UsageError:
        return False
    return bool(re.search(r"(?m)^[^#\n]*sayback", text)) and "sayback" in _tools(read_toml(path), str(path))


def _tools(values: Mapping[str, Any], place: str) -> dict[str, Any]:
    return convert(values.get("tool", {}), dict[str, Any], place, "tool")


@cache
def _parsed(path: Path, *version: object) -> Config:
    values, place = read_toml(path), str(path)
    if is_shared(path, values):
        values = convert(_tools(values, place).get("sayback", {}), dict[str, Any], place, "tool.sayback")
        place = f"{path}, [tool.sayback]"
    check_keys(values, [*_OPTIONS, "checks", *OUTPUTS, "targets", "models"], place)
    if values.get("models") and path.suffix.lower() != ".toml":
        raise UsageError(f"{path}: the name of a file that lists models has to end in .toml")
    folder = path.absolute().parent
    checks = convert(values.get("checks", ()), tuple[str, ...], place, "checks")
    return Config(
        path,
        options=_options(values, folder, place),
        checks=tuple(_from(folder, name) for name in checks),
        outputs={key: Path(_from(folder, convert(values[key], str, place, key))) for key in OUTPUTS if key in values},
        targets=convert(values.get("targets", {}), dict[str, dict[str, Any]], place, "targets"),
        models=_models(values.get("models", {}), folder, place),
    )


def _options(values: Mapping[str, Any], folder: Path, place: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in _OPTIONS.keys() & values.keys():
        option, value = _OPTIONS[key], values[key]
        if key == "engine_args" and isinstance(value, list):
            value = shlex.join(convert(value, tuple[str, ...], place, key))
        found[option.name] = convert(value, tuple[str, ...] if option.type is tuple else option.type, place, key)
    with located(place):
        Settings(**found)  # refuses what is out of range
    if found.get("texts"):
        found["texts"] = _from(folder, found["texts"])
    if found.get("known") and not SHIPPED_LIST.fullmatch(found["known"]):
        found["known"] = _from(folder, found["known"])
    if "fixtures" in found:
        found["fixtures"] = tuple(placed(name, folder) for name in found["fixtures"])
    if "bindings" in found:
        found["bindings"] = tuple(_from(folder, name) for name in found["bindings"])
    if "for_models" in found:
        found["for_models"] = tuple(placed(name, folder) for name in found["for_models"])
    return found


def _models(tables: Any, folder: Path, place: str) -> dict[str, ModelTable]:
    models = {}
    for name, values in convert(tables, dict[str, dict[str, Any]], place, "models").items():
        where = f"{place}, model {name!r}"
        with located(place):
            check_model_name(name)
        if values and all(isinstance(value, dict) for value in values.values()):
            raise UsageError(f"{where}: it holds only tables", 'A name with a dot needs quotes: [models."llama-3.1"]')
        table = convert(values, ModelTable, where)
        files = {key: _from(folder, getattr(table, key)) for key in _FILES_OF_A_MODEL if getattr(table, key)}
        args = _words(table.args, where) if isinstance(table.args, str) else table.args
        models[name] = msgspec.structs.replace(table, file=placed(table.file, folder), args=args, **files)
    return models


def _words(args: str, where: str) -> tuple[str, ...]:
    try:
        return tuple(system.split(args))
    except ValueError as error:
        raise UsageError(f"{where}: its args cannot be split into words: {error}") from None


def check_model_name(name: str) -> None:
    if not _MODEL_NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot be a model's name", "Use up to 60 letters, digits and . _ -")


def placed(name: str, folder: Path) -> str:
    """What is not in the folder may be a URL, or the name of a fixture or of an Ollama model."""
    return _near(folder / name) if name and "\0" not in name and os.access(folder / name, os.F_OK) else name


def _from(folder: Path, name: str) -> str:
    return _near(folder / (Path.home() / name[2:] if name.startswith("~/") else name))


def _near(path: Path) -> str:
    """From the current folder where it lies within that, so that reports hold no more of a path than they need."""
    whole = path.absolute()
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)
