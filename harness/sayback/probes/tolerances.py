"""How far what an engine computed may be from the reference. docs/miniatures.md has the figures.

Those for a CPU are measured. Those for a GPU are estimates, from simulating how its kernels round.
"""

import re
from dataclasses import dataclass

import numpy as np

from sayback.errors import Declined
from sayback.models.miniatures.design import F32, Array, Design
from sayback.results.divergence import Example
from sayback.results.setup import Device


@dataclass(frozen=True)
class Tolerance:
    cpu: float
    gpu: float  # whose kernels may multiply, and add up, in half precision

    def on(self, device: Device | None) -> float:
        """An engine that does not say where it runs is held to a CPU's."""
        return self.gpu if device and device.is_gpu else self.cpu

    def remark(self, error: float, device: Device | None) -> str:
        """For a failure that may only be the rounding of a GPU that sayback cannot see."""
        if device or not error <= self.gpu:
            return ""
        return f"The engine does not say where it runs. On a GPU, up to {self.gpu:g} may be rounding."


VECTOR = Tolerance(5e-4, 2e-3)  # for each element at unit length; engines on a CPU stay within 1e-4
SCORE = Tolerance(0.05, 0.1)  # those of the suite's documents are at least 0.2 apart
LOGPROB = Tolerance(0.02, 0.02)
RUNNER_UP = Tolerance(0.02, 0.2)  # its logprob is the difference of two large logits, of which one came by attention
LOGITS = Tolerance(0.02, 0.05)
QUANTIZED = 0.15  # for logits, with such matrices or such a cache
_F8_ON_GPU = 0.2
_FOUR_BIT_ACTIVATIONS = {"MXFP4": 0.35, "NVFP4": 0.5}  # on Blackwell, for batches of more than so many tokens:
_SMALL_BATCH = 8
ROUGH_TYPES = ("F8_E4M3", *_FOUR_BIT_ACTIVATIONS)
DEEPER = 3.0  # times any of those, for a derived miniature: its many layers add their rounding up
_BEFORE_BLACKWELL = re.compile(r"GTX|RTX (?:[234]0[5-9]0|A\d)|\b(?:Ada|T4|[VAH]100|[AH]800|G?H200|A[14]0G?|L40?S?)\b")
FARTHEST = 10.0  # for rows that hold something other than numbers, or have next to no token in common
_LEAST_IN_COMMON, _SURELY_LISTED = 5, 15
_CACHE_TYPE = re.compile(r"(?i)(?:-ct[kv]|cache[-_]type(?:[-_][kv])?|type_[kv])[ =]+(\w+)")
_EXACT_CACHES, _MILD_CACHES = ("f32", "f16", "0", "1"), ("q8_0", "bf16", "8", "30")  # by name, or ggml's number
_ANOTHER_MODEL = re.compile(
    r"(?i)(?:^|\s)(?:--|LLAMA_ARG_)?"
    r"(?:rope[-_]|yarn[-_]|lora|control[-_]vector|override[-_]kv|(?:spec[-_]draft[-_])?model[-_]draft"
    r"|spec[-_]draft[-_]model|mmproj(?![-_])|-mm\s|-md\s)[\w-]*"
)


def distances(rows: Array, expected: Array) -> list[float]:
    """For each row, the root mean square of the differences, less their mean. Logits have a spread of about 1."""
    found = []
    for row, wanted in zip(rows, expected, strict=True):
        listed = ~np.isnan(row) & ~np.isnan(wanted)
        comparable = listed.sum() >= _LEAST_IN_COMMON and not np.isinf([row, wanted]).any()
        found.append(min(float((row - wanted)[listed].std()), FARTHEST) if comparable else FARTHEST)
    return found


def example_of(rows: Array, expected: Array) -> Example | None:
    """The greatest error among the tokens that are likely on both sides, so that any build will list it."""
    rows, expected = as_logprobs(rows), as_logprobs(expected)
    ranks = np.maximum(*((-each).argsort(axis=1).argsort(axis=1) for each in (rows, expected)))
    errors = np.where(ranks < _SURELY_LISTED, np.nan_to_num(np.abs(rows - expected)), 0)
    if not errors.any():
        return None
    row, token = map(int, np.unravel_index(errors.argmax(), errors.shape))
    return Example(row, chr(token), round(float(rows[row, token]), 3), round(float(expected[row, token]), 3))


def as_logprobs(rows: Array) -> Array:
    """Rows that list only some tokens are logprobs already."""
    rows = np.where(np.isinf(rows), np.nan, rows)
    return rows if np.isnan(rows).any() else rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)


def tolerance_for(design: Design, flags: str, device: Device | None, batch: int) -> float:
    """For a miniature's logits. `flags` holds the engine's flags and variables, and `batch` is its longest prompt."""
    if design.type in _FOUR_BIT_ACTIVATIONS and batch > _SMALL_BATCH and _may_be_blackwell(device):
        return _FOUR_BIT_ACTIVATIONS[design.type]
    if design.type == "F8_E4M3" and device and device.is_gpu:
        return _F8_ON_GPU
    if design.type not in (F32, "F16") or _lossy_caches(flags):
        return QUANTIZED
    return LOGITS.on(device)


def _may_be_blackwell(device: Device | None) -> bool:
    """Or a later one. So it is the older cards that are known by name."""
    if not device or device.backend != "CUDA":
        return False
    return not all(map(_BEFORE_BLACKWELL.search, device.name.split(" and ")))


def check_comparable(flags: str) -> None:
    """Some flags make the model another one, or its cache too coarse."""
    if other := _ANOTHER_MODEL.search(flags):
        raise Declined(f"{other[0].strip()} belongs to your own model, so miniatures are not judged with it")
    if coarse := _lossy_caches(flags).difference(_MILD_CACHES):
        raise Declined(f"a cache of the type {min(coarse)} rounds too much to judge logits by: use f16 or q8_0")


def _lossy_caches(flags: str) -> set[str]:
    return {name.lower() for name in _CACHE_TYPE.findall(flags)}.difference(_EXACT_CACHES)
