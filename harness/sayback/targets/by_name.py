"""Engines that sayback installs: a release such as `llama.cpp@9222`, a commit of a checkout, or an archive."""

import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sayback.errors import NotInstalled, UsageError, suggestion
from sayback.settings import Settings
from sayback.targets import launch
from sayback.targets.environment import public_line
from sayback.targets.install import archives, commits, gpu_builds, upstream
from sayback.targets.install.cache import tell
from sayback.targets.install.packages import (
    FROM_CONDA,
    LATEST,
    LIBLLAMA,
    LLAMA_CPP,
    OLLAMA,
    PACKAGES,
    Package,
    UnknownVersion,
    elsewhere,
    untagged,
    with_variant,
)
from sayback.targets.install.upstream import Upstream

_FORM = re.compile(r"""(?:["']?[A-Za-z]:[\\/](?!/))?[^:@]*@""")  # a URL, or a kind of target, has its colon first
_CHECKOUT = re.compile(r"[.~]|[^@]*[/\\]")
_IN_ARCHIVES = (LLAMA_CPP.kind, LIBLLAMA.kind, OLLAMA.kind)
CONDA_FORGE = "conda-forge"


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
    source: str = ""  # of a release that may have either of two
    back_end: str = ""  # the one that its flags ask for, as upstream names it
    libraries: tuple[str, ...] | None = field(default=None, init=False)  # those of an archive, once it is unpacked
    _failure: NotInstalled | None = field(default=None, init=False)
    _fetched: Path | None = field(default=None, init=False)

    @property
    def label(self) -> str:
        return f"{self.name} {self.version} {public_line(shlex.join(self.flags))}".rstrip()

    def install(self) -> Path:
        """Its place in the cache. A failure is kept, so that forks and reruns do not each try again."""
        if self._failure:
            raise self._failure
        if not self._fetched:
            try:
                self._fetched = self.fetch()
            except NotInstalled as error:
                self._failure = error
                raise
            if archives.holds(self._fetched):
                self.libraries = archives.libraries_in(self._fetched)
        return self._fetched

    def place(self) -> Path:
        """What follows the kind's colon."""
        folder = self.install()
        is_packed = archives.holds(folder) and self.kind != LIBLLAMA.kind
        return archives.program_in(folder, self.kind) if is_packed else folder


def archive_in(target: str) -> Installable | None:
    kind, _, line = target.partition(":")
    if kind not in _IN_ARCHIVES or not line.strip():
        return None
    first, *flags = launch.path_and_words(line)
    if not (archive := archives.named_by(first)):
        return None
    return Installable(kind, str(archive), kind, partial(archives.unpacked, archive), flags)


def is_by_name(target: str) -> bool:
    return bool(_FORM.match(target))


def installable(settings: Settings, latest: str = "", more: str = "") -> Installable:
    """`latest` is what `@latest` has already been found to mean. `more` are flags that only some model gets."""
    first, *flags = launch.words(settings.target)
    line = " ".join([*flags, settings.engine_args, more])
    if _CHECKOUT.match(first):
        return replace(_commit(first, settings, line), flags=flags)
    name, _, wanted = first.partition("@")
    wanted, plus, variant = wanted.partition("+")
    package = _package(name, variant if plus else None)
    if package.name == LLAMA_CPP.name:
        _check_build(wanted)
    if latest and wanted == LATEST:
        wanted = latest.partition("+")[0]
    gpu_line = line if not plus and gpu_builds.needs_one(package, line) else ""
    back_end = gpu_builds.of_upstream(package, line) if gpu_line else variant
    try:
        if package.name in upstream.REPOSITORIES and (back_end or not gpu_line):
            engine = _from_either(name, wanted, variant, gpu_line, back_end)
        else:
            engine = _from_registry(name, wanted, variant, gpu_line)
    except NotInstalled as error:  # the run goes on as far as a report that says so
        return Installable(name, f"{wanted}{plus}{variant}", package.kind, partial(_raise, error), flags)
    return replace(engine, flags=flags, back_end=back_end)


def _check_build(wanted: str) -> None:
    if not re.fullmatch(rf"b?\d+|v?\d+(\.\d+){{2}}|{LATEST}", wanted):
        hint = f"Builds are numbered, as in llama.cpp@9222. A commit of your checkout is ./llama.cpp@{wanted or 'HEAD'}"
        raise UsageError(f"{wanted!r} is not a build of llama.cpp", hint)


def from_upstream(engine: Installable) -> Installable:
    """The same release from upstream, if that can be had."""
    version, _, variant = engine.version.partition("+")
    with suppress(NotInstalled):
        if engine.source == CONDA_FORGE and (other := _upstreams(engine.name, version, variant or engine.back_end)):
            return replace(other, flags=engine.flags)
    return engine


def _from_either(name: str, wanted: str, variant: str, gpu_line: str, back_end: str) -> Installable:
    """conda-forge comes first, and upstream has the rest."""
    package = with_variant(PACKAGES[name], variant)
    releases = Upstream(package.name, package.kind, back_end)
    if wanted == LATEST:
        try:
            wanted = releases.find(LATEST) or LATEST
        except NotInstalled as error:
            tell(f"Looking for the latest {package.name} on conda-forge alone, since {error.message}.")
        if wanted == LATEST:
            return _from_registry(name, wanted, variant, gpu_line)
    package.check(wanted)
    if (version := releases.cached(wanted)) and untagged(wanted) not in package.cached():
        return _release(name, version, back_end, partial(releases.install, version), upstream.SOURCE)
    try:
        return _from_registry(name, wanted, variant, gpu_line)
    except (UnknownVersion, NotInstalled) as lack:
        try:
            engine = _upstreams(name, wanted, back_end)
        except NotInstalled as error:
            hints = [lack.hint, f"Nor can it be had from upstream: {error}"]
            if isinstance(lack, UnknownVersion) and package.name == LLAMA_CPP.name:
                hints.append(elsewhere(untagged(wanted)))
            raise NotInstalled(lack.message, "\n".join(filter(None, hints))) from None
        if not engine:
            raise
        return engine


def _from_registry(name: str, wanted: str, variant: str, gpu_line: str) -> Installable:
    """`gpu_line` holds the flags, if those ask for a GPU."""
    package = PACKAGES[name]
    if gpu_line:
        variant, version = gpu_builds.chosen(package, wanted, gpu_line)
    else:
        version = with_variant(package, variant).version(wanted)
    source = CONDA_FORGE if package.name in FROM_CONDA else ""
    return _release(name, version, variant, partial(with_variant(package, variant).install, version), source)


def _upstreams(name: str, wanted: str, variant: str) -> Installable | None:
    releases = Upstream(PACKAGES[name].name, PACKAGES[name].kind, variant)
    if not (version := releases.find(wanted)):
        return None
    return _release(name, version, variant, partial(releases.install, version), upstream.SOURCE)


def _release(name: str, version: str, variant: str, fetch: Callable[[], Path], source: str) -> Installable:
    kind = PACKAGES[name].kind
    return Installable(name, f"{version}+{variant}".rstrip("+"), kind, fetch, on_cpu=not variant, source=source)


def _package(name: str, variant: str | None) -> Package:
    if name not in PACKAGES:  # the name is not repeated: it may be the login of a URL that lacks its scheme
        near = suggestion(re.sub(r"^llama[-_]?(cpp|server)$", LLAMA_CPP.name, name), PACKAGES)
        hint = f"{near} Engines: {', '.join(PACKAGES)}. A commit is ./CHECKOUT@COMMIT, and a URL starts with http://."
        raise UsageError("unknown target: what comes before its @ is no engine that sayback installs", hint.strip())
    if variant is None:
        return PACKAGES[name]
    if PACKAGES[name].name not in FROM_CONDA or not re.fullmatch(r"\w+", variant):
        hint = f"That is for {' and '.join(FROM_CONDA)}, as in llama.cpp@7880+cuda."
        raise UsageError(f"{name} has no variant {variant!r}", hint)
    return with_variant(PACKAGES[name], variant)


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


def _commit(word: str, settings: Settings, line: str) -> Installable:
    """`line` holds its flags."""
    checkout, revision = _checkout_in(word)
    if not settings.build_target:
        name, kind, command = LLAMA_CPP.name, LLAMA_CPP.kind, settings.build_command or commits.BUILD_COMMAND
    elif settings.build_target == LIBLLAMA.kind:
        name, kind, command = LIBLLAMA.kind, LIBLLAMA.kind, settings.build_command or commits.LIBRARY_COMMAND
    elif settings.build_command:
        name, kind, command = checkout.resolve().name, "", settings.build_command
    else:
        raise UsageError("--build-target needs a --build-command")
    commit, is_llama_cpp = commits.commit_of(checkout, revision), not settings.build_target
    fetch = partial(commits.build, checkout.absolute(), commit, command, is_llama_cpp=is_llama_cpp)
    if not settings.build_command and gpu_builds.needs_one(LLAMA_CPP, line):
        fetch = partial(_raise, gpu_builds.of_a_commit())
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
