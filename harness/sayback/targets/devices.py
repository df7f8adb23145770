"""Where a model runs: what a target asks for, what the machine has, and what llama.cpp says in its log."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from sayback.results.setup import CPU, Device
from sayback.targets.process import Process

_LAYERS = r"-ngl|--(?:n[-_])?gpu[-_]layers|n_gpu_layers|NGPULayers|num_gpu|LLAMA_ARG_N_GPU_LAYERS"
_DEVICE = r"-dev|--device|LLAMA_ARG_DEVICE"
_VULKAN = r"GGML_VK_VISIBLE_DEVICES"
_SPLIT = r"-sm|--split[-_]mode|LLAMA_ARG_SPLIT_MODE"
NO_DEVICE = ("--device", "none")
ANY_SPLIT = ("-sm", "layer")  # the other modes want a main GPU, and load nothing without one
ROOT = Path(os.environ.get("SYSTEMDRIVE", "") + "/")
_DEVICE_FILES = ("dev/nvidia[0-9]*", "dev/kfd", "dev/dxg", "dev/dri/renderD*", "Windows/System32/vulkan-1.dll")
_NVIDIA_FILES = (
    "dev/nvidia[0-9]*",
    "proc/driver/nvidia/gpus/*",
    "usr/lib/wsl/lib/libcuda.so*",
    "Windows/System32/nvcuda.dll",
)

_TELLING = re.compile(r"model buffer size|\"model weights\"|layers to GPU|using device|\"inference compute\"")
# A trial run, which finds out what fits, lists buffers of size 0.00.
_WEIGHTS = re.compile(r"(\S+) model buffer size = +(?!0\.00 )\d|\"model weights\" (?:device|buffer)=(\S+)")
_OFFLOADED = re.compile(r"offloaded (\d+)/(\d+) layers to GPU")
_DESCRIPTIONS = (
    re.compile(r"using device (\S+) \((.*?)\)(?: \([^()]*\))? - \d+ MiB"),
    re.compile(r'"inference compute".* name=(\S+) description="([^"]*)"'),
)
_BUFFER = re.compile(r"(\S+) +(model|KV|RS|compute) buffer size = +(\d+\.\d+) MiB")
_IN_MAIN_MEMORY = re.compile(r"CPU|AMX|BLAS|.*_Host")


def asks_for_gpu(line: str) -> bool:
    """`line` is the target with its variables and flags."""
    return bool(_last(_LAYERS, line) or _last(_DEVICE, line)) and not _declines_gpu(line)


def may_use_gpu(line: str) -> bool:
    """Where the flags are silent, engines take whatever GPU the machine has."""
    return asks_for_gpu(line) or (not _declines_gpu(line) and machine_has_gpu())


def names_vulkan(line: str) -> bool:
    return _last(_DEVICE, line).startswith("Vulkan") or bool(_last(_VULKAN, line) and not _last(_DEVICE, line))


def names_no_device(line: str) -> bool:
    return _last(_DEVICE, line) == "none"


def cpu_flags(line: str) -> list[str]:
    """What keeps llama-server on the CPU unless the line asks for a GPU. With `-ngl 0` it still computes on one."""
    if asks_for_gpu(line) or _last(_DEVICE, line):
        return []
    return [*ANY_SPLIT, *NO_DEVICE] if _last(_SPLIT, line) else [*NO_DEVICE]


def _declines_gpu(line: str) -> bool:
    return _last(_LAYERS, line) == "0" or names_no_device(line)


def _last(names: str, line: str) -> str:
    """The value of a setting. Where it is given twice, engines take the later."""
    values = re.findall(rf"(?:^|[\s:])(?:{names})[ =]+(\S+)", line)
    return values[-1] if values else ""


def machine_has_gpu() -> bool:
    return sys.platform == "darwin" or _has_any(_DEVICE_FILES)


def machine_has_nvidia() -> bool:
    return _has_any(_NVIDIA_FILES)


def _has_any(patterns: Sequence[str]) -> bool:
    return any(any(ROOT.glob(pattern)) for pattern in patterns)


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
                text = line.decode(errors="replace")
                # Ollama names its devices once, before any model.
                if _TELLING.search(text) and (self._read >= self._start or "inference compute" in text):
                    self._lines.append(text)
                self._read += len(line)
            self._device = device_in("".join(self._lines))
        return self._device or self._silent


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


def gpu_memory(log: Iterable[bytes]) -> float:
    """The bytes of weights, caches and compute buffers on all GPUs. A trial run lists them first, so the last count."""
    sizes = {}
    for line in log:
        if (buffer := _BUFFER.search(line.decode(errors="replace"))) and not _IN_MAIN_MEMORY.match(buffer[1]):
            sizes[buffer[1], buffer[2]] = float(buffer[3])
    return sum(sizes.values()) * 2**20


def config_files(process: Process) -> tuple[str, ...]:
    """llama.cpp reads /etc/llama.cpp/config.ini whatever it is told."""
    found = (re.search(rb"using config file: (.+)", line) for line in process.lines_from(0))
    return tuple(dict.fromkeys(match[1].decode(errors="replace").strip() for match in found if match))
