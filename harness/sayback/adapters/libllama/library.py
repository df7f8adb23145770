"""A build's libraries, called through its own headers. Arguments go by name, so nothing depends on a version."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .headers import OURS, Headers, Unreadable

_FOLDERS = ("lib", "lib64", "Library/bin", "bin", "build/bin", "")
_INCLUDES = ("include", "Library/include", "")
_PATTERN = {"win32": "{}.dll", "darwin": "lib{}.dylib"}.get(sys.platform, "lib{}.so")
_GIVES_DEFAULTS = re.compile("default_params$|params_default$")


class Lacking(Exception):
    """This build has no such function, or wants an argument that was not given."""


def places_in(prefix: Path) -> tuple[Path, Path]:
    """The folder of the headers, and that of the libraries."""
    name = _PATTERN.format("llama")
    include = next((prefix / each for each in _INCLUDES if (prefix / each / "llama.h").is_file()), None)
    folder = next((prefix / each for each in _FOLDERS if (prefix / each / name).exists()), None)
    if not folder:
        raise Unreadable(f"{prefix} holds no {name}")
    if not include:
        raise Unreadable(f"{prefix} holds {name}, but no include/llama.h to call it by")
    return include, folder


class LoadedLibrary:
    def __init__(self, prefix: Path, cache: Path | None = None) -> None:
        include, self.folder = places_in(prefix)
        self.headers = Headers(include, cache)
        self.ffi = self.headers.ffi
        if sys.platform == "win32":
            os.add_dll_directory(str(self.folder))
        files = [self.folder / _PATTERN.format(name) for name in ("llama", "mtmd", "ggml")]
        try:
            self._libraries = [ctypes.CDLL(str(file)) for file in files if file.exists()]
        except OSError as error:
            raise Unreadable(f"a library in {self.folder} cannot be loaded: {error}") from None

    def function(self, name: str) -> Any:
        """None unless it is both declared and exported."""
        symbol = next((getattr(each, name) for each in self._libraries if hasattr(each, name)), None)
        if symbol is None or name not in self.headers.functions:
            return None
        return self.ffi.cast(self.headers.functions[name].type, ctypes.cast(symbol, ctypes.c_void_p).value or 0)

    def __call__(self, name: str, /, **given: Any) -> Any:
        arguments = [given[each] for each in self.arguments_for(name, given)]
        return self.function(name)(*arguments)

    def arguments_for(self, name: str, given: Mapping[str, Any]) -> list[str]:
        """Which of the given arguments it takes, in its own order. Those that were only renamed keep their order."""
        if not self.function(name):
            raise Lacking(f"this build has no {name}")
        wanted = self.headers.functions[name].names
        unknown, spare = [each for each in wanted if each not in given], [each for each in given if each not in wanted]
        if unknown and len(unknown) != len(spare):
            raise Lacking(f"{name} takes the argument {unknown[0]}, which sayback does not know")
        renamed = dict(zip(unknown, spare, strict=False))
        return [renamed.get(each, each) for each in wanted]

    def defaults(self, name: str, fields: Mapping[str, Any]) -> Any:
        """The struct that this function returns, with those of the fields that it has."""
        struct = self(name)
        for field in fields.keys() & dict(self.ffi.typeof(struct).fields).keys():
            setattr(struct, field, fields[field])
        return struct

    def described(self) -> dict[str, Any]:
        """All that a binding relies on. docs/libllama.md has the format."""
        functions, arguments, defaults, makers, by_value = {}, {}, {}, {}, {}
        for name, declared in self.headers.functions.items():
            if not OURS.match(name) or not self.function(name):
                continue
            result, kinds = declared.type.result, (declared.type.result, *declared.type.args)
            functions[name] = list(map(self.headers.shape, kinds))
            arguments[name] = declared.names
            if structs := [each.cname.split()[-1] for each in kinds if each.kind == "struct"]:
                by_value[name] = structs
            if _GIVES_DEFAULTS.search(name) and not declared.type.args and result.kind == "struct":
                makers[structs[0]] = name
                defaults.update(self._values_of(structs[0], self(name)))
        unexported = [name for name in self.headers.functions if OURS.match(name) and name not in functions]
        return {
            "functions": functions,
            "structs": self.headers.structs(),
            "constants": self.headers.constants(),
            "arguments": arguments,
            "unexported": unexported,
            "defaults": defaults,
            "makers": makers,
            "by_value": by_value,
        }

    def _values_of(self, name: str, struct: Any) -> dict[str, str]:
        return {f"{name}.{field}": self._plain(getattr(struct, field)) for field, _ in self.ffi.typeof(struct).fields}

    def _plain(self, value: Any) -> str:
        if isinstance(value, self.ffi.CData):
            return "set" if value else "NULL"
        return f"{value:g}" if isinstance(value, float) else str(value).lower()
