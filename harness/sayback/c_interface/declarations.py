"""What a library offers, or a binding declares. docs/libllama.md has the format."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from sayback.errors import UsageError

_SHAPE = re.compile(r"void|ptr|struct|int[1248]|float[48]|bytes\d+")


@dataclass(frozen=True)
class Struct:
    size: int
    fields: Mapping[str, tuple[int, str]]  # each one's offset and shape


@dataclass(frozen=True)
class Declarations:
    functions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the shape of the result comes first
    structs: Mapping[str, Struct] = field(default_factory=dict)
    constants: Mapping[str, int] = field(default_factory=dict)

    def check(self, place: str) -> None:
        if not (self.functions or self.structs):
            raise UsageError(f"{place}: it declares no function and no struct of llama.h or mtmd.h")
        shapes = {name: own or ("",) for name, own in self.functions.items()}
        shapes |= {name: tuple(shape for _, shape in own.fields.values()) for name, own in self.structs.items()}
        for name, own in shapes.items():
            if odd := [shape for shape in own if not _SHAPE.fullmatch(shape)]:
                hint = "A shape is void, ptr, struct, int1 to int8, float4, float8, or bytesN."
                raise UsageError(f"{place}: {name} has the shape {odd[0]!r}", hint)


@dataclass(frozen=True)
class Interface(Declarations):
    """Of a library. Its `functions` are those that it exports."""

    arguments: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # their names, by function
    unexported: tuple[str, ...] = ()  # functions that its headers declare all the same
    defaults: Mapping[str, str] = field(default_factory=dict)  # by struct.field
    makers: Mapping[str, str] = field(default_factory=dict)  # the function that gives each struct's defaults
    by_value: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the structs that each function passes
    flags: Mapping[str, str] = field(default_factory=dict)  # of a server, each with its kind

    def has_any_of(self, binding: Declarations) -> bool:
        return bool(binding.functions.keys() & self.functions.keys() or binding.structs.keys() & self.structs.keys())
