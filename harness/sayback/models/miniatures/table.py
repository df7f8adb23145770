"""Reading the table of miniatures, and the tables with which users extend it."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from sayback.errors import suggestion
from sayback.launches import SHORT_CONTEXT
from sayback.models.miniatures.design import F32, VOCABULARY, Design, Habits
from sayback.models.miniatures.quants import TYPES
from sayback.models.miniatures.spec import PREFIX, MiniatureSpec
from sayback.models.miniatures.weights import LEAST_WIDTH
from sayback.paths import FIXTURES
from sayback.tomlfile import Table, read_toml

KIND = "miniatures"
PATH = FIXTURES / "miniatures" / "table.toml"
_MODEL_KEYS = ("architecture", "suite", "sizes", "head", "layers", "keys", "scales", "seed", "types", "numpy")
_SUITES = ("architectures", "quantization", "cache")
_MOST_WEIGHTS, _MOST_LAYERS = 50_000_000, 64
_FORMULA = re.compile(r"[A-Z0-9]+([*/+][A-Z0-9]+)*")


@cache
def shipped() -> dict[str, MiniatureSpec]:
    return {spec.name: spec for spec in _specs(_shipped_table())}


def names_in(suite: str) -> tuple[str, ...]:
    return tuple(name for name, spec in shipped().items() if spec.suite == suite)


def is_table(source: str | Path) -> bool:
    values = read_toml(Path(source)).values if Path(source).is_file() else {}
    return values.get("kind") == KIND or "model" in values


def read_table(source: str | Path) -> list[MiniatureSpec]:
    """A user's models, which may use the shipped sizes and parts."""
    table = read_toml(Path(source))
    if table.values.get("kind") != KIND:
        raise table.complaint(f'a table of miniatures starts with the line kind = "{KIND}"')
    specs = list(_specs(table))
    if not specs:
        raise table.complaint("the table has no model", "Start one with a line [model.NAME].")
    if taken := [spec.name for spec in specs if spec.name in shipped()]:
        hint = 'Give it a name of its own, and say `architecture = "..."`.'
        raise table.complaint(f"the shipped table has {taken[0]} already", hint)
    return specs


@cache
def _shipped_table() -> Table:
    return read_toml(PATH)


def _specs(table: Table) -> Iterator[MiniatureSpec]:
    table.allow(("kind", "sizes", "part", "model"))
    sizes = _sizes(_shipped_table()) | _sizes(table)
    parts = _entries(_shipped_table(), "part") | _entries(table, "part")
    for part in parts.values():
        part.allow(("keys", "tensors"))
    for name, model in _entries(table, "model").items():
        model.allow(_MODEL_KEYS)
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
            raise model.complaint("a model's name is made of small letters, digits, `.`, `_` and `-`")
        design = _design(name, model, parts, sizes | _sizes(model))
        types = [_choice(model, "type", kind.upper(), [F32, *TYPES]) for kind in model.strings("types")]
        suite = _choice(model, "suite", model.get("suite", str, _SUITES[bool(types)]), _SUITES)
        if not types:
            yield MiniatureSpec(name=PREFIX + name, design=design, suite=suite)
        for kind in types:
            yield MiniatureSpec(name=f"{PREFIX}{name}-{kind.lower()}", design=replace(design, type=kind), suite=suite)


def _entries(table: Table, key: str) -> dict[str, Table]:
    group = table.table(key)
    return {name: Table(group.get(name, dict), f"{table.place}, [{key}.{name}]") for name in group.values}


def _sizes(table: Table) -> dict[str, int]:
    sizes = table.table("sizes")
    return {name: sizes.get(name, int) for name in sizes.values}


def _choice(table: Table, what: str, value: str, choices: Any) -> str:
    if value not in choices:
        hint = suggestion(value, choices) or f"There are: {', '.join(choices)}."
        raise table.complaint(f"there is no {what} {value!r}", hint)
    return value


def _design(name: str, model: Table, parts: Mapping[str, Table], sizes: Mapping[str, int]) -> Design:
    layers = _layers(model)
    sizes = {**sizes, "V": VOCABULARY, "L": len(layers)}
    groups = {"": ["model", *model.get("head", str, "untied").split()]}
    groups |= {f"blk.{number}.": words for number, words in enumerate(layers)}
    keys: dict[str, Any] = {"block_count": len(layers)}
    shapes: dict[str, tuple[int, ...]] = {}
    for prefix, words in groups.items():
        for word in words:
            part = Table(parts[_choice(model, "part", word, parts)].values, f"{model.place}, its part {word!r}")
            keys |= _keys(part, sizes)
            shapes |= {prefix + tensor: shape for tensor, shape in _shapes(part, sizes)}
    keys |= _keys(model, sizes)
    if (weights := sum(map(math.prod, shapes.values()))) > _MOST_WEIGHTS:
        raise model.complaint(f"{weights:,} weights are no miniature; the most is {_MOST_WEIGHTS:,}")
    if type(keys.get("context_length")) is not int or keys["context_length"] < SHORT_CONTEXT:
        raise model.complaint(f"it needs a context_length of at least {SHORT_CONTEXT}")
    if keys.get("expert_count") and sizes["E"] < LEAST_WIDTH:
        raise model.complaint(f"a mixture of experts needs a width E of at least {LEAST_WIDTH}")
    scales = model.table("scales")
    factors = {part: scales.get(part, float) for part in scales.values}
    architecture, seed = model.get("architecture", str, name), model.get("seed", int, 0)
    return Design(architecture, keys, shapes, F32, factors, seed, _habits(model))


def _layers(model: Table) -> list[list[str]]:
    layers: list[list[str]] = []
    for line in model.strings("layers"):
        if not re.fullmatch(r"[0-9]{1,3}( +\S+)+ *", line):
            raise model.complaint(f"{line!r} is not a count of layers and their parts", 'Write "2 attn norm ffn".')
        count, *words = line.split()
        layers += [words] * int(count)
    if not 1 <= len(layers) <= _MOST_LAYERS:
        raise model.complaint(f"it needs from 1 to {_MOST_LAYERS} layers", 'Write layers = ["2 attn norm ffn"].')
    return layers


def _habits(model: Table) -> Habits | None:
    if "numpy" not in model.values:
        return None
    table = model.table("numpy")
    table.allow([field.name for field in fields(Habits)])
    try:
        return msgspec.convert(table.values, Habits)
    except msgspec.ValidationError as error:
        raise table.complaint(str(error)) from None


def _keys(table: Table, sizes: Mapping[str, int]) -> dict[str, Any]:
    def value_of(key: str, value: Any) -> Any:
        if isinstance(value, str) and _FORMULA.fullmatch(value):
            return _number(table, value, sizes)
        if isinstance(value, str | float) or (isinstance(value, int) and 0 <= value < 2**31):
            return value
        hint = 'A key with a dot needs quotes, as in "rope.freq_base".' if isinstance(value, dict) else ""
        raise table.complaint(f"a GGUF file cannot hold the value of the key {key!r}", hint)

    keys = {}
    for key, value in table.get("keys", dict, {}).items():
        keys[key] = [value_of(key, item) for item in value] if isinstance(value, list) else value_of(key, value)
        if isinstance(value, list) and len(set(map(type, keys[key]))) != 1:
            raise table.complaint(f"the list {key!r} must hold values of one kind")
    return keys


def _shapes(part: Table, sizes: Mapping[str, int]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """A name without a suffix gets `.weight`, and a final dot means none. The table's shapes are in ggml's order."""
    tensors = part.table("tensors")
    for name in tensors.values:
        shape = tuple(_number(part, word, sizes) for word in reversed(tensors.get(name, str).split()))
        if not 1 <= len(shape) <= 4 or min(shape) < 1:
            raise part.complaint(f"{name!r} needs one to four sizes above 0")
        yield name.rstrip(".") if "." in name else f"{name}.weight", shape


def _number(table: Table, formula: str, sizes: Mapping[str, int]) -> int:
    if not _FORMULA.fullmatch(formula):
        raise table.complaint(f"{formula!r} is no size", "Write sizes and numbers with +, * and /, as in H*D+2*K*D.")
    total = 0
    for term in formula.split("+"):
        product = 1
        for sign, word in re.findall(r"([*/]?)(\w+)", term):
            number = int(word) if word.isdecimal() else sizes[_choice(table, "size", word, sizes)]
            if number < 0 or (sign == "/" and (not number or product % number)):
                raise table.complaint(f"{formula!r} does not come to a whole number from 0 up")
            product = product // number if sign == "/" else product * number
        total += product
    return total
