"""Reading the JSON that a target sends. A value of the wrong type is `Malformed`, never mended."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

from sayback.script import text_of

Json = Mapping[str, Any]

_MAX_DEPTH = 32
_MAX_CONTAINERS = 100_000  # each costs some 30 times its size in memory


class Malformed(Exception):
    """The target sent something that no client could read."""


def parse(raw: bytes) -> dict[str, Any]:
    """One JSON object. Bytes that are not UTF-8 stay in its strings, as lone surrogates."""
    return _object(_value(raw))


def parse_all(raw: bytes) -> list[dict[str, Any]]:
    """A list of JSON objects, or one."""
    value = _value(raw)
    return [_object(item) for item in value] if isinstance(value, list) else [_object(value)]


def _object(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Malformed(f"the reply is a JSON {type(value).__name__}, not an object")
    return value


def _value(raw: bytes) -> object:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    containers = raw.count(b"[") + raw.count(b"{")
    if containers > _MAX_CONTAINERS:
        raise Malformed(f"the JSON has more than {_MAX_CONTAINERS} lists and objects")
    try:
        value = json.loads(text_of(raw), parse_constant=refuse)
    except RecursionError:
        raise Malformed("the JSON is nested too deeply") from None
    except ValueError as error:
        raise Malformed(f"the reply is not JSON: {getattr(error, 'msg', error)}") from None
    if containers > _MAX_DEPTH and _too_deep(value):
        raise Malformed("the JSON is nested too deeply")
    return value


def typed(value: Json, key: str, *kinds: type) -> Any:
    """A field that is absent, null, or of one of these types."""
    field = value.get(key)
    if field is not None and type(field) not in kinds:
        raise Malformed(f"{key!r} is of type {type(field).__name__}, not {kinds[-1].__name__}")
    return field


def required(value: Json, key: str, *kinds: type) -> Any:
    field = typed(value, key, *kinds)
    if field is None:
        raise Malformed(f"the reply has no {key!r}")
    return field


def number(value: Json, key: str, unit: float) -> float | None:
    """A number that may be absent, times its unit."""
    field = typed(value, key, int, float)
    try:
        return None if field is None else float(field) * unit
    except OverflowError:
        raise Malformed(f"{key!r} is out of range") from None


def objects(value: Json, key: str, *, required: bool = False) -> list[dict[str, Any]]:
    items = typed(value, key, list)
    if items is None and required:
        raise Malformed(f"the reply has no {key!r}")
    if not all(isinstance(item, dict) for item in items or ()):
        raise Malformed(f"{key!r} holds something other than objects")
    return items or []


def ids_in(value: Json, key: str) -> tuple[int, ...]:
    ids = typed(value, key, list) or []
    if not all(type(each) is int for each in ids):
        raise Malformed(f"{key!r} is not a list of token ids")
    return tuple(ids)


def _too_deep(value: object) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        children: list[object] = []
        for item in level:
            if isinstance(item, dict):
                children += item.values()
            elif isinstance(item, list):
                children += item
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)
