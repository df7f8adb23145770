"""A model's keys and tensors without their values, and cutting its layers."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from sayback.errors import NoMiniature
from sayback.models.gguf_header import Header, decoded
from sayback.models.miniatures.quants import TYPES

Shape = tuple[int, ...]  # in ggml's order: a row's length comes first
LAYER = re.compile(r"((?:\w+\.)?blk\.)(\d{1,4})(\..*)")
WHOLE_NUMBERS = "I32"
_NOT_OF_THE_GRAPH = re.compile(r"(general|quantize|split|sayback|tokenizer)\.(?!ggml\.token_type_count)")
_LONGEST_KEY, _MOST_LAYERS, _MOST_TENSORS, _LARGEST_SIZE = 2**14, 512, 20_000, 2**24
_TYPE_NAMES = {str(kind.number): name for name, kind in TYPES.items()}


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    type: str

    @property
    def weights(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        if self.type in TYPES:
            return self.weights // TYPES[self.type].block * TYPES[self.type].size
        return self.weights * GGML_QUANT_SIZES[GGMLQuantizationType[self.type]][1]


@dataclass(frozen=True)
class Layout:
    architecture: str
    keys: Mapping[str, Any]  # by their full names
    tensors: Mapping[str, Tensor]
    as_written: Mapping[str, bytes] = field(default_factory=dict)  # the keys, in the types that their file gave them

    @classmethod
    def of(cls, header: Header) -> "Layout":
        written = {key: value for key, value in header.encoded.items() if not _NOT_OF_THE_GRAPH.match(key)}
        if len(header.tensors) > _MOST_TENSORS or sum(map(len, written.values())) > 64 * _LONGEST_KEY:
            raise NoMiniature("its header has too many tensors, or keys that are too long")
        tensors = {each.name: Tensor(each.shape, _TYPE_NAMES.get(each.type, each.type)) for each in header.tensors}
        for name, tensor in tensors.items():
            if not 0 < len(tensor.shape) <= 4 or not all(0 < size <= 2**31 for size in tensor.shape):
                raise NoMiniature(f"its tensor {name[:64]!r} has no usable shape")
        return cls(header.architecture, {key: decoded(value) for key, value in written.items()}, tensors, written)

    @property
    def is_projector(self) -> bool:
        return self.architecture == "clip"

    @property
    def weights(self) -> int:
        return sum(tensor.weights for tensor in self.tensors.values())

    @property
    def bytes(self) -> int:
        return sum(tensor.bytes for tensor in self.tensors.values())

    @property
    def own_keys(self) -> dict[str, Any]:
        """Without the architecture's prefix."""
        return {key.removeprefix(f"{self.architecture}."): value for key, value in self.keys.items()}

    def size(self, key: str, layer: int | None = None) -> int:
        """Of a key with a value for each layer: this layer's, or else the largest. 0 if there is no such key."""
        value = self.keys.get(f"{self.architecture}.{key}", 0)
        values = value if isinstance(value, list) else [value]
        if not all(type(each) is int and 0 <= each <= _LARGEST_SIZE for each in values):
            raise NoMiniature(f"its key {key} is no usable size")
        found: int = values[layer] if layer is not None and layer < len(values) else max(values, default=0)
        return found

    def with_keys(self, changes: Mapping[str, Any]) -> "Layout":
        """`changes` lack the architecture's prefix."""
        full = {f"{self.architecture}.{key}": value for key, value in changes.items()}
        return replace(self, keys={**self.keys, **full})


@dataclass(frozen=True)
class Stack:
    """The layers of a text model, or of one tower of a projector."""

    layout: Layout
    key_prefix: str = ""  # after the architecture's
    tensor_prefix: str = ""

    @property
    def count(self) -> int:
        count = self.layout.size(f"{self.key_prefix}block_count")
        if not 0 < count <= _MOST_LAYERS:
            raise NoMiniature(f"it claims to have {count} layers")
        return count

    @property
    def fewest(self) -> int:
        """The length of the shortest start that has every kind of layer. A start keeps periodic patterns."""
        if self.layout.size("attention.shared_kv_layers"):  # its last layers read the cache of those before them
            return self.main
        kinds = self._kinds()
        lengths = [1 + kinds.index(kind) for kind in kinds[: self.main]]
        for key, value in self.layout.own_keys.items():
            if type(value) is int and re.search("(pattern|interval|step)$", key):
                lengths.append(value)
            if isinstance(value, list) and re.search("feature_layer|layer_indexes", key):
                lengths += [1 + each for each in value if type(each) is int]
        return min(max(lengths), self.main)

    @property
    def main(self) -> int:
        """Without the layers that predict further tokens, which come last."""
        return max(self.count - self.layout.size("nextn_predict_layers"), 1)

    def first(self, count: int) -> Layout:
        """With only so many of its main layers."""
        kept = [*range(min(count, self.main)), *range(self.main, self.count)]
        if len(kept) == self.count:
            return self.layout
        places = {layer: place for place, layer in enumerate(kept)}
        tensors = {}
        for name, tensor in self.layout.tensors.items():
            if not (match := self._match(name)):
                tensors[name] = tensor
            elif int(match[2]) in places:
                tensors[f"{match[1]}{places[int(match[2])]}{match[3]}"] = tensor
        lists = {key: [values[layer] for layer in kept] for key, values in self._lists.items()}
        counts = [key for key in self.layout.own_keys if re.fullmatch(rf"{self.key_prefix}\w*block_count", key)]
        cut = replace(self.layout, keys={**self.layout.keys, **lists}, tensors=tensors)
        return cut.with_keys({key: len(kept) for key in counts if self.layout.size(key) == self.count})

    def _kinds(self) -> list[list[object]]:
        """For each layer, what tells it from others: its own values of keys, and its tensors."""
        kinds: list[list[object]] = [[] for _ in range(self.count)]
        for values in self._lists.values():
            for kind, value in zip(kinds, values, strict=True):
                kind.append(None if isinstance(value, float) else value)
        for name, tensor in sorted(self.layout.tensors.items()):
            if (match := self._match(name)) and int(match[2]) < self.count:
                kinds[int(match[2])].append((match[3], tensor.shape))
        return kinds

    @property
    def _lists(self) -> dict[str, Sequence[Any]]:
        """The keys with a value for each layer. Some have no prefix."""
        lists = {key: value for key, value in self.layout.keys.items() if isinstance(value, list)}
        others = re.compile(r"sections|image_mean|image_std|classifier")
        return {key: value for key, value in lists.items() if len(value) == self.count and not others.search(key)}

    def _match(self, name: str) -> re.Match[str] | None:
        match = LAYER.fullmatch(name)
        return match if match and match[1].startswith(self.tensor_prefix) else None


def fitted(tensor: Tensor) -> Tensor:
    """In its own type, or else in the next one of whose blocks its rows can be made."""
    if tensor.type in ("F32", WHOLE_NUMBERS):
        return tensor
    if tensor.type not in TYPES:
        raise NoMiniature(f"sayback cannot write tensors of the type {tensor.type}")
    for name in (tensor.type, "Q8_0"):
        if tensor.shape[0] % max(TYPES[name].block, 1 if name == "F16" else 32) == 0:
            return replace(tensor, type=name)
    return replace(tensor, type="F16")
