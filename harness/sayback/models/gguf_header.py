"""The header of a GGUF file that someone else wrote. No weight is read, and no count in it is trusted."""

import math
import mmap
import re
import struct
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType

from sayback.errors import UsageError
from sayback.models.miniatures import quants
from sayback.script import bytes_of, text_of

T = TypeVar("T")
MAGIC = b"GGUF"
ALIGNMENT = 32  # of tensors, unless a key says otherwise
MOST_BYTES = 128 * 2**20  # a header with 262,144 tokens and their merges has about 16 MB
_MOST_KEYS, _MOST_TENSORS, _MOST_ITEMS, MOST_PARTS = 10_000, 100_000, 2**21, 10_000
_FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_UINT32, _UINT64 = GGUFValueType.UINT32, GGUFValueType.UINT64
_LENGTH = struct.Struct("<Q")
PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")
_FETCH_FROM_LFS = "It is a pointer of Git LFS. Fetch the file with `git lfs pull`."
_TYPES = {kind.value: kind for kind in GGMLQuantizationType}
_OUR_SIZES = {kind.number: (kind.block, kind.size) for kind in quants.TYPES.values()}


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]
    type: str  # such as "Q4_K", or a number if the type is newer than the gguf package
    quantized: bool = False
    end: int = 0  # how far into its file's weights it reaches, at least


@dataclass(frozen=True)
class Header:
    """Of a split model: the keys of its first part, and the tensors of all its parts."""

    path: Path
    encoded: Mapping[str, bytes] = field(repr=False)  # each key's type and value, as in the file
    tensors: tuple[TensorInfo, ...] = field(repr=False)
    has_weights: bool  # false for a vocabulary alone, and for a file that ends before its last weight
    damage: str = ""  # why the weights that it has cannot be loaded
    parts: tuple[Path, ...] = ()

    @property
    def architecture(self) -> str:
        return self.get("general.architecture", str, "")

    @property
    def is_quantized(self) -> bool:
        return any(tensor.quantized for tensor in self.tensors)

    @property
    def tensor_types(self) -> frozenset[str]:
        return frozenset(tensor.type for tensor in self.tensors)

    @property
    def context(self) -> int:
        """The length that it was trained for, or 0 if it does not say."""
        return self.get(f"{self.architecture}.context_length", int, 0)

    @property
    def alignment(self) -> int:
        return self.get("general.alignment", int, 0) or ALIGNMENT

    def get(self, key: str, kind: type[T], default: T) -> T:
        if key not in self.encoded:
            return default
        value = decoded(self.encoded[key])
        if type(value) is not kind:
            raise UsageError(f"{self.path}: its key {key} is not of the type that GGUF gives it")
        return value


def decoded(encoded: bytes) -> Any:
    cursor = _Cursor(encoded)
    return cursor.value(cursor.value(_UINT32))


def read_header(path: Path) -> Header:
    """Any part of a split model stands for the whole."""
    header = _read_part(path)
    count, name = header.get("split.count", int, 1), PART.fullmatch(path.name)
    if count <= 1:
        return header
    if count > MOST_PARTS:
        raise UsageError(f"{path}: this GGUF file cannot be read: it claims to have {count} parts")
    if not name:
        return replace(header, damage=f"it is one of {count} parts, and is not named like NAME-00001-of-00002.gguf")
    paths = _part_paths(path, name[1], count)
    parts = [header if each == path else _read_part(each) for each in paths if each == paths[0] or each.exists()]
    return _joined(paths, parts)


def model_stem(file_name: str) -> str:
    """Without the suffix, and without the number of a part."""
    return re.sub(r"(?i)(-\d{5}-of-\d{5})?\.gguf$", "", file_name)


def parts_of(path: Path) -> list[Path]:
    """The files of a model, by their names alone."""
    name = PART.fullmatch(path.name)
    if not name:
        return [path]
    paths = _part_paths(path, name[1], min(int(path.stem.rpartition("-")[2]), MOST_PARTS))
    return paths if path in paths and all(each.exists() for each in paths) else [path]


def _part_paths(path: Path, stem: str, count: int) -> list[Path]:
    return [path.with_name(f"{stem}-{number:05}-of-{count:05}.gguf") for number in range(1, count + 1)]


def _joined(paths: list[Path], parts: list[Header]) -> Header:
    damages = [f"its part {each.name} is missing" for each in paths if not each.exists()]
    damages += [f"{part.path.name} lacks weights" for part in parts if part.tensors and not part.has_weights]
    return replace(
        parts[0],
        tensors=tuple(tensor for part in parts for tensor in part.tensors),
        has_weights=any(part.has_weights for part in parts),
        damage=damages[0] if damages and any(part.has_weights for part in parts) else "",
        parts=tuple(paths),
    )


def header_in(data: bytes, name: str) -> Header | None:
    """From the first bytes of a file. None if they end within the header."""
    if not data.startswith(MAGIC):
        raise UsageError(f"{name}: this is not a GGUF file")
    try:
        return _parsed(Path(name), _Cursor(data, len(MAGIC)), 0)
    except _CutShort:
        return None
    except _Unreadable as error:
        raise UsageError(f"{name}: this GGUF file cannot be read: {error}") from None


def header_bytes(header: Header) -> bytes:
    """A file that ends with the header. A split model becomes one."""
    keys = {key: value for key, value in header.encoded.items() if not key.startswith("split.")}
    return encoded_header(keys, header.tensors, header.alignment)


def encoded_header(keys: Mapping[str, bytes], tensors: Collection[TensorInfo], alignment: int = ALIGNMENT) -> bytes:
    parts, offset = [MAGIC, struct.pack("<IQQ", 3, len(tensors), len(keys))], 0
    for key, value in keys.items():
        parts += [encoded_text(key), value]
    for tensor in tensors:
        number, layout = _number_of(tensor.type), f"<I{len(tensor.shape)}QIQ"
        parts += [encoded_text(tensor.name), struct.pack(layout, len(tensor.shape), *tensor.shape, number, offset)]
        size = _size(tensor.shape, number)
        offset = (offset + size + -size % alignment) % 2**64
    return b"".join(parts)


def _number_of(type_name: str) -> int:
    if type_name in quants.TYPES:
        return quants.TYPES[type_name].number
    return int(type_name) if type_name.isdecimal() else GGMLQuantizationType[type_name].value


def encoded_text(text: str) -> bytes:
    data = bytes_of(text)
    return _LENGTH.pack(len(data)) + data


class _Unreadable(Exception):
    """Its text says why."""


class _CutShort(_Unreadable):
    """More of the file might mend it."""


def _read_part(path: Path) -> Header:
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise UsageError(f"{path}: this is not a GGUF file")
        with path.open("rb") as file:
            if not (start := file.read(40)).startswith(MAGIC):
                hint = _FETCH_FROM_LFS if start.startswith(b"version https://git-lfs") else ""
                raise UsageError(f"{path}: this is not a GGUF file", hint)
            size = path.stat().st_size
            with mmap.mmap(file.fileno(), min(size, MOST_BYTES), access=mmap.ACCESS_READ) as data:
                return _parsed(path, _Cursor(data, len(MAGIC)), size)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None
    except _Unreadable as error:
        raise UsageError(f"{path}: this GGUF file cannot be read: {error}") from None


def _parsed(path: Path, cursor: "_Cursor", size: int) -> Header:
    version = cursor.value(_UINT32)
    if version not in (2, 3):
        raise _Unreadable("it is big-endian" if version in (2 << 24, 3 << 24) else f"its version is {version}, not 3")
    tensor_count, key_count = cursor.count(_MOST_TENSORS, "tensors"), cursor.count(_MOST_KEYS, "keys")
    encoded = {}
    for _ in range(key_count):
        key, start = cursor.value(GGUFValueType.STRING), cursor.place
        cursor.skip(cursor.value(_UINT32))
        encoded[key] = cursor.data[start : cursor.place]
    header = Header(path, encoded, tuple(_tensor(cursor) for _ in range(tensor_count)), False, parts=(path,))
    start = cursor.place + -cursor.place % header.alignment
    if not header.tensors or size <= start:
        return header
    end = start + max(tensor.end for tensor in header.tensors)
    return replace(header, has_weights=size >= end)


def _tensor(cursor: "_Cursor") -> TensorInfo:
    name, rank = cursor.value(GGUFValueType.STRING), cursor.value(_UINT32)
    if rank > 8:
        raise _Unreadable(f"a tensor claims to have {rank} dimensions")
    shape = tuple(cursor.value(_UINT64) for _ in range(rank))
    number, offset = cursor.value(_UINT32), cursor.value(_UINT64)
    if number not in _TYPES:
        return TensorInfo(name, shape, str(number), True, offset + 1)
    block, _ = GGML_QUANT_SIZES[_TYPES[number]]
    return TensorInfo(name, shape, _TYPES[number].name, block > 1, offset + _size(shape, number))


def _size(shape: tuple[int, ...], number: int) -> int:
    """In bytes, or 0 for a type that is not known."""
    block, block_bytes = GGML_QUANT_SIZES[_TYPES[number]] if number in _TYPES else _OUR_SIZES.get(number, (1, 0))
    return math.prod(shape) // block * block_bytes


@dataclass
class _Cursor:
    data: bytes | mmap.mmap
    place: int = 0

    def count(self, most: int, what: str) -> int:
        count: int = self.value(_UINT64)
        if count > most:
            raise _Unreadable(f"it claims to hold {count:,} {what}, and no model has over {most:,}")
        return count

    def value(self, kind: int) -> Any:
        if kind == GGUFValueType.STRING:
            return text_of(self._take(_LENGTH.unpack(self._take(8))[0]))
        if kind != GGUFValueType.ARRAY:
            return self._numbers(kind, 1)[0]
        inner, count = self._array()
        if inner == GGUFValueType.STRING:
            return [self.value(inner) for _ in range(count)]
        return list(self._numbers(inner, count))

    def skip(self, kind: int) -> None:
        kind, count = self._array() if kind == GGUFValueType.ARRAY else (kind, 1)
        if kind != GGUFValueType.STRING:
            self._go_to(self.place + count * struct.calcsize(_format(kind)))
            return
        place, last = self.place, len(self.data) - 8
        for _ in range(count):  # a vocabulary spends its time here
            if place > last:
                raise self._cut_short()
            place += 8 + _LENGTH.unpack_from(self.data, place)[0]
        self._go_to(place)

    def _array(self) -> tuple[int, int]:
        return self.value(_UINT32), self.count(_MOST_ITEMS, "items in one list")

    def _numbers(self, kind: int, count: int) -> tuple[Any, ...]:
        layout = f"<{count}{_format(kind)}"
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def _take(self, length: int) -> bytes:
        self._go_to(self.place + length)
        return self.data[self.place - length : self.place]

    def _go_to(self, place: int) -> None:
        if place > len(self.data):
            raise self._cut_short()
        self.place = place

    def _cut_short(self) -> _Unreadable:
        if len(self.data) >= MOST_BYTES:
            return _Unreadable(f"its header is larger than {MOST_BYTES // 2**20} MB")
        return _CutShort("it is truncated or damaged: the file ends within its header")


def _format(kind: int) -> str:
    if kind not in _FORMATS:
        raise _Unreadable(f"a key has a value of type {kind}, which GGUF does not allow there")
    return _FORMATS[kind]
