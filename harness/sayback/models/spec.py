"""What every kind of fixture spec can do, and reading one from TOML. Each kind has a line in store.KINDS."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import Field, fields, replace
from enum import Enum
from pathlib import Path
from typing import Any, ClassVar

from sayback.errors import UsageError, suggestion
from sayback.paths import FIXTURES
from sayback.tomlfile import check_keys, convert, read_toml


class Purpose(Enum):
    """What an engine has to be started for."""

    GENERATE = "generate"
    EMBED = "embed"


class Spec(ABC):
    """A subclass is a frozen dataclass whose fields are the keys of its TOML file."""

    __dataclass_fields__: ClassVar[dict[str, "Field[Any]"]]
    kind: ClassVar[str]  # as a TOML file names it
    purpose: ClassVar[Purpose]

    name: str
    context: int

    def __post_init__(self) -> None:
        if not self.name.isprintable() or set(self.name) & set("/\\"):
            raise UsageError(f"the name {self.name!r} cannot be a file's name")
        for field in fields(self):  # a list and a tuple mean the same, and must give the same fingerprint
            value = getattr(self, field.name)
            if isinstance(value, list):
                object.__setattr__(self, field.name, tuple(value))

    @property
    def fingerprint(self) -> str:
        """Tells this model from every other, whatever its file is called."""
        return fingerprint_of(self, self.kind)

    @abstractmethod
    def write(self, path: Path) -> None:
        """Write the GGUF file. The same spec always gives the same bytes."""


def fingerprint_of(spec: Spec, label: str, always: Sequence[str] = ()) -> str:
    """A hash of the label, the fields in `always`, and any other field that is not at its default.

    Deployed files and saved reports hold fingerprints, so a new field must leave the old ones as they are.
    """
    parts = ["name=''"]
    for field in fields(spec):
        value = getattr(spec, field.name)
        if field.name in always or (field.name != "name" and value != field.default):
            parts.append(f"{field.name}={value!a}")
    return hashlib.sha256(f"1 {label}({', '.join(parts)})".encode()).hexdigest()[:10]


def check_choice(key: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"{key} {value!r} is not one of {', '.join(choices)}", suggestion(value, choices))


def standard_names() -> list[str]:
    return sorted(path.stem for path in FIXTURES.glob("*.toml"))


def read_spec(source: str | Path, kinds: Mapping[str, type[Spec]]) -> Spec:
    path = _locate(source, Path())
    values, place = _inherited(path, ()), str(path)
    kind = convert(values.get("kind", "echo"), str, place, "kind")
    if kind not in kinds:
        raise UsageError(f"{place}: kind must be one of {', '.join(kinds)}", suggestion(kind, kinds))
    check_keys(values, ["kind", "extends", *(field.name for field in fields(kinds[kind]))], place)
    if values.get("name", "") == "":
        values["name"] = path.stem
    pieces = convert(values.pop("pieces", []), list[Any], place, "pieces")  # msgspec has no type for text or bytes
    spec = convert(values, kinds[kind], place, ignore_unknown=True)
    return replace(spec, pieces=[_piece(item, place) for item in pieces]) if pieces else spec


def _locate(source: str | Path, folder: Path) -> Path:
    if source in standard_names():
        return FIXTURES / f"{source}.toml"
    if not (folder / source).exists():
        hint = suggestion(str(source), standard_names()) or f"Standard fixtures: {', '.join(standard_names())}."
        raise UsageError(f"{folder / source}: no such fixture spec", hint)
    return folder / source


def _inherited(path: Path, heirs: tuple[Path, ...]) -> dict[str, Any]:
    """A file's keys over those of the file that it extends. Its pieces and words add to the inherited ones."""
    values = read_toml(path)
    if path.resolve() in heirs:
        raise UsageError(f"{path}: this spec extends itself")
    if not values:
        raise UsageError(f"{path}: the spec is empty", 'For a start: extends = "echo"')
    if "extends" not in values:
        return values
    extended = _locate(convert(values["extends"], str, str(path), "extends"), path.parent)
    base = _inherited(extended, (*heirs, path.resolve()))
    base.pop("name", None)
    for key in ("pieces", "words"):
        if key in base:
            values[key] = [*base[key], *convert(values.get(key, []), list[Any], str(path), key)]
    return base | values


def _piece(item: object, place: str) -> str | bytes:
    if isinstance(item, str) and item:
        return item
    try:
        if isinstance(item, dict) and list(item) == ["hex"] and item["hex"]:
            return bytes.fromhex(item["hex"])
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{place}: the piece {item!r} is neither text nor bytes", 'Write "text", or { hex = "e4 ba" }.')
