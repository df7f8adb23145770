"""A target that the user wrote in Python."""

import importlib
import sys
from pathlib import Path

from sayback.errors import SaybackError, UsageError, suggestion
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Target

_FORM = "Write python:MODULE:FACTORY, where FACTORY takes the settings and returns the target."


def imported(line: str, settings: Settings) -> Target:
    """MODULE is a name that can be imported from the current folder, or the path of a .py file."""
    source, _, name = (launch.words(line)[0] if line.startswith("'") else line).rpartition(":")
    if not source or not name.isidentifier():
        raise UsageError(f"python:{line} names no factory", _FORM)
    folder, module_name = str(Path.cwd()), source
    if source.endswith(".py"):
        path = Path(source).expanduser().absolute()
        if not path.is_file():
            raise UsageError(f"{source}: no such file", _FORM)
        folder, module_name = str(path.parent), path.stem
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        module = importlib.import_module(module_name)
        if source.endswith(".py") and not path.samefile(module.__file__ or folder):
            raise UsageError(f"{source}: another module is already named {module_name!r}", "Rename the file.")
        if not hasattr(module, name):
            raise UsageError(f"{source} has no {name!r}", suggestion(name, vars(module)) or _FORM)
        target: Target = getattr(module, name)(settings)
    except SaybackError:
        raise
    except Exception as error:
        raise UsageError(f"python:{line} failed: {type(error).__name__}: {error}", _FORM) from None
    if not all(callable(getattr(target, method, None)) for method in ("load", "close")):
        raise UsageError(f"python:{line} returned no target", "A target has the methods load(model) and close().")
    return target
