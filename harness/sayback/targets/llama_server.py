"""llama.cpp's server, started for one model at a time."""

import os
from functools import cached_property
from itertools import pairwise

from sayback.errors import UsageError
from sayback.models.catalogue import Model
from sayback.protocols.http_client import LLAMA_CPP_FIELDS, HttpClient
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Engine
from sayback.targets.process import Process


def serving_flags(model: Model, path: str, port: int) -> list[str]:
    """One thread, because a tiny model gains nothing from more and loses much on busy cores."""
    context = str(model.context)
    mode = ["--embeddings", "-b", context, "-ub", context] if model.embeds else ["--jinja"]
    return ["-m", path, "-c", context, "-t", "1", *mode, "--host", launch.HOST, "--port", str(port)]


class LlamaServer:
    def __init__(self, line: str, settings: Settings) -> None:
        self._settings = settings
        self._program, self._flags = launch.command(line, settings, "llama-server")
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
        return [self._program, *serving_flags(model, path, port), *self._flags]

    @cached_property
    def _version(self) -> str:
        return launch.conda_version(self._program, "llama.cpp") or launch.printed_version([self._program, "--version"])
