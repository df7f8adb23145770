"""One string picks a target."""

import re
from collections.abc import Callable

from sayback.errors import UsageError, suggestion
from sayback.redaction import public_name
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.adapter import AdapterTarget
from sayback.targets.base import Target
from sayback.targets.binding import binding
from sayback.targets.llama_cpp_python_server import LlamaCppPythonServer
from sayback.targets.llama_server import LlamaServer
from sayback.targets.ollama import Ollama
from sayback.targets.running import RunningServer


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

    return localai.running(url, settings)


_RUNNING: dict[str, Callable[[str, Settings], Target]] = {"http": RunningServer, "https": RunningServer, "grpc": _grpc}
_STARTED: dict[str, Callable[[str, Settings], Target]] = {
    "binding": binding,
    "llama-server": LlamaServer,
    "ollama": Ollama,
    "llama-cpp-python-server": LlamaCppPythonServer,
    "localai-backend": _localai_backend,
}
_KINDS = {**_STARTED, "exec": _exec}


def open_target(settings: Settings) -> Target:
    """The target that the settings name. Nothing is started or contacted yet."""
    if not 0 < settings.timeout <= 86_400:
        raise UsageError(f"--timeout must be a number of seconds above 0 and at most a day, not {settings.timeout:g}")
    kind, _, rest = settings.target.partition(":")
    if settings.in_process and kind != "binding":
        raise UsageError("--in-process is for the target `binding` alone")
    if kind.lower() in _RUNNING:
        if settings.engine_args:
            raise UsageError("extra engine flags have no effect on a server that is already running")
        return _RUNNING[kind.lower()](settings.target, settings)
    if kind not in _KINDS:
        forms = f"Targets: a URL, or KIND:PATH where KIND is one of {', '.join(_KINDS)}."
        near = "A URL starts with http://." if re.match(r"\d+(/|$)", rest) else suggestion(kind, _KINDS)
        raise UsageError(f"unknown target {public_name(settings.target)!r}", f"{near} {forms}".strip())
    if settings.embedding_url:
        raise UsageError("--embedding-url is for a running server", "An engine that sayback starts loads each model.")
    return _KINDS[kind](rest, settings)


def starts_own_engine(settings: Settings) -> bool:
    """Whether two instances of the target are independent of each other, so that they may run at once."""
    return settings.target.partition(":")[0] in _STARTED and not settings.in_process
