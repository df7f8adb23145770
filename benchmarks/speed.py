"""sayback's speed and memory, against its goals.

    python benchmarks/speed.py OLDER OLD NEW EARLIER_PYTHON TEMPLATES [--growth]

EARLIER_PYTHON has the release of sayback that the gate's time is held against. TEMPLATES is a folder of chat templates.
"""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import floor
from measure import Word, cpu_seconds, megabytes, seconds
from sayback import Settings, build, load_spec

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


def ratio(name: str, time: float, base: float, limit: float) -> None:
    row(name, f"{time:.3g} s, {time / base:.2f} times that", f"at most {limit} times", time <= limit * base)


def against_the_floor(new: str) -> None:
    starts = floor.record(Settings(target=new))
    least = statistics.median(floor.replay(starts) for _ in range(3))
    requests = sum(len(start.requests) for start in starts)
    row(f"Floor: {len(starts)} engine starts, {requests} requests", f"{least:.3g} s")
    limited("`run -n 0`, one engine at a time", seconds("run", new, "-n", "0"), "s", 1.5 * least + 1)
    limited("`run`", seconds("run", new), "s", 1.5 * least + 1)


def against_the_earlier_release(old: str, new: str, earlier: str) -> None:
    """The two take turns, so that a slow minute of the machine slows both."""
    gate = ("gate", old, new)
    turns = [(seconds(*gate, runs=1, python=earlier), seconds(*gate, "--fresh", runs=1)) for _ in range(3)]
    before, now = map(statistics.median, zip(*turns, strict=True))
    row("`gate` of the earlier release", f"{before:.3g} s")
    ratio("A cold `gate`", now, before, 0.85)


def from_day_to_day(old: str, new: str, red: str) -> None:
    """The suite `cache` finds regressions from `red` to NEW."""
    cold = cpu_seconds("gate", old, new, "--fresh")
    row("A cold `gate`, in CPU time", f"{cold:.3g} s")
    ratio("The next day's `gate`, in CPU time", cpu_seconds("gate", old, new), cold, 0.6)
    cache = ("--suite=cache", "--fresh")
    green = seconds("gate", new, new, *cache, runs=1)
    row("A green `gate --suite cache`", f"{green:.3g} s")
    ratio("A red one", seconds("gate", red, new, *cache, runs=1), green, 1.5)


def with_many_models(new: str, templates: str) -> None:
    models = [f"--for={file}" for file in sorted(Path(templates).glob("*.jinja"))[::6]]
    few, many = (cpu_seconds("run", new, "--suite=template", *own) for own in (models[:1], models))
    limited("Each further template, in CPU time a side", (many - few) / (len(models) - 1), "s", 5)


def with_large_inputs(new: str, folder: Path) -> None:
    report = folder / "run.json"
    seconds("run", new, "--json", report, runs=1)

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

    growth("results in `run`", 400, checks)
    growth("reports in `matrix`", 4, reports)
    growth("texts in `golden check`", 500, texts)


def main(red: str, old: str, new: str, earlier: str, templates: str, *options: str) -> None:
    print("| Measure | Figure | Goal |\n|---|---|---|")
    against_the_floor(new)
    against_the_earlier_release(old, new, earlier)
    from_day_to_day(old, new, red)
    with_many_models(new, templates)
    limited("`--help`", seconds("--help", runs=9), "s", 0.2)
    limited("Memory of `gate --all`", megabytes("gate", old, new, "--all", "--fresh"), "MB", 400)
    if "--growth" in options:
        with tempfile.TemporaryDirectory() as scratch:
            with_large_inputs(new, Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
