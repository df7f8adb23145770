"""The fixed texts, which were written for sayback, and the user's own."""

import hashlib
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from sayback.errors import UsageError
from sayback.files import read_json, read_text

PROSE = (
    "The ferry left the harbour shortly after dawn, and by the time the sun had cleared the hills, most of the "
    "passengers were asleep. Only an old woman at the rail kept watching the water. She had made this crossing every "
    "spring for forty years, first with her father, then with her husband, and now alone. When the island came into "
    "view, she took a small notebook from her coat and wrote down the time, the weather and the number of birds."
)
CODE = (
    "def count_words(path):\n    counts = {}\n    with open(path) as file:\n        for line in file:\n"
    "            for word in line.split():\n                counts[word] = counts.get(word, 0) + 1\n"
    "    return sorted(counts.items(), key=lambda pair: pair[1], reverse=True)"
)
_WHO = ("The baker", "A young sailor", "The keeper of the light", "My neighbour", "The teacher", "An old farmer", "Ada")
_DID = ("carried", "counted", "sold", "painted", "found", "mended")
_WHAT = ("baskets of apples", "wooden boats", "letters from the north", "lamps", "sacks of flour")
_WHERE = ("at the market", "behind the church", "on the pier", "near the old mill")
_MOST_TEXTS, _MOST_BYTES = 50, 2**22


def long_text(words: int) -> str:
    """The prose, a diary, and the prose again, which a model can only foresee by looking all the way back."""
    days = [
        f"On day {day}, {_WHO[day % 7]} {_DID[day % 6]} {day * 7 % 31 + 2} {_WHAT[day % 5]} {_WHERE[day % 4]}."
        for day in range(1, max(words - 2 * len(PROSE.split()), 0) // 14 + 1)
    ]
    return "\n\n".join([PROSE, " ".join(days), PROSE])


def cuts(text: str, count: int, *, start: float = 0.0) -> list[int]:
    """Places at the ends of words, evenly spread from this share of the text on. Tokenizers cut there too."""
    ends = [match.end() for match in re.finditer(r"\w(?= )", text)]
    if len(ends) < 8:  # a script without spaces
        ends = list(range(1, len(text) + 1))
    ends = [end for end in ends[min(3, len(ends) - 1) :] if end >= start * len(text)]
    ends = ends or [len(text)]
    return list(dict.fromkeys(ends[(place * len(ends) - 1) // count] for place in range(1, count + 1)))


def own_texts(name: str) -> dict[int, str]:
    """A text a line, or a JSON list of texts, each by its number there."""
    path = Path(name).expanduser()
    return _read(path) if path.is_file() else _read_once(path)


def _read(path: Path) -> dict[int, str]:
    is_json = path.suffix.lower() == ".json"
    given = read_json(path, _MOST_BYTES) if is_json else read_text(path, _MOST_BYTES).split("\n")
    if not isinstance(given, list) or not all(isinstance(text, str) for text in given):
        raise UsageError(f"{path}: this is not a JSON list of texts")
    texts = {number: text for number, text in enumerate(given, 1) if text.strip()}
    if not 0 < len(texts) <= _MOST_TEXTS:
        raise UsageError(f"{path}: it holds {len(texts)} texts, and --texts takes 1 to {_MOST_TEXTS}")
    return texts


_read_once = cache(_read)  # a pipe has nothing for a second reader


def digest(texts: Mapping[int, str]) -> str:
    """A report holds this, and never the user's texts."""
    return hashlib.sha256(ascii(list(texts.values())).encode()).hexdigest()[:12]
