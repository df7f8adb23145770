"""Text from a target, made harmless and legible."""

import json
import re
from collections.abc import Sequence
from typing import Any


def visible(text: str, *, keep: str = "") -> str:
    """Every character that a terminal or a page would act on or hide, as an escape. `keep` lists exceptions."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else _escape(char) for char in text)


def shown(value: Any) -> str:
    """An expected or observed value on one line."""
    return visible(json.dumps(value, ensure_ascii=False))


def clipped(text: str, limit: int) -> str:
    """The start and the end of a long text."""
    if len(text) <= limit:
        return text
    return f"{text[: limit * 2 // 3]} [... {len(text) - limit} more ...] {text[len(text) - (limit - limit * 2 // 3) :]}"


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """How many characters, or items, the two have in common before they part."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((place for place, (left, right) in pairs if left != right), min(len(one), len(other)))


def some(names: Sequence[str], most: int | None) -> str:
    """The first few of some names, and how many more there are. With None, all of them."""
    listed = ", ".join(names[:most])
    if most is None or len(names) <= most:
        return listed
    return f"{listed} and {len(names) - most} more"


def encodable(text: str) -> str:
    """The text with its lone surrogates, which stand for invalid bytes, as escapes."""
    return text if text.isascii() else "".join(_escape(c) if "\ud800" <= c <= "\udfff" else c for c in text)


def is_link(text: str) -> bool:
    """Whether the text is a web address that needs no quoting anywhere."""
    return bool(re.fullmatch(r"https?://[\w./?#=%~:+-]+", text, re.ASCII))


def _escape(char: str) -> str:
    if "\udc80" <= char <= "\udcff":
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode()


def plural(count: int, noun: str) -> str:
    ending = "es" if noun.endswith("x") else "s"
    return f"{count} {noun}{'' if count == 1 else ending}"


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Such as "lines 2, 5"."""
    return f"{noun}{'' if len(numbers) == 1 else 's'} {some(list(map(str, numbers)), 10)}"
