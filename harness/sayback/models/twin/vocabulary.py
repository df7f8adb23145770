"""A real vocabulary, as GGUF keys give it: what each token spells, and which tokens spell a text."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from gguf import TokenType

from sayback.errors import Unsupported, UsageError
from sayback.models.gguf_file import BPE_ALPHABET
from sayback.models.gguf_header import Header
from sayback.models.gguf_keys import GGML
from sayback.script import bytes_of, text_of

FAMILIES = ("gpt2", "llama", "gemma4")  # byte-level BPE, SentencePiece, and BPE over SentencePiece's pieces
END_ROLES = ("eos", "eot", "eom")
SPACE = "▁"
_SPECIAL = (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
_TO_BYTES = {ord(char): byte for byte, char in enumerate(BPE_ALPHABET)}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_LONGEST_PIECE = 32


class RealVocabulary:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.family = header.get(f"{GGML}model", str, "")
        self.tokens: list[str] = self.listed("tokens", str)
        self.kinds: list[int] = self.listed("token_type", int) or [TokenType.NORMAL.value] * len(self.tokens)
        scores = self.listed("scores", float)
        if not self.tokens or len(self.kinds) != len(self.tokens) or len(scores) not in (0, len(self.tokens)):
            raise UsageError(f"{header.path}: its vocabulary is empty, or its lists differ in length")
        self.specials = {
            text: number for number, text in enumerate(self.tokens) if self.kinds[number] in _SPECIAL and text
        }

    def listed(self, key: str, kind: type) -> list[Any]:
        items = self.header.get(GGML + key, list, [])
        if items and type(items[0]) is not kind:
            raise UsageError(f"{self.header.path}: its key {GGML}{key} is not of the type that GGUF gives it")
        return items

    def declared(self, role: str) -> int | None:
        """The id of a token such as "bos" or "eos"."""
        number = self.header.get(f"{GGML}{role}_token_id", int, -1)
        return number if 0 <= number < len(self.tokens) else None

    def named(self, role: str) -> str:
        number = self.declared(role)
        return "" if number is None else self.tokens[number]

    @property
    def ends(self) -> list[int]:
        return [number for number in map(self.declared, END_ROLES) if number is not None]

    @property
    def adds_bos(self) -> bool | None:
        """None if the file leaves that to the engine, or engines rightly differ."""
        key = f"{GGML}add_bos_token"
        if key not in self.header.encoded or self.needs_a_bos_that_it_denies:
            return None
        return self.header.get(key, bool, False)

    @property
    def needs_a_bos_that_it_denies(self) -> bool:
        """Gemma 4 is lost without BOS, and its files leave that to the template. Some engines add it all the same."""
        return self.family == "gemma4" and not self.header.get(f"{GGML}add_bos_token", bool, True)

    def is_control(self, number: int) -> bool:
        return self.kinds[number] == TokenType.CONTROL

    def piece(self, number: int) -> bytes:
        """What a token spells. A special token spells its name."""
        text, kind = self.tokens[number], self.kinds[number]
        if kind == TokenType.BYTE and (byte := _BYTE_TOKEN.fullmatch(text)):
            return bytes.fromhex(byte[1])
        if kind != TokenType.NORMAL:
            return bytes_of(text)
        if self.family != "gpt2":
            return bytes_of(text.replace(SPACE, " "))
        try:
            return text.translate(_TO_BYTES).encode("latin-1")
        except UnicodeEncodeError:  # it was added as plain text, and engines differ on what it spells
            return b""

    def text(self, ids: Sequence[int]) -> str:
        return text_of(b"".join(map(self.piece, ids)))

    @cached_property
    def pieces(self) -> dict[bytes, int]:
        """The ordinary tokens, by what they spell. A piece wins over the byte token that spells the same."""
        found: dict[bytes, int] = {}
        for wanted in (TokenType.BYTE.value, TokenType.NORMAL.value):
            found |= {self.piece(number): number for number, kind in enumerate(self.kinds) if kind == wanted}
        found.pop(b"", None)
        return found

    def parts(self, text: str) -> list[str | int]:
        """Plain text, and the ids of the special tokens in it. The longest special token is taken out first."""
        parts: list[str | int] = [text]
        for special in sorted((each for each in self.specials if each in text), key=len, reverse=True):
            parts = [each for part in parts for each in _around(part, special, self.specials[special])]
        return [part for part in parts if part != ""]

    def spell(self, text: str) -> list[int]:
        """Ids that spell a text, in the longest pieces. Special tokens stay whole."""
        ids = []
        for part in self.parts(text):
            ids += [part] if isinstance(part, int) else self.spell_bytes(bytes_of(part))
        return ids

    def spell_bytes(self, data: bytes, longest: int = _LONGEST_PIECE) -> list[int]:
        ids = []
        while data:
            size = next((size for size in range(min(longest, len(data)), 0, -1) if data[:size] in self.pieces), 0)
            if not size:
                raise Unsupported(f"the vocabulary has no token for the byte {data[0]:#04x}")
            ids.append(self.pieces[data[:size]])
            data = data[size:]
        return ids

    def cut_up(self, ids: Sequence[int], room: int) -> list[int]:
        """The same text at one token a byte. If that would take more than `room`, the longest pieces stay whole."""
        cuts = [[number] for number in ids]
        for place in sorted(range(len(ids)), key=lambda place: len(self.piece(ids[place]))):
            data = self.piece(ids[place])
            can_be_cut = self.kinds[ids[place]] == TokenType.NORMAL and all(bytes([b]) in self.pieces for b in data)
            if can_be_cut and sum(map(len, cuts)) + len(data) - 1 <= room:
                cuts[place] = self.spell_bytes(data, longest=1)
        return [number for cut in cuts for number in cut]


def _around(part: str | int, special: str, number: int) -> list[str | int]:
    if isinstance(part, int):
        return [part]
    first, *rest = part.split(special)
    parts: list[str | int] = [first]
    for text in rest:
        parts += [number, text]
    return parts
