"""Engines that sayback installs: a release such as `llama.cpp@9222`, or a commit such as `./llama.cpp@HEAD`."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sayback.errors import NotInstalled, UsageError, suggestion
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.environment import public_line
from sayback.targets.install import commits, gpu_builds
from sayback.targets.install.cache import tell
from sayback.targets.install.packages import FROM_CONDA, LATEST, LIBLLAMA, LLAMA_CPP, PACKAGES, Package, from_conda

_FORM = re.compile(r"[^:@]*@")  # a URL, or a kind of target, has its colon first
_CHECKOUT = re.compile(r"[.~]|[^@]*/")


@dataclass
class Installable:
    """An engine whose version is settled, and which may still have to be installed."""

    name: str
    version: str
    kind: str  # the kind of target that starts it; nothing, where --build-target says
    fetch: Callable[[], Path]
    flags: Sequence[str] = ()
    commit: str = ""
    on_cpu: bool = False  # unless its flags ask for a device
    folder: Path | None = None  # of a commit, even before it is built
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


def installable(settings: Settings, latest: str = "", more: str = "") -> Installable:
    """`latest` is what `@latest` has already been found to mean. `more` are flags that only some model gets."""
    launch.require_unix()
    first, *flags = launch.words(settings.target)
    line = " ".join([*flags, settings.engine_args, more])
    if _CHECKOUT.match(first):
        engine = replace(_commit(first, settings), flags=flags)
        if not settings.build_command and gpu_builds.needs_one(LLAMA_CPP, line):
            return replace(engine, fetch=partial(_raise, gpu_builds.of_a_commit()))
        return engine
    name, _, wanted = first.partition("@")
    wanted, plus, variant = wanted.partition("+")
    package = _package(name, variant if plus else None)
    if package.name == LLAMA_CPP.name and not re.fullmatch(rf"b?\d+|{LATEST}", wanted):
        hint = f"Builds are numbered, as in llama.cpp@9222. A commit of your checkout is ./llama.cpp@{wanted or 'HEAD'}"
        raise UsageError(f"{wanted!r} is not a build of llama.cpp", hint)
    is_settled = bool(latest) and wanted == LATEST
    if is_settled:
        wanted = latest.partition("+")[0]
    try:
        if not plus and gpu_builds.needs_one(package, line):
            variant, version = gpu_builds.chosen(package, wanted, line)
            plus, package = ("+", _package(name, variant)) if variant else ("", package)
        else:
            version = wanted if is_settled else package.version(wanted)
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
    if PACKAGES[name].name not in FROM_CONDA or not re.fullmatch(r"\w+", variant):
        hint = f"That is for the builds of {' and '.join(FROM_CONDA)} on conda-forge, as in llama.cpp@7880+cuda."
        raise UsageError(f"{name} has no variant {variant!r}", hint)
    return from_conda(PACKAGES[name].name, PACKAGES[name].kind, f"{variant}*")


def each_commit(target: str) -> list[str]:
    """A target for each commit of CHECKOUT@GOOD..BAD. Any other target stands for itself."""
    if not is_by_name(target) or not _CHECKOUT.match(target):
        return [target]
    first, *flags = launch.words(target)
    checkout, revision = _checkout_in(first)
    good, dots, bad = revision.partition("..")
    if not dots:
        return [target]
    start = first.removesuffix(revision)
    return [shlex.join([start + each[:12], *flags]) for each in commits.commits_between(checkout, good, bad or "HEAD")]


def _commit(word: str, settings: Settings) -> Installable:
    checkout, revision = _checkout_in(word)
    if settings.build_target == LIBLLAMA.kind:
        command = settings.build_command or commits.LIBRARY_COMMAND
        commit = commits.commit_of(checkout, revision)
        fetch = partial(commits.build, checkout.absolute(), commit, command, is_llama_cpp=False)
        return Installable(LIBLLAMA.kind, revision, LIBLLAMA.kind, fetch, commit=commit)
    if settings.build_target and not settings.build_command:
        raise UsageError("--build-target needs a --build-command")
    commit, is_llama_cpp = commits.commit_of(checkout, revision), not settings.build_target
    command = settings.build_command or commits.BUILD_COMMAND
    fetch = partial(commits.build, checkout.absolute(), commit, command, is_llama_cpp=is_llama_cpp)
    name, kind = (LLAMA_CPP.name, LLAMA_CPP.kind) if is_llama_cpp else (checkout.resolve().name, "")
    folder = commits.folder_of(commit, command, is_llama_cpp=is_llama_cpp)
    return Installable(name, revision, kind, fetch, commit=commit, folder=folder)


def _checkout_in(word: str) -> tuple[Path, str]:
    """And the revision. A folder's name and a revision may each hold an @, so the folder is the first that exists."""
    for match in re.finditer("@", word):
        checkout = Path(word[: match.start()]).expanduser()
        if checkout.is_dir():
            return checkout, word[match.end() :]
    raise UsageError(f"{word.partition('@')[0]}: no such folder", "A commit is written CHECKOUT@COMMIT.")


def _raise(error: NotInstalled) -> Path:
    tell(f"Not installed: {error.message}")  # at once, since a gate's report comes only after the other side's run
    raise error
