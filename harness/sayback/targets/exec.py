"""A target behind an adapter: a supervised child process that speaks JSON lines on its standard input and output."""

import json
import os
import select
import shlex
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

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
    return AdapterTarget(argv, settings.timeout, environment=Environment(variables, _NODE_INHERITANCE), device=Device())


def adapter(line: str, settings: Settings) -> Target:
    variables, words = variables_before(launch.path_and_words(line))
    if not words:
        raise UsageError("exec: needs a command", "For example: 'exec:node adapter.mjs'")
    program, flags = launch.command(shlex.join(words), settings)
    return AdapterTarget(
        [program, *flags], settings.timeout, environment=Environment(variables, OWN_COMMAND), flags=flags
    )


class AdapterTarget:
    def __init__(
        self,
        argv: Sequence[str],
        timeout: float,
        repro: Repro | None = None,
        *,
        environment: Environment | None = None,
        flags: Sequence[str] = (),
        device: Device | None = None,
        own: Mapping[str, str] | None = None,
    ) -> None:
        """In an argument, `{adapters}` stands for the folder of the adapters that come with sayback.

        `flags` are for the report, and so is `device`, of an adapter that was told where to run. `own` are variables
        that make no difference to a result.
        """
        self._argv = [word.replace("{adapters}", str(ADAPTERS)) for word in argv]
        self._timeout, self._repro = timeout, repro or self._piped
        self._environment = environment or Environment({}, OWN_COMMAND)
        self._flags, self._device, self._own = flags, device, own
        self._pipe: _Pipe | None = None

    def load(self, model: Model) -> Engine:
        if not self._pipe or self._pipe.process.ending():
            self.close()
            self._pipe = _Pipe(self._environment.start(self._argv, self._own, pipes=True), self._timeout)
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
            client.version,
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
        self._writer, self._reader = process.popen.stdin.fileno(), process.popen.stdout.fileno()
        os.set_blocking(self._writer, False)
        self._lines: deque[bytes] = deque()
        self._partial = self._other = b""  # the unfinished line, and the last that was no JSON object

    def ask(self, message: Message) -> Iterator[bytes]:
        if self._lines:  # it would be taken for this answer, and every later one would belong to the request before
            raise Interrupted(Problem("malformed", "the adapter wrote a line after its last answer had ended"))
        unsent, size, self._other = json.dumps(message).encode() + b"\n", 0, b""
        deadline = time.monotonic() + self._timeout
        while (left := deadline - time.monotonic()) > 0:
            readable, writable, _ = select.select([self._reader], [self._writer] if unsent else [], [], min(left, 0.25))
            try:
                unsent = unsent[os.write(self._writer, unsent) :] if writable else unsent
            except BrokenPipeError:
                unsent = b""
            data = os.read(self._reader, 2**16) if readable else b""
            if not data and (readable or self._ended()):
                raise Interrupted(Problem("broken", "the adapter closed its output"))
            if (size := size + len(data)) > MAX_REPLY_BYTES:
                raise Interrupted(TOO_LONG)
            self._take(data)
            while self._lines:
                yield self._lines.popleft()
        stray = (self._partial or self._other)[:80].decode(errors="replace")
        note = f"; its last output was no whole line of JSON: {stray!r}" if stray else ""
        raise Interrupted(Problem("hang", f"no complete reply within {self._timeout:g} s{note}"))

    def _ended(self) -> bool:
        """Whether the process is gone and all that it wrote has been read. A child of its may keep the pipe open."""
        return bool(self.process.ending()) and not select.select([self._reader], [], [], 0)[0]

    def _take(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in filter(None, map(bytes.strip, lines)):
            if line.startswith(b"{"):
                self._lines.append(line)
            else:
                self._other = line
