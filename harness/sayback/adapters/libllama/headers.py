"""What a build's headers declare, as cffi lays it out for this machine."""

from __future__ import annotations

import hashlib
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import cffi

HEADERS = ("llama.h", "mtmd.h", "mtmd-helper.h")
OURS = re.compile(r"(?i)(llama|mtmd)_")
_CALLED = re.compile(r"(llama|mtmd)_|ggml_backend_load_all_from_path$")
_ENUMS_OF_GGML = ("ggml_type", "ggml_log_level", "ggml_numa_strategy")  # llama.h's structs and functions take these
_FUNCTION = re.compile(r"(?s)(?!typedef)([^(){}]*?)\b(\w+)\s*\((.*)\)")
_MACRO = "//macro "


class Unreadable(Exception):
    """Its text says why."""


@dataclass(frozen=True)
class Function:
    type: Any  # of a pointer to it
    names: list[str]  # of its arguments


class Headers:
    def __init__(self, include: Path, cache: Path | None = None) -> None:
        """`cache` is a folder for the preprocessed text, which takes a second to make."""
        text, self.ffi = _cached(include, cache), cast(Any, cffi.FFI())
        self._macros = dict(re.findall(rf"(?m)^{_MACRO}(\w+) (.*)$", text))
        kept, pointers, names = [], [], {}
        for statement in _statements(re.sub(rf"(?m)^{_MACRO}.*", "", text)):
            function = _FUNCTION.fullmatch(statement)
            if not function and not statement.startswith("static"):
                kept.append(f"{statement};")
            elif function and _CALLED.match(function[2]) and function[2] not in names:
                # As a field, so that one which is not exported has a type too.
                pointers.append(f"{function[1].replace('extern ', '')} (*{function[2]})({function[3]});")
                names[function[2]] = _argument_names(function[3])
        kept += ["struct all_functions {", *pointers, "};"]
        source = re.sub(r"sizeof\((\w+)\)", lambda found: str(self.ffi.sizeof(found[1])), "\n".join(kept))
        try:
            self.ffi.cdef(source, override=True)
            fields = self.ffi.typeof("struct all_functions").fields
            self.functions = {name: Function(field.type, names[name]) for name, field in fields}
        except Exception as error:  # cffi and pycparser raise many kinds
            raise Unreadable(f"the headers in {include} cannot be read: {' '.join(str(error).split())[:300]}") from None
        if "llama_decode" not in self.functions:
            raise Unreadable(f"the headers in {include} cannot be read: they do not declare llama_decode")
        self._tags = re.findall(r"\benum (\w+)\s*\{", source)

    def structs(self) -> dict[str, Any]:
        found = {}
        typedefs, tags, _ = self.ffi.list_types()
        for spelling in (*typedefs, *(f"struct {tag}" for tag in tags)):
            name = spelling.split()[-1]
            if OURS.match(name) and (kind := self.ffi.typeof(spelling)).kind == "struct" and kind.fields:
                fields = {field: [at.offset, self.shape(at.type)] for field, at in kind.fields}
                found[name] = {"size": self.ffi.sizeof(kind), "fields": fields}
        return found

    def constants(self) -> dict[str, int]:
        found = {name: int(value, 0) for name, value in self._macros.items()}
        for spelling in (*self.ffi.list_types()[0], *(f"enum {tag}" for tag in self._tags)):
            name = spelling.split()[-1]
            if (OURS.match(name) or name in _ENUMS_OF_GGML) and (kind := self.ffi.typeof(spelling)).kind == "enum":
                found.update(kind.relements)
        return found

    def shape(self, kind: Any) -> str:
        """What the machine sees of a type."""
        if kind.kind in ("pointer", "function"):
            return "ptr"
        if kind.kind in ("void", "struct"):
            return str(kind.kind)
        if kind.kind in ("array", "union"):
            return f"bytes{self.ffi.sizeof(kind)}"
        return f"{'float' if kind.cname in ('float', 'double') else 'int'}{self.ffi.sizeof(kind)}"


def _cached(include: Path, cache: Path | None) -> str:
    if not cache:
        return _preprocessed(include)
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for path in sorted(each for pattern in ("llama*.h", "mtmd*.h", "gg*.h") for each in include.glob(pattern)):
        digest.update(path.name.encode() + path.read_bytes())
    file = cache / f"{digest.hexdigest()[:24]}.h"
    if file.is_file():
        return file.read_text(encoding="utf-8")
    text, draft = _preprocessed(include), file.with_suffix(f".{os.getpid()}")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8")
        draft.replace(file)
    except OSError:
        pass  # it only costs time
    return text


def _preprocessed(include: Path) -> str:
    """Without the system's headers, since cffi knows size_t, int32_t, bool and FILE."""
    import pcpp

    class Preprocessor(pcpp.Preprocessor):  # type: ignore[misc]
        def on_include_not_found(self, is_malformed: bool, is_system: bool, folder: str, name: str) -> None:
            if not is_system:
                raise Unreadable(f"the headers in {include} cannot be read: they include {name}, which is not there")
            raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)

        def on_error(self, file: str, line: int, message: str) -> None:
            raise Unreadable(f"{file}, line {line}, cannot be read: {message}")

    preprocessor, output = Preprocessor(), io.StringIO()
    preprocessor.add_path(str(include))
    preprocessor.line_directive, preprocessor.assume_encoding = None, "utf-8"
    preprocessor.define("__attribute__(x)")
    preprocessor.parse("".join(f'#include "{name}"\n' for name in HEADERS if (include / name).exists()))
    preprocessor.write(output)
    for name, macro in preprocessor.macros.items():
        value = re.fullmatch(r"(-?(?:0x[\da-fA-F]+|0|[1-9]\d*))[uU]?", "".join(token.value for token in macro.value))
        if OURS.match(name) and value:
            output.write(f"\n{_MACRO}{name} {value[1]}")
    return output.getvalue()


def _statements(text: str) -> Iterator[str]:
    """Those at the top level, without their semicolons. The body of an inline function ends one too."""
    depth, start = 0, 0
    for mark in re.finditer(r"[{};]", text):
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        statement = text[start : mark.start()].strip()
        if depth == 0 and (mark[0] == ";" or re.match(r"static [^{=]*\)\s*\{", statement)):
            start = mark.end()
            if statement:
                yield statement


def _argument_names(arguments: str) -> list[str]:
    flat = re.sub(r"\(\s*\*\s*(\w+)\)\s*\([^()]*\)", r" \1", arguments)  # of a callback, only its name
    names = [re.findall(r"\w+|$", re.sub(r"\[.*", "", each))[:-1] for each in flat.split(",")]
    return [words[-1] for words in names if words and words != ["void"]]
