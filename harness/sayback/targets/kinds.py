"""The kinds of target, by the word before the colon."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from sayback.errors import UsageError
from sayback.settings import Settings
from sayback.targets.base import Target
from sayback.targets.binding import binding
from sayback.targets.exec import adapter, node_llama_cpp
from sayback.targets.libllama import libllama
from sayback.targets.llama_cpp_python_server import LlamaCppPythonServer
from sayback.targets.llama_server import llama_server, xllamacpp
from sayback.targets.ollama import Ollama
from sayback.targets.python import imported
from sayback.targets.url import RunningServer


class Starter(Enum):
    """Who starts the engine."""

    NOBODY = "nobody"  # it is already running, at the URL that is the target
    SAYBACK = "sayback"  # each copy is independent of the others
    COMMAND = "command"  # the user's command, which may want a fixed container name or a second port
    CODE = "code"  # the user's Python, which also decides what the settings mean


@dataclass(frozen=True)
class TargetKind:
    open: Callable[[str, Settings], Target]  # takes the whole of a URL, or else what follows the colon
    starter: Starter


def _localai(line: str, settings: Settings) -> Target:
    """Its modules load only when they are used, because they need the extra `grpc`."""
    try:
        from sayback.targets.localai_backend import LaunchedBackend, RunningBackend
    except ImportError as error:
        hint = "Install them with: pip install grpcio protobuf (sayback's extra `grpc`)."
        raise UsageError(f"a gRPC target needs the packages grpcio and protobuf ({error})", hint) from None
    if settings.target.lower().partition(":")[0] == "grpc":
        return RunningBackend(line, settings)
    return LaunchedBackend(line, settings)


SCHEMES = {
    "http": TargetKind(RunningServer, Starter.NOBODY),
    "https": TargetKind(RunningServer, Starter.NOBODY),
    "grpc": TargetKind(_localai, Starter.NOBODY),
}
KINDS = {
    "binding": TargetKind(binding, Starter.SAYBACK),
    "llama-server": TargetKind(llama_server, Starter.SAYBACK),
    "xllamacpp": TargetKind(xllamacpp, Starter.SAYBACK),
    "libllama": TargetKind(libllama, Starter.SAYBACK),
    "ollama": TargetKind(Ollama, Starter.SAYBACK),
    "llama-cpp-python-server": TargetKind(LlamaCppPythonServer, Starter.SAYBACK),
    "node-llama-cpp": TargetKind(node_llama_cpp, Starter.SAYBACK),
    "localai-backend": TargetKind(_localai, Starter.SAYBACK),
    "exec": TargetKind(adapter, Starter.COMMAND),
    "python": TargetKind(imported, Starter.CODE),
}
