"""The time and the memory of one `sayback` command."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

Word = str | Path


def seconds(*words: Word, runs: int = 3, python: str = sys.executable) -> float:
    """The median wall time."""
    times = []
    for _ in range(runs):
        begin = time.perf_counter()
        _finish(_start(words, python))
        times.append(time.perf_counter() - begin)
    return statistics.median(times)


def cpu_seconds(*words: Word) -> float:
    """Of sayback and its engines together."""
    before = os.times()
    _finish(_start(words))
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def megabytes(*words: Word) -> float:
    """The peak of sayback's own processes together, with shared pages counted once. Engines are left out."""
    command, peak = _start(words), 0
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [command, *command.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family if each.exe() == command.exe()))
        time.sleep(0.02)
    _finish(command)
    return peak / 1e6


def _start(words: tuple[Word, ...], python: str = sys.executable) -> psutil.Popen:
    argv = [python, "-m", "sayback", *map(str, words)]
    return psutil.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _finish(command: psutil.Popen) -> None:
    if command.wait() not in (0, 1):
        sys.exit(f"no verdict, so nothing to measure: {command.args}")
