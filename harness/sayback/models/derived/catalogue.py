"""The shipped headers, as text. Each is a file in the folder of its suite, under fixtures/derived."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from sayback.models.derived.layout import LAYER, Layout, Tensor
from sayback.models.derived.spec import DerivedSpec, Source
from sayback.models.miniatures.spec import PREFIX
from sayback.paths import FIXTURES
from sayback.tomlfile import convert, read_toml

FOLDER = FIXTURES / "derived"


class _Entry(msgspec.Struct):
    origin: str
    architecture: str
    keys: dict[str, Any]
    tensors: dict[str, dict[str, str]]  # by the layers that have them, such as "blk.0-3,5"; "" for the others
    reads: tuple[str, ...] = ()
    wishes: dict[str, dict[str, tuple[int, ...]]] = {}


@cache
def shipped() -> dict[str, DerivedSpec]:
    files = sorted(FOLDER.glob("*/*.toml"))
    specs = [DerivedSpec(PREFIX + path.stem, partial(read_entry, path), path.parent.name) for path in files]
    return {spec.name: spec for spec in specs}


def keys_read_by(spec: DerivedSpec) -> tuple[str, ...]:
    """The changes of a key that sound builds show, on the catalogue's model of the same architecture."""
    alike = spec if spec.suite else shipped().get(PREFIX + spec.source.layout.architecture)
    return alike.source.reads if alike else ()


def read_entry(path: Path) -> Source:
    entry = convert(read_toml(path), _Entry, str(path))
    tensors = {}
    for layers, listed in entry.tensors.items():
        for prefix in _prefixes(layers):
            for name, words in listed.items():
                *sizes, kind = words.split()
                tensors[prefix + name] = Tensor(tuple(map(int, sizes)), kind)
    return Source(Layout(entry.architecture, entry.keys, tensors), entry.wishes, entry.reads)


def entry_text(source: Source, origin: str) -> str:
    layout = source.layout
    wishes = {body: {name: list(shape) for name, shape in own.items()} for body, own in source.wishes.items() if own}
    about = {"origin": origin, "architecture": layout.architecture, "reads": list(source.reads)}
    tables = {"keys": layout.keys, "tensors": _by_layers(layout.tensors), "wishes": wishes}
    return tomlkit.dumps(about | {name: table for name, table in tables.items() if table})


def _prefixes(layers: str) -> Iterator[str]:
    if not layers:
        yield ""
        return
    stack, _, runs = layers.rpartition(".")
    for run in runs.split(","):
        first, _, last = run.partition("-")
        yield from (f"{stack}.{number}." for number in range(int(first), int(last or first) + 1))


def _by_layers(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, str]]:
    """A tensor stands once, under all the layers that have it in the same shape and type."""
    having: dict[tuple[str, str, str], list[int]] = {}
    tables: dict[str, dict[str, str]] = {"": {}}
    for name, tensor in tensors.items():
        words = " ".join([*map(str, tensor.shape), tensor.type])
        if match := LAYER.fullmatch(name):
            having.setdefault((match[1], match[3].lstrip("."), words), []).append(int(match[2]))
        else:
            tables[""][name] = words
    for (stack, name, words), numbers in having.items():
        tables.setdefault(stack + ",".join(_runs(sorted(numbers))), {})[name] = words
    return tables


def _runs(numbers: list[int]) -> Iterator[str]:
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        yield f"{first}-{rest[-1]}" if rest else str(first)
