"""Engines that sayback installs: a release such as `llama.cpp@9222`, or a commit such as `./llama.cpp@HEAD`."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sayback.errors import NotInstalled, UsageError, suggestion
from sayback.targets import launch
from sayback.targets.environment import public_line
from sayback.targets.install import commits
from sayback.targets.install.packages import FROM_CONDA, LATEST, LLAMA_CPP, PACKAGES, Package, from_conda

_FORM = re.compile(r"[^:@]*@")  # a URL, or a kind of target, has its colon first
_CHECKOUT = re.compile(r"[.~]|[^@]*/")


@dataclass
class Installable:
    """An engine whose version is settled, and which may still have to be installed."""

    name: str
    version: str
    kind: str  # the kind of target that starts it
    fetch: Callable[[], Path]
    flags: Sequence[str] = ()
    commit: str = ""
    on_cpu: bool = False  # unless its flags ask for a device
    _failure: NotInstalled | None = field(default=None, init=False)

    @property
    def label(self) -> str:
        return f"{self.name} {self.version} {public_line(shlex.join(self.flags))}".rstrip()

    def install(self) -> Path:
        """Its place in the cache. A failure is kept, so that forks and reruns do not each try again."""
        if self._failure:
            raise self._failure
        try:
            return self.fetch()
        except NotInstalled as error:
            self._failure = error
            raise


def is_by_name(target: str) -> bool:
    return bool(_FORM.match(target))


def installable(target: str, build_command: str = "", latest: str = "") -> Installable:
    """`latest` is what `@latest` has already been found to mean."""
    launch.require_unix()
    first, *flags = launch.words(target)
    if _CHECKOUT.match(first):
        return replace(_commit(first, build_command), flags=flags)
    name, _, wanted = first.partition("@")
    wanted, plus, variant = wanted.partition("+")
    package = _package(name, variant if plus else None)
    if package is LLAMA_CPP and not re.fullmatch(rf"b?\d+|{LATEST}", wanted):
        hint = f"Builds are numbered, as in llama.cpp@9222. A commit of your checkout is ./llama.cpp@{wanted or 'HEAD'}"
        raise UsageError(f"{wanted!r} is not a build of llama.cpp", hint)
    try:
        version = latest.partition("+")[0] if latest and wanted == LATEST else package.version(wanted)
    except NotInstalled as error:  # the run goes on as far as a report that says so
        return Installable(name, f"{wanted}{plus}{variant}", package.kind, partial(_raise, error), flags)
    fetch = partial(package.install, version)
    shown = f"{version}{plus}{variant}"
    return Installable(name, shown, package.kind, fetch, flags, on_cpu=not plus)


def _package(name: str, variant: str | None) -> Package:
    if name not in PACKAGES:  # the name is not repeated: it may be the login of a URL that lacks its scheme
        near = suggestion(re.sub(r"^llama[-_]?(cpp|server)$", LLAMA_CPP.name, name), PACKAGES)
        hint = f"{near} Engines: {', '.join(PACKAGES)}. A commit is ./CHECKOUT@COMMIT, and a URL starts with http://."
        raise UsageError("unknown target: what comes before its @ is no engine that sayback installs", hint.strip())
    if variant is None:
        return PACKAGES[name]
    if name not in FROM_CONDA or not re.fullmatch(r"\w+", variant):
        hint = f"That is for the builds of {' and '.join(FROM_CONDA)} on conda-forge, as in llama.cpp@7880+cuda."
        raise UsageError(f"{name} has no variant {variant!r}", hint)
    return from_conda(name, PACKAGES[name].kind, f"{variant}*")


def _commit(word: str, build_command: str) -> Installable:
    """A folder's name and a revision may each hold an @, so the folder is the first that exists."""
    for match in re.finditer("@", word):
        checkout, revision = Path(word[: match.start()]).expanduser(), word[match.end() :]
        if checkout.is_dir():
            commit = commits.commit_of(checkout, revision)
            fetch = partial(commits.build, checkout.absolute(), commit, build_command or commits.BUILD_COMMAND)
            return Installable(LLAMA_CPP.name, revision, LLAMA_CPP.kind, fetch, commit=commit)
    raise UsageError(f"{word.partition('@')[0]}: no such folder", "A commit is written CHECKOUT@COMMIT.")


def _raise(error: NotInstalled) -> Path:
    raise error
