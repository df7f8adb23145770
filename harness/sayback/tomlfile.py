"""Typed data that users write, read so that each complaint names the file, the place and the cause."""

import dataclasses
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import msgspec
from msgspec.structs import FieldInfo

from sayback.errors import UsageError, suggestion
from sayback.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")
_LISTS = (list, tuple, Sequence)
_MISMATCH = re.compile(r"Expected `(?P<expected>[^`]+)`, got `(?P<got>\w+)`(?: - at `\$\[(?P<element>\d+)\]`)?")
_WORDS = {
    "str": "a string",
    "int": "an integer",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
    "date": "a date",
    "datetime": "a date",
    "time": "a time",
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None


def convert(data: Any, kind: type[T], place: str, key: str = "", *, ignore_unknown: bool = False) -> T:
    """The data as a msgspec Struct, a dataclass, or any other type that msgspec knows.

    A complaint starts with `place`, and names `key` if the data is the value of one. One string stands for a list of
    one. Tables are entered here and not by msgspec, whose errors do not name the keys of a dict.
    """
    if get_origin(kind) is UnionType and get_args(kind)[1:] == (NoneType,) and data is not None:
        kind = get_args(kind)[0]
    origin, arguments = get_origin(kind), get_args(kind)
    inside = f"{place}, [{key}]" if key else place
    inner = partial(convert, ignore_unknown=ignore_unknown)
    if isinstance(data, dict) and _is_record(kind):
        return _record(data, kind, inside, ignore_unknown)
    if isinstance(data, dict) and origin in (dict, Mapping):
        return cast(T, {name: inner(value, arguments[1], inside, name) for name, value in data.items()})
    if isinstance(data, list) and origin in _LISTS and _is_record(arguments[0]):
        records = [inner(item, arguments[0], numbered(place, key, number)) for number, item in enumerate(data, 1)]
        return cast(T, records if origin is list else tuple(records))
    return _value(data, kind, place, key)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Puts the place before each complaint that is raised inside."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error.message}", error.hint) from None


def numbered(place: str, key: str, number: int) -> str:
    """The place of a table in a list of tables."""
    return f"{place}, [[{key}]] number {number}"


def check_keys(given: Iterable[str], keys: Collection[str], place: str) -> None:
    for key in given:
        if key not in keys:
            raise UsageError(f"{place}: unknown key {key!r}", suggestion(key, keys) or f"Keys: {', '.join(keys)}.")


def _is_record(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "__struct_fields__")


def _fields(kind: Any) -> Sequence[FieldInfo]:
    if not dataclasses.is_dataclass(kind):
        return msgspec.structs.fields(kind)
    types = get_type_hints(kind)
    fields = []
    for field in dataclasses.fields(kind):
        required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        fields.append(FieldInfo(field.name, field.name, types[field.name], msgspec.NODEFAULT if required else None))
    return fields


def _record(data: dict[str, Any], kind: type[T], place: str, ignore_unknown: bool) -> T:
    fields = {field.encode_name: field for field in _fields(kind)}
    if not ignore_unknown:
        check_keys(data, fields, place)
    values = {}
    for key, field in fields.items():
        if key in data:
            values[field.name] = convert(data[key], field.type, place, key, ignore_unknown=ignore_unknown)
        elif field.required:
            raise UsageError(f"{place}: the key {key!r} is missing")
    with located(place):  # for what the class's own __post_init__ refuses
        return kind(**values)


def _value(data: Any, kind: type[T], place: str, key: str) -> T:
    item = get_args(kind)[0] if get_origin(kind) in _LISTS else None
    if item is str and isinstance(data, str):
        data = [data]
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        cause = _cause(str(error), repr(key) if key else "it")
    if item is str or "must be a string" in cause:
        raise UsageError(f"{place}: {cause}", "Put each value in quotes.")
    if _is_record(item):
        raise UsageError(f"{place}: {key!r} must be a list of tables", f"Start each with a line [[{key}]].")
    raise UsageError(f"{place}: {cause}")


def _cause(message: str, subject: str) -> str:
    """msgspec's message, in the words of TOML."""
    mismatch = _MISMATCH.fullmatch(message)
    if not mismatch:
        return f"{subject}: {message}"
    if mismatch["element"]:
        subject = f"element {mismatch['element']} of {subject}"
    expected = " or ".join(_WORDS.get(name, name) for name in mismatch["expected"].split(" | ") if name != "null")
    return f"{subject} must be {expected}, not {_WORDS.get(mismatch['got'], mismatch['got'])}"
