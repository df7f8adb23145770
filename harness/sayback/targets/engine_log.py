"""What llama.cpp, and the engines that are built on it, say in their logs of how they run."""

import re

from sayback.results.setup import CPU, Device
from sayback.targets.process import Process

_TELLING = re.compile(r"model buffer size|\"model weights\"|layers to GPU|using device|\"inference compute\"")
# A trial run, which finds out what fits, lists buffers of size 0.00.
_WEIGHTS = re.compile(r"(\S+) model buffer size = +(?!0\.00 )\d|\"model weights\" (?:device|buffer)=(\S+)")
_OFFLOADED = re.compile(r"offloaded (\d+)/(\d+) layers to GPU")
_DESCRIPTIONS = (
    re.compile(r"using device (\S+) \((.*?)\)(?: \([^()]*\))? - \d+ MiB"),
    re.compile(r'"inference compute".* name=(\S+) description="([^"]*)"'),
)
_IN_MAIN_MEMORY = re.compile(r"CPU|AMX|BLAS|.*_Host")


class DeviceLog:
    """Follows a process's log from a place in it, until that tells where a model's weights went."""

    def __init__(self, process: Process, start: int = 0, silent: Device | None = None) -> None:
        """`silent` is the device if the log does not say, for an engine that was told where to run."""
        self._process, self._start, self._silent = process, start, silent
        self._read = 0
        self._lines: list[str] = []
        self._device: Device | None = None

    def __call__(self) -> Device | None:
        if not self._device:
            for line in self._process.lines_from(self._read):
                if _TELLING.search(text := line.decode(errors="replace")):
                    self._take(text)
                self._read += len(line)
            self._device = device_in("".join(self._lines))
        return self._device or self._silent

    def _take(self, line: str) -> None:
        """Ollama names its devices once, before any model."""
        if self._read >= self._start or "inference compute" in line:
            self._lines.append(line)


def device_in(log: str) -> Device | None:
    """The buffers decide: with `--device none`, llama.cpp still says that it offloaded every layer."""
    weights = list(_WEIGHTS.finditer(log))
    if not weights:
        return None
    buffers = (match[1] or match[2] for match in weights)
    gpus = list(dict.fromkeys(name.partition("_")[0] for name in buffers if not _IN_MAIN_MEMORY.match(name)))
    if not gpus:
        return Device(CPU)
    before, after = _OFFLOADED.findall(log, 0, weights[0].start()), _OFFLOADED.findall(log, weights[0].start())
    offloaded, layers = (before[-1:] or after or [(0, 0)])[0]
    described = dict(pair for pattern in _DESCRIPTIONS for pair in pattern.findall(log))
    backend = re.sub(r"\d.*", "", gpus[0]).replace("MTL", "Metal")
    return Device(backend, " and ".join(described.get(gpu, gpu) for gpu in gpus), int(offloaded), int(layers))


def config_files(process: Process) -> tuple[str, ...]:
    """llama.cpp reads /etc/llama.cpp/config.ini whatever it is told."""
    found = (re.search(rb"using config file: (.+)", line) for line in process.lines_from(0))
    return tuple(dict.fromkeys(match[1].decode(errors="replace").strip() for match in found if match))
