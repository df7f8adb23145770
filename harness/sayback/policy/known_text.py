"""Writing an update into the text of a known-failures file, so that all else in it stays as the user wrote it."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Comment, Table

from sayback.errors import UsageError
from sayback.policy.editions import Editions
from sayback.policy.known import KINDS, Entry, Known
from sayback.policy.known_update import Update

_HEADER = re.compile(rf"""(?m)^(?=[ \t]*\[\[[ \t]*["']?(?:{"|".join(KINDS)})["']?[ \t]*\]\])""")
_EDITION_LINE = re.compile(r"(?m)^([^#\n]*edition.*)\n?")
_OPENING = (
    "# Known failures and pinned behaviour, for `sayback run --known`. `sayback known` keeps what you write here.\n\n"
)


def rewritten(text: str, known: Known, update: Update) -> str:
    """Each entry is edited by itself: tomlkit would gather the tables of one name, away from their comments."""
    opening, *blocks = _blocks(text or _OPENING)
    documents = list(map(tomlkit.parse, blocks))
    if len(blocks) != len(known.entries) or any(len(document) != 1 for document in documents):
        hint = "Write each entry as such a table, and put `edition` and `editions` before the first."
        raise UsageError("only [[failure]], [[unjudged]] and [[pin]] tables can be updated", hint)
    entries = {kind: iter([each for each in known.entries if each.kind == kind]) for kind in KINDS}
    parts = [_with_editions(opening, update.editions) if update.editions != known.editions or not text else opening]
    for block, document in zip(blocks, documents, strict=True):
        entry = next(entries[next(iter(document))])
        revised = update.revised.get(entry.place)
        parts.append(_edited(document, entry, revised) if revised else block)
    kept = "".join(parts).rstrip("\n")
    return "\n\n".join(filter(None, [kept, *(_block(entry).rstrip("\n") for entry in update.added)])) + "\n"


def _with_editions(opening: str, editions: Editions) -> str:
    """New keys follow the file's first paragraph. A later comment may be about the first entry."""
    document = tomlkit.parse(opening)
    lines = [f"editions.{json.dumps(pattern)} = {edition}\n" for pattern, edition in sorted(editions.parts.items())]
    if "editions" in document:
        del document["editions"]
    if "edition" in document:
        document["edition"] = editions.whole
        text = tomlkit.dumps(document)
        return _EDITION_LINE.sub(lambda line: line[1] + "\n" + "".join(lines), text)
    keys = "".join([f"edition = {editions.whole}\n", *lines, "\n"])
    first, blank, rest = tomlkit.dumps(document).partition("\n\n")
    return first + blank + keys + rest if blank else keys + first


def _edited(document: tomlkit.TOMLDocument, entry: Entry, revised: Entry) -> str:
    ((_, (table,)),) = document.items()
    if not revised.patterns:
        return _comments(table)
    for key, values, before in (
        ("id", revised.patterns, entry.patterns),
        ("versions", revised.versions, entry.versions),
    ):
        if values != before:
            _set(table, key, values)
    if "harm" in table:
        table["harm"] = revised.harm
    text = tomlkit.dumps(document)
    if revised.harm == entry.harm or "harm" in table:
        return text
    # tomlkit would add the key after the comments that end the table, which are about the next one.
    ending = "".join(item.as_string() for _, item in reversed(list(takewhile(_is_no_key, reversed(table.value.body)))))
    return text.removesuffix(ending).rstrip("\n") + f'\nharm = "{revised.harm}"\n' + ending


def _is_no_key(line: tuple[object, object]) -> bool:
    return line[0] is None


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
    optional |= {"harm": entry.harm, "intermittent": entry.intermittent}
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
