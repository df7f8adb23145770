"""Tokens and scripts: what a check tells the echo model to say."""

import re
from dataclasses import dataclass
from enum import Enum


@dataclass(frozen=True)
class Control:
    """A control token, by its text, such as `<|endoftext|>`."""

    text: str


class Role(Enum):
    """A token named by its job, whatever a fixture calls it."""

    BOS = "BOS"
    END = "END"  # the declared end of a reply
    DICE = "DICE"  # one of DICE_FACES, drawn by the engine's sampler
    COUNT_BOS = "COUNT_BOS"  # says "(count)", and then how many BOS tokens the context holds, in place of the next
    FUSE = "FUSE"  # says "(fuse)", and ends the reply one delay later
    FINGERPRINT = "FINGERPRINT"  # says which fixture this is


BOS, END, DICE, COUNT_BOS = Role.BOS, Role.END, Role.DICE, Role.COUNT_BOS

Token = bytes | Control | Role
Script = tuple[Token, ...]

DELAY = 256  # the echo model says what its context held this many tokens earlier
DICE_FACES = {"<A>": 0.5, "<B>": 0.3, "<C>": 0.15, "<D>": 0.05}
RUNNER_UP = "(second)"  # ranks second at every step
RUNNER_UP_LOGPROB = -25.0


def script_of(*tokens: Token | str) -> Script:
    return tuple(token.encode() if isinstance(token, str) else token for token in tokens)


def spell(text: str | bytes) -> Script:
    """Any text, as one token a byte."""
    return tuple(bytes([byte]) for byte in (text.encode() if isinstance(text, str) else text))


def text_of(data: bytes) -> str:
    """Bytes as text, with nothing mended: a byte that is not UTF-8 becomes a lone surrogate."""
    return data.decode(errors="surrogateescape")


def bytes_of(text: str) -> bytes:
    """The reverse of `text_of`. Any other lone surrogate, which JSON can spell, becomes invalid bytes."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")


def undamaged(text: str) -> str:
    """The text without the marks that invalid bytes leave: U+FFFD, or the bytes themselves."""
    return re.sub("[\ufffd\ud800-\udfff]", "", text)


def is_text(*tokens: bytes) -> bool:
    """Whether they spell whole characters, with no mark of an invalid byte."""
    text = text_of(b"".join(tokens))
    return undamaged(text) == text


def name_of(token: Token) -> str:
    """A token as `sayback say` takes it and reports show it."""
    if isinstance(token, Role):
        return f"[[{token.value}]]"
    if isinstance(token, Control):
        return token.text
    return token.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
