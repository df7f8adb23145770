"""Running the `sayback` command as a user does."""

import atexit
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from click.testing import CliRunner

from sayback.cli import main
from sayback.targets.process import ONE_THREAD

_TIMEOUT = 600
_FIRST_ENV = dict(os.environ)
_forking = threading.Lock()


def sayback(*arguments, env=None, cwd=None):
    """The finished process, with `output` holding both streams. No command may end in a traceback."""
    arguments, env = list(map(str, arguments)), {**os.environ, **(env or {})}
    if sys.platform == "linux" and _read_at_start(env) == _read_at_start(_FIRST_ENV) and not _forking.locked():
        with _forking:
            done = _forked(arguments, env, Path(cwd or "").resolve())
    else:
        argv = [sys.executable, "-m", "sayback", *arguments]
        done = subprocess.run(argv, env=env, cwd=cwd, capture_output=True, text=True, timeout=_TIMEOUT)
    done.output = done.stdout + done.stderr
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return done


def invoked(*arguments):
    """The same in this process."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def _read_at_start(env):
    """The variables that only a new interpreter heeds."""
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LANG", "LC_", "LD_", "TMP"))}


@cache
def _forker():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        argv = [sys.executable, Path(__file__).parent / "programs/forker.py"]
        forker = subprocess.Popen(argv, env=_FIRST_ENV | ONE_THREAD, stdin=theirs, stdout=subprocess.PIPE)
    atexit.register(forker.communicate)
    atexit.register(ours.close)
    return ours


def _forked(arguments, env, cwd):
    reading, writing = zip(os.pipe(), os.pipe(), strict=True)
    command = {"arguments": arguments, "env": env, "cwd": str(cwd), "timeout": _TIMEOUT}
    socket.send_fds(_forker(), [json.dumps(command).encode()], writing)
    for pipe in writing:
        os.close(pipe)
    with ThreadPoolExecutor() as pool:
        stdout, stderr = pool.map(_text_of, reading)
    return subprocess.CompletedProcess(arguments, int(_forker().recv(16)), stdout, stderr)


def _text_of(pipe):
    with os.fdopen(pipe) as file:
        return file.read()
