"""A target that the user wrote in Python."""

import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from sayback.errors import SaybackError, UsageError, WouldNotStart, suggestion
from sayback.exchange import Reply, Request
from sayback.models.ref import Model
from sayback.protocols.client import Client, Offer
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.base import Engine, Target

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
    with _translated(UsageError, f"python:{line} failed"):
        module = importlib.import_module(module_name)
        if source.endswith(".py") and not path.samefile(module.__file__ or folder):
            raise UsageError(f"{source}: another module is already named {module_name!r}", "Rename the file.")
        if not hasattr(module, name):
            raise UsageError(f"{source} has no {name!r}", suggestion(name, vars(module)) or _FORM)
        target: Target = getattr(module, name)(settings)
    if not all(callable(getattr(target, method, None)) for method in ("load", "close")):
        raise UsageError(f"python:{line} returned no target", "A target has the methods load(model) and close().")
    return _GuardedTarget(target, line)


@dataclass(frozen=True)
class _GuardedTarget:
    """An exception in the user's `load` ends the run, as an engine that will not start does."""

    target: Target
    line: str

    def load(self, model: Model) -> Engine:
        with _translated(WouldNotStart, f"python:{self.line} cannot load {model.path.name}"):
            engine = self.target.load(model)
        if not isinstance(engine, Engine):
            raise WouldNotStart(f"python:{self.line} gave no engine", "`load` returns sayback.Engine(client).")
        with _translated(WouldNotStart, f"python:{self.line} gave no client"):
            return replace(engine, client=_GuardedClient(engine.client, engine.client.offer, self.line))

    def close(self) -> None:
        self.target.close()


@dataclass(frozen=True)
class _GuardedClient:
    """An exception in the user's `send` leaves one check without a verdict."""

    client: Client
    offer: Offer
    line: str

    def send(self, request: Request) -> Reply:
        with _translated(SaybackError, f"python:{self.line} failed"):
            reply = self.client.send(request)
        if not isinstance(reply, Reply):
            raise SaybackError(f"python:{self.line} gave no reply", "`send` returns a sayback.Reply.")
        return reply


@contextmanager
def _translated(kind: type[SaybackError], what: str) -> Iterator[None]:
    try:
        yield
    except SaybackError:
        raise
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        hint = f"It was raised in {place.filename}, line {place.lineno}." if Path(place.filename).exists() else _FORM
        raise kind(f"{what}: {type(error).__name__}: {error}", hint) from None
