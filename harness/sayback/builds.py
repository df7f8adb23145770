"""Getting an engine once, into a cache: a release from conda-forge, PyPI or npm, or a llama.cpp commit.

`python -m sayback.builds PACKAGE VERSION` prints the engine's target string.
"""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
from filelock import FileLock

from sayback.errors import NoVerdict, SaybackError, UsageError

PACKAGES = ("llama.cpp", "llama-cpp-python", "node-llama-cpp", "ollama")
_NODE_BINARIES = {
    ("Linux", "x86_64"): "linux-x64",
    ("Linux", "aarch64"): "linux-arm64",
    ("Darwin", "arm64"): "mac-arm64-metal",
    ("Darwin", "x86_64"): "mac-x64",
}
# The server alone, with no download. Older commits pass over the options that they do not know.
BUILD_COMMAND = (
    "cmake -B build -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_CURL=OFF"
    " -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF"
    ' && cmake --build build --target llama-server --parallel "$(getconf _NPROCESSORS_ONLN)"'
)
# A program's own library path leads back to the build tree, which by then holds another commit's libraries.
_LAUNCHER = """#!/bin/sh
bin="$(dirname "$0")/bin"
export LD_LIBRARY_PATH="$bin${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export DYLD_LIBRARY_PATH="$bin${DYLD_LIBRARY_PATH:+:$DYLD_LIBRARY_PATH}"
exec "$bin/llama-server" "$@"
"""


def cache_folder() -> Path:
    """Where engines are kept: SAYBACK_CACHE, or else `sayback` in the user's cache folder."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sayback")
    return Path(os.environ.get("SAYBACK_CACHE") or usual).absolute()


def conda_build(package: str, version: str, build: str = "cpu*") -> Path:
    """The environment that holds a package at this version: by default the CPU build of `llama.cpp` or `ollama`."""
    _check_version(package, version)
    prefix = cache_folder() / f"{package}-{version}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not any(prefix.glob(f"conda-meta/{package}-{version}-*.json")):
            installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
            if not installer:
                raise NoVerdict(f"cannot install {package} {version}", "Put micromamba, mamba or conda on PATH.")
            shutil.rmtree(prefix, ignore_errors=True)
            command = [installer, "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
            done = subprocess.run([*command, f"{package}={version}={build}"], capture_output=True, text=True)
            if done.returncode:
                raise NoVerdict(f"cannot install {package} {version}", (done.stdout + done.stderr)[-1500:])
    return prefix


def binding_build(version: str) -> Path:
    """The interpreter of an environment that holds llama-cpp-python at this version, compiled as CMAKE_ARGS says."""
    _check_version("llama-cpp-python", version)
    prefix = cache_folder() / f"llama-cpp-python-{version}-{_digest(sys.version, os.environ.get('CMAKE_ARGS', ''))}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    python, finished = prefix / "bin" / "python", prefix / "installed"
    with FileLock(f"{prefix}.lock"):
        if not (finished.exists() and python.exists()):
            create = [sys.executable, "-m", "venv", "--clear", str(prefix)]
            install = [str(python), "-m", "pip", "install", "--quiet", f"llama-cpp-python=={version}"]
            if any(subprocess.run(step, stdout=sys.stderr).returncode for step in (create, install)):
                raise NoVerdict(f"cannot install llama-cpp-python {version}", "The installer's output is above.")
            finished.touch()
    return python


def node_build(version: str) -> Path:
    """The folder that holds node-llama-cpp at this version, with its prebuilt CPU binary."""
    _check_version("node-llama-cpp", version)
    binary = _NODE_BINARIES.get((platform.system(), platform.machine()))
    if not (binary and shutil.which("node") and shutil.which("npm")):
        raise NoVerdict("cannot install node-llama-cpp", "It needs Node.js 20, npm, and a prebuilt binary's platform.")
    prefix = cache_folder() / f"node-llama-cpp-{version}"
    prefix.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "installed").exists():
            packages = [f"node-llama-cpp@{version}", f"@node-llama-cpp/{binary}@{version}"]
            install = ["npm", "install", "--prefix", str(prefix), "--ignore-scripts", "--omit=optional", "--no-audit"]
            done = subprocess.run([*install, *packages], capture_output=True, text=True)
            if done.returncode:
                raise NoVerdict(f"cannot install node-llama-cpp {version}", done.stderr[-1500:])
            (prefix / "installed").touch()
    return prefix


def commit_build(checkout: Path, revision: str, command: str = BUILD_COMMAND) -> Path:
    """The folder that holds llama-server as of a commit. The checkout is only read.

    `command` runs in a copy of the commit, and leaves the program in build/bin. A checkout's commits take turns in one
    copy, so that each build after the first is incremental.
    """
    commit = _git(checkout, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", about=revision)
    prefix = cache_folder() / f"llama.cpp-{commit[:12]}-{_digest(command)}"
    tree = cache_folder() / f"tree-{_digest(str(checkout.resolve()), command)}"
    tree.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"), FileLock(f"{tree}.lock"):
        launcher, programs = prefix / "llama-server", tree / "build" / "bin"
        if not os.access(launcher, os.X_OK):
            _git(tree, "init", "--quiet")
            _git(tree, "fetch", "--quiet", "--depth=1", _git(checkout, "rev-parse", "--absolute-git-dir"), commit)
            _git(tree, "checkout", "--quiet", "--force", "--detach", commit)
            _git(tree, "clean", "--quiet", "--force", "-d", "--exclude=/build")
            shutil.rmtree(programs, ignore_errors=True)
            programs.mkdir(parents=True)
            if subprocess.run(command, shell=True, cwd=tree, env=_outside_git(), stdout=sys.stderr).returncode:
                raise NoVerdict(f"{revision} does not build", f"The build's output is above, and its tree is {tree}.")
            if not (programs / "llama-server").is_file():
                raise UsageError("the build command did not make build/bin/llama-server")
            shutil.rmtree(prefix, ignore_errors=True)
            shutil.copytree(programs, prefix / "bin", symlinks=True)
            launcher.write_text(_LAUNCHER)
            launcher.chmod(0o755)
    return prefix


def target_of(package: str, version: str, checkout: Path | None = None, build_command: str = "") -> str:
    """The target string of a package's version, or of a commit of `checkout`."""
    if package not in PACKAGES:
        raise UsageError(f"there is no package {package!r}", f"Packages: {', '.join(PACKAGES)}.")
    if (checkout and package != "llama.cpp") or (build_command and not checkout):
        raise UsageError("a build command needs a checkout, and a checkout is for llama.cpp")
    if checkout:
        return f"llama-server:{commit_build(checkout, version, build_command or BUILD_COMMAND)}"
    if package == "llama.cpp":
        return f"llama-server:{conda_build(package, version.removeprefix('b'))}"  # its tags are b9222
    if package == "ollama":
        return f"ollama:{conda_build(package, version.removeprefix('v'))}"
    if package == "node-llama-cpp":
        return f"exec:node {{adapters}}/node_llama_cpp.mjs {shlex.quote(str(node_build(version.removeprefix('v'))))}"
    return f"binding:{binding_build(version.removeprefix('v'))}"


def _check_version(package: str, version: str) -> None:
    if not re.fullmatch(r"\d[\w.]*", version):
        raise UsageError(f"{version!r} is not a version of {package}", "For example: 9222, or 0.24.0.")


def _git(folder: Path, *arguments: str, about: str = "") -> str:
    if not shutil.which("git"):
        raise NoVerdict("cannot build a commit without git", "Put git on PATH.")
    done = subprocess.run(["git", "-C", folder, *arguments], env=_outside_git(), capture_output=True, text=True)
    if done.returncode:
        cause = f"cannot find the commit {about!r}" if about else f"git {arguments[0]} failed"
        raise UsageError(f"{folder}: {cause}", done.stderr.strip())
    return done.stdout.strip()


def _outside_git() -> dict[str, str]:
    """The environment without what a git hook inherits, which would aim each git command at the user's repository."""
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
    return {name: value for name, value in os.environ.items() if name not in inherited}


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


@click.command()
@click.argument("package", type=click.Choice(PACKAGES))
@click.argument("version")
@click.option("--checkout", type=Path, help="Take VERSION as a commit of this llama.cpp checkout, and build it.")
@click.option("--build-command", default="", help="A shell command that makes build/bin/llama-server.")
def main(package: str, version: str, checkout: Path | None, build_command: str) -> None:
    """Install or build an engine unless it is in the cache, and print its target string."""
    try:
        click.echo(target_of(package, version, checkout, build_command))
    except SaybackError as error:
        click.echo(f"sayback: {error}", err=True)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
