"""What every kind of fixture spec can do. Each kind has a file of its own, and a line in store.KINDS."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import Field, fields
from enum import Enum
from pathlib import Path
from typing import Any, ClassVar

from sayback.errors import UsageError, suggestion


class Purpose(Enum):
    """What an engine has to be started for."""

    GENERATE = "generate"
    EMBED = "embed"


class Spec(ABC):
    """A subclass is a frozen dataclass whose fields are the keys of its TOML file."""

    __dataclass_fields__: ClassVar[dict[str, "Field[Any]"]]
    kind: ClassVar[str]  # as a TOML file names it
    purpose: ClassVar[Purpose]

    name: str
    context: int

    def __post_init__(self) -> None:
        if not self.name.isprintable() or set(self.name) & set("/\\"):
            raise UsageError(f"the name {self.name!r} cannot be a file's name")
        for field in fields(self):  # a list and a tuple mean the same, and must give the same fingerprint
            value = getattr(self, field.name)
            if isinstance(value, list):
                object.__setattr__(self, field.name, tuple(value))

    @property
    def fingerprint(self) -> str:
        """Tells this model from every other, whatever its file is called."""
        return fingerprint_of(self, self.kind)

    @abstractmethod
    def write(self, path: Path) -> None:
        """Write the GGUF file. The same spec always gives the same bytes."""


def fingerprint_of(spec: Spec, label: str, always: Sequence[str] = ()) -> str:
    """A hash of the label, the fields in `always`, and any other field that is not at its default.

    Deployed files and saved reports hold fingerprints, so a new field must leave the old ones as they are.
    """
    parts = ["name=''"]
    for field in fields(spec):
        value = getattr(spec, field.name)
        if field.name in always or (field.name != "name" and value != field.default):
            parts.append(f"{field.name}={value!a}")
    return hashlib.sha256(f"1 {label}({', '.join(parts)})".encode()).hexdigest()[:10]


def check_choice(key: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"{key} {value!r} is not one of {', '.join(choices)}", suggestion(value, choices))
