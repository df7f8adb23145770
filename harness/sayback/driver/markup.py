"""How the echo model writes reasoning and tool calls: as its template renders them, in the Hermes style."""

from enum import Enum

from sayback.models.vocabulary import Vocabulary
from sayback.script import Script, Token, script_of, spell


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
