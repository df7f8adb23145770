"""GGUF keys as bytes. The gguf package takes many seconds to write a real vocabulary, which here is only copied."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType, GGUFValueType
from numpy.typing import NDArray

from sayback.models.gguf_header import MAGIC, encoded_text

GGML = "tokenizer.ggml."
TEMPLATE = "tokenizer.chat_template"
Q8_0 = np.dtype([("scale", "<f2"), ("values", "i1", 32)])
_ALIGNMENT = 32
_TYPES = {
    np.dtype("<f4"): GGMLQuantizationType.F32,
    np.dtype("<f2"): GGMLQuantizationType.F16,
    Q8_0: GGMLQuantizationType.Q8_0,
}
_ARRAY = struct.Struct("<IIQ")  # the type of an array, the type of its items, and their number
_SCALARS = {bool: (GGUFValueType.BOOL, "?"), int: (GGUFValueType.UINT32, "I"), float: (GGUFValueType.FLOAT32, "f")}
_ITEMS = {str: GGUFValueType.STRING, int: GGUFValueType.INT32, float: GGUFValueType.FLOAT32, bool: GGUFValueType.BOOL}
_LAYOUTS: dict[int, str] = {GGUFValueType.FLOAT32: "<f4", GGUFValueType.BOOL: "?"}


def encoded(values: Mapping[str, Any]) -> dict[str, bytes]:
    return {key: _value(value) for key, value in values.items()}


def extended(array: bytes, items: Sequence[Any]) -> bytes:
    _, kind, count = _ARRAY.unpack_from(array)
    return _ARRAY.pack(GGUFValueType.ARRAY, kind, count + len(items)) + array[_ARRAY.size :] + _items(kind, items)


def file_parts(keys: Mapping[str, bytes], tensors: Mapping[str, NDArray[Any]]) -> list[bytes]:
    header, weights = [MAGIC, struct.pack("<IQQ", 3, len(tensors), len(keys))], list[bytes]()
    for key, value in keys.items():
        header += [encoded_text(key), value]
    for name, tensor in tensors.items():
        shape = (*Q8_0["values"].shape, len(tensor)) if tensor.dtype == Q8_0 else tensor.shape[::-1]
        layout = (len(shape), *shape, _TYPES[tensor.dtype], sum(map(len, weights)))
        header += [encoded_text(name), struct.pack(f"<I{len(shape)}QIQ", *layout)]
        weights += [tensor.tobytes(), bytes(-tensor.nbytes % _ALIGNMENT)]
    return [*header, bytes(-sum(map(len, header)) % _ALIGNMENT), *weights]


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
