"""A user's own weights, as a model that a target can load: for --for, for --any-model and for `golden`."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from sayback.errors import Declined, Inapplicable, NotRun, UsageError
from sayback.models.gguf_header import Header
from sayback.models.ollama_store import OllamaRecipe
from sayback.models.ref import Model, ModelRef
from sayback.models.spec import Purpose, Spec
from sayback.models.user_model import UserModel
from sayback.settings import Settings

_LARGEST_CONTEXT = 4096  # an encoder takes a text in one batch, whose memory grows with its square
_SAMPLES, _SAMPLE_BYTES = 64, 2**16


@dataclass(frozen=True, eq=False)
class RealSpec(Spec):
    kind = "real"
    purpose = Purpose.GENERATE

    name: str
    own_name: str  # without the kind before it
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

    def write(self, path: Path) -> None:
        raise UsageError(f"{self.header.path} is a model of your own, which sayback does not copy")


@dataclass(frozen=True, eq=False)
class RealEncoderSpec(RealSpec):
    purpose = Purpose.EMBED


def real_model(model: UserModel) -> Model:
    header = model.header
    if model.trouble:
        raise Declined(model.trouble)
    if not header:
        raise Inapplicable("only a GGUF file has weights that sayback can load")
    if model.architecture == "clip":
        raise Inapplicable("a projector runs only beside its model, as that one's `projector`")
    if header.damage:
        raise Declined(header.damage)
    if not header.has_weights:
        raise Inapplicable("the file holds no weights, or not all")
    kind = RealEncoderSpec if model.embeds else RealSpec
    spec = kind(str(ModelRef(model.name, RealSpec)), model.name, header, model.recipe, context_for(header))
    return Model.of(spec, header.path)


def stand_in(settings: Settings, *, embeds: bool, from_file: bool, context: int = 0) -> Model:
    """With --any-model, the model that takes the place of the echo model or of the encoder."""
    if embeds:
        model, given = Model("own-encoder", Path(), True, context or 512), settings.embedding_model
    else:
        model, given = Model("own", Path(), False, context or 2048), settings.model
    if given:
        return replace(model, path=Path(given).expanduser().absolute())  # to a running server it is a name
    if from_file:
        raise NotRun(f"no file was given with {flag_for(model)}")
    return model


def flag_for(model: Model) -> str:
    return "--embedding-model" if model.embeds else "--model"


def context_for(header: Header) -> int:
    return min(header.context or _LARGEST_CONTEXT, _LARGEST_CONTEXT)


def is_real(model: Model) -> bool:
    """Such a model gets the engine's own number of threads, where a fixture gets one."""
    return isinstance(model.spec, RealSpec)
