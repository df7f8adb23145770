"""A target behind an adapter: a supervised child process that speaks JSON lines on its standard input and output."""

import json
import os
import shlex
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from queue import Empty, Queue
from threading import Thread

from sayback.errors import UsageError, WouldNotStart
from sayback.exchange import Frame, Problem, Request
from sayback.models.ref import Model
from sayback.paths import ADAPTERS
from sayback.protocols import json_lines
from sayback.protocols.client import MAX_REPLY_BYTES, TOO_LONG
from sayback.protocols.json_lines import Interrupted, Message, Repro
from sayback.redaction import public_name
from sayback.results.setup import Device
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Engine, Target
from sayback.targets.devices import DeviceLog
from sayback.targets.environment import (
    LLAMA_CPP,
    OWN_COMMAND,
    Environment,
    Inheritance,
    variables_among,
    variables_before,
)
from sayback.targets.process import Process

_NODE_INHERITANCE = Inheritance(withheld=(*LLAMA_CPP, "NODE_LLAMA_CPP_*"))


def node_llama_cpp(line: str, settings: Settings) -> Target:
    """`line` names a project that has the package installed. The default is the current folder."""
    node, more = launch.command("node", settings)
    variables, others = variables_among([*launch.path_and_words(line), *more])
    if flags := others[1:] or [word for word in others if word.startswith("-")]:
        raise UsageError(f"node-llama-cpp takes a folder and NAME=value variables, not {public_name(flags[0])!r}")
    argv = [node, "{adapters}/node_llama_cpp.mjs", *others]
    return AdapterTarget(argv, Environment(variables, _NODE_INHERITANCE), settings.timeout, device=Device())


def adapter(line: str, settings: Settings) -> Target:
    variables, words = variables_before(launch.path_and_words(line))
    if not words:
        raise UsageError("exec: needs a command", "For example: 'exec:node adapter.mjs'")
    program, flags = launch.command(shlex.join(words), settings)
    return AdapterTarget([program, *flags], Environment(variables, OWN_COMMAND), settings.timeout, flags=flags)


class AdapterTarget:
    def __init__(
        self,
        argv: Sequence[str],
        environment: Environment,
        timeout: float,
        repro: Repro | None = None,
        *,
        flags: Sequence[str] = (),
        device: Device | None = None,
        version: str = "",
    ) -> None:
        """In an argument, `{adapters}` stands for the folder of the adapters that come with sayback.

        The rest is for the report: `device` if the adapter was told where to run, `version` if it tells none.
        """
        self._argv = [word.replace("{adapters}", str(ADAPTERS)) for word in argv]
        self._environment, self._timeout, self._repro = environment, timeout, repro or self._piped
        self._flags, self._device, self._version = flags, device, version
        self._pipe: _Pipe | None = None

    def load(self, model: Model) -> Engine:
        if not self._pipe or self._pipe.process.ending():
            self.close()
            self._pipe = _Pipe(self._environment.start(self._argv, pipes=True), self._timeout)
            start = 0
        else:
            start = self._pipe.process.log_size()
        process = self._pipe.process
        try:
            client = json_lines.load(self._pipe.ask, model, self._repro)
        except WouldNotStart as error:
            raise process.explaining(error, start) from None
        except Interrupted as interruption:
            if process.ending(wait=2 if interruption.problem.kind == "broken" else 0):
                raise process.start_failure(self._timeout, start) from None
            process.stop()
            hint = "An adapter answers each line with JSON objects, one a line, and flushes after each."
            log = f"\nThe end of its log:\n{process.log(12)}" if process.log() else ""
            raise WouldNotStart(f"the adapter did not answer `load`: {interruption.problem}", hint + log) from None
        setup = self._environment.setup(self._flags)
        return Engine(
            client,
            process,
            client.version or self._version,
            given=not client.own_model,
            setup=setup,
            read_device=DeviceLog(process, start, self._device),
            launches=client.launches,
            log_start=start,
        )

    def close(self) -> None:
        if self._pipe:
            self._pipe.process.stop()

    def _piped(self, model: Model, request: Request) -> tuple[Frame, str]:
        load, step = json_lines.load_message(model, model.path.name), json_lines.request_message(request)
        opening = f"{self._environment.launch_line(self._argv)} <<'EOF'\n{json.dumps(load)}\n"
        return Frame(opening, "\nEOF"), json.dumps(step)


class _Pipe:
    """Lines to and from a process, within limits of time and size. Engines print, so other output is passed over."""

    def __init__(self, process: Process, timeout: float) -> None:
        assert process.popen.stdin and process.popen.stdout
        self.process, self._timeout = process, timeout
        self._writer = process.popen.stdin
        self._pieces: Queue[bytes] = Queue(16)
        self._lines: deque[bytes] = deque()
        self._partial = self._other = b""  # the unfinished line, and the last that was no JSON object
        # Windows cannot wait for a pipe with a time limit, so threads do, each on a descriptor of its own.
        Thread(target=self._read, args=[os.dup(process.popen.stdout.fileno())], daemon=True).start()

    def ask(self, message: Message) -> Iterator[bytes]:
        if self._lines:  # it would be taken for this answer, and every later one would belong to the request before
            raise Interrupted(Problem("malformed", "the adapter wrote a line after its last answer had ended"))
        if not self._writer.closed:
            line = json.dumps(message).encode() + b"\n"
            Thread(target=self._write, args=[os.dup(self._writer.fileno()), line], daemon=True).start()
        size, self._other, deadline = 0, b"", time.monotonic() + self._timeout
        while (left := deadline - time.monotonic()) > 0:
            has_ended = bool(self.process.ending())  # a child of its may keep the pipe open
            try:
                data = self._pieces.get(timeout=min(left, 0.25))
            except Empty:
                if not has_ended:
                    continue
                data = b""
            if not data:
                raise Interrupted(Problem("broken", "the adapter closed its output"))
            if (size := size + len(data)) > MAX_REPLY_BYTES:
                raise Interrupted(TOO_LONG)
            self._take(data)
            while self._lines:
                yield self._lines.popleft()
        stray = (self._partial or self._other)[:80].decode(errors="replace")
        note = f"; its last output was no whole line of JSON: {stray!r}" if stray else ""
        raise Interrupted(Problem("hang", f"no complete reply within {self._timeout:g} s{note}"))

    @staticmethod
    def _write(descriptor: int, line: bytes) -> None:
        with suppress(OSError), open(descriptor, "wb") as pipe:
            pipe.write(line)

    def _read(self, descriptor: int) -> None:
        """Up to the pipe's end, for which an empty piece stands, or until the process is stopped."""
        with open(descriptor, "rb", buffering=0) as pipe:
            for piece in chain(iter(lambda: pipe.read(2**16), b""), [b""]):
                while self._pieces.full():
                    if self._writer.closed:
                        return
                    time.sleep(0.001)
                self._pieces.put(piece)

    def _take(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in filter(None, map(bytes.strip, lines)):
            if line.startswith(b"{"):
                self._lines.append(line)
            else:
                self._other = line
