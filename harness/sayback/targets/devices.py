"""Whether a target asks for a GPU, and whether it may get one, whose memory two copies would compete for."""

import re
import sys
from pathlib import Path

_LAYERS = r"-ngl|--(?:n[-_])?gpu[-_]layers|n_gpu_layers|NGPULayers|num_gpu|LLAMA_ARG_N_GPU_LAYERS"
_DEVICE = r"-dev|--device|LLAMA_ARG_DEVICE"
_DEVICE_FILES = ("nvidia[0-9]*", "kfd", "dxg", "dri/renderD*")


def asks_for_gpu(line: str) -> bool:
    """`line` is the target with its variables and flags."""
    return bool(_last(_LAYERS, line) or _last(_DEVICE, line)) and not _declines_gpu(line)


def may_use_gpu(line: str) -> bool:
    """Where the flags are silent, engines take whatever GPU the machine has."""
    return asks_for_gpu(line) or (not _declines_gpu(line) and machine_has_gpu())


def names_no_device(line: str) -> bool:
    return _last(_DEVICE, line) == "none"


def cpu_flags(line: str) -> list[str]:
    """What keeps llama-server on the CPU unless the line asks for a GPU. With `-ngl 0` it still computes on one."""
    if asks_for_gpu(line) or _last(_DEVICE, line):
        return []
    return ["--device", "none"]


def _declines_gpu(line: str) -> bool:
    return _last(_LAYERS, line) == "0" or names_no_device(line)


def _last(names: str, line: str) -> str:
    """The value of a setting. Where it is given twice, engines take the later."""
    values = re.findall(rf"(?:^|[\s:])(?:{names})[ =]+(\S+)", line)
    return values[-1] if values else ""


def machine_has_gpu() -> bool:
    return sys.platform == "darwin" or any(any(Path("/dev").glob(pattern)) for pattern in _DEVICE_FILES)
