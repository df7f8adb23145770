"""Nothing that sayback starts or writes outlives it, even after SIGKILL.

A small child process is told of each process group and of the scratch folder. When its pipe closes, which it does
however sayback ends, it ends the groups and removes the folder. Windows ends the groups by itself.
"""

import atexit
import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from sayback import system

GRACE = 3.0  # seconds between SIGTERM and SIGKILL


@cache
def _reaper() -> tuple["subprocess.Popen[bytes]", Path]:
    folder = tempfile.mkdtemp(prefix="sayback-")
    reaper = subprocess.Popen(
        [sys.executable, "-I", "-S", Path(__file__).with_name("reaper_program.py"), folder, str(GRACE)],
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


def start(argv: Sequence[str | Path], **options: Any) -> "subprocess.Popen[Any]":
    """A process in a group of its own. The options are Popen's."""
    process = system.start_group(argv, **options)
    _tell(process.pid)
    return process


def kill(group: int) -> None:
    """End such a process now, with all that it started."""
    system.kill_group(group)
    _tell(-group)


def _tell(number: int) -> None:
    pipe = _reaper()[0].stdin
    assert pipe
    with contextlib.suppress(OSError, ValueError):
        pipe.write(b"%d\n" % number)
