"""Any function of the library, called with arguments in JSON.

An argument is a number, a text, a list, null, or an object with one of these keys: `hex` for bytes, `handle` for
what an earlier call returned, `room` for a buffer of so many items, and `fields` for a struct. `handle` and `fields`
together change a struct that was returned.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from .library import LoadedLibrary

_GUARD, _GUARD_BYTES = 0xA5, 64
Reader = Callable[[], Any]  # tells what an argument holds after the call


class Calls:
    def __init__(self, library: LoadedLibrary, handles: Mapping[str, Any]) -> None:
        self._library, self._ffi = library, library.ffi
        self._handles = dict(handles)
        self._kept: list[Any] = []  # the library may hold on to an argument
        self._made: list[tuple[str, Any]] = []  # what is freed at the end, with the function for that
        self._overran = False

    def close(self) -> None:
        for name, made in reversed(self._made):
            self._library.function(name)(made)

    def answer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """`read` asks for so many items behind a returned pointer, and `show` for arguments as they are afterwards."""
        name, given = request["function"], request.get("arguments", {})
        taken = self._library.arguments_for(name, given)
        kinds = self._library.headers.functions[name].type.args
        made = {each: self._argument(given[each], kind) for each, kind in zip(taken, kinds, strict=True)}
        result, self._overran = self._library.function(name)(*(value for value, _ in made.values())), False
        if result and name in ("llama_init_from_model", "mtmd_init_from_file"):
            self._made.append(("llama_free" if name.startswith("llama") else "mtmd_free", result))
        shown = {each: made[each][1]() for each in request.get("show", ())}
        return {"result": self._result(result, request.get("read")), "shown": shown, "overran": self._overran}

    def _argument(self, value: Any, kind: Any) -> tuple[Any, Reader]:
        if value is None and kind.kind in ("pointer", "function"):
            return self._ffi.NULL, lambda: None
        if isinstance(value, str):
            value = {"hex": value.encode().hex()}
        if isinstance(value, list):
            return self._array(value, kind)
        if not isinstance(value, dict):
            return value, lambda: value
        if "hex" in value:
            return self._ffi.cast(kind, self._keep(self._ffi.new("char[]", bytes.fromhex(value["hex"])))), lambda: None
        if "room" in value:
            return self._buffer(value["room"], kind)
        if "fields" in value:
            return self._struct(value, kind)
        return self._handles[value["handle"]], lambda: None

    def _array(self, values: list[Any], kind: Any) -> tuple[Any, Reader]:
        items = [self._argument(each, kind.item)[0] for each in values]
        array = self._keep(self._ffi.new(self._ffi.getctype(kind.item, "[]"), items))
        return array, lambda: [self._plain(each) for each in array]

    def _buffer(self, room: int, kind: Any) -> tuple[Any, Reader]:
        """Guard bytes follow it."""
        size = room * self._ffi.sizeof(kind.item)
        memory = self._keep(self._ffi.new("char[]", bytes(size) + bytes([_GUARD]) * _GUARD_BYTES))
        pointer = self._ffi.cast(kind, memory)

        def read() -> Any:
            data = self._ffi.buffer(memory)[: size + _GUARD_BYTES]
            self._overran |= set(data[size:]) != {_GUARD}
            return data[:size].hex() if size == room else [self._plain(pointer[place]) for place in range(room)]

        return pointer, read

    def _struct(self, value: Mapping[str, Any], kind: Any) -> tuple[Any, Reader]:
        """Fields that this build lacks are left out."""
        inner = kind.item if kind.kind == "pointer" else kind
        pointer = self._keep(self._ffi.new(self._ffi.getctype(inner, "*")))
        if "handle" in value:
            pointer[0] = self._handles[value["handle"]]
        arrays = {}
        for field, at in inner.fields:
            if field in value["fields"]:
                made, read = self._argument(value["fields"][field], at.type)
                setattr(pointer, field, made)
                if isinstance(value["fields"][field], list):
                    arrays[field] = read
        given = pointer if kind.kind == "pointer" else pointer[0]
        return given, lambda: self._plain(pointer[0]) | {field: read() for field, read in arrays.items()}

    def _result(self, value: Any, count: int | None) -> Any:
        if not isinstance(value, self._ffi.CData):
            return value
        kind = self._ffi.typeof(value)
        if kind.kind == "pointer" and (not value or kind.item.cname == "char"):
            return self._plain(value)
        if count is not None:
            return self._ffi.unpack(value, count)
        self._handles[handle := f"#{len(self._handles)}"] = value
        return {"handle": handle}

    def _plain(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):  # JSON has no such numbers
            return None
        if not isinstance(value, self._ffi.CData):
            return value
        kind = self._ffi.typeof(value)
        if kind.kind == "struct":
            return {field: self._plain(getattr(value, field)) for field, _ in kind.fields}
        if not value:
            return None
        return self._ffi.string(value).decode(errors="replace") if kind.cname == "char *" else "set"

    def _keep(self, memory: Any) -> Any:
        self._kept.append(memory)
        return memory
