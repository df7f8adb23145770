"""An engine's variables: those that its target states, and what it may take from the user's shell."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from sayback.redaction import MASK, keep_secret, public_name
from sayback.results.setup import Setup
from sayback.targets import reaper
from sayback.targets.process import Process

# These pass to every engine, because a machine's owner sets them to say which hardware a job may use.
_DEVICES = (
    "*_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GPU_DEVICE_ORDINAL", "HSA_OVERRIDE_GFX_VERSION", "VK_ICD_FILENAMES",
    "VK_DRIVER_FILES", "MESA_VK_DEVICE_SELECT", "ONEAPI_DEVICE_SELECTOR", "ZE_AFFINITY_MASK", "GGML_BACKEND_PATH",
    "GGML_DISABLE_VULKAN", "GGML_OPENCL_PLATFORM", "GGML_OPENCL_DEVICE", "LLAMA_ARG_DEVICE", "LLAMA_ARG_MAIN_GPU",
    "LLAMA_ARG_N_GPU_LAYERS",
)  # fmt: skip
# An installation may not run at all without these, so they pass too. They can change a result, so they are recorded.
_LIBRARIES = (
    "LD_PRELOAD", "LD_LIBRARY_PATH", "DYLD_*", "OMP_*", "KMP_*", "MKL_*", "OPENBLAS_*", "HSA_*", "VK_*",
    "NVIDIA_TF32_OVERRIDE",
)  # fmt: skip
LLAMA_CPP = ("LLAMA_*", "LLAMACPP_*", "GGML_*", "MTMD_*", "LLGUIDANCE_*", "AIP_*")
_ENGINES = (*LLAMA_CPP, "OLLAMA_*", "NODE_LLAMA_CPP_*", "LOCALAI_*", "VLLM_*", "SGLANG_*", "MISTRALRS_*", "LITELLM_*")

_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*=")
_ASSIGNMENT = re.compile(r"""\b([A-Z_][A-Z0-9_]*)=("[^"]*"|'[^']*'|[^\s'"]+)""")
_TAKES_ANY_TEXT = ("--api-key", "-a", "--alias", "-ot", "--override-tensor", "--override-kv", "--chat-template")
_SECRET = re.compile(r"(?i)(?:^|_)(?:\w*key|token|secret|passw\w*|pass)(?:_|$)")
_SHORTEST_KEY = 8  # a shorter value under such a name is left out of the set-up, and not masked in other text


@dataclass(frozen=True)
class Inheritance:
    """Patterns for the names of the shell's variables. One that matches none passes, as PATH does."""

    withheld: tuple[str, ...] = LLAMA_CPP
    kept: tuple[str, ...] = ()  # exceptions, which are recorded and go into the launch line
    recorded: tuple[str, ...] = ()


# The user's own program may be a script with variables of its own, so only llama.cpp's settings are kept from it.
OWN_COMMAND = Inheritance(withheld=("LLAMA_ARG_*", "GGML_*"), recorded=_ENGINES)
BINDING = Inheritance(kept=("LLAMA_CPP_LIB_PATH", "LLAMA_CPP_LIB", "MTMD_CPP_LIB"))  # they pick its libraries
THIS_PROCESS = Inheritance(withheld=(), recorded=LLAMA_CPP)


class Environment:
    def __init__(
        self, stated: Mapping[str, str], inheritance: Inheritance, own: Mapping[str, str] | None = None
    ) -> None:
        """`own` are variables of sayback's, for every process. They make no difference to a result."""
        self._own = own or {}
        shell = {name: value for name, value in os.environ.items() if name not in stated}
        kept = _matching(shell, (*_DEVICES, *inheritance.kept))
        self._withheld = sorted(_matching(shell, inheritance.withheld).keys() - kept.keys())
        passing = {name: value for name, value in shell.items() if name not in self._withheld}
        self._stated = dict(stated)
        self._recorded = _matching(passing, (*_LIBRARIES, *inheritance.recorded)) | kept | self._stated
        self._shown = {name: value for name, value in kept.items() if not _SECRET.search(name)} | self._stated
        self._hidden_file = None if "XDG_CONFIG_HOME" in stated else _users_config_file()
        for name, value in self._recorded.items():
            if _SECRET.search(name) and len(value) >= _SHORTEST_KEY:
                for key in value.split(","):
                    keep_secret(key)

    def get(self, name: str) -> str:
        """The value that the engine has for one of the variables that bear on it."""
        return self._recorded.get(name, "")

    def start(
        self,
        argv: Sequence[str],
        own: Mapping[str, str] | None = None,
        *,
        forced: Mapping[str, str] | None = None,
        pipes: bool = False,
        gently: bool = False,
        threads: bool = False,
    ) -> Process:
        """`own` holds the variables that sayback sets. The target's own win over them, and `forced` over both."""
        variables = {**self._config_home, **self._own, **(own or {}), **self._stated, **(forced or {})}
        return Process(argv, variables, without=self._withheld, pipes=pipes, gently=gently, threads=threads)

    @property
    def words(self) -> list[str]:
        """NAME=value for each variable that someone needs who starts the same engine by hand."""
        return _words(self._shown)

    def launch_line(self, argv: Sequence[str]) -> str:
        return public_name(shlex.join(["env", *self.words, *argv] if self.words else argv))

    def setup(self, flags: Sequence[str] = (), build: str = "") -> Setup:
        withheld = [*self._withheld, *([str(self._hidden_file)] if self._hidden_file else [])]
        variables = tuple(sorted(_words(self._recorded)))
        return Setup(public_name(shlex.join(flags)), variables, build=build, withheld=tuple(withheld))

    @cached_property
    def _config_home(self) -> dict[str, str]:
        """The user's folder of settings without llama.cpp's. Drivers and container tools still find their own."""
        if not self._hidden_file:
            return {}
        folder = reaper.scratch()
        for entry in self._hidden_file.parents[1].iterdir():
            if entry != self._hidden_file.parent:
                (folder / entry.name).symlink_to(entry)
        return {"XDG_CONFIG_HOME": str(folder)}


def chosen_devices() -> list[str]:
    """NAME=value for each variable of the shell that picks a device."""
    return _words(_matching(os.environ, _DEVICES))


def public_line(line: str) -> str:
    """A target, or its flags and variables, as it may be shown."""

    def shown(match: re.Match[str]) -> str:
        return f"{match[1]}={MASK}" if _SECRET.search(match[1]) else match[0]

    return public_name(_ASSIGNMENT.sub(shown, line))


def variables_among(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The words of the form NAME=value, with the name in capitals, and the other words."""
    variables, others = {}, []
    for before, word in zip(["", *words], words, strict=False):
        if _VARIABLE.match(word) and before not in _TAKES_ANY_TEXT:
            name, _, variables[name] = word.partition("=")
        else:
            others.append(word)
    return variables, others


def variables_before(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """As a shell reads a command: the variables that lead it, and the rest."""
    count = next((place for place, word in enumerate(words) if not re.match(r"[A-Za-z_]\w*=", word)), len(words))
    return dict(word.split("=", 1) for word in words[:count]), list(words[count:])


def _matching(variables: Mapping[str, str], patterns: Sequence[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if any(fnmatchcase(name.upper(), pattern) for pattern in patterns)
    }


def _words(variables: Mapping[str, str]) -> list[str]:
    return [f"{name}={MASK if _SECRET.search(name) else public_name(value)}" for name, value in variables.items()]


def _users_config_file() -> Path | None:
    path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "llama.cpp", "config.ini").absolute()
    return path if os.access(path, os.R_OK) else None
