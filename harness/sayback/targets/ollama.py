"""Ollama: one server with a home of its own, in which each model is created when it is first needed."""

import os
import re
from pathlib import Path

from sayback.errors import UsageError, WouldNotStart
from sayback.files import write_atomically
from sayback.models.catalogue import Model
from sayback.models.decoder import DecoderSpec
from sayback.protocols.http_client import HttpClient
from sayback.settings import Settings
from sayback.targets import keeper, launch
from sayback.targets.base import Engine
from sayback.targets.install import conda
from sayback.targets.process import Process

# Ollama's defaults are not OpenAI's, and its OpenAI routes have no fields to turn these off.
_NEUTRAL_SAMPLERS = {"top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1}
_NEW_ENGINE = "OLLAMA_NEW_ENGINE"


def model_name(model: Model) -> str:
    return "sayback-" + re.sub(r"[^a-z0-9._-]", "-", model.name.lower())


def modelfile_name(model: Model) -> str:
    return f"{model.path.stem}.Modelfile"


def modelfile(model: Model, path: str) -> str:
    """One thread, because a tiny model gains nothing from more and loses much on busy cores.

    An encoder gets no `num_ctx`: that would hide how Ollama itself fits long input to the model.
    """
    parameters = {"num_thread": 1, **({} if model.embeds else {"num_ctx": model.context, **_NEUTRAL_SAMPLERS})}
    lines = [f'FROM "{path}"', *(f"PARAMETER {name} {value}" for name, value in parameters.items())]
    if isinstance(model.spec, DecoderSpec) and model.spec.ollama_template:
        if '"""' in model.spec.ollama_template:
            raise UsageError(
                f"{model.spec.name}: a Modelfile cannot hold an ollama_template with three quotes in a row"
            )
        lines.append(f'TEMPLATE """{model.spec.ollama_template}"""')
    return "\n".join(lines) + "\n"


class Ollama:
    def __init__(self, line: str, settings: Settings) -> None:
        self._settings = settings
        self._program, words = launch.command(line, settings, "ollama")
        self._variables = launch.variables(words, f"Ollama takes no flags. For example: {_NEW_ENGINE}=1")
        if taken := {"HOME", "OLLAMA_HOST", "OLLAMA_MODELS"}.intersection(self._variables):
            raise UsageError(f"sayback sets {min(taken)} itself", "To judge a server of your own, give its URL.")
        self._home: Path | None = None
        self._server: tuple[Process, int] | None = None
        self._created: dict[str, Path] = {}
        self._version = ""

    def load(self, model: Model) -> Engine:
        if not self._server or self._server[0].ending():
            self.close()
            self._server = launch.launch(
                lambda port: Process([self._program, "serve"], self._environment(port)),
                lambda port: launch.answers(port, "/api/version"),
                self._settings.timeout,
            )
        process, port = self._server
        record = conda.record_of(self._program, "ollama")
        self._version = (
            self._version
            or (record and record.version)
            or launch.printed_version([self._program, "--version"], self._environment(port))
        )
        if self._created.get(model_name(model)) != model.path:
            self._create(model, port)
        client = HttpClient(launch.local_address(port, self._settings), model_name(model), self._settings.timeout)
        return Engine(client, process, self._version, self._launch_line(model))

    def close(self) -> None:
        if self._server:
            self._server[0].stop()

    def _environment(self, port: int) -> dict[str, str]:
        self._home = self._home or keeper.scratch()
        own = {"HOME": str(self._home), "OLLAMA_MODELS": str(self._home / "models"), "OLLAMA_NO_CLOUD": "1"}
        own |= {"OLLAMA_HOST": f"{launch.HOST}:{port}", "OLLAMA_MAX_LOADED_MODELS": "1"}
        return own | self._variables

    def _create(self, model: Model, port: int) -> None:
        path = keeper.scratch() / "Modelfile"
        write_atomically(path, modelfile(model, str(model.path.absolute())))
        creation = Process([self._program, "create", model_name(model), "-f", str(path)], self._environment(port))
        ending = creation.ending(wait=self._settings.timeout) or "took too long (see --timeout)"
        creation.stop()
        if creation.popen.returncode:
            cause = creation.log(3).rpartition("Error: ")[2]  # what comes before is a progress bar
            raise WouldNotStart(f"`ollama create` {ending} on {model.path.name}", cause)
        self._created[model_name(model)] = model.path

    def _launch_line(self, model: Model) -> str:
        inherited = {name: value for name, value in os.environ.items() if name == _NEW_ENGINE}
        words = [f"{name}={value}" for name, value in (inherited | self._variables).items()]
        start = ["env", f"OLLAMA_HOST={launch.HOST}:{launch.SHOWN_PORT}"]
        serve = [*start, *words, self._program, "serve"]
        create = [*start, self._program, "create", model_name(model), "-f", modelfile_name(model)]
        ready = f"{launch.shown([*start, self._program, 'list'])} >/dev/null 2>&1"
        return f"{launch.shown(serve)} & until {ready}; do sleep 1; done; {launch.shown(create)}"
