"""Any OpenAI-style server, started for one model at a time by a command from the configuration."""

import shlex
from collections.abc import Iterable

from sayback.errors import NotRun
from sayback.models.catalogue import Model
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Engine
from sayback.targets.config import PLACEHOLDER, Command
from sayback.targets.process import Process
from sayback.targets.url import Server


class CommandedServer:
    def __init__(self, command: Command, settings: Settings) -> None:
        self._command, self._settings = command, settings
        self._process: Process | None = None

    def load(self, model: Model) -> Engine:
        command, settings = self._command, self._settings
        line = command.embedding if model.embeds else command.generating
        if not line:
            raise NotRun(f"the target {settings.target!r} has no embedding_command")
        self.close()
        program, flags = launch.command(shlex.join(line), settings)

        def start(port: int) -> Process:
            argv = _filled([program, *flags], model, str(model.path), port)
            values = _filled(command.env.values(), model, str(model.path), port)
            return Process(argv, dict(zip(command.env, values, strict=True)), gently=True)

        self._process, port = launch.launch(
            start, lambda port: launch.answers(port, command.ready, settings), settings.timeout
        )
        server = Server(launch.local_address(port, settings, path=command.path), settings.timeout)
        chosen = settings.embedding_model if model.embeds else settings.model
        if settings.any_model:  # those then name files
            chosen = ""
        client = server.client(chosen or server.find(model.name) or server.only() or model.name)
        variables = ["env", *(f"{name}={value}" for name, value in command.env.items())] if command.env else []
        shown = _filled([*variables, program, *flags], model, model.path.name, launch.SHOWN_PORT)
        return Engine(client, self._process, launch=launch.shown(shown))

    def close(self) -> None:
        if self._process:
            self._process.stop()


def _filled(texts: Iterable[str], model: Model, path: str, port: int) -> list[str]:
    values = {"model": path, "port": port, "context": model.context, "name": model.name}
    return [PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), text) for text in texts]
