"""llama.cpp's server, started for one model at a time."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from sayback import system
from sayback.errors import UsageError
from sayback.launches import Launch
from sayback.models.encoder import RerankerSpec
from sayback.models.real import is_real
from sayback.models.ref import Model
from sayback.paths import ADAPTERS, cache_folder
from sayback.protocols.dialects.llama_server import DIALECT
from sayback.protocols.http_client import LLAMA_CPP_FIELDS, HttpClient
from sayback.results.setup import Device
from sayback.settings import Settings
from sayback.targets import devices, launch, reaper
from sayback.targets.base import Engine, Target
from sayback.targets.devices import DeviceLog, config_files
from sayback.targets.environment import Environment, Inheritance, variables_among
from sayback.targets.install import archives, conda
from sayback.targets.llama_flags import Help, flags_for, without_flash_switch
from sayback.targets.process import Process

_KEY, _FLASH = "LLAMA_API_KEY", "LLAMA_ARG_FLASH_ATTN"
_TELL_OF_LOADING = ["-lv", "4"]  # newer builds say where the weights went only at this level


def serving_flags(model: Model, path: str, port: int) -> list[str]:
    """One thread, because a tiny model gains nothing from more and loses much on busy cores."""
    context = str(model.context)
    mode = ["--embeddings", "-b", context, "-ub", context] if model.embeds else ["--jinja"]
    if isinstance(model.spec, RerankerSpec):
        mode[0] = "--reranking"
    threads = [] if is_real(model) else ["-t", "1"]
    return ["-m", path, "-c", context, *threads, *mode, "--host", launch.HOST, "--port", str(port)]


def llama_server(line: str, settings: Settings) -> Target:
    program, flags = launch.command(line, settings, "llama-server")
    package = conda.record_of(program, "llama.cpp")
    return LlamaServer([program], flags, settings, package, on_cpu=bool(package and package.is_cpu_build))


def xllamacpp(line: str, settings: Settings) -> Target:
    """`line` names an interpreter that has the binding. Its adapter takes llama-server's command line."""
    python, flags = launch.command(line or sys.executable, settings, "python")
    from_pypi = Path(python).is_relative_to(cache_folder())  # that wheel has Metal on a Mac
    return LlamaServer([python, str(ADAPTERS / "xllamacpp_server.py")], flags, settings, on_cpu=from_pypi)


class LlamaServer:
    def __init__(
        self,
        program: Sequence[str],
        words: Sequence[str],
        settings: Settings,
        package: conda.PackageRecord | None = None,
        *,
        on_cpu: bool = False,
    ) -> None:
        """With `on_cpu`, it gets no GPU unless `words`, which are its flags and variables, ask for one."""
        self._program, self._settings, self._package = program, settings, package
        variables, self._flags = variables_among(words)
        if taken := {"--host", "--port", "-m", "--model"}.intersection(self._flags):
            raise UsageError(f"sayback sets {min(taken)} itself", "To judge a server of your own, give its URL.")
        folder = Path(program[0]).parent  # upstream's older archives name only the folder that they were built in
        own = system.library_path(folder) if archives.holds(folder) else None
        self._environment = Environment(variables, Inheritance(kept=(_KEY,)), own)
        given = [value for flag, value in pairwise(self._flags) if flag == "--api-key"]
        self._key = (given[0] if given else self._environment.get(_KEY)).partition(",")[0]
        self._added: list[str] = []  # flags of sayback's, which the user's own come after
        self._on_cpu: list[str] = []  # and those that come after the user's
        if on_cpu:
            self._on_cpu = devices.cpu_flags(self._line())
        self._process: Process | None = None

    def load(self, model: Model) -> Engine:
        process, port = self._start(model)
        device = DeviceLog(process)()
        if Launch.CPU in model.launches:
            device = Device()
        tells_nothing = Launch.ROUTER in model.launches  # it has not loaded any model yet
        if not device and self._has_gpu and self._added != _TELL_OF_LOADING and not tells_nothing:
            self._added = _TELL_OF_LOADING
            return self.load(model)
        if not device and self._has_gpu is False:
            device = Device()
        address = launch.local_address(port, self._settings, key=self._key)
        client = HttpClient(address, model.name, self._settings.timeout, LLAMA_CPP_FIELDS, native=lambda: DIALECT)
        line = self._environment.launch_line(self._argv(model, launch.SHOWN_PORT, shown=True))
        setup = self._environment.setup(self._flags, self._package.build if self._package else "")
        setup = replace(setup, files=config_files(process))
        engine = Engine(client, process, self._version, line, setup=setup, launches=model.launches)
        return replace(engine, read_device=lambda: device, read_flags=lambda: self._help.flags)

    def close(self) -> None:
        if self._process:
            self._process.stop()

    def _start(self, model: Model) -> tuple[Process, int]:
        self.close()
        forced = {_FLASH: "0"} if Launch.FLASH_OFF in model.launches and self._environment.get(_FLASH) else {}
        self._process, port = launch.launch(
            lambda port: self._environment.start(self._argv(model, port), forced=forced, threads=is_real(model)),
            lambda port: launch.answers(port, "/health"),
            self._settings.timeout,
        )
        return self._process, port

    def _argv(self, model: Model, port: int, *, shown: bool = False) -> list[str]:
        """What a check asks for comes last, and so wins. A line that is `shown` has its files in the current folder."""
        paths = {each: path.name if shown else str(path) for each, path in model.companions.items()}
        if Launch.SAVED_SLOTS in model.launches:
            paths[Launch.SAVED_SLOTS] = "." if shown else str(reaper.scratch())
        asked = [flag for each in model.launches for flag in flags_for(each, self._help, paths, is_real=is_real(model))]
        serving = serving_flags(model, model.path.name if shown else str(model.path), port)
        if Launch.ROUTER in model.launches:
            serving = serving[2:]  # without a model of its own
        if is_real(model):  # the user's flags say how to use the files
            serving, asked = [*serving, *asked], []
        flags = without_flash_switch(self._flags, self._help) if Launch.FLASH_OFF in model.launches else self._flags
        return [*self._program, *serving, *self._added, *flags, *self._on_cpu, *asked]

    @cached_property
    def _help(self) -> Help:
        process = self._environment.start([*self._program, "--help"])
        process.ending(wait=self._settings.timeout)
        process.stop()
        return Help(b"".join(process.lines_from(0)).decode(errors="replace"))

    def _line(self) -> str:
        return " ".join([*self._environment.words, *self._flags, *self._on_cpu])

    @cached_property
    def _has_gpu(self) -> bool | None:
        """Whether it has a device to offload to, or None if it does not say."""
        if devices.names_no_device(self._line()):
            return False
        listing = launch.printed(self._environment.start([*self._program, "--list-devices"]))
        _, heading, names = listing.partition("Available devices:")
        if not heading:
            return devices.asks_for_gpu(self._line()) or None
        return bool(re.search(r"(?m)^ +(?!BLAS|CPU)\S+: ", names))

    @cached_property
    def _version(self) -> str:
        if self._package:
            return self._package.version
        return launch.printed_version(self._environment.start([*self._program, "--version"]))
