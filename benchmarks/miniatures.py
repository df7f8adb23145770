"""The noise of engines on miniatures, and the distances of planted errors: the tables of docs/miniatures.md.

    python benchmarks/miniatures.py [--seeds N] [--only TEXT] TARGET...

With no target it prints the planted errors, which the NumPy pass computes by itself.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sayback import Failure, Logits, Route, SaybackError, Settings
from sayback.engine.session import session_with
from sayback.models.miniatures import quants, reference, table
from sayback.models.miniatures.design import BOS, Array, Design, letters
from sayback.models.miniatures.weights import tensors_of
from sayback.models.ref import ModelRef
from sayback.probes import tolerances
from sayback.targets.resolve import resolve

TURNING = "llama qwen3 gemma2 gemma3 gemma4 phi3 gpt-oss deepseek2 glm4moe lfm2 qwen3next qwen35"
PLANTED: dict[str, tuple[str, str, Any]] = {
    "A window of 17 for 16": ("gemma2 gemma3 gemma4 gpt-oss", "attention.sliding_window", 17),
    "RoPE's base doubled": (TURNING, "rope.freq_base", 2.0),
    "RoPE's base raised by 1%": (TURNING, "rope.freq_base", 1.01),
    "The softcap of attention ignored": ("gemma2", "attn_logit_softcapping", 0.0),
    "The final softcap ignored": ("gemma2 gemma4", "final_logit_softcapping", 0.0),
    "3 experts for 2": ("mixtral qwen3moe gpt-oss deepseek2 glm4moe qwen3next", "expert_used_count", 3),
    "An epsilon of 1e-5 for 1e-3": ("llama qwen2 mamba lfm2", "attention.layer_norm_rms_epsilon", 1e-5),
}


def noise(target: str, seeds: int, only: Sequence[str]) -> Iterator[tuple[str, float, float]]:
    """For each miniature and seed: its name, its tolerance, and the greatest distance of a row."""
    resolved = resolve(Settings(target=target, timeout=300))
    specs = [spec for spec in table.shipped().values() if spec.suite != "cache"]
    for seed in range(seeds):
        with session_with(resolved) as session:
            for spec in (each for each in specs if not only or any(text in each.name for text in only)):
                session.store.fixtures[spec.name] = replace(spec, design=replace(spec.design, seed=seed))
                logits = Logits(session, ModelRef(spec.name), Route.LOGITS)
                try:
                    readings = [logits("", logits.text(24))]
                    readings += [logits(logits.text(length), logits.text(2, length)) for length in (6, 37, 135)]
                except (Failure, SaybackError):
                    continue
                parting = logits.parting(readings, [*map(logits.golden, readings)])
                yield spec.name, parting.tolerance, parting.greatest


def print_noise(target: str, seeds: int, only: Sequence[str]) -> None:
    measured = list(noise(target, seeds, only))
    for tolerance in sorted({each for _, each, _ in measured}):
        rows = [(distance, name) for name, each, distance in measured if each == tolerance]
        right, wrong = [row for row in rows if row[0] <= tolerance], {row[1] for row in rows if row[0] > tolerance}
        greatest, name = max(right, default=(0.0, "none"))
        print(f"| {target} | {tolerance:g} | {len(right)} | {greatest:.4f} ({name}) | {', '.join(sorted(wrong))} |")


def rows_of(design: Design, length: int) -> Array:
    return reference.logits(design, [BOS, *letters(str(design.seed), length - 1).encode()])


def planted(design: Design, key: str, value: Any) -> float:
    """At the positions that the suite reads. For RoPE's base the value is a factor."""
    wrong = replace(design, keys={**design.keys, key: design.keys[key] * value if key == "rope.freq_base" else value})
    read = [*range(24), 37, 38, 135, 136]
    return max(tolerances.distances(rows_of(wrong, 137)[read], rows_of(design, 137)[read]))


def scrambled(design: Design, name: str) -> float:
    """In each row of one tensor, the first 32 weights are in reverse order."""
    values = tensors_of(design)[name].values
    change = np.zeros_like(values)
    change[..., :32] = values[..., 31::-1] - values[..., :32]
    ids = [BOS, *letters(str(design.seed), 5).encode()]
    return max(tolerances.distances(reference.logits(design, ids, {name: change}), reference.logits(design, ids)))


def print_planted(seeds: int) -> None:
    def designs(names: Sequence[str]) -> Iterator[Design]:
        return (replace(table.shipped()[f"mini-{name}"].design, seed=seed) for name in names for seed in range(seeds))

    for title, (names, key, value) in PLANTED.items():
        found = [planted(design, key, value) for design in designs(names.split())]
        print(f"| {title} | {min(found):.2g} to {max(found):.2g} |")
    for tensor in ("blk.0.attn_v.weight", "blk.0.ffn_down_exps.weight"):
        found = [scrambled(design, tensor) for design in designs([f"type-{name.lower()}" for name in quants.TYPES])]
        print(f"| 32 weights scrambled in each row of {tensor} | {min(found):.2g} to {max(found):.2g} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", action="append", default=[])
    given = parser.parse_args()
    for target in given.targets:
        print_noise(target, given.seeds, given.only)
    if not given.targets:
        print_planted(given.seeds)


if __name__ == "__main__":
    main()
