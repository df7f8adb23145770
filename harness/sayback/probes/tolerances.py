"""How far two rows of logits are apart, and how far they may be. docs/miniatures.md has the measurements."""

import re

import numpy as np

from sayback.errors import Declined
from sayback.models.miniatures.design import F32, Array, Design
from sayback.results.divergence import Example

PLAIN = 0.02
ON_GPU = 0.05  # whose kernels may multiply, and add up, in half precision
QUANTIZED = 0.15  # matrices, or a cache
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
    rows, expected = _as_logprobs(rows), _as_logprobs(expected)
    ranks = np.maximum(*((-each).argsort(axis=1).argsort(axis=1) for each in (rows, expected)))
    errors = np.where(ranks < _SURELY_LISTED, np.nan_to_num(np.abs(rows - expected)), 0)
    if not errors.any():
        return None
    row, token = map(int, np.unravel_index(errors.argmax(), errors.shape))
    return Example(row, chr(token), round(float(rows[row, token]), 3), round(float(expected[row, token]), 3))


def _as_logprobs(rows: Array) -> Array:
    """Rows that list only some tokens are logprobs already."""
    rows = np.where(np.isinf(rows), np.nan, rows)
    return rows if np.isnan(rows).any() else rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)


def tolerance_for(design: Design, flags: str, *, on_gpu: bool) -> float:
    """`flags` holds the engine's flags and variables."""
    if design.type not in (F32, "F16") or _lossy_caches(flags):
        return QUANTIZED
    return ON_GPU if on_gpu else PLAIN


def check_comparable(flags: str) -> None:
    """Some flags make the model another one, or its cache too coarse."""
    if other := _ANOTHER_MODEL.search(flags):
        raise Declined(f"{other[0].strip()} belongs to your own model, so miniatures are not judged with it")
    if coarse := _lossy_caches(flags).difference(_MILD_CACHES):
        raise Declined(f"a cache of the type {min(coarse)} rounds too much to judge logits by: use f16 or q8_0")


def _lossy_caches(flags: str) -> set[str]:
    return {name.lower() for name in _CACHE_TYPE.findall(flags)}.difference(_EXACT_CACHES)
