"""A target behind an adapter: a supervised child process that speaks JSON lines on its standard input and output."""

import json
import os
import select
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from sayback.exchange import Problem, Request
from sayback.models.catalogue import Model
from sayback.targets import json_lines, launch
from sayback.targets.base import MAX_REPLY_BYTES, Engine
from sayback.targets.json_lines import AdapterClient, Interrupted, Message
from sayback.targets.process import Process


class AdapterTarget:
    def __init__(
        self, argv: Sequence[str], timeout: float, repro: Callable[[Model, Request], str] | None = None
    ) -> None:
        self._argv, self._timeout = argv, timeout
        self._repro = repro or self._piped
        self._process: Process | None = None

    def load(self, model: Model) -> Engine:
        if not self._process or self._process.ending():
            self.close()
            self._process = Process(self._argv, pipes=True)
        ask = partial(self._ask, self._process)
        try:
            offer, version = json_lines.load(ask, model)
        except Interrupted as interruption:
            self._process.ending(wait=2 if interruption.problem.kind == "broken" else 0)
            raise self._process.start_failure(self._timeout) from None
        return Engine(AdapterClient(ask, offer, partial(self._repro, model)), self._process, version)

    def close(self) -> None:
        if self._process:
            self._process.stop()

    def _ask(self, process: Process, message: Message) -> Iterator[bytes]:
        """Lines that are not JSON objects are passed over: engines print to standard output."""
        assert process.popen.stdin and process.popen.stdout
        writer, reader = process.popen.stdin.fileno(), process.popen.stdout.fileno()
        os.set_blocking(writer, False)
        unsent, pending, size = json.dumps(message).encode() + b"\n", b"", 0
        deadline = time.monotonic() + self._timeout
        while (left := deadline - time.monotonic()) > 0:
            readable, writable, _ = select.select([reader], [writer] if unsent else [], [], min(left, 0.25))
            try:
                unsent = unsent[os.write(writer, unsent) :] if writable else unsent
            except BrokenPipeError:
                unsent = b""
            data = os.read(reader, 2**16) if readable else b""
            if not data and (readable or process.ending()):
                raise Interrupted(Problem("broken", "the adapter closed its output"))
            if (size := size + len(data)) > MAX_REPLY_BYTES:
                raise Interrupted(Problem("endless", f"the reply is longer than {MAX_REPLY_BYTES // 2**20} MB"))
            *lines, pending = (pending + data).split(b"\n")
            yield from (line.strip() for line in lines if line.lstrip().startswith(b"{"))
        raise Interrupted(Problem("hang", f"no complete reply within {self._timeout:g} s"))

    def _piped(self, model: Model, request: Request) -> str:
        messages = (json_lines.load_message(model, model.path.name), json_lines.request_message(request))
        return f"printf '%s\\n' {shlex.join(map(json.dumps, messages))} | {launch.shown(self._argv)}"
