"""The folder that engines are kept in, and the installers that fill it."""

import hashlib
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from sayback.errors import NotInstalled
from sayback.redaction import public_name
from sayback.targets import reaper
from sayback.text import visible


def digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def tell(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)


def ensure(prefix: Path, what: str, is_whole: Callable[[], bool], install: Callable[[], None]) -> None:
    """Have `install` fill the folder unless it is whole. Of several runs one installs, and the others wait for it.

    `install` has to cope with what an interrupted run left, and make `is_whole` true only by its last step.
    """
    if is_whole():  # before the lock, so that a cache which cannot be written still serves
        return
    try:
        with locked(prefix, what):
            if not is_whole():
                started = time.monotonic()
                tell(f"Installing {what} into {prefix}")
                install()
                tell(f"Installed {what} in {time.monotonic() - started:.0f} s")
    except OSError as error:
        raise NotInstalled(f"cannot install {what}: {error}", "SAYBACK_CACHE names the folder for engines.") from None


def locked(folder: Path, what: str) -> AbstractContextManager[object]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{folder}.lock")
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        tell(f"Waiting for another run, which is installing {what}")
        return lock.acquire()


def call(
    argv: Sequence[str | Path],
    *,
    given: str = "",
    stdout: int = subprocess.PIPE,
    stderr: int | None = subprocess.PIPE,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> "subprocess.CompletedProcess[str]":
    """Run an installer to its end. However sayback ends, nothing that the installer started goes on writing."""
    with reaper.start(
        argv,
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        cwd=cwd,
        env=env,
        text=True,
        errors="replace",
    ) as process:
        try:
            output, errors = process.communicate(given)
        finally:
            reaper.kill(process.pid)
    return subprocess.CompletedProcess(argv, process.returncode, output or "", errors or "")


def output_of(argv: Sequence[str | Path], failure: str) -> str:
    """What a quiet step prints. If it fails, the error is `failure`, with the end of its own complaint."""
    done = call(argv)
    if done.returncode:
        lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
        raise NotInstalled(failure, public_name("\n".join(lines[-12:])))
    return done.stdout
