"""An engine's process: started in a group of its own, logged, and tied to sayback's life."""

import contextlib
import os
import re
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from sayback import system
from sayback.errors import CrashedAtStart, RefusedFlag, WouldNotStart
from sayback.redaction import redact
from sayback.targets import reaper

_LOG_BYTES = 16_000
# Maths libraries keep idle threads spinning, which doubles the cost of a tiny model.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_DEFAULTS = {"GGML_NO_BACKTRACE": "1"}  # or an abort starts a debugger, and looks like a hang
UNKNOWN_ARCHITECTURE = re.compile(r"unknown model architecture|unsupported (?:model )?architecture")
_REFUSED_FLAG = re.compile(r'(?:error: invalid argument: |error while handling argument ")([\w.-]+)')
UNKNOWN_TYPE = re.compile(r"invalid ggml type")
REFUSAL = re.compile(
    r"(?:error loading model: |mismatch between text model|unknown projector type|[KV] cache type \w+ with block).*"
)


class Process:
    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        without: Collection[str] = (),
        pipes: bool = False,
        gently: bool = False,
        threads: bool = False,
    ) -> None:
        """It inherits this process's variables but those that `without` names, and gets `env` too.

        With `pipes`, standard input and output are the protocol, and only standard error is logged.

        With `gently`, SIGTERM comes before SIGKILL, so that a wrapper such as `docker run` can end what it started.

        With `threads`, maths libraries use as many as they like.
        """
        self.name, self._gently = argv[0], gently
        folder = reaper.scratch()
        self._log = folder / "log"
        inherited = {name: value for name, value in os.environ.items() if name not in without}
        with self._log.open("ab") as log:
            try:
                self.popen = reaper.start(
                    argv,
                    env={
                        **({} if threads else ONE_THREAD),
                        **_DEFAULTS,
                        **inherited,
                        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder)),
                        **(env or {}),
                    },
                    stdin=subprocess.PIPE if pipes else subprocess.DEVNULL,
                    stdout=subprocess.PIPE if pipes else log,
                    stderr=log,
                    bufsize=0,
                )
            except OSError as error:
                hint = "Check the path, and that it is a program for this machine."
                raise WouldNotStart(f"{self.name} cannot be executed: {error.strerror}", hint) from None
        self._stopped = False

    def ending(self, wait: float = 0.0) -> str:
        """How the process ended, or nothing if it still runs after `wait` seconds."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(wait)
        return "" if self.popen.returncode is None else system.ending_of(self.popen.returncode)

    def log(self, lines: int = 30) -> str:
        """The end of what it has written."""
        with self._log.open("rb") as log:
            log.seek(max(0, self.log_size() - _LOG_BYTES))
            return "\n".join(redact(log.read(_LOG_BYTES).decode(errors="replace")).splitlines()[-lines:])

    def log_size(self) -> int:
        return self._log.stat().st_size

    def lines_from(self, place: int) -> Iterator[bytes]:
        """What it has written from this byte on, unmasked. A line that is still being written is left for later."""
        with self._log.open("rb") as log:
            log.seek(place)
            while (line := log.readline(_LOG_BYTES)).endswith(b"\n") or len(line) == _LOG_BYTES:
                yield line

    def unknowns(self, place: int) -> str:
        """Where it first says, from this byte on, what it does not know or take of a model."""
        for line in self.lines_from(place):
            text = line.decode(errors="replace")
            if UNKNOWN_ARCHITECTURE.search(text) or UNKNOWN_TYPE.search(text) or REFUSAL.search(text):
                return redact(text).strip()
        return ""

    def explaining(self, error: WouldNotStart, place: int = 0) -> WouldNotStart:
        """The error with that line too. A wrapper's traceback can push it out of the end of the log."""
        line = self.unknowns(place)
        if line in str(error):
            return error
        return type(error)(error.message, f"{error.hint}\nEarlier in its log:\n{line}".strip())

    def start_failure(self, waited: float, place: int = 0) -> WouldNotStart:
        """Stop it, and say why it never became ready. The log of this model begins at `place`."""
        ending = self.ending()
        crashed = system.is_crash(self.popen.returncode or 0, self.log())
        kind: type[WouldNotStart] = CrashedAtStart if crashed else WouldNotStart
        self.stop()
        cause = f"{ending} before it was ready" if ending else f"was not ready after {waited:g} s (see --timeout)"
        log = self.log(12)
        start = b"".join(islice(self.lines_from(place), 60)).decode(errors="replace")
        if ending and (flag := _REFUSED_FLAG.search(start)):
            kind, cause = RefusedFlag, f"refuses {redact(flag[1])}"
        hint = f"The end of its log:\n{log}" if log else "Try to start it by hand."
        return self.explaining(kind(f"{self.name} {cause}", hint), place)

    def stop(self) -> None:
        """End it and everything that it started."""
        if not self._stopped:
            if self._gently:
                system.ask_group_to_end(self.popen.pid)
                self.ending(wait=reaper.GRACE)
            reaper.kill(self.popen.pid)
            self._stopped = True
            self.popen.wait()
            for pipe in (self.popen.stdin, self.popen.stdout):
                if pipe:
                    pipe.close()
