"""Any OpenAI-style server, started for one model at a time by a command from the configuration."""

import shlex
from collections.abc import Iterable
from dataclasses import replace

from sayback.errors import NotRun
from sayback.models.hf_folder import has_folder, write_folder
from sayback.models.real import is_real
from sayback.models.ref import Model
from sayback.models.spec import Spec
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Engine
from sayback.targets.devices import DeviceLog, config_files
from sayback.targets.environment import OWN_COMMAND, Environment, variables_before
from sayback.targets.named import PLACEHOLDER, Command
from sayback.targets.process import Process
from sayback.targets.url import RemoteServer


class CommandedServer:
    def __init__(self, command: Command, settings: Settings) -> None:
        self._command, self._settings = command, settings
        self._process: Process | None = None

    def load(self, model: Model) -> Engine:
        command, settings = self._command, self._settings
        if not command.reads_gguf and model.spec:  # a user's own model has no spec, and is given as it is
            model = _as_folder(model, model.spec)
        line = command.embedding if model.embeds else command.generating
        if not line:
            raise NotRun(f"the target {settings.target!r} has no embedding_command")
        self.close()
        leading, words = variables_before(line)
        program, flags = launch.command(shlex.join(words), settings)
        stated = {**command.env, **leading}

        def environment(path: str, port: int) -> Environment:
            return Environment(dict(zip(stated, _filled(stated.values(), model, path, port), strict=True)), OWN_COMMAND)

        def start(port: int) -> Process:
            argv = _filled([program, *flags], model, str(model.path), port)
            return environment(str(model.path), port).start(argv, gently=True, threads=is_real(model))

        self._process, port = launch.launch(
            start, lambda port: launch.answers(port, command.ready, settings), settings.timeout
        )
        server = RemoteServer(launch.local_address(port, settings, path=command.path), settings.timeout)
        chosen = settings.embedding_model if model.embeds else settings.model
        if settings.any_model:  # those then name files
            chosen = ""
        (chosen,) = _filled([chosen], model, str(model.path), port)
        unlisted = str(model.path) if model.path.is_dir() else model.name  # a server knows a folder by its path
        client = server.client(chosen or server.find(model.name) or server.only() or unlisted)
        argv = _filled([program, *flags], model, model.path.name, launch.SHOWN_PORT)
        shown = environment(model.path.name, launch.SHOWN_PORT).launch_line(argv)
        setup = replace(Environment(stated, OWN_COMMAND).setup(flags), files=config_files(self._process))
        device = DeviceLog(self._process)
        return Engine(
            client, self._process, launch=shown, setup=setup, read_device=device, reads_gguf=command.reads_gguf
        )

    def close(self) -> None:
        if self._process:
            self._process.stop()


def _filled(texts: Iterable[str], model: Model, path: str, port: int) -> list[str]:
    values = {"model": path, "port": port, "context": model.context, "name": model.name}
    return [PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), text) for text in texts]


def _as_folder(model: Model, spec: Spec) -> Model:
    if not has_folder(spec):
        raise NotRun(f"{model.name} has no Hugging Face form")
    write_folder(spec, folder := model.path.with_suffix(""))
    return replace(model, path=folder)
