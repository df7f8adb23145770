"""How a command ends when it has no verdict. Exit 0 and 1 are verdicts, so nothing unexpected may end in either."""

import contextlib
import errno
import os
import sys
import traceback
from collections.abc import Iterator

import click

from sayback.errors import SaybackError
from sayback.redaction import redact, redact_own
from sayback.text import visible

CLICKS_OWN = (click.ClickException, click.exceptions.Exit)


def explained(error: BaseException) -> SaybackError:
    """Any exception as an error with a cause, and with an exit status that is no verdict."""
    if isinstance(error, SaybackError):
        return error
    if isinstance(error, KeyboardInterrupt | click.Abort):
        return SaybackError("interrupted")
    if isinstance(error, OSError) and error.errno in (errno.EPIPE, errno.ENOSPC):
        return SaybackError(f"cannot write: {error.strerror}")
    details = redact("".join(traceback.format_exception(error)))
    return SaybackError(f"an unexpected error, which is a bug in sayback: {type(error).__name__}", details)


@contextlib.contextmanager
def exiting_on_errors() -> Iterator[None]:
    try:
        yield
    except CLICKS_OWN:
        raise
    except (Exception, KeyboardInterrupt) as caught:
        error = explained(caught)
        with contextlib.suppress(OSError):
            click.echo(visible(redact_own(f"sayback: {error}"), keep="\n"), err=True)
        drop_unwritable_output()
        sys.exit(error.exit_code)


def drop_unwritable_output() -> None:
    """Python flushes both streams as it ends, and exits 120 if that fails."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
