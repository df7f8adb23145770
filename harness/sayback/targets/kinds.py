"""The kinds of target, by the word before the colon."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from sayback.settings import Settings
from sayback.targets import localai
from sayback.targets.base import Target
from sayback.targets.binding import binding
from sayback.targets.exec import adapter
from sayback.targets.llama_cpp_python_server import LlamaCppPythonServer
from sayback.targets.llama_server import llama_server, xllamacpp
from sayback.targets.node_llama_cpp import node_llama_cpp
from sayback.targets.ollama import Ollama
from sayback.targets.python import imported
from sayback.targets.url import OwnServer, RunningServer


class Starter(Enum):
    """Who starts the engine."""

    NOBODY = "nobody"  # it is already running, at the URL that is the target
    SAYBACK = "sayback"  # each copy is independent of the others
    COMMAND = "command"  # the user's command, which may want a fixed container name or a second port
    CODE = "code"  # the user's Python, which also decides what the settings mean


@dataclass(frozen=True)
class Kind:
    open: Callable[[str, Settings], Target]  # takes the whole of a URL, or else what follows the colon
    starter: Starter


def _http(url: str, settings: Settings) -> Target:
    if settings.any_model:
        return OwnServer(url, settings)
    return RunningServer(url, settings)


SCHEMES = {
    "http": Kind(_http, Starter.NOBODY),
    "https": Kind(_http, Starter.NOBODY),
    "grpc": Kind(localai.running, Starter.NOBODY),
}
KINDS = {
    "binding": Kind(binding, Starter.SAYBACK),
    "llama-server": Kind(llama_server, Starter.SAYBACK),
    "xllamacpp": Kind(xllamacpp, Starter.SAYBACK),
    "ollama": Kind(Ollama, Starter.SAYBACK),
    "llama-cpp-python-server": Kind(LlamaCppPythonServer, Starter.SAYBACK),
    "node-llama-cpp": Kind(node_llama_cpp, Starter.SAYBACK),
    "localai-backend": Kind(localai.launched, Starter.SAYBACK),
    "exec": Kind(adapter, Starter.COMMAND),
    "python": Kind(imported, Starter.CODE),
}
