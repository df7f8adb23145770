"""Reading a fixture spec from TOML."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any, cast

from sayback.errors import UsageError, suggestion
from sayback.models.spec import Spec
from sayback.paths import FIXTURES
from sayback.tomlfile import Table, read_toml


def standard_names() -> list[str]:
    return sorted(path.stem for path in FIXTURES.glob("*.toml"))


def read_spec(source: str | Path, kinds: Mapping[str, type[Spec]]) -> Spec:
    path = _locate(source, Path())
    table = Table(_inherited(path, ()), str(path))
    kind = table.get("kind", str, "echo")
    if kind not in kinds:
        raise table.complaint(f"kind must be one of {', '.join(kinds)}", suggestion(kind, kinds))
    keys = {field.name: field for field in fields(kinds[kind])}
    table.allow(["kind", "extends", *keys])
    values = {"name": table.get("name", str, "") or path.stem}
    for key, field in keys.items():
        if key != "name" and (key in table.values or field.default is MISSING):
            values[key] = _value(table, field)
    try:
        return kinds[kind](**values)
    except UsageError as error:
        raise table.complaint(error.message, error.hint) from None


def _locate(source: str | Path, folder: Path) -> Path:
    if source in standard_names():
        return FIXTURES / f"{source}.toml"
    if not (folder / source).exists():
        hint = suggestion(str(source), standard_names()) or f"Standard fixtures: {', '.join(standard_names())}."
        raise UsageError(f"{folder / source}: no such fixture spec", hint)
    return folder / source


def _inherited(path: Path, heirs: tuple[Path, ...]) -> dict[str, Any]:
    """A file's keys over those of the file that it extends. Its pieces and words add to the inherited ones."""
    table = read_toml(path)
    if path.resolve() in heirs:
        raise table.complaint("this spec extends itself")
    if not table.values:
        raise table.complaint("the spec is empty", 'For a start: extends = "echo"')
    if "extends" not in table.values:
        return dict(table.values)
    base = _inherited(_locate(table.get("extends", str), path.parent), (*heirs, path.resolve()))
    base.pop("name", None)
    added: dict[str, Any] = {key: [*base[key], *table.get(key, list, [])] for key in ("pieces", "words") if key in base}
    return {**base, **table.values, **added}


def _value(table: Table, field: "Field[Any]") -> Any:
    if field.name == "pieces":
        return tuple(_piece(table, item) for item in table.get(field.name, list))
    if field.type == Sequence[str]:
        return table.strings(field.name)
    return table.get(field.name, cast(type, field.type))


def _piece(table: Table, item: object) -> str | bytes:
    if isinstance(item, str) and item:
        return item
    try:
        if isinstance(item, dict) and list(item) == ["hex"] and item["hex"]:
            return bytes.fromhex(item["hex"])
    except (TypeError, ValueError):
        pass
    raise table.complaint(f"the piece {item!r} is neither text nor bytes", 'Write "text", or { hex = "e4 ba" }.')
