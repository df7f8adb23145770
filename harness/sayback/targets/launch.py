"""Starting a server on a free loopback port, and waiting until it is ready."""

import contextlib
import errno
import os
import re
import shlex
import shutil
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sayback import system
from sayback.errors import NoVerdict, Unreachable, UsageError, WouldNotStart
from sayback.protocols.address import Address, address_of
from sayback.protocols.http import exchange
from sayback.redaction import public_name
from sayback.settings import Settings
from sayback.targets.process import Process

HOST = "127.0.0.1"
SHOWN_PORT = 8080  # the port in launch lines and `repro` commands
_PORT_TAKEN = re.compile(r"(?i)address already in use|couldn't bind|failed to bind|only one usage of each socket")


def words(line: str) -> list[str]:
    try:
        return system.split(line)
    except ValueError as error:
        raise UsageError(f"cannot split {public_name(line)!r} into words: {error}") from None


def path_and_words(line: str) -> list[str]:
    """A path that exists needs no quotes if nothing follows it."""
    return [line] if line and os.access(Path(line).expanduser(), os.F_OK) else words(line)


def command(line: str, settings: Settings, program: str = "") -> tuple[str, list[str]]:
    """A program's absolute path, and the user's flags for it. A folder is searched for `program`."""
    path, *flags = path_and_words(line) or [program]
    if program and re.match(r"-|[A-Za-z_]\w*=", path) and not Path(path).exists():  # flags with no path before them
        path, flags = program, [path, *flags]
    place = Path(path).expanduser()
    names = [path if place.name == str(place) else str(place)]
    if place.is_dir():
        names = [str(place.absolute() / folder / program) for folder in system.PROGRAM_FOLDERS]
    found = next(filter(None, (shutil.which(name + system.EXE) or shutil.which(name) for name in names)), None)
    if not found:
        cause = f"holds no {program or 'program'}" if place.is_dir() else "is not executable"
        raise WouldNotStart(f"{path} {cause if place.exists() else 'does not exist'}", "Give the program's path.")
    return str(Path(found).absolute()), [*flags, *words(settings.engine_args)]


def printed(process: Process) -> str:
    """What a short command prints."""
    process.ending(wait=5)
    process.stop()
    return process.log()


def printed_version(process: Process) -> str:
    """What a command prints after `version:` or `version is`."""
    match = re.search(r"(?m)^(?:\w+ )?version(?::| is) (.{1,60})$", printed(process))
    return match[1] if match else ""


def shown(argv: Sequence[str]) -> str:
    return public_name(shlex.join(argv))


def local_address(port: int, settings: Settings, *, key: str = "", path: str = "/v1") -> Address:
    address = address_of(f"http://{HOST}:{port}", settings, key=key)
    return replace(address, base=f"http://{HOST}:{port}{path}", shown_base=f"http://{HOST}:{SHOWN_PORT}{path}")


def answers(port: int, path: str, settings: Settings | None = None) -> bool:
    """Whether a GET of this path, with the settings' key and headers, succeeds or at least asks for a key."""
    address = local_address(port, settings, path="") if settings else Address(f"http://{HOST}:{port}")
    try:
        socket.create_connection((HOST, port), timeout=1).close()
        return exchange(address, path, None, 2).status == 200
    except OSError:
        return False
    except NoVerdict as error:
        return not isinstance(error, Unreachable)


def launch(start: Callable[[int], Process], ready: Callable[[int], bool], timeout: float) -> tuple[Process, int]:
    """Start a server on a fresh port, and again if something took that port first."""
    attempts = 3
    while True:
        with claimed_port() as port:
            process, deadline = start(port), time.monotonic() + timeout
            try:
                while not process.ending() and time.monotonic() < deadline:
                    if ready(port):
                        return process, port
                    time.sleep(0.005)
            except BaseException:
                process.stop()
                raise
        failure, attempts = process.start_failure(timeout), attempts - 1
        if not attempts or not _PORT_TAKEN.search(process.log()):
            raise failure


@contextlib.contextmanager
def claimed_port() -> Iterator[int]:
    """A free TCP port. Holding its UDP twin keeps other runs off it until the server listens.

    Without that, one run could take the other's server for its own, and some servers share a port without complaint.
    """
    while True:
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            with socket.socket() as probe:
                probe.bind((HOST, 0))
                port = probe.getsockname()[1]
                try:
                    claim.bind((HOST, port))
                except OSError as error:
                    if error.errno == errno.EADDRINUSE:
                        continue
            yield port
            return
