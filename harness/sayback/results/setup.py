"""How an engine that sayback started was set up. Nothing here holds a secret."""

from dataclasses import dataclass

CPU = "CPU"


@dataclass(frozen=True)
class Device:
    """Where the engine put a model's weights."""

    backend: str = CPU  # such as Vulkan, CUDA or Metal
    name: str = ""
    offloaded: int = 0  # layers on the GPU
    layers: int = 0  # layers in all, where the engine says

    @property
    def is_gpu(self) -> bool:
        return self.backend != CPU

    @property
    def hardware(self) -> str:
        return f"{self.backend} on {self.name}" if self.name else self.backend

    def __str__(self) -> str:
        if self.layers:
            return f"{self.hardware}, {self.offloaded} of {self.layers} layers offloaded"
        return self.hardware


@dataclass(frozen=True)
class Setup:
    flags: str = ""  # the user's, as a shell would take them
    variables: tuple[str, ...] = ()  # NAME=value: the target's own, and those of the shell that bear on the engine
    device: Device | None = None  # for the first model that was loaded, if the engine told
    build: str = ""  # the name of a conda package's build, or a commit
    files: tuple[str, ...] = ()  # files of settings that the engine says it read
    withheld: tuple[str, ...] = ()  # the shell's variables and the user's files that were kept from it
    ignored: tuple[str, ...] = ()  # variables that it was given, and that this version does not read
    model_flags: str = ""  # flags and variables that only the user's own models get; the other fields leave them out


def differences(old: Setup | None, new: Setup | None) -> list[str]:
    """A sentence if the two sides of a gate were not set up alike. What a side did not record is no difference."""
    if not (old and new):
        return []
    pairs = {
        "flags": (old.flags, new.flags),
        "flags for your own models": (old.model_flags, new.model_flags),
        "variables": (_beyond(old.variables, new.variables), _beyond(new.variables, old.variables)),
        "files of settings": (_beyond(old.files, new.files), _beyond(new.files, old.files)),
    }
    if old.device and new.device and _placement(old.device) != _placement(new.device):
        pairs["device"] = (str(old.device), str(new.device))
    parts = [f"{name}: {a or 'none'} -> {b or 'none'}" for name, (a, b) in pairs.items() if a != b]
    return [f"OLD and NEW were not set up alike. They differ in {'; '.join(parts)}"] if parts else []


def _beyond(some: tuple[str, ...], others: tuple[str, ...]) -> str:
    return " ".join(each for each in some if each not in others)


def _placement(device: Device) -> tuple[str, bool]:
    """The counts of layers are left out, because they depend on which model came first."""
    return device.hardware, device.offloaded == device.layers
