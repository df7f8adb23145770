"""Reading the table of miniatures, and the tables with which users extend it."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from sayback.errors import UsageError, suggestion
from sayback.launches import SHORT_CONTEXT
from sayback.models.miniatures.design import F32, VOCABULARY, Design, Habits
from sayback.models.miniatures.quants import TYPES
from sayback.models.miniatures.spec import PREFIX, MiniatureSpec
from sayback.models.miniatures.weights import LEAST_WIDTH
from sayback.paths import FIXTURES
from sayback.tomlfile import check_keys, convert, located, read_toml

KIND = "miniatures"
PATH = FIXTURES / "miniatures" / "table.toml"
_SUITES = ("architectures", "quantization", "cache")
_MOST_WEIGHTS, _MOST_LAYERS = 50_000_000, 64
_FORMULA = re.compile(r"[A-Z0-9]+([*/+][A-Z0-9]+)*")


class _Part(msgspec.Struct):
    keys: dict[str, Any] = {}
    tensors: dict[str, str] = {}


class _ModelEntry(msgspec.Struct):
    architecture: str | None = None  # by default, the model's name
    suite: str | None = None
    sizes: dict[str, int] = {}
    head: str = "untied"
    layers: tuple[str, ...] = ()
    keys: dict[str, Any] = {}
    scales: dict[str, float] = {}
    seed: int = 0
    types: tuple[str, ...] = ()
    numpy: Habits | None = None


class _MiniatureTable(msgspec.Struct):
    kind: str = KIND
    sizes: dict[str, int] = {}
    part: dict[str, dict[str, Any]] = {}  # each becomes a `_Part` when a model uses it
    model: dict[str, dict[str, Any]] = {}


@cache
def shipped() -> dict[str, MiniatureSpec]:
    return {spec.name: spec for spec in _specs(_shipped_table(), str(PATH))}


def is_table(source: str | Path) -> bool:
    values = read_toml(Path(source)) if Path(source).is_file() else {}
    return values.get("kind") == KIND or "model" in values


def read_table(source: str | Path) -> list[MiniatureSpec]:
    """A user's models, which may use the shipped sizes and parts."""
    values, place = read_toml(Path(source)), str(Path(source))
    if values.get("kind") != KIND:
        raise UsageError(f'{place}: a table of miniatures starts with the line kind = "{KIND}"')
    specs = list(_specs(convert(values, _MiniatureTable, place), place))
    if not specs:
        raise UsageError(f"{place}: the table has no model", "Start one with a line [model.NAME].")
    if taken := [spec.name for spec in specs if spec.name in shipped()]:
        hint = 'Give it a name of its own, and say `architecture = "..."`.'
        raise UsageError(f"{place}: the shipped table has {taken[0]} already", hint)
    return specs


@cache
def _shipped_table() -> _MiniatureTable:
    return convert(read_toml(PATH), _MiniatureTable, str(PATH))


def _specs(table: _MiniatureTable, file: str) -> Iterator[MiniatureSpec]:
    for name, part in table.part.items():
        check_keys(part, _Part.__struct_fields__, f"{file}, [part.{name}]")
    sizes, parts = _shipped_table().sizes | table.sizes, _shipped_table().part | table.part
    for name, values in table.model.items():
        place = f"{file}, [model.{name}]"
        model = convert(values, _ModelEntry, place)
        with located(place):
            yield from _model_specs(name, model, _design(name, model, parts, sizes | model.sizes))


def _model_specs(name: str, model: _ModelEntry, design: Design) -> Iterator[MiniatureSpec]:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
        raise UsageError("a model's name is made of small letters, digits, `.`, `_` and `-`")
    types = [_choice("type", kind.upper(), [F32, *TYPES]) for kind in model.types]
    suite = "quantization" if types else "architectures"
    if model.suite is not None:
        suite = _choice("suite", model.suite, _SUITES)
    if not types:
        yield MiniatureSpec(name=PREFIX + name, design=design, suite=suite)
    for kind in types:
        yield MiniatureSpec(name=f"{PREFIX}{name}-{kind.lower()}", design=replace(design, type=kind), suite=suite)


def _choice(what: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        hint = suggestion(value, choices) or f"There are: {', '.join(choices)}."
        raise UsageError(f"there is no {what} {value!r}", hint)
    return value


def _design(name: str, model: _ModelEntry, parts: Mapping[str, Any], sizes: Mapping[str, int]) -> Design:
    layers = _layers(model)
    sizes = {**sizes, "V": VOCABULARY, "L": len(layers)}
    groups = {"": ["model", *model.head.split()]}
    groups |= {f"blk.{number}.": words for number, words in enumerate(layers)}
    keys: dict[str, Any] = {"block_count": len(layers)}
    shapes: dict[str, tuple[int, ...]] = {}
    for prefix, words in groups.items():
        for word in words:
            place = f"its part {word!r}"
            part = convert(parts[_choice("part", word, parts)], _Part, place)
            with located(place):
                keys |= _keys(part.keys, sizes)
                shapes |= {prefix + tensor: shape for tensor, shape in _shapes(part, sizes)}
    keys |= _keys(model.keys, sizes)
    if (weights := sum(map(math.prod, shapes.values()))) > _MOST_WEIGHTS:
        raise UsageError(f"{weights:,} weights are no miniature; the most is {_MOST_WEIGHTS:,}")
    if type(keys.get("context_length")) is not int or keys["context_length"] < SHORT_CONTEXT:
        raise UsageError(f"it needs a context_length of at least {SHORT_CONTEXT}")
    if keys.get("expert_count") and sizes["E"] < LEAST_WIDTH:
        raise UsageError(f"a mixture of experts needs a width E of at least {LEAST_WIDTH}")
    architecture = name if model.architecture is None else model.architecture
    return Design(architecture, keys, shapes, F32, model.scales, model.seed, model.numpy)


def _layers(model: _ModelEntry) -> list[list[str]]:
    layers: list[list[str]] = []
    for line in model.layers:
        if not re.fullmatch(r"[0-9]{1,3}( +\S+)+ *", line):
            raise UsageError(f"{line!r} is not a count of layers and their parts", 'Write "2 attn norm ffn".')
        count, *words = line.split()
        layers += [words] * int(count)
    if not 1 <= len(layers) <= _MOST_LAYERS:
        raise UsageError(f"it needs from 1 to {_MOST_LAYERS} layers", 'Write layers = ["2 attn norm ffn"].')
    return layers


def _keys(given: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Any]:
    def value_of(key: str, value: Any) -> Any:
        if isinstance(value, str) and _FORMULA.fullmatch(value):
            return _number(value, sizes)
        if isinstance(value, str | float) or (isinstance(value, int) and 0 <= value < 2**31):
            return value
        hint = 'A key with a dot needs quotes, as in "rope.freq_base".' if isinstance(value, dict) else ""
        raise UsageError(f"a GGUF file cannot hold the value of the key {key!r}", hint)

    keys = {}
    for key, value in given.items():
        keys[key] = [value_of(key, item) for item in value] if isinstance(value, list) else value_of(key, value)
        if isinstance(value, list) and len(set(map(type, keys[key]))) != 1:
            raise UsageError(f"the list {key!r} must hold values of one kind")
    return keys


def _shapes(part: _Part, sizes: Mapping[str, int]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """A name without a suffix gets `.weight`, and a final dot means none. The table's shapes are in ggml's order."""
    for name, formulas in part.tensors.items():
        shape = tuple(_number(formula, sizes) for formula in reversed(formulas.split()))
        if not 1 <= len(shape) <= 4 or min(shape) < 1:
            raise UsageError(f"{name!r} needs one to four sizes above 0")
        yield name.rstrip(".") if "." in name else f"{name}.weight", shape


def _number(formula: str, sizes: Mapping[str, int]) -> int:
    if not _FORMULA.fullmatch(formula):
        raise UsageError(f"{formula!r} is no size", "Write sizes and numbers with +, * and /, as in H*D+2*K*D.")
    total = 0
    for term in formula.split("+"):
        product = 1
        for sign, word in re.findall(r"([*/]?)(\w+)", term):
            number = int(word) if word.isdecimal() else sizes[_choice("size", word, sizes)]
            if number < 0 or (sign == "/" and (not number or product % number)):
                raise UsageError(f"{formula!r} does not come to a whole number from 0 up")
            product = product // number if sign == "/" else product * number
        total += product
    return total
