"""Writing scripts: reasoning and calls as the echo model's template has them, and tokens as a person types them."""

import os
import re
from collections.abc import Iterable
from enum import Enum

from sayback.errors import UsageError, suggestion
from sayback.models.vocabulary import Vocabulary
from sayback.script import END, Control, Role, Script, Token, script_of, spell


class Marker(Enum):
    """A token of the reply format, named by its job. A script may hold it."""

    THINK = "<think>"
    THINK_END = "</think>"
    THINK_PREFIX = "<th"  # starts like THINK
    CALL = "<tool_call>"
    CALL_END = "</tool_call>"
    CALL_PREFIX = "<tool"  # starts like CALL


class Cut(Enum):
    """Where the tokens cut the markers."""

    NOWHERE = "nowhere"
    IN_HALVES = "in halves"
    EVERY_BYTE = "every byte"


def call(name: str, arguments: str) -> Script:
    """The name and the arguments come a byte at a time, so every point in them is a token boundary."""
    body = ('{"name": "', *spell(name), '", "arguments": ', *spell(arguments), "}")
    return script_of(Marker.CALL.value, "\n", *body, "\n", Marker.CALL_END.value)


def thinking(thoughts: Script) -> Script:
    return script_of(Marker.THINK.value, *thoughts, Marker.THINK_END.value)


def cut_up(script: Script, cut: Cut, vocabulary: Vocabulary) -> Script:
    """The same text in other tokens."""
    tokens: list[Token] = []
    for token in script:
        if cut is Cut.NOWHERE or not isinstance(token, bytes):
            tokens.append(token)
        elif cut is Cut.EVERY_BYTE:
            tokens += spell(token)
        else:
            tokens += _halves(token, vocabulary)
    return tuple(tokens)


def _halves(token: bytes, vocabulary: Vocabulary) -> Script:
    """Two tokens of several bytes each, where the vocabulary has such."""
    for place in range(2, len(token) - 1):
        halves = (token[:place], token[place:])
        if all(map(vocabulary.can_say, halves)):
            return halves
    return (token,)


_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"\\": b"\\"}


def parse_tokens(words: Iterable[str], vocabulary: Vocabulary) -> Script:
    """Each word is a cue, a control token's text, a piece, or text to spell a byte at a time."""
    cues: dict[str, Token] = {cue.text: token for token, cue in vocabulary.cues.items()}
    cues |= {f"[[{byte:02{case}}]]": bytes([byte]) for byte in range(256) for case in "Xx"}
    cues |= {f"[[{role.value}]]": role for role in Role}
    script: list[Token] = []
    for word in words:
        data = re.sub(rb"\\(x[0-9a-fA-F]{2}|[nrt\\])", _unescape, os.fsencode(word))
        if word in cues:
            script.append(cues[word])
        elif re.fullmatch(r"\[\[.+\]\]", word):
            raise UsageError(f"{word} is not a cue", suggestion(word, cues) or "Cues look like [[F0]] or [[END]].")
        elif vocabulary.can_say(Control(word)):
            script.append(END if Control(word) == vocabulary.end else Control(word))
        else:
            script += [data] if vocabulary.can_say(data) else spell(data)
    return tuple(script)


def _unescape(match: re.Match[bytes]) -> bytes:
    return _ESCAPES.get(match[1]) or bytes.fromhex(match[1][1:].decode())
