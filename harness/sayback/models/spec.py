"""What a fixture is made from, in TOML or in Python."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from sayback.errors import UsageError, suggestion
from sayback.paths import FIXTURES
from sayback.tomlfile import Table, read_toml

CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def _choose(key: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"{key} {value!r} is not one of {', '.join(choices)}", suggestion(value, choices))


def _check_name(name: str) -> None:
    if not name.isprintable() or set(name) & set("/\\"):
        raise UsageError(f"the name {name!r} cannot be a file's name")


@dataclass(frozen=True, kw_only=True)
class DecoderSpec:
    """What the models that generate text have in common."""

    fingerprint_label: ClassVar[str]

    name: str
    architecture: str = "llama"
    tokenizer: str = "bpe"
    context: int = 4096
    bos: str = "<s>"
    end_tokens: Sequence[str] = ("<|im_end|>",)  # declared as EOS, EOT and EOM, in that order
    controls: Sequence[str] = ("<|im_start|>",)  # further control tokens, which the file does not declare as ends
    template: str = CHATML
    ollama_template: str = ""

    def __post_init__(self) -> None:
        _check_name(self.name)
        _choose("architecture", self.architecture, ("llama", "qwen2"))
        _choose("tokenizer", self.tokenizer, ("bpe", "spm"))
        if not 1 <= len(self.end_tokens) <= 3:
            raise UsageError("end_tokens must hold one to three tokens: GGUF can declare EOS, EOT and EOM")
        if self.bos in self.end_tokens:
            raise UsageError(f"{self.bos!r} cannot be both bos and an end token")
        if any(len(text) < 2 for text in (self.bos, *self.end_tokens, *self.controls)):
            raise UsageError("a control token needs at least two characters")
        if not 1024 <= self.context <= 32768:
            raise UsageError(f"context must be from 1024 to 32768, not {self.context}")


@dataclass(frozen=True, kw_only=True)
class EchoSpec(DecoderSpec):
    """A model that says whatever script its prompt holds."""

    fingerprint_label: ClassVar[str] = "EchoSpec"

    pieces: Sequence[str | bytes] = ()  # tokens beside the 256 single bytes


@dataclass(frozen=True, kw_only=True)
class LastIdSpec(DecoderSpec):
    """A model that always picks its last id: a control token if the spec lists `last` as one, else a word."""

    fingerprint_label: ClassVar[str] = "LastIdSpec"

    last: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.last.encode()) < 2:
            raise UsageError("last needs at least two characters: each single byte has an id of its own")


@dataclass(frozen=True, kw_only=True)
class EncoderSpec:
    """A seeded one-layer encoder."""

    fingerprint_label: ClassVar[str] = "EncoderSpec"

    name: str
    architecture: str = "bert"
    pooling: str = "mean"
    context: int = 512
    seed: int = 0
    alphabet: str = "abcdefghijklmnopqrstuvwxyz0123456789"  # each can start or continue a word
    words: Sequence[str] = ()

    def __post_init__(self) -> None:
        _check_name(self.name)
        _choose("architecture", self.architecture, ("bert", "nomic-bert"))
        _choose("pooling", self.pooling, ("mean", "cls", "last"))
        if not 16 <= self.context <= 4096:
            raise UsageError(f"context must be from 16 to 4096, not {self.context}")


Spec = EchoSpec | LastIdSpec | EncoderSpec
_KINDS: dict[str, type[Spec]] = {"echo": EchoSpec, "last-id": LastIdSpec, "encoder": EncoderSpec}


_FIRST_FIELDS = frozenset(
    {"architecture", "tokenizer", "context", "bos", "end_tokens", "controls", "template", "ollama_template"}
    | {"pieces", "last", "pooling", "seed", "alphabet", "words"}
)


def fingerprint(spec: DecoderSpec | EncoderSpec) -> str:
    """Deployed files carry this, so a field that was added later counts only where it is not at its default."""
    parts = ["name=''"]
    for field in fields(spec):
        value = getattr(spec, field.name)
        if field.name in _FIRST_FIELDS or (field.name != "name" and value != field.default):
            parts.append(f"{field.name}={value!a}")
    return hashlib.sha256(f"1 {spec.fingerprint_label}({', '.join(parts)})".encode()).hexdigest()[:10]


def standard_names() -> list[str]:
    return sorted(path.stem for path in FIXTURES.glob("*.toml"))


def load_spec(source: str | Path) -> Spec:
    """Read a spec from a TOML file, or a standard fixture's by its name."""
    path = _locate(source, Path())
    table = Table(_inherited(path, ()), str(path))
    if table.get("kind", str, "echo") not in _KINDS:
        raise table.complaint(f"kind must be one of {', '.join(_KINDS)}", suggestion(table.values["kind"], _KINDS))
    kind = _KINDS[table.get("kind", str, "echo")]
    table.allow(["kind", "extends", *(field.name for field in fields(kind))])
    keys = {*table.values, *(["last"] if kind is LastIdSpec else [])} - {"kind", "extends"}
    values = {key: _value(table, key) for key in keys}
    values["name"] = values.get("name") or path.stem
    try:
        return kind(**values)
    except UsageError as error:
        raise table.complaint(error.message, error.hint) from None


def _locate(source: str | Path, folder: Path) -> Path:
    if source in standard_names():
        return FIXTURES / f"{source}.toml"
    if not (folder / source).exists():
        hint = suggestion(str(source), standard_names()) or f"Standard fixtures: {', '.join(standard_names())}."
        raise UsageError(f"{folder / source}: no such fixture spec", hint)
    return folder / source


def _inherited(path: Path, heirs: tuple[Path, ...]) -> dict[str, Any]:
    """A file's keys over those of the file that it extends. Its pieces and words add to the inherited ones."""
    table = read_toml(path)
    if path.resolve() in heirs:
        raise table.complaint("this spec extends itself")
    if not table.values:
        raise table.complaint("the spec is empty", 'For a start: extends = "echo"')
    if "extends" not in table.values:
        return dict(table.values)
    base = _inherited(_locate(table.get("extends", str), path.parent), (*heirs, path.resolve()))
    base.pop("name", None)
    added: dict[str, Any] = {key: [*base[key], *table.get(key, list, [])] for key in ("pieces", "words") if key in base}
    return {**base, **table.values, **added}


def _value(table: Table, key: str) -> Any:
    if key == "pieces":
        return tuple(_piece(table, item) for item in table.get(key, list))
    if key in ("end_tokens", "controls", "words"):
        return table.strings(key)
    return table.get(key, int if key in ("context", "seed") else str)


def _piece(table: Table, item: object) -> str | bytes:
    if isinstance(item, str) and item:
        return item
    try:
        if isinstance(item, dict) and list(item) == ["hex"] and item["hex"]:
            return bytes.fromhex(item["hex"])
    except (TypeError, ValueError):
        pass
    raise table.complaint(f"the piece {item!r} is neither text nor bytes", 'Write "text", or { hex = "e4 ba" }.')
