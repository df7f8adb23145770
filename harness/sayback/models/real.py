"""A user's own weights, as a model that a target can load: for --for, for --any-model and for `golden`."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from sayback.errors import Declined, Inapplicable, NotRun, UsageError
from sayback.launches import Launch
from sayback.models.deployment import Deployment, context_in
from sayback.models.gguf_header import Header, read_header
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
    deployment: Deployment = field(default_factory=Deployment)

    @cached_property
    def fingerprint(self) -> str:
        """From the keys and samples of the weights, because a large file takes minutes to read."""
        digest = hashlib.sha256(repr(self.recipe).encode(errors="replace") + b"".join(self.header.encoded.values()))
        digest.update(ascii(self.deployment.args).encode() if self.deployment.args else b"")
        for path in (*self.header.parts, *self.deployment.companions.values()):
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


def real_model(model: UserModel, ref: ModelRef, flags: str) -> Model:
    """`flags` are those of the target, which may name a context."""
    header = model.header
    if model.trouble:
        raise Declined(model.trouble)
    if model.deployment.requests and not model.has_weights:
        raise Declined("its `requests` need the weights, which its `file` does not hold")
    if not header:
        raise Inapplicable("only a GGUF file has weights that sayback can load")
    if model.architecture == "clip":
        raise Inapplicable("a projector runs only beside its model, as that one's `projector`")
    if header.damage:
        raise Declined(header.damage)
    if not header.has_weights:
        raise Inapplicable("the file holds no weights, or not all")
    kind = RealEncoderSpec if model.embeds else RealSpec
    given = context_in([flags, *model.deployment.args])
    context = header.context if given == 0 else given or model.deployment.context
    spec = kind(str(ref.plain), model.name, header, model.recipe, context or context_for(header), model.deployment)
    companions = _with_weights(model.deployment.companions)
    if Launch.NO_ADAPTER in ref.launches:
        companions.pop(Launch.ADAPTER, None)
    return replace(Model.of(spec, header.path), name=str(ref), launches=tuple(companions), companions=companions)


def _with_weights(files: Mapping[Launch, Path]) -> dict[Launch, Path]:
    """Running without one would judge another deployment than the user's."""
    for launch, path in files.items():
        if not read_header(path).has_weights:
            raise Declined(f"its {launch.value}, {path.name}, holds no weights")
    return dict(files)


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
