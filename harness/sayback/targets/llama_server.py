"""llama.cpp's server, started for one model at a time."""

import os
import sys
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from sayback.errors import UsageError
from sayback.models.catalogue import Model
from sayback.paths import ADAPTERS
from sayback.protocols.http_client import LLAMA_CPP_FIELDS, HttpClient
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Engine, Target
from sayback.targets.install import conda
from sayback.targets.process import Process


def serving_flags(model: Model, path: str, port: int) -> list[str]:
    """One thread, because a tiny model gains nothing from more and loses much on busy cores."""
    context = str(model.context)
    mode = ["--embeddings", "-b", context, "-ub", context] if model.embeds else ["--jinja"]
    return ["-m", path, "-c", context, "-t", "1", *mode, "--host", launch.HOST, "--port", str(port)]


def llama_server(line: str, settings: Settings) -> Target:
    program, flags = launch.command(line, settings, "llama-server")
    return LlamaServer([program], flags, settings)


def xllamacpp(line: str, settings: Settings) -> Target:
    """`line` names an interpreter that has the binding. Its adapter takes llama-server's command line."""
    python, flags = launch.command(line or sys.executable, settings, "python")
    return LlamaServer([python, str(ADAPTERS / "xllamacpp_server.py")], flags, settings)


class LlamaServer:
    def __init__(self, program: Sequence[str], flags: Sequence[str], settings: Settings) -> None:
        self._program, self._flags, self._settings = program, flags, settings
        if taken := {"--host", "--port", "-m", "--model"}.intersection(self._flags):
            raise UsageError(f"sayback sets {min(taken)} itself", "To judge a server of your own, give its URL.")
        given = [value for flag, value in pairwise(self._flags) if flag == "--api-key"]
        self._key = (given[0] if given else os.environ.get("LLAMA_API_KEY", "")).partition(",")[0]
        self._process: Process | None = None

    def load(self, model: Model) -> Engine:
        self.close()
        self._process, port = launch.launch(
            lambda port: Process(self._argv(model, str(model.path), port)),
            lambda port: launch.answers(port, "/health"),
            self._settings.timeout,
        )
        address = launch.local_address(port, self._settings, key=self._key)
        client = HttpClient(address, model.name, self._settings.timeout, LLAMA_CPP_FIELDS)
        line = launch.shown(self._argv(model, model.path.name, launch.SHOWN_PORT))
        return Engine(client, self._process, self._version, line)

    def close(self) -> None:
        if self._process:
            self._process.stop()

    def _argv(self, model: Model, path: str, port: int) -> list[str]:
        return [*self._program, *serving_flags(model, path, port), *self._flags]

    @cached_property
    def _version(self) -> str:
        record = conda.record_of(self._program[0], "llama.cpp") if len(self._program) == 1 else None
        return record.version if record else launch.printed_version([*self._program, "--version"])
