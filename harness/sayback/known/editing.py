"""Writing an update into the text of a known-failures file, so that all else in it stays as the user wrote it."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Comment, Table

from sayback.errors import UsageError
from sayback.known.entries import Entry, Known
from sayback.known.update import Update

_HEADER = re.compile(r"""(?m)^(?=[ \t]*\[\[[ \t]*["']?(?:failure|pin)["']?[ \t]*\]\])""")
_OPENING = (
    "# Known failures and pinned behaviour, for `sayback run --known`. `sayback known` keeps what you write here.\n"
)


def rewritten(text: str, known: Known, update: Update) -> str:
    """Each entry is edited by itself: tomlkit would gather the tables of one name, away from their comments."""
    opening, *blocks = _blocks(text or _OPENING)
    if len(blocks) != len(known.entries):
        raise UsageError("only [[failure]] and [[pin]] tables can be updated", "Write each entry as such a table.")
    entries = {kind: iter([each for each in known.entries if each.kind == kind]) for kind in ("failure", "pin")}
    parts = [opening]
    for block in blocks:
        document = tomlkit.parse(block)
        ((kind, (table,)),) = document.items()
        entry = next(entries[kind])
        revised = update.revised.get(entry.place)
        if revised and not revised.patterns:
            parts.append(_comments(table))
            continue
        for key, values, before in (
            ("id", (revised or entry).patterns, entry.patterns),
            ("versions", (revised or entry).versions, entry.versions),
        ):
            if values != before:
                _set(table, key, values)
        parts.append(tomlkit.dumps(document) if revised else block)
    kept = "".join(parts).rstrip("\n")
    return "\n\n".join(filter(None, [kept, *(_block(entry).rstrip("\n") for entry in update.added)])) + "\n"


def _blocks(text: str) -> Iterator[str]:
    """The text before the first entry, then each entry's. A header within a string is none: it leaves that open."""
    block = ""
    for piece in _HEADER.split(text):
        block += piece
        with contextlib.suppress(TOMLKitError):
            tomlkit.parse(block)
            yield block
            block = ""


def _comments(table: Table) -> str:
    """The lines that are comments alone. They may be about the next entry, so they outlive this one."""
    rest = "".join(item.as_string() for key, item in table.value.body if key is None)
    return rest.lstrip("\n") if any(isinstance(item, Comment) for _, item in table.value.body) else ""


def _set(table: Table, key: str, values: Sequence[str]) -> None:
    """A list is edited in place, which keeps the comments on the items that stay."""
    current = table[key]
    if not isinstance(current, list):
        table[key] = _strings(values)
        return
    for index in reversed(range(len(current))):
        if current[index] not in values:
            del current[index]
    current.extend(value for value in values if value not in current)


def _block(entry: Entry) -> str:
    values: dict[str, Any] = {"id": _strings(entry.patterns)}
    if entry.kind == "pin":
        values |= {"json": json.dumps(entry.value)} if _has_null(entry.value) else {"value": _inline(entry.value)}
    optional = {"reason": entry.reason, "link": entry.link, "versions": entry.versions and _strings(entry.versions)}
    optional |= {"fault": entry.fault, "intermittent": entry.intermittent}
    values |= {key: value for key, value in optional.items() if value}
    return f"[[{entry.kind}]]\n" + "".join(f"{key} = {_item(value).as_string()}\n" for key, value in values.items())


def _item(value: Any) -> Any:
    """Text with quotes in it reads better as a literal string. JSON's escapes are also TOML 1.0's."""
    if type(value) is not str:
        return tomlkit.item(value)
    if '"' in value and "'" not in value and value.isprintable():
        return tomlkit.string(value, literal=True)
    return tomlkit.value(json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f"))


def _strings(values: Sequence[str]) -> Any:
    return _item(values[0]) if len(values) == 1 else _inline(list(values)).multiline(len("".join(values)) > 80)


def _inline(value: Any) -> Any:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(item) for key, item in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return _item(value)


def _has_null(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_has_null, items))
