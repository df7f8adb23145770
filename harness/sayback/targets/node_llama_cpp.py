"""node-llama-cpp, through its adapter."""

import shlex

from sayback.errors import UsageError
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Target
from sayback.targets.exec import AdapterTarget


def node_llama_cpp(line: str, settings: Settings) -> Target:
    """`line` names a project that has the package installed. The default is the current folder."""
    folder, *flags = launch.path_and_words(line) or ["."]
    node, more = launch.command("node", settings)
    if flags or more:
        raise UsageError(f"node-llama-cpp takes no flags, such as {shlex.join([*flags, *more])}")
    return AdapterTarget([node, "{adapters}/node_llama_cpp.mjs", folder], settings.timeout)
