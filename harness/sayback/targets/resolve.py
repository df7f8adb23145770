"""One string picks a target."""

import re
from collections.abc import Callable
from pathlib import Path

from sayback.errors import UsageError, suggestion
from sayback.redaction import public_name
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.any_model import OwnFiles, OwnServer
from sayback.targets.base import Target
from sayback.targets.binding import binding
from sayback.targets.command import CommandedServer
from sayback.targets.config import Config, read_config
from sayback.targets.exec import AdapterTarget
from sayback.targets.llama_cpp_python_server import LlamaCppPythonServer
from sayback.targets.llama_server import LlamaServer
from sayback.targets.ollama import Ollama
from sayback.targets.python import imported
from sayback.targets.url import RunningServer


def _exec(line: str, settings: Settings) -> Target:
    if not line.strip():
        raise UsageError("exec: needs a command", "For example: 'exec:node adapter.mjs'")
    program, flags = launch.command(line, settings)
    return AdapterTarget([program, *flags], settings.timeout)


def _localai_backend(line: str, settings: Settings) -> Target:
    from sayback.targets import localai  # gRPC is an extra, and slow to import

    return localai.launched(line, settings)


def _grpc(url: str, settings: Settings) -> Target:
    from sayback.targets import localai

    target = localai.running(url, settings)
    return OwnFiles(target, settings) if settings.any_model else target


def _http(url: str, settings: Settings) -> Target:
    return (OwnServer if settings.any_model else RunningServer)(url, settings)


_RUNNING: dict[str, Callable[[str, Settings], Target]] = {"http": _http, "https": _http, "grpc": _grpc}
_STARTED: dict[str, Callable[[str, Settings], Target]] = {
    "binding": binding,
    "llama-server": LlamaServer,
    "ollama": Ollama,
    "llama-cpp-python-server": LlamaCppPythonServer,
    "localai-backend": _localai_backend,
}
_KINDS = {**_STARTED, "exec": _exec, "python": imported}


def configured(settings: Settings) -> Settings:
    """The settings with what a named target says about judging it: its label, time limit, fixtures and mode."""
    entry = _config(settings).entries.get(settings.target)
    return entry.options(settings) if entry else settings


def open_target(settings: Settings) -> Target:
    """The target that the settings name. Nothing is started or contacted yet."""
    if not 0 < settings.timeout <= 86_400:
        raise UsageError(f"--timeout must be a number of seconds above 0 and at most a day, not {settings.timeout:g}")
    config = _config(settings)
    entry = config.entries.get(settings.target)
    settings, command = (entry.opened(settings), entry.command()) if entry else (settings, None)
    kind, _, rest = settings.target.partition(":")
    if settings.in_process and (command or kind != "binding"):
        raise UsageError("--in-process is for the target `binding` alone")
    if not command and kind.lower() in _RUNNING:
        if settings.engine_args:
            raise UsageError("extra engine flags have no effect on a server that is already running")
        return _RUNNING[kind.lower()](settings.target, settings)
    if not command and kind not in _KINDS:
        error = _unknown(settings.target, Config() if entry else config)
        raise entry.table.complaint(error.message, error.hint) if entry else error
    if not command and kind == "python":
        return imported(rest, settings)
    _check_started(settings)
    target = CommandedServer(command, settings) if command else _KINDS[kind](rest, settings)
    return OwnFiles(target, settings) if settings.any_model else target


def starts_own_engine(settings: Settings) -> bool:
    """Whether two instances of the target are independent of each other, so that they may run at once.

    A launch command is not taken to be: its server may want a whole GPU, a fixed container name or a second port.
    Nor is a model of the user's own, which may not fit in memory twice.
    """
    if entry := _config(settings).entries.get(settings.target):
        if entry.command():
            return False
        settings = entry.opened(settings)
    return settings.target.partition(":")[0] in _STARTED and not (settings.in_process or settings.any_model)


def _config(settings: Settings) -> Config:
    """A name has no colon, so a file that merely lies nearby is not read for any other target."""
    return read_config(settings.config) if settings.config or ":" not in settings.target else Config()


def _unknown(target: str, config: Config) -> UsageError:
    kind, _, rest = target.partition(":")
    near = "A URL starts with http://." if re.match(r"\d+(/|$)", rest) else suggestion(kind, [*config.entries, *_KINDS])
    forms = f"Targets: a URL, or KIND:PATH where KIND is one of {', '.join(_KINDS)}."
    named = f"{config.place} names {', '.join(config.entries)}." if config.entries else ""
    return UsageError(f"unknown target {public_name(target)!r}", f"{near} {forms} {named}".strip())


def _check_started(settings: Settings) -> None:
    if settings.embedding_url:
        raise UsageError("--embedding-url is for a running server", "An engine that sayback starts loads each model.")
    if settings.any_model:
        hint = "For an engine that sayback starts, give --model FILE.gguf or --embedding-model FILE.gguf."
        files = [path for path in (settings.model, settings.embedding_model) if path]
        if not files:
            raise UsageError("--any-model has no model to judge with", hint)
        if absent := [path for path in files if not Path(path).expanduser().exists()]:
            raise UsageError(f"{absent[0]}: no such file", hint)
