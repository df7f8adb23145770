"""Running the `sayback` command as a user does."""

import os
import subprocess
import sys

from click.testing import CliRunner

from sayback.cli import main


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


def invoked(*arguments):
    """The same in this process, which saves a second."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
