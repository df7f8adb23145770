"""sayback's speed and memory, against its goals: python benchmarks/speed.py OLD_TARGET NEW_TARGET"""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import floor
from measure import Word, megabytes, seconds
from sayback import Settings, build, load_spec

FIRST_SUITES = [f"--suite={name}" for name in ("stop", "stream", "usage", "embeddings", "utf8")]
MANY_CHECKS = """
from sayback import cases, must, spell

@must()
@cases("number", {str(number): number for number in range(%d)})
def test_number(say, number):
    assert say(*spell(str(number))).text == str(number)
"""


def row(name: str, figure: str, goal: str = "", met: bool = True) -> None:
    print(f"| {name} | {figure} | {goal}{'' if met else ': missed'} |", flush=True)


def limited(name: str, value: float, unit: str, limit: float) -> None:
    row(name, f"{value:.3g} {unit}", f"under {limit:.3g} {unit}", value < limit)


def growth(name: str, size: int, command: Callable[[int], list[Word]]) -> None:
    (time, memory), (more_time, more_memory) = (
        (seconds(*words, runs=1), megabytes(*words)) for words in map(command, (size, size * 10))
    )
    figure = f"{time:.1f} to {more_time:.1f} s, {memory:.0f} to {more_memory:.0f} MB"
    row(f"{size} to {size * 10} {name}", figure, "at most tenfold", max(more_time / time, more_memory / memory) <= 10)


def main(old: str, new: str, folder: Path) -> None:
    report = folder / "run.json"

    def checks(count: int) -> list[Word]:
        (path := folder / "test_many.py").write_text(MANY_CHECKS % (count // 4))
        return ["run", new, "--checks", path, "--suite=many", "--json", folder / "many.json"]

    def reports(count: int) -> list[Word]:
        record, paths = json.loads(report.read_text()), [folder / f"{number}.json" for number in range(count)]
        for path in paths:
            path.write_text(json.dumps(record | {"target": {"name": path.stem, "label": path.stem}}))
        return ["matrix", *paths, "--html", folder / "matrix.html"]

    def texts(count: int) -> list[Word]:
        (path := folder / f"{count}.txt").write_text("".join(f"hello world {number}\n" for number in range(count)))
        model = build(load_spec("encoder"), folder / "encoder.gguf").path
        common: list[Word] = [new, "--model", model, "--texts", path, "--golden", path.with_suffix(".golden")]
        seconds("golden", "record", *common, runs=1)
        return ["golden", "check", *common]

    print("| Measure | Figure | Goal |\n|---|---|---|")
    starts = floor.record(Settings(target=new))
    least = statistics.median(floor.replay(starts) for _ in range(3))
    row(
        f"Floor: {len(starts)} engine starts, {sum(len(start.requests) for start in starts)} requests", f"{least:.3g} s"
    )
    limited("`run`", seconds("run", new, "--json", report), "s", 1.5 * least + 1)
    limited("`run -n 0`, one engine at a time", seconds("run", new, "-n", "0"), "s", 1.5 * least + 1)
    limited("`run`, the stop, stream, usage, embeddings and utf8 suites", seconds("run", new, *FIRST_SUITES), "s", 10)
    limited("`gate`", seconds("gate", old, new), "s", 20)
    limited("`gate`, those five suites", seconds("gate", old, new, *FIRST_SUITES), "s", 20)
    limited("`--help`", seconds("--help", runs=9), "s", 0.2)
    limited("Memory of `run`", megabytes("run", new), "MB", 200)
    limited("Memory of `gate`", megabytes("gate", old, new), "MB", 200)
    growth("results in `run`", 400, checks)
    growth("reports in `matrix`", 4, reports)
    growth("texts in `golden check`", 500, texts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2], Path(scratch))
