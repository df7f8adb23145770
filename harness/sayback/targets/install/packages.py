"""The engines that can be installed by name, and choosing one of their versions."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.version import InvalidVersion, Version

from sayback.errors import NotInstalled, UsageError
from sayback.targets.install import conda, npm, pypi
from sayback.targets.install.cache import tell

LATEST = "latest"
_NEAREST = 3  # on each side of a version that there is not


class UnknownVersion(UsageError):
    """The registry has no such version for this platform."""


@dataclass(frozen=True)
class Package:
    name: str
    kind: str  # the kind of target that starts it
    cached: Callable[[], Sequence[str]]
    offered: Callable[[], Sequence[str]]
    install: Callable[[str], Path]  # takes a version, and gives what follows the kind's colon
    short: Callable[[str], str] = field(default=str)  # another way to name a version

    def version(self, wanted: str) -> str:
        """The version that `wanted` names. One that is in the cache is found without the network."""
        if version := self.find(wanted):
            return version
        if wanted == LATEST:
            raise UnknownVersion(f"there is no {self.name} for this platform")
        wanted = untagged(wanted)
        raise UnknownVersion(f"there is no {self.name} {wanted} for this platform", self.nearest(wanted))

    def find(self, wanted: str) -> str:
        """The same, or nothing if there is none."""
        if wanted == LATEST:
            return self._latest()
        self.check(wanted)
        return self._among(self.cached(), untagged(wanted)) or self._among(self.offered(), untagged(wanted))

    def check(self, wanted: str) -> None:
        if not re.fullmatch(r"\d[\w.-]*", untagged(wanted)):
            raise UsageError(f"{wanted!r} is not a version of {self.name}", f"For example: {self.name}@{LATEST}")

    def _among(self, versions: Sequence[str], wanted: str) -> str:
        if wanted in versions:
            return wanted
        return next((version for version in reversed(_releases(versions)) if self.short(version) == wanted), "")

    def _latest(self) -> str:
        try:
            releases = _releases(self.offered())
        except NotInstalled:
            if not (releases := _releases(self.cached())):
                raise
            tell(f"Cannot ask for the latest {self.name}. Using {releases[-1]}, the newest in the cache.")
        return releases[-1] if releases else ""

    def nearest(self, wanted: str) -> str:
        """A sentence on the versions that there are instead."""
        releases = _releases(self.offered())
        if not releases:
            return "There is no other version of it either."
        spelling = str if "." in wanted else self.short
        place = bisect_left(releases, numbers_in(wanted), key=lambda version: numbers_in(spelling(version)))
        nearest = ", ".join(releases[max(place - _NEAREST, 0) : place + _NEAREST])
        return f"The nearest versions are {nearest}, and the latest is {releases[-1]}."


def untagged(version: str) -> str:
    """From a tag such as b9222 or v0.24.0."""
    return re.sub(r"^[bv](?=\d)", "", version)


def elsewhere(build: str) -> str:
    """Where else a build of llama.cpp can be had."""
    own = f"Any commit of your own checkout can be built: ./llama.cpp@b{build}"
    try:
        wheels = XLLAMACPP.cached()
        if build not in map(_build_number, wheels):
            wheels = XLLAMACPP.offered()
    except NotInstalled:
        wheels = []
    if build in map(_build_number, wheels):
        return f"xllamacpp's wheels hold that build's server. Use the target xllamacpp@{build}."
    return f"xllamacpp@{LATEST} holds a recent build's server. {own}"


def _releases(versions: Sequence[str]) -> list[str]:
    """In order, without those that come before a release."""
    ordered = {}
    for text in versions:
        try:
            ordered[Version(text)] = text
        except InvalidVersion:
            continue
    return [ordered[version] for version in sorted(ordered) if not version.is_prerelease]


def numbers_in(version: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,18}", version)]


def _build_number(version: str) -> str:
    """xllamacpp 2026.10.11549 holds llama.cpp's build 11549. Its earlier versions do not say, and are left out."""
    match = re.match(r"\d{4}\.\d+\.(\d+)", version)
    return match[1] if match else ""


def from_conda(name: str, kind: str, build: str = conda.CPU) -> Package:
    install = partial(conda.environment, name, build=build)
    return Package(name, kind, partial(conda.cached, name, build), partial(conda.offered, name, build), install)


def with_variant(package: Package, variant: str) -> Package:
    """Those of conda-forge's builds whose names start with the variant, such as `cuda`."""
    return from_conda(package.name, package.kind, f"{variant}*") if variant else package


LLAMA_CPP = from_conda("llama.cpp", "llama-server")
XLLAMACPP = Package(
    "xllamacpp",
    "xllamacpp",
    partial(pypi.cached, "xllamacpp"),
    lambda: list(filter(_build_number, pypi.offered("xllamacpp"))),
    partial(pypi.interpreter, "xllamacpp"),
    short=_build_number,
)
BINDING = Package(
    "llama-cpp-python",
    "binding",
    partial(pypi.cached, "llama-cpp-python"),
    partial(pypi.offered, "llama-cpp-python"),
    partial(pypi.interpreter, "llama-cpp-python"),
)
NODE = Package(npm.PACKAGE, "node-llama-cpp", npm.cached, npm.offered, npm.project)
OLLAMA = from_conda("ollama", "ollama")
LIBLLAMA = replace(LLAMA_CPP, kind="libllama")
PACKAGES = {package.name: package for package in (LLAMA_CPP, OLLAMA, XLLAMACPP, BINDING, NODE)} | {"libllama": LIBLLAMA}
FROM_CONDA = (LLAMA_CPP.name, OLLAMA.name)
