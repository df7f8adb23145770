"""TOML that users write, read so that each complaint names the file, the place and the cause."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from sayback.errors import UsageError, suggestion
from sayback.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")
_KINDS = {str: "a string", int: "an integer", float: "a number", bool: "true or false", list: "a list", dict: "a table"}


@dataclass(frozen=True)
class Table:
    """A TOML table, and where it stands."""

    values: Mapping[str, Any]
    place: str

    def complaint(self, cause: str, hint: str = "") -> UsageError:
        return UsageError(f"{self.place}: {cause}", hint)

    def allow(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key not in keys:
                raise self.complaint(f"unknown key {key!r}", suggestion(key, keys) or f"Keys: {', '.join(keys)}.")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """The value of a key, which must be there unless it has a default."""
        value: Any = self.values.get(key, default)
        if value is None:
            raise self.complaint(f"the key {key!r} is missing")
        if kind is float and type(value) is int:
            value = float(value)
        if type(value) is not kind:
            raise self.complaint(f"{key!r} must be {_KINDS[kind]}, not {_KINDS.get(type(value), 'a date or time')}")
        return value

    def strings(self, key: str) -> tuple[str, ...]:
        """A list of strings, where one string stands for a list of one and a missing key for none."""
        value = self.values.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise self.complaint(f"{key!r} must be a string or a list of strings", "Put each value in quotes.")
        return tuple(items)

    def table(self, key: str) -> "Table":
        return Table(self.get(key, dict, {}), f"{self.place}, [{key}]")

    def tables(self, key: str) -> list["Table"]:
        items = self.values.get(key, [])
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise self.complaint(f"{key!r} must be a list of tables", f"Start each with a line [[{key}]].")
        return [Table(item, f"{self.place}, [[{key}]] number {number}") for number, item in enumerate(items, 1)]


def read_toml(path: Path) -> Table:
    try:
        return Table(tomllib.loads(read_text(path)), str(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None
