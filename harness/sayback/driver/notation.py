"""Scripts as a person types them."""

import os
import re
from collections.abc import Iterable

from sayback.errors import UsageError, suggestion
from sayback.models.vocabulary import Vocabulary
from sayback.script import END, Control, Role, Script, Token, spell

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
