"""The one name of a model within a run, and the file that a target is given for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from sayback.launches import Launch
from sayback.models.spec import Purpose, Spec

_LAUNCHES = {launch.value: launch for launch in Launch}


@dataclass(frozen=True)
class ModelRef:
    """A fixture, or what is made for a model of --for. Its text stands in result ids."""

    name: str  # the fixture's, or that of the user's model
    kind: type[Spec] | None = None  # what is made for the user's model, such as its twin
    launches: tuple[Launch, ...] = ()

    @classmethod
    def of_fixture(cls, text: str) -> "ModelRef":
        """From a name as a check declares it or a user types it, such as `mini-llama+flash-off`."""
        rest, _, last = text.rpartition("+")
        if rest and last in _LAUNCHES:
            return cls.of_fixture(rest).started_with(_LAUNCHES[last])
        return cls(text)

    def started_with(self, launch: Launch) -> "ModelRef":
        return replace(self, launches=(*self.launches, launch))

    @property
    def plain(self) -> "ModelRef":
        """The same model, started as usual."""
        return replace(self, launches=())

    def __str__(self) -> str:
        prefix = self.kind.kind if self.kind else ""
        name = "-".join(filter(None, [prefix, self.name]))
        return "+".join([name, *(launch.value for launch in self.launches)])


ECHO, ENCODER = ModelRef("echo"), ModelRef("encoder")


@dataclass(frozen=True)
class Model:
    """A GGUF file for a target to load. With --any-model it is the user's own, and has no spec."""

    name: str
    path: Path
    embeds: bool = False
    context: int = 4096
    spec: Spec | None = None
    launches: tuple[Launch, ...] = ()  # a target that starts the engine so says that in `Engine.launches`
    companions: Mapping[Launch, Path] = field(default_factory=dict, hash=False)  # the files that those take
    args: tuple[str, ...] = ()  # the user's own flags for the model that this one is, or stands for

    @classmethod
    def of(cls, spec: Spec, path: Path) -> "Model":
        return cls(spec.name, path, spec.purpose is Purpose.EMBED, spec.context, spec)
