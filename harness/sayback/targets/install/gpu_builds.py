"""Which build of an engine can use this machine's GPU, when the flags ask for one."""

import os
import re
import sys

from sayback.errors import NotInstalled
from sayback.targets import devices
from sayback.targets.environment import chosen_devices
from sayback.targets.install.packages import BINDING, LLAMA_CPP, NODE, OLLAMA, XLLAMACPP, Package, with_variant

_CUDA = "cuda"
_FIRST_WITH_VULKAN = 8224  # of conda-forge's `cpu` builds of llama.cpp
_OWN_BACK_END = re.compile(r"GGML_BACKEND_PATH|OLLAMA_LIBRARY_PATH|LLAMA_CPP_LIB|--rpc\b")
_ON_THE_CPU = "To judge the CPU, drop the flags that ask for a GPU."


def needs_one(package: Package, line: str) -> bool:
    """Whether the usual build will not do. `line` holds the flags and variables. On a Mac every build has Metal."""
    if package is NODE or sys.platform == "darwin" or _OWN_BACK_END.search(" ".join([*os.environ, line])):
        return False
    if package is BINDING and os.environ.get("CMAKE_ARGS"):
        return False
    return devices.asks_for_gpu(_with_the_shells(line) if package is LLAMA_CPP else line)


def chosen(package: Package, wanted: str, line: str) -> tuple[str, str]:
    """The variant, which may be none, and the version. Raises `NotInstalled` if no build can use a GPU here."""
    if package is BINDING:
        hint = f"Choose a back end, as with CMAKE_ARGS=-DGGML_CUDA=ON. {_ON_THE_CPU}"
        raise _cannot("without CMAKE_ARGS, llama-cpp-python is compiled for the CPU alone", hint)
    if package is XLLAMACPP:
        hint = f"Install its wheel for your GPU, and use the target xllamacpp:PYTHON. {_ON_THE_CPU}"
        raise _cannot("xllamacpp's wheels on PyPI have no GPU back end for Linux", hint)
    if package is LLAMA_CPP and devices.names_vulkan(_with_the_shells(line)):
        return "", _with_vulkan(wanted)
    if devices.machine_has_nvidia():
        return _CUDA, _with_cuda(package, wanted)
    if not devices.machine_has_gpu():
        raise _cannot("this machine shows none", f"A container has to be given the device. {_ON_THE_CPU}")
    if package is OLLAMA:
        hint = f"Use your own installation, as the target ollama:PATH. {_ON_THE_CPU}"
        raise _cannot("conda-forge has Ollama only for NVIDIA's GPUs", hint)
    return "", _with_vulkan(wanted)


def of_upstream(package: Package, line: str) -> str:
    """The back end to look for among upstream's releases, or nothing if this machine has no GPU."""
    if package is not OLLAMA and devices.names_vulkan(_with_the_shells(line)):
        return "vulkan"
    if devices.machine_has_nvidia():
        return _CUDA
    if not devices.machine_has_gpu():
        return ""
    return "rocm" if package is OLLAMA else "vulkan"


def of_a_commit() -> NotInstalled:
    hint = f"Give a --build-command that has one, such as cmake's -DGGML_CUDA=ON. {_ON_THE_CPU}"
    return _cannot("the default build of a commit has no GPU back end", hint)


def _with_cuda(package: Package, wanted: str) -> str:
    """It never falls back on Vulkan, since the two sides of a gate could then run on different back ends."""
    with_cuda = with_variant(package, _CUDA)
    if version := with_cuda.find(wanted):
        return version
    version = package.version(wanted)
    hints = [with_cuda.nearest(version), f"Your own build is the target {package.kind}:PATH."]
    if package is LLAMA_CPP and int(version) >= _FIRST_WITH_VULKAN:
        hints.append("To judge this one on Vulkan, add --device Vulkan0.")
    raise _cannot(f"conda-forge has no CUDA build of {package.name} {version}", " ".join(hints))


def _with_vulkan(wanted: str) -> str:
    version = LLAMA_CPP.version(wanted)
    if int(version) < _FIRST_WITH_VULKAN or sys.platform != "linux":
        hint = (
            f"On Linux, builds from {_FIRST_WITH_VULKAN} on have one. Your own build is the target llama-server:PATH."
        )
        raise _cannot(f"llama.cpp {version} has no Vulkan back end", hint)
    return version


def _with_the_shells(line: str) -> str:
    return " ".join([*chosen_devices(), line])


def _cannot(why: str, hint: str) -> NotInstalled:
    return NotInstalled(f"the target asks for a GPU, and {why}", hint)
