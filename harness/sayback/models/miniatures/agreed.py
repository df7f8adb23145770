"""Golden logits on which named builds agree, for the models of a user's table that the NumPy pass does not reach."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from sayback.errors import UsageError
from sayback.files import read_json, write_atomically
from sayback.models.miniatures.design import VOCABULARY, Array

Rows = list[list[float | None]]  # None for a token that the builds did not list


@dataclass(frozen=True)
class Agreed:
    model: str
    fingerprint: str
    builds: list[str]
    logits: dict[str, Rows]  # by the text that was read: the rows of its last tokens

    @property
    def source(self) -> str:
        return " and ".join(self.builds)

    def rows(self, text: str, count: int) -> Array | None:
        rows = self.logits.get(text, [])
        return np.array(rows, float) if len(rows) == count else None


def path_for(table: str | Path) -> Path:
    return Path(table).with_suffix(".golden.json")


def stored_rows(rows: Array) -> Rows:
    return [[None if np.isnan(value) else round(value, 4) for value in row] for row in rows.tolist()]


def save(table: str | Path, models: Sequence[Agreed]) -> None:
    lines = ",\n".join(json.dumps(asdict(model)) for model in models)
    write_atomically(path_for(table), f"[\n{lines}\n]\n")
    beside.cache_clear()


@cache
def beside(tables: tuple[str, ...]) -> dict[str, Agreed]:
    """By model, from the files that lie beside these tables."""
    found: dict[str, Agreed] = {}
    for path in (path_for(table) for table in tables if Path(table).is_file()):
        if path.exists():
            found |= {model.model: model for model in _read(path)}
    return found


def _read(path: Path) -> list[Agreed]:
    hint = "Record it again with `sayback agree`."
    try:
        models = msgspec.convert(read_json(path), list[Agreed])
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: not a file of golden logits: {error}", hint) from None
    if any(len(row) != VOCABULARY for model in models for rows in model.logits.values() for row in rows):
        raise UsageError(f"{path}: a row does not have {VOCABULARY} logits", hint)
    return models
