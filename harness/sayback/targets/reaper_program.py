"""Ends the process groups that it was told of, and removes a folder, once its input closes. It imports no sayback."""

import os
import shutil
import signal
import sys
import time


def _signal(group: int, number: int) -> bool:
    """Whether the group was still there."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _end(groups: set[int], grace: float) -> None:
    for ending, patience in ((signal.SIGTERM, grace), (signal.SIGKILL, 0.5)):
        groups, deadline = {group for group in groups if _signal(group, ending)}, time.monotonic() + patience
        while groups and time.monotonic() < deadline:  # one that still runs could write to the folder again
            time.sleep(0.01)
            groups = {group for group in groups if _signal(group, 0)}


def _reap(folder: str, grace: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Windows it shares the console, and so gets each Ctrl-C
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        if number > 0:
            groups.add(number)
        else:
            groups.discard(-number)
    if sys.platform != "win32":
        _end(groups, grace)
    elif groups:
        time.sleep(1)  # their files cannot be removed until they have gone
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _reap(sys.argv[1], float(sys.argv[2]))
