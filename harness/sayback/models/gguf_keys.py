"""GGUF keys as bytes, and a file of such keys. The gguf package takes many seconds to write a real vocabulary."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFValueType
from numpy.typing import NDArray

from sayback.models.gguf_header import ALIGNMENT, TensorInfo, encoded_header, encoded_text

GGML = "tokenizer.ggml."
TEMPLATE = "tokenizer.chat_template"
_ARRAY = struct.Struct("<IIQ")  # the type of an array, the type of its items, and their number
_SCALARS = {bool: (GGUFValueType.BOOL, "?"), int: (GGUFValueType.UINT32, "I"), float: (GGUFValueType.FLOAT32, "f")}
_ITEMS = {str: GGUFValueType.STRING, int: GGUFValueType.INT32, float: GGUFValueType.FLOAT32, bool: GGUFValueType.BOOL}
_LAYOUTS: dict[int, str] = {GGUFValueType.FLOAT32: "<f4", GGUFValueType.BOOL: "?"}


def encoded(values: Mapping[str, Any]) -> dict[str, bytes]:
    return {key: _value(value) for key, value in values.items()}


def extended(array: bytes, items: Sequence[Any]) -> bytes:
    _, kind, count = _ARRAY.unpack_from(array)
    return _ARRAY.pack(GGUFValueType.ARRAY, kind, count + len(items)) + array[_ARRAY.size :] + _items(kind, items)


def write(path: Path, keys: Mapping[str, bytes], tensors: Mapping[TensorInfo, Iterable[NDArray[Any]]]) -> None:
    """Each tensor comes in pieces, which are already in its type."""
    with path.open("wb") as file:
        file.write(encoded_header(keys, tensors))
        for pieces in tensors.values():
            file.write(bytes(-file.tell() % ALIGNMENT))
            for piece in pieces:
                file.write(np.ascontiguousarray(piece).data)
        file.write(bytes(-file.tell() % ALIGNMENT))


def _value(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", GGUFValueType.STRING) + encoded_text(value)
    if isinstance(value, list):
        return extended(_ARRAY.pack(GGUFValueType.ARRAY, _ITEMS[type(value[0])], 0), value)
    if type(value) is int and value < 0:
        return struct.pack("<Ii", GGUFValueType.INT32, value)
    kind, layout = _SCALARS[type(value)]
    return struct.pack(f"<I{layout}", kind, value)


def _items(kind: int, items: Sequence[Any]) -> bytes:
    if kind == GGUFValueType.STRING:
        return b"".join(map(encoded_text, items))
    return np.array(items, _LAYOUTS.get(kind, "<i4")).tobytes()
