"""Nothing that sayback starts or writes outlives it, even after SIGKILL.

A small child process is told of each process group and of the scratch folder. When its pipe closes, which it does
however sayback ends, it ends the groups and removes the folder. Only the groups need Unix.
"""

import atexit
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

GRACE = 3.0  # seconds between SIGTERM and SIGKILL


@cache
def _reaper() -> tuple["subprocess.Popen[bytes]", Path]:
    folder = tempfile.mkdtemp(prefix="sayback-")
    reaper = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    atexit.register(reaper.communicate)
    return reaper, Path(folder)


def scratch() -> Path:
    """A new folder, removed when this process ends."""
    return Path(tempfile.mkdtemp(dir=_reaper()[1]))


def watch(group: int) -> None:
    _tell(group)


def ask_to_end(group: int) -> None:
    _signal(group, signal.SIGTERM)


def kill(group: int) -> None:
    """End a watched process group now."""
    _signal(group, signal.SIGKILL)
    _tell(-group)


def _tell(number: int) -> None:
    pipe = _reaper()[0].stdin
    assert pipe
    with contextlib.suppress(OSError, ValueError):
        pipe.write(b"%d\n" % number)


def _signal(group: int, number: int) -> bool:
    """Whether the group was still there."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _reap(folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Windows it shares the console, and so gets each Ctrl-C
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        if number > 0:
            groups.add(number)
        else:
            groups.discard(-number)
    if groups:
        _end(groups)
    shutil.rmtree(folder, ignore_errors=True)


def _end(groups: set[int]) -> None:
    for ending, patience in ((signal.SIGTERM, GRACE), (signal.SIGKILL, 0.5)):
        groups, deadline = {group for group in groups if _signal(group, ending)}, time.monotonic() + patience
        while groups and time.monotonic() < deadline:  # one that still runs could write to the folder again
            time.sleep(0.01)
            groups = {group for group in groups if _signal(group, 0)}


if __name__ == "__main__":
    _reap(sys.argv[1])
