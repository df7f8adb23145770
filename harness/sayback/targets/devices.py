"""Whether a target asks for a GPU, and whether it may get one, whose memory two copies would compete for."""

import re
import sys
from pathlib import Path

_LAYERS = r"(?:-ngl|--(?:n[-_])?gpu[-_]layers|n_gpu_layers|NGPULayers|num_gpu|LLAMA_ARG_N_GPU_LAYERS)[ =]+"
_DEVICE = r"(?:-dev|--device|LLAMA_ARG_DEVICE)[ =]+"
_DEVICE_FILES = ("nvidia[0-9]*", "kfd", "dxg", "dri/renderD*")


def asks_for_gpu(line: str) -> bool:
    """`line` is the target with its flags."""
    return not _declines_gpu(line) and bool(re.search(rf"(?:^|[\s:])(?:{_LAYERS}|{_DEVICE})", line))


def may_use_gpu(line: str) -> bool:
    """Where the flags are silent, engines take whatever GPU the machine has."""
    return asks_for_gpu(line) or (not _declines_gpu(line) and machine_has_gpu())


def names_no_device(line: str) -> bool:
    return bool(re.search(rf"(?:^|\s){_DEVICE}none(?:\s|$)", line))


def cpu_flags(line: str) -> list[str]:
    """What keeps llama-server on the CPU unless the line asks for a GPU. With `-ngl 0` it still computes on one."""
    if asks_for_gpu(line) or re.search(rf"(?:^|\s){_DEVICE}", line):
        return []
    return ["--device", "none"]


def _declines_gpu(line: str) -> bool:
    return bool(re.search(rf"(?:^|[\s:])(?:{_LAYERS}0|{_DEVICE}none)(?:\s|$)", line))


def machine_has_gpu() -> bool:
    return sys.platform == "darwin" or any(any(Path("/dev").glob(pattern)) for pattern in _DEVICE_FILES)
