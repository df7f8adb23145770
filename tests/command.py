"""Running the `sayback` command as a user does."""

import os
import subprocess
import sys


def sayback(*arguments, env=None, cwd=None):
    """The finished process, with `output` holding both streams. No command may end in a traceback."""
    done = subprocess.run(
        [sys.executable, "-m", "sayback", *map(str, arguments)],
        env={**os.environ, **(env or {})},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    done.output = done.stdout + done.stderr
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return done
