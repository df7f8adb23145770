"""A user's own weights, as a model that a target can load."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sayback.errors import Declined, UsageError
from sayback.models.catalogue import Model
from sayback.models.gguf_header import Header
from sayback.models.ollama_store import OllamaRecipe
from sayback.models.spec import Purpose, Spec
from sayback.models.user_model import REAL, UserModel

_LARGEST_CONTEXT = 4096
_SAMPLES, _SAMPLE_BYTES = 64, 2**16


@dataclass(frozen=True, eq=False)
class RealSpec(Spec):
    kind = REAL
    purpose = Purpose.GENERATE

    name: str
    header: Header = field(repr=False)
    recipe: OllamaRecipe | None
    context: int

    @cached_property
    def fingerprint(self) -> str:
        """From the keys and samples of the weights, because a large file takes minutes to read."""
        digest = hashlib.sha256(repr(self.recipe).encode(errors="replace") + b"".join(self.header.encoded.values()))
        for path in self.header.parts:
            size = path.stat().st_size
            with path.open("rb") as file:
                for place in range(0, size, size // _SAMPLES + 1):
                    file.seek(place)
                    digest.update(file.read(_SAMPLE_BYTES))
        return digest.hexdigest()[:10]

    @property
    def is_quantized(self) -> bool:
        return any(tensor.quantized for tensor in self.header.tensors)

    def write(self, path: Path) -> None:
        raise UsageError(f"{self.header.path} is a model of your own, which sayback does not copy")


@dataclass(frozen=True, eq=False)
class RealEncoderSpec(RealSpec):
    purpose = Purpose.EMBED


def real_model(model: UserModel) -> Model:
    header = model.header
    if not header:
        raise Declined("only a GGUF file has weights that sayback can load")
    if not header.has_weights or header.damage:
        raise Declined(header.damage or "the file holds no weights")
    context = min(header.context or _LARGEST_CONTEXT, _LARGEST_CONTEXT)
    spec = (RealEncoderSpec if model.embeds else RealSpec)(f"{REAL}-{model.name}", header, model.recipe, context)
    return Model(spec.name, header.path, model.embeds, context, spec)


def is_real(model: Model) -> bool:
    """Such a model gets the engine's own number of threads, where a fixture gets one."""
    return isinstance(model.spec, RealSpec)
