"""Prints what a ctypes binding declares, in the format of docs/libllama.md: python ctypes_module.py FILE.py

The module is run, over a library that only remembers the types that it is given.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import re
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

_OURS = re.compile(r"(?i)(llama|mtmd)_")


class _Library:
    def __init__(self) -> None:
        self.functions: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return self.functions.setdefault(name, mock.MagicMock(__name__=name, argtypes=None, restype=ctypes.c_int))

    __getitem__ = __getattr__


def shape(kind: Any) -> str:
    if kind is None:
        return "void"
    code = getattr(kind, "_type_", None)
    if code in ("P", "z", "Z", "O") or issubclass(kind, ctypes._Pointer | ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return "ptr"
    if issubclass(kind, ctypes.Structure):
        return "struct"
    if not isinstance(code, str):
        return f"bytes{ctypes.sizeof(kind)}"
    return f"{'float' if code in 'fd' else 'int'}{ctypes.sizeof(kind)}"


def fields_of(struct: Any) -> Iterator[tuple[str, list[object]]]:
    """The headers' unions have no names."""
    for name, kind, *_ in struct._fields_:
        for inner, inner_kind, *_ in kind._fields_ if issubclass(kind, ctypes.Union) else [(name, kind)]:
            yield inner, [getattr(struct, name).offset, shape(inner_kind)]


def imported(file: Path, library: _Library) -> dict[str, Any]:
    """Its package's own __init__ is not run, since that may need far more."""
    name = file.stem
    if (file.parent / "__init__.py").exists():
        package = sys.modules[file.parent.name] = types.ModuleType(file.parent.name)
        package.__path__ = [str(file.parent)]
        name = f"{package.__name__}.{name}"
    sys.path.insert(0, str(file.parent.parent if "." in name else file.parent))
    with contextlib.ExitStack() as stack:
        for loader in ("ctypes.CDLL", "ctypes.cdll.LoadLibrary"):
            stack.enter_context(mock.patch(loader, return_value=library))
        stack.enter_context(mock.patch("pathlib.Path.exists", return_value=True))
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        try:
            return dict(vars(importlib.import_module(name)))
        except SystemExit as ending:
            sys.exit(f"It ends the process while it is imported: {ending!r}")


def declarations(file: Path) -> dict[str, Any]:
    library = _Library()
    names = imported(file, library)
    functions = {
        name: [shape(kind) for kind in (function.restype, *function.argtypes)]
        for name, function in library.functions.items()
        if _OURS.match(name) and function.argtypes is not None
    }
    structs = {
        name: {"size": ctypes.sizeof(value), "fields": dict(fields_of(value))}
        for name, value in names.items()
        if isinstance(value, type) and issubclass(value, ctypes.Structure) and hasattr(value, "_fields_")
    }
    constants = {name: int(value) for name, value in names.items() if isinstance(value, int) and name.isupper()}
    return {"functions": functions, "structs": structs, "constants": constants}


if __name__ == "__main__":
    print(json.dumps(declarations(Path(sys.argv[1]).resolve())))
