"""Changing words in a recorded shell command, without touching the text that it sends."""

import re
import shlex
from collections.abc import Callable
from pathlib import PureWindowsPath

_HERE_DOCUMENT = r"<<'(?P<end>\w+)'\n.*?\n(?P=end)$"
_WORD = r"""(?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\;&|<>()])+)"""
_PART = re.compile(f"{_HERE_DOCUMENT}|{_WORD}", re.DOTALL | re.MULTILINE)


def reworded(command: str, change: Callable[[str], str | None]) -> str:
    """`change` gets each word without its quotes, and returns shell text to put in its place, or None."""

    def part(match: re.Match[str]) -> str:
        word = match["word"]
        short = word and len(word) < 4096 and "\n" not in word
        return (short and change("".join(shlex.split(word)))) or match[0]

    return _PART.sub(part, command)


def portable(command: str) -> str:
    """The command with programs and files by their names alone, for readers who have them elsewhere."""
    return reworded(command, lambda word: shlex.quote(PureWindowsPath(word).name) if is_path(word) else None)


def is_path(word: str) -> bool:
    return bool(re.fullmatch(r"(/[^/]+){2,}|[A-Za-z]:(\\[^\\]+){2,}", word)) and not word.startswith("/dev/")
