"""What differs between Windows, macOS and Linux: processes, crashes, paths and the shell."""

import _thread
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

WINDOWS = sys.platform == "win32"
START_METHOD = "fork" if sys.platform == "linux" else "spawn"  # macOS's own libraries do not survive a fork
EXE = ".exe" if WINDOWS else ""
PROGRAM_FOLDERS = ("", "bin", "build/bin", "Library/bin", "Scripts", "bin/Release", "build/bin/Release")
_FATAL_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE")
_NT_CRASHES = {
    0x80000003: "breakpoint",
    0xC0000005: "access violation",
    0xC0000006: "in-page error",
    0xC0000094: "integer division by zero",
    0xC00000FD: "stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "abort",
    0xE06D7363: "uncaught C++ exception",
}
_NT_OTHERS = {
    0xC000001D: "illegal instruction",
    0xC000007B: "a library is for another machine",
    0xC0000135: "a library is missing",
    0xC0000139: "a library lacks a function",
}
_ABORTED = 3  # the status with which Windows' C runtime ends abort(), where it does not fail fast

if sys.platform == "win32":
    import win32job

    _CREATE_SUSPENDED = 4
    _jobs: dict[int, Any] = {}

    def start_group(argv: Sequence[str | Path], *, memory: int = 0, **options: Any) -> "subprocess.Popen[Any]":
        """In a job object, which Windows ends when this process does. It starts suspended, so no child escapes."""
        job, kind = win32job.CreateJobObject(None, ""), win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(job, kind) | {"ProcessMemoryLimit": memory}
        flags = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | win32job.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
        flags |= win32job.JOB_OBJECT_LIMIT_PROCESS_MEMORY if memory else 0
        limits["BasicLimitInformation"]["LimitFlags"] = flags
        win32job.SetInformationJobObject(job, kind, limits)
        process = subprocess.Popen(
            argv, creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP, **options
        )
        try:
            win32job.AssignProcessToJobObject(job, int(process._handle))
            psutil.Process(process.pid).resume()
        except BaseException:
            process.kill()
            raise
        _jobs[process.pid] = job
        return process

    def ask_group_to_end(pid: int) -> None:
        with contextlib.suppress(OSError):  # there may be no console
            os.kill(pid, signal.CTRL_BREAK_EVENT)

    def kill_group(pid: int) -> None:
        if job := _jobs.pop(pid, None):
            win32job.TerminateJobObject(job, 1)

    def interrupt_main() -> None:
        """A request that is under way is finished first."""
        _thread.interrupt_main(signal.SIGTERM)

else:

    def start_group(argv: Sequence[str | Path], *, memory: int = 0, **options: Any) -> "subprocess.Popen[Any]":
        """In a process group of its own. Here a program keeps itself within its `memory`."""
        return subprocess.Popen(argv, start_new_session=True, **options)

    def ask_group_to_end(pid: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGTERM)

    def kill_group(pid: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)

    def interrupt_main() -> None:
        os.kill(os.getpid(), signal.SIGTERM)


def watch_memory(process: "subprocess.Popen[Any]", most: int) -> None:
    """End it when it holds more. macOS and Wine take a limit on memory, and do not enforce it."""

    def watch() -> None:
        with contextlib.suppress(psutil.Error):
            watched = psutil.Process(process.pid)
            while process.poll() is None and watched.memory_info().rss <= most:
                time.sleep(0.02)
            process.kill()

    if sys.platform != "linux":
        threading.Thread(target=watch, daemon=True).start()


def ending_of(status: int) -> str:
    if status < 0:
        return f"ended by signal {-status} ({signal.strsignal(-status)})"
    if status >= 2**31:
        return f"ended by exception 0x{status:08X} ({(_NT_CRASHES | _NT_OTHERS).get(status, 'unknown')})"
    return f"exited with status {status}"


def is_crash(status: int, log: str) -> bool:
    """An illegal instruction or a missing library says that the program is for another machine, and is none."""
    if WINDOWS:
        return status in _NT_CRASHES or (status == _ABORTED and "GGML_ASSERT" in log)
    return -status in [getattr(signal, name) for name in _FATAL_SIGNALS]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def split(line: str) -> list[str]:
    """As a POSIX shell does, but that on Windows a backslash is only itself."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", "" if WINDOWS else "\\"
    return list(lexer)


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if WINDOWS else "bin/python")


def posix_shell() -> Path:
    """On Windows it is the one that comes with git."""
    git = Path(shutil.which("git") or "")
    return next((path for each in git.parents if WINDOWS and (path := each / "bin/sh.exe").exists()), Path("/bin/sh"))


def link(path: Path, target: Path) -> None:
    """Windows keeps symbolic links for developers and administrators."""
    try:
        path.symlink_to(target)
    except OSError:
        path.hardlink_to(target)


def library_path(folder: Path) -> dict[str, str]:
    """The variable with which a program finds the libraries beside it. Windows looks there by itself."""
    name = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
    return {} if WINDOWS else {name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))}
