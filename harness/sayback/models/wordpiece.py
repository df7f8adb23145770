"""The encoder's tokenizer: uncased BERT WordPiece."""

import string
import unicodedata
from collections.abc import Sequence

SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
PAD, UNK, CLS, SEP, MASK = range(len(SPECIALS))
WORD_START = "▁"  # GGUF marks the pieces that start a word, where BERT marks the others with ##


class WordPiece:
    def __init__(self, alphabet: str, words: Sequence[str]) -> None:
        self.tokens = list(dict.fromkeys([*SPECIALS, *(WORD_START + word for word in (*alphabet, *words)), *alphabet]))
        self._ids = {token: number for number, token in enumerate(self.tokens)}

    def encode(self, text: str) -> list[int]:
        return [CLS, *(number for word in _words(text) for number in self._pieces(word)), SEP]

    def _pieces(self, word: str) -> list[int]:
        rest, ids = WORD_START + word, []
        while rest:
            piece = next((rest[:end] for end in range(len(rest), 0, -1) if rest[:end] in self._ids), None)
            if piece is None:
                return [UNK]
            ids.append(self._ids[piece])
            rest = rest[len(piece) :]
        return ids


def _words(text: str) -> list[str]:
    """Lower case, no accents, and each punctuation mark and CJK character a word of its own."""
    kept = []
    for char in unicodedata.normalize("NFD", text.lower()):
        category = unicodedata.category(char)
        if char in string.punctuation or category.startswith("P") or "\u4e00" <= char <= "\u9fff":
            kept.append(f" {char} ")
        elif char.isspace() or category not in ("Mn", "Cc", "Cf"):
            kept.append(char)
    return "".join(kept).split()
