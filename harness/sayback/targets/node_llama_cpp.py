"""node-llama-cpp, through its adapter."""

from sayback.errors import UsageError
from sayback.redaction import public_name
from sayback.results.setup import Device
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Target
from sayback.targets.environment import LLAMA_CPP, Environment, Inheritance, variables_among
from sayback.targets.exec import AdapterTarget

_INHERITANCE = Inheritance(withheld=(*LLAMA_CPP, "NODE_LLAMA_CPP_*"))


def node_llama_cpp(line: str, settings: Settings) -> Target:
    """`line` names a project that has the package installed. The default is the current folder."""
    node, more = launch.command("node", settings)
    variables, others = variables_among([*launch.path_and_words(line), *more])
    if flags := others[1:] or [word for word in others if word.startswith("-")]:
        raise UsageError(f"node-llama-cpp takes a folder and NAME=value variables, not {public_name(flags[0])!r}")
    argv = [node, "{adapters}/node_llama_cpp.mjs", *others]
    return AdapterTarget(argv, settings.timeout, environment=Environment(variables, _INHERITANCE), device=Device())
