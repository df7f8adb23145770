"""Whether an engine may run on a GPU, where two copies would compete for its memory."""

import re
import sys
from pathlib import Path

_LAYERS = r"(?:-ngl|--(?:n[-_])?gpu[-_]layers|n_gpu_layers|NGPULayers)[ =]+"
_DEVICE = r"(?:-dev|--device)[ =]+"
_DEVICE_FILES = ("nvidia[0-9]*", "kfd", "dxg", "dri/renderD*")


def may_use_gpu(line: str) -> bool:
    """`line` is the target with its flags. Where they are silent, engines take whatever GPU the machine has."""
    if re.search(rf"(?:^|[\s:])(?:{_LAYERS}0|{_DEVICE}none)(?:\s|$)", line):
        return False
    if re.search(rf"(?:^|[\s:])(?:{_LAYERS}|{_DEVICE})", line):
        return True
    return machine_has_gpu()


def machine_has_gpu() -> bool:
    return sys.platform == "darwin" or any(any(Path("/dev").glob(pattern)) for pattern in _DEVICE_FILES)
