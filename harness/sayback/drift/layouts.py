"""The files: texts, one a line; and their vectors, in a JSON file of our own or one a line beside the texts."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sayback.errors import UsageError
from sayback.files import read_json, read_text
from sayback.results.vectors import Values, flaw
from sayback.text import clipped, encodable, plural
from sayback.tomlfile import convert

FORMAT = 1
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_LINE = "Each line is one vector, such as [0.12, -0.5, 3e-4], with a point before the decimals."


@dataclass(frozen=True)
class Golden:
    texts: Sequence[str]
    vectors: Sequence[Values]
    model: str = ""  # as it was given when these were recorded
    target: str = ""
    sha256: str = ""  # of the model's file, where there was one


@dataclass(frozen=True)
class _Recorded:
    """One of a golden file's `entries`."""

    text: str
    vector: list[float]


def read_texts(path: Path) -> list[str]:
    """Each line that is not blank, exactly as it is: white space around a text can change its vector."""
    texts = []
    for place, line in _lines(path):
        if "\0" in line:
            raise UsageError(f"{place}: this is not text: it holds a NUL", "Save the file as UTF-8.")
        texts.append(line)
    if not texts:
        raise UsageError(f"{path}: there is no text in it", "Write one input a line.")
    return texts


def read_pair(texts_path: Path, values_path: Path) -> Golden:
    texts = read_texts(texts_path)
    vectors = _usable([(place, _numbers(place, line)) for place, line in _lines(values_path)])
    if len(vectors) != len(texts):
        counts = (
            f"{texts_path} has {plural(len(texts), 'text')}, and {values_path} has {plural(len(vectors), 'vector')}"
        )
        raise UsageError(counts, "Blank lines count in neither. If the texts have changed, record again.")
    return Golden(texts, vectors)


def read_golden(path: Path) -> Golden:
    if not path.exists():
        raise UsageError(f"{path}: no such file", "`sayback golden record` writes it.")
    if read_text(path).lstrip().startswith("["):
        raise UsageError(f"{path}: this looks like a file of values", "Give it as --values, with its --texts.")
    data = read_json(path)
    entries = data.get("entries") if isinstance(data, dict) else None
    if not isinstance(entries, list) or not entries:
        raise UsageError(f"{path}: not golden values: it has no `entries`", "`sayback golden record` writes them.")
    if data.get("format") != FORMAT:
        raise UsageError(f"{path}: format: this sayback reads format {FORMAT}, not {_brief(data.get('format'))}")
    about = {key: convert(data.get(key, ""), str, str(path), key) for key in ("model", "target", "sha256")}
    texts, vectors = [], []
    for number, entry in enumerate(entries):
        place = f"{path}: entries[{number}]"
        recorded = convert(entry, _Recorded, place, ignore_unknown=True)
        texts.append(recorded.text)
        vectors.append((place, np.array(recorded.vector, dtype=np.float64)))
    return Golden(texts, _usable(vectors), **about)


def golden_text(golden: Golden) -> str:
    """One entry a line, so that a new recording reads well as a diff."""
    about = {"format": FORMAT, "model": golden.model, "target": golden.target, "sha256": golden.sha256}
    entries = [
        f'  {{"text": {json.dumps(text, ensure_ascii=False)}, "vector": {_line(vector)}}}'
        for text, vector in zip(golden.texts, golden.vectors, strict=True)
    ]
    head = json.dumps(about, indent=1).removesuffix("\n}")
    return encodable(head + ',\n "entries": [\n' + ",\n".join(entries) + "\n ]\n}\n")


def values_text(golden: Golden) -> str:
    return "".join(f"{_line(vector)}\n" for vector in golden.vectors)


def _lines(path: Path) -> list[tuple[str, str]]:
    """Each with its place. Only a line feed or a carriage return ends a line: U+2028 and its like are text."""
    lines = read_text(path).split("\n")
    return [(f"{path}, line {number}", line) for number, line in enumerate(lines, 1) if line.strip()]


def _numbers(place: str, line: str) -> Values:
    inside = re.fullmatch(r"\[([^\[\]]*)\]\s*,?", line.strip())
    if not inside:
        raise UsageError(f"{place}: expected one vector in brackets, found {_brief(line)}", _LINE)
    if "." not in line and re.search(r"[0-9],[0-9]", line) and ", " in line:
        raise UsageError(f"{place}: a comma seems to stand for a decimal point", _LINE)
    words = [word.strip() for word in inside[1].strip().removesuffix(",").split(",")] if inside[1].strip() else []
    for number, word in enumerate(words):
        if not _NUMBER.fullmatch(word):
            raise UsageError(f"{place}: element {number} is {_brief(word)}, which is not a number", _LINE)
    return np.array(words, dtype=np.float64)


def _usable(placed: Sequence[tuple[str, Values]]) -> list[Values]:
    for place, vector in placed:
        if cause := flaw(vector):
            raise UsageError(f"{place}: this vector cannot be golden: {cause}")
        if len(vector) != len(placed[0][1]):
            raise UsageError(f"{place}: this vector has {len(vector)} values, and the first has {len(placed[0][1])}")
    return [vector for _, vector in placed]


def _line(vector: Values) -> str:
    return json.dumps(vector.tolist())


def _brief(value: Any) -> str:
    return clipped(json.dumps(value, ensure_ascii=False), 60)
