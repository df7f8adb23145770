"""Packages from PyPI, each version in a virtual environment of its own. pip's own settings apply."""

import os
import re
import sys
from functools import cache
from pathlib import Path

from sayback.paths import cache_folder
from sayback.system import python_in
from sayback.targets.install.cache import digest, ensure, output_of, tell

_COMPILED = "llama-cpp-python"


def cached(package: str) -> list[str]:
    versions = (prefix.name.rsplit("-", 2)[1] for prefix in cache_folder().glob(f"{package}-[0-9]*-*"))
    return [version for version in versions if _is_whole(_prefix(package, version))]


def offered(package: str) -> list[str]:
    prefix = cache_folder() / f"pip-{digest(sys.version)}"
    ensure(prefix, "pip", lambda: _is_whole(prefix), lambda: _create(prefix, "pip"))
    return _listed(python_in(prefix), package)


def interpreter(package: str, version: str) -> Path:
    """The Python of an environment that holds the package. One that compiles does so as CMAKE_ARGS says."""
    prefix, what = _prefix(package, version), f"{package} {version}"

    def install() -> None:
        if package == _COMPILED:
            tell("  It compiles, which takes some minutes and a C++ compiler.")
        _create(prefix, what, *_pip_options(package), f"{package}=={version}")

    ensure(prefix, what, lambda: _is_whole(prefix), install)
    return python_in(prefix)


def _pip_options(package: str) -> list[str]:
    """A wheel in pip's cache may have been built with any CMAKE_ARGS, and so may one on an index."""
    if package != _COMPILED:
        return []
    return ["--no-cache-dir", f"--no-binary={package}"] if os.environ.get("CMAKE_ARGS") else ["--no-cache-dir"]


def _prefix(package: str, version: str) -> Path:
    options = " ".join([os.environ.get("CMAKE_ARGS", ""), *_pip_options(package)]) if package == _COMPILED else ""
    return cache_folder() / f"{package}-{version}-{digest(sys.version, options)}"


def _is_whole(prefix: Path) -> bool:
    return (prefix / "installed").exists() and python_in(prefix).exists()


def _create(prefix: Path, what: str, *requirements: str) -> None:
    output_of([sys.executable, "-m", "venv", "--clear", prefix], f"cannot install {what}")
    if requirements:
        output_of([python_in(prefix), "-I", "-m", "pip", "install", *requirements], f"cannot install {what}")
    (prefix / "installed").touch()


@cache
def _listed(python: Path, package: str) -> list[str]:
    listing = [str(python), "-I", "-m", "pip", "index", "versions", "--pre", "--retries=1", package]
    found = re.search(r"(?m)^Available versions: (.*)", output_of(listing, f"cannot list the versions of {package}"))
    return found[1].split(", ") if found else []
