"""A build's own library, behind the adapter that calls it through its headers. And what a binding of it declares."""

import json
import re
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from sayback.c_interface.declarations import Declarations
from sayback.errors import UsageError, WouldNotStart
from sayback.files import read_json
from sayback.paths import ADAPTERS, cache_folder
from sayback.results.setup import Device
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Target
from sayback.targets.environment import Environment, Inheritance, variables_among
from sayback.targets.exec import AdapterTarget
from sayback.targets.install import conda
from sayback.targets.install.cache import call
from sayback.tomlfile import convert

_FIELD = re.compile(r"\w+=(-?\d+(\.\d+)?|true|false)")
_MOST_BYTES = 2**22


def libllama(line: str, settings: Settings) -> Target:
    """`line` names the folder that a build is installed in. Flags are fields of its parameters: `n_gpu_layers=99`."""
    if not (find_spec("cffi") and find_spec("pcpp")):
        raise UsageError("libllama needs the packages cffi and pcpp", "Install them, or sayback's extra `libllama`.")
    from sayback.adapters.libllama.headers import Unreadable
    from sayback.adapters.libllama.library import places_in

    place, *words = [*(launch.path_and_words(line) or [""]), *launch.words(settings.engine_args)]
    variables, flags = variables_among(words)
    if odd := [flag for flag in flags if not _FIELD.fullmatch(flag)]:
        raise UsageError(f"libllama takes fields of its parameters, not {odd[0]!r}", "For example: n_ubatch=32")
    prefix = Path(place).expanduser().absolute()
    try:
        places_in(prefix)
    except Unreadable as error:
        raise WouldNotStart(str(error), "Give the folder that `cmake --install` fills.") from None
    for name in settings.bindings:
        declared_in(name)
    own = {"HEADERS_CACHE": str(cache_folder() / "headers")}
    environment = Environment(variables, Inheritance(), own)
    device = None if any(re.fullmatch(r"n_gpu_layers=-?[1-9]\d*", flag) for flag in flags) else Device()
    argv = [sys.executable, "-m", "sayback.adapters.libllama", str(prefix), *flags]
    package = conda.record_of(str(prefix / "bin" / "llama-server"), "llama.cpp")
    version = package.version if package else ""  # the library does not tell its own
    return AdapterTarget(argv, environment, settings.timeout, flags=flags, device=device, version=version)


@cache
def declared_in(name: str) -> Declarations:
    """By a JSON file, or by a ctypes module, which is run in a process of its own."""
    path = Path(name).expanduser()
    if path.suffix.lower() != ".py":
        values = read_json(path, _MOST_BYTES)
    elif not path.is_file():
        raise UsageError(f"{path}: no such file")
    else:
        done = call([sys.executable, ADAPTERS / "ctypes_module.py", path])
        if done.returncode:
            raise UsageError(f"{path}: this module cannot be run", done.stderr.strip().rpartition("\n")[2])
        values = json.loads(done.stdout)
    declarations = convert(values, Declarations, str(path))
    declarations.check(str(path))
    return declarations
