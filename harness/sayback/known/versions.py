"""Whether a version or a range, as a known-failures file writes it, covers a target."""

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from sayback.errors import UsageError
from sayback.results.record import TargetInfo

# llama.cpp's tags are b9222. A number must be a word of its own, so that no hash or HEAD~2 is taken for one.
_NUMBER = re.compile(r"(?<![\w.~^{])[bv]?(\d{1,9}(?:\.\d{1,9})*)(?![\w.])")
_HINT = 'For example: "9222", ">=8606,<9000" or "==0.13.*".'


def check_version(text: str, place: str) -> str:
    text = text.strip()
    try:
        valid = bool(SpecifierSet(text)) if is_range(text) else bool(text) and not re.search(r"[*,<>≥≤]", text)
    except InvalidSpecifier:
        valid = False
    if not valid:
        raise UsageError(f"{place}: {text!r} is neither a version nor a range", _HINT)
    return text


def is_range(text: str) -> bool:
    return text.startswith(tuple("<>=!~"))


def number_of(target: TargetInfo) -> str:
    """A label that is a version, or else the engine's own. A build from outside git calls itself version 0 or 1."""
    own = _NUMBER.search(target.version)
    found = _NUMBER.fullmatch(target.label) or (
        own if own and own[1] not in ("0", "1") else _NUMBER.search(target.label)
    )
    return found[1] if found else ""


def covers(text: str, target: TargetInfo) -> bool:
    number = number_of(target)
    if is_range(text):
        return bool(number) and number in SpecifierSet(text)
    plain = _NUMBER.fullmatch(text)
    return text in (target.label, target.version) or bool(plain and plain[1] == number)


def without(versions: tuple[str, ...], target: TargetInfo) -> tuple[str, ...]:
    """The versions and ranges, less the target's own."""
    others = (text for text in versions if is_range(text) or not covers(text, target))
    return tuple(f"{text},!={number_of(target)}" if covers(text, target) else text for text in others)
