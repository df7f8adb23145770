"""Ollama: one server with a home of its own, in which each model is created when it is first needed."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sayback.errors import Declined, Unsupported, UsageError, WouldNotStart
from sayback.files import read_json, write_atomically
from sayback.launches import SLOTS, Launch
from sayback.models.decoder import DecoderSpec
from sayback.models.derived.spec import DerivedSpec
from sayback.models.gguf_header import parts_of
from sayback.models.real import RealSpec, is_real
from sayback.models.ref import Model
from sayback.models.twin.spec import TwinSpec
from sayback.models.user_model import UserModel, user_model
from sayback.protocols.dialects.ollama import DIALECT
from sayback.protocols.http_client import HttpClient
from sayback.redaction import public_name
from sayback.results.setup import Setup
from sayback.settings import Settings
from sayback.targets import launch, reaper
from sayback.targets.base import Engine
from sayback.targets.devices import DeviceLog
from sayback.targets.environment import LLAMA_CPP, Environment, Inheritance, variables_before
from sayback.targets.install import conda
from sayback.targets.process import Process

# Ollama's defaults are not OpenAI's, and its OpenAI routes have no fields to turn these off.
_NEUTRAL_SAMPLERS = {"top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1}
_NEW_ENGINE = "OLLAMA_NEW_ENGINE"
_CHOICES = (_NEW_ENGINE, "OLLAMA_GO_TEMPLATE")  # the first is read before 0.30, and the second from then on
_SLOWEST_COPY = 10_000_000  # bytes a second. `create` reads the weights twice, and writes them into its store
# Ollama gives these a renderer and a parser by their architecture, which is not a twin's. As GGUF and config.json say.
_BY_ARCHITECTURE = re.compile(r"gemma4(_text)?|laguna|nemotron_h\w*")
_HARMONY = re.compile(r"gpt[-_]?oss")
_LAYERS = "num_gpu"  # a parameter of each model, and no variable
_DEVICES = ("OLLAMA_VULKAN", "OLLAMA_IGPU_ENABLE", "OLLAMA_LLM_LIBRARY", "OLLAMA_LIBRARY_PATH")
_INHERITANCE = Inheritance(withheld=(*LLAMA_CPP, "OLLAMA_*"), kept=(*_CHOICES, *_DEVICES))
_LAUNCHES: dict[Launch, dict[str, str]] = {
    Launch.CPU: {},
    Launch.ADAPTER: {},
    Launch.PROJECTOR: {},
    Launch.ROUTER: {},
    Launch.FLASH_ON: {"OLLAMA_FLASH_ATTENTION": "1"},
    Launch.FLASH_OFF: {"OLLAMA_FLASH_ATTENTION": "0", "OLLAMA_KV_CACHE_TYPE": "f16"},
    Launch.Q8_CACHE: {"OLLAMA_FLASH_ATTENTION": "1", "OLLAMA_KV_CACHE_TYPE": "q8_0"},
    Launch.PARALLEL: {"OLLAMA_NUM_PARALLEL": str(SLOTS)},
}


def model_name(model: Model) -> str:
    return "sayback-" + re.sub(r"[^a-z0-9._-]", "-", model.name.lower())


def modelfile_name(model: Model) -> str:
    return f"{model.path.stem}.Modelfile"


def modelfile(model: Model, path: str) -> str:
    """One thread, because a tiny model gains nothing from more and loses much on busy cores.

    An encoder gets no `num_ctx`: that would hide how Ollama itself fits long input to the model.
    """
    parameters = {"num_thread": 1, **({} if model.embeds else {"num_ctx": model.context, **_NEUTRAL_SAMPLERS})}
    if is_real(model):
        del parameters["num_thread"]
    folder = path.removesuffix(model.path.name)
    lines = [f'FROM "{folder}{part.name}"' for part in parts_of(model.path)]
    if projector := model.companions.get(Launch.PROJECTOR):
        lines.append(f'FROM "{_beside(projector, model, folder)}"')
    lines += [f"PARAMETER {name} {value}" for name, value in parameters.items()]
    if isinstance(model.spec, DecoderSpec) and model.spec.ollama_template:
        if '"""' in model.spec.ollama_template:
            raise UsageError(
                f"{model.spec.name}: a Modelfile cannot hold an ollama_template with three quotes in a row"
            )
        lines.append(f'TEMPLATE """{model.spec.ollama_template}"""')
    if isinstance(model.spec, TwinSpec | RealSpec) and model.spec.recipe:
        lines += model.spec.recipe.modelfile_lines()
    if adapter := model.companions.get(Launch.ADAPTER):
        lines.append(f'ADAPTER "{_beside(adapter, model, folder)}"')
    return "\n".join(lines) + "\n"


def _beside(file: Path, model: Model, folder: str) -> str:
    """`folder` is how the Modelfile names the model's own."""
    return f"{folder}{file.name}" if file.parent == model.path.parent else str(file.absolute())


def why_not_alike(model: Model) -> str:
    """Why Ollama would not treat a twin as it treats the real model, if so."""
    twin = model.spec
    if not isinstance(twin, TwinSpec):
        return ""
    architecture = _architecture(user_model(str(twin.header.path)))
    if _HARMONY.fullmatch(architecture):
        return f"Ollama picks its parser by the architecture {architecture}, which a twin does not have"
    if architecture == "gemma4" and twin.vocabulary.family == "llama":
        return "Ollama picks this model's tokenizer by the architecture gemma4, which a twin does not have"
    if _BY_ARCHITECTURE.fullmatch(architecture) and not (twin.recipe and twin.recipe.renderer and twin.recipe.parser):
        return (
            f"Ollama picks its renderer and parser by the architecture {architecture}, which a twin does not have. "
            "Create the model in Ollama, and give --for its name there"
        )
    return ""


def _architecture(model: UserModel) -> str:
    config = model.path / "config.json"
    if not config.is_file():
        return model.architecture
    keys = read_json(config)
    return str(keys.get("model_type", "")) if isinstance(keys, dict) else ""


class Ollama:
    def __init__(self, line: str, settings: Settings) -> None:
        self._settings = settings
        self._program, words = launch.command(line, settings, "ollama")
        variables, others = variables_before(words)
        if others:
            hint = f"Ollama takes no flags. For example: {_NEW_ENGINE}=1"
            raise UsageError(f"{public_name(others[0])!r} is not of the form NAME=value", hint)
        if taken := {"HOME", "OLLAMA_HOST", "OLLAMA_MODELS"}.intersection(variables):
            raise UsageError(f"sayback sets {min(taken)} itself", "To judge a server of your own, give its URL.")
        self._package = conda.record_of(self._program, "ollama")
        self._layers = variables.pop(_LAYERS, "")
        if not re.fullmatch(r"(-?\d+)?", self._layers):
            raise UsageError(f"{_LAYERS} is a number of layers, not {self._layers!r}")
        self._environment = Environment(variables, _INHERITANCE)
        self._home: Path | None = None
        self._server: tuple[Process, int] | None = None
        self._asked: dict[str, str] = {}  # the variables for the launches that the server was started with
        self._created: dict[str, Path] = {}
        self._derived = ""  # the name of the last derived miniature that was created
        self._version = self._package.version if self._package else ""

    def load(self, model: Model) -> Engine:
        if lacking := [each.value for each in model.launches if each not in _LAUNCHES]:
            raise Unsupported(f"sayback cannot start this target with {lacking[0]}")
        if why := why_not_alike(model):
            raise Declined(why)
        process, port = self._serving(model.launches)
        self._version = self._version or launch.printed_version(self._run(port, "--version"))
        self._provide(model, port)
        address = launch.local_address(port, self._settings)
        client = HttpClient(address, model_name(model), self._settings.timeout, native=lambda: DIALECT)
        line, start = self._launch_line(model), process.log_size()
        return Engine(
            client,
            process,
            self._version,
            line,
            setup=self._setup(process),
            read_device=DeviceLog(process, start),
            launches=model.launches,
            log_start=start,
        )

    def close(self) -> None:
        if self._server:
            self._server[0].stop()

    def _serving(self, launches: Sequence[Launch]) -> tuple[Process, int]:
        """The server, started afresh if it has ended or these need other variables."""
        asked = {name: value for each in launches for name, value in _LAUNCHES[each].items()}
        if not self._server or self._server[0].ending() or asked != self._asked:
            self.close()
            self._asked = asked
            self._server = launch.launch(
                lambda port: self._run(port, "serve"),
                lambda port: launch.answers(port, "/api/version"),
                self._settings.timeout,
            )
        return self._server

    def _provide(self, model: Model, port: int) -> None:
        if isinstance(model.spec, DerivedSpec):  # they are many, and one's file can change
            if self._derived:
                launch.printed(self._run(port, "rm", self._derived))
            self._derived = model_name(model)
            self._create(model, port)
        elif self._created.get(model_name(model)) != model.path:
            self._create(model, port)
            if folder := model.companions.get(Launch.ROUTER):
                for path in sorted(folder.iterdir()):
                    self._create(replace(model, name=path.stem, path=path), port)
                self._created[model_name(model)] = model.path

    def _run(self, port: int, *arguments: str) -> Process:
        self._home = self._home or reaper.scratch()
        own = {"HOME": str(self._home), "OLLAMA_MODELS": str(self._home / "models"), "OLLAMA_NO_CLOUD": "1"}
        own |= {"USERPROFILE": str(self._home)}
        own |= {"OLLAMA_HOST": f"{launch.HOST}:{port}", "OLLAMA_MAX_LOADED_MODELS": "1"}
        return self._environment.start([self._program, *arguments], own, forced=self._asked)

    def _setup(self, server: Process) -> Setup:
        """The server starts its log with the variables that it reads. From 0.30 on, there is one runner alone."""
        flags = [f"{_LAYERS}={self._layers}"] if self._layers else []
        setup = self._environment.setup(flags, self._package.build if self._package else "")
        listed = next((line for line in server.lines_from(0) if b"server config" in line), None)
        ignored = (name for name in _CHOICES if self._environment.get(name) and listed and name.encode() not in listed)
        return replace(setup, ignored=tuple(ignored))

    def _create(self, model: Model, port: int) -> None:
        path, text = reaper.scratch() / "Modelfile", modelfile(model, str(model.path.absolute()))
        if Launch.CPU in model.launches:
            text += f"PARAMETER {_LAYERS} 0\n"
        elif self._layers or (self._package and self._package.is_cpu_build):
            text += f"PARAMETER {_LAYERS} {self._layers or 0}\n"
        write_atomically(path, text)
        creation = self._run(port, "create", model_name(model), "-f", str(path))
        size = sum(part.stat().st_size for part in parts_of(model.path) if part.exists())
        ending = creation.ending(wait=self._settings.timeout + size / _SLOWEST_COPY) or "took too long (see --timeout)"
        creation.stop()
        if creation.popen.returncode:
            cause = creation.log(3).rpartition("Error: ")[2]  # what comes before is a progress bar
            raise creation.explaining(WouldNotStart(f"`ollama create` {ending} on {model.path.name}", cause))
        self._created[model_name(model)] = model.path

    def _launch_line(self, model: Model) -> str:
        start = ["env", f"OLLAMA_HOST={launch.HOST}:{launch.SHOWN_PORT}"]
        serve = [*start, *self._environment.words, *map("=".join, self._asked.items()), self._program, "serve"]
        create = [*start, self._program, "create", model_name(model), "-f", modelfile_name(model)]
        ready = f"{launch.shown([*start, self._program, 'list'])} >/dev/null 2>&1"
        return f"{launch.shown(serve)} & until {ready}; do sleep 1; done; {launch.shown(create)}"
