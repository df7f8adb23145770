"""llama-server, or the user's own product, built from a commit of a checkout. The checkout is only read."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from sayback import system
from sayback.errors import NotInstalled, UsageError
from sayback.paths import cache_folder
from sayback.redaction import public_name
from sayback.targets.install.cache import call, digest, ensure, locked

# The server alone, with no download, and not tuned to this processor: a cache may move to another machine.
# Older commits pass over the options that they do not know.
BUILD_COMMAND = (
    "cmake -B build -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF -DGGML_NATIVE=OFF -DLLAMA_BUILD_TESTS=OFF"
    " -DLLAMA_CURL=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF"
    " -DLLAMA_BUILD_WEBUI=OFF -DLLAMA_USE_PREBUILT_WEBUI=OFF"
    " && cmake --build build --target llama-server --config Release"
    ' --parallel "${NUMBER_OF_PROCESSORS:-$(getconf _NPROCESSORS_ONLN)}"'
)
LIBRARY_COMMAND = (
    "cmake -B build -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON"
    " -DGGML_NATIVE=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_CURL=OFF -DLLAMA_OPENSSL=OFF"
    " && cmake --build build --target llama mtmd --config Release"
    ' --parallel "${NUMBER_OF_PROCESSORS:-$(getconf _NPROCESSORS_ONLN)}"'
    ' && mkdir "$SAYBACK_BUILD/include" && cp -R build/bin "$SAYBACK_BUILD/lib"'
    ' && cp include/*.h ggml/include/*.h tools/mtmd/mtmd*.h "$SAYBACK_BUILD/include"'
)
# A program's own library path leads back to the build tree, which by then holds another commit's libraries.
_LAUNCHER = """#!/bin/sh
bin="$(dirname "$0")/bin"
export LD_LIBRARY_PATH="$bin${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export DYLD_LIBRARY_PATH="$bin${DYLD_LIBRARY_PATH:+:$DYLD_LIBRARY_PATH}"
exec "$bin/llama-server" "$@"
"""
_STANDARD_ERROR = 2
_NOT_A_COMMAND = (126, 127)  # the shell's statuses for what it cannot execute, and cannot find


def commit_of(checkout: Path, revision: str) -> str:
    return _git(checkout, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", about=revision)


def commits_between(checkout: Path, good: str, bad: str) -> list[str]:
    """The two and those between them along first parents, the oldest first."""
    first, last = commit_of(checkout, good), commit_of(checkout, bad)
    later = _git(checkout, "rev-list", "--reverse", "--first-parent", "--ancestry-path", f"{first}..{last}").split()
    if not later:
        raise UsageError(f"{checkout}: {bad} does not come after {good}", "A shallow clone may lack what lies between.")
    return [first, *later]


def folder_of(commit: str, command: str, *, is_llama_cpp: bool) -> Path:
    return cache_folder() / f"{'llama.cpp' if is_llama_cpp else 'build'}-{commit[:12]}-{digest(command)}"


def build(checkout: Path, revision: str, command: str = BUILD_COMMAND, *, is_llama_cpp: bool = True) -> Path:
    """The folder that holds what a commit builds.

    `command` runs in a copy of the commit. It leaves llama-server in build/bin, or any other product in the folder
    $SAYBACK_BUILD. A checkout's commits take turns in one copy, so that each build after the first is incremental.
    """
    commit = commit_of(checkout, revision)
    prefix = folder_of(commit, command, is_llama_cpp=is_llama_cpp)
    tree = cache_folder() / f"tree-{digest(str(checkout.resolve()), command)}"
    has_launcher = is_llama_cpp and not system.WINDOWS
    last_file = prefix / ("llama-server" if has_launcher else ".built")

    def install() -> None:
        with locked(tree, f"another commit of {checkout}"):
            _copy(checkout, commit, tree)
            shutil.rmtree(prefix, ignore_errors=True)
            prefix.mkdir()
            programs = _compile(tree, command, revision, prefix)
            if is_llama_cpp:
                if not any(programs.rglob(f"llama-server{system.EXE}")):
                    raise UsageError("the build command did not make build/bin/llama-server")
                shutil.copytree(programs, prefix / "bin", symlinks=True)
            elif not any(prefix.iterdir()):
                raise UsageError("the build command left nothing in $SAYBACK_BUILD")
        last_file.write_text(_LAUNCHER if has_launcher else "")
        last_file.chmod(0o755)

    what = f"{'llama.cpp' if is_llama_cpp else checkout.resolve().name} {commit[:12]}"
    ensure(prefix, what, lambda: os.access(last_file, os.X_OK), install)
    return prefix


def _copy(checkout: Path, commit: str, tree: Path) -> None:
    tree.mkdir(exist_ok=True)
    for lock in tree.glob(".git/*.lock"):  # left by a git that was killed: this run holds the tree
        lock.unlink()
    _git(tree, "init", "--quiet")
    _fetch(checkout, commit, tree)
    _git(tree, "checkout", "--quiet", "--force", "--detach", commit)
    _git(tree, "clean", "--quiet", "--force", "-d", "--exclude=/build")
    for inner, path in re.findall(r"(?:^|\0)160000 (\w+) 0\t([^\0]+)", _git(tree, "ls-files", "--stage", "-z")):
        if (checkout / path / ".git").exists():  # any other submodule is left to the build command
            _copy(checkout / path, commit_of(checkout / path, inner), tree / path)


def _fetch(checkout: Path, commit: str, tree: Path) -> None:
    """A partial clone may lack the commit's files. They then come from where the clone itself would get them."""
    *earlier, last = [_git(checkout, "rev-parse", "--absolute-git-dir"), *_promisors(checkout)]
    for source in earlier:
        with suppress(UsageError):
            _git(tree, "fetch", "--quiet", "--depth=1", "--", source, commit)
            return
    _git(tree, "fetch", "--quiet", "--depth=1", "--", last, commit)


def _promisors(checkout: Path) -> list[str]:
    remotes = re.findall(r"(?m)^remote\.(.+)\.promisor=true$", _git(checkout, "config", "--list"))
    return [_git(checkout, "remote", "get-url", "--", remote) for remote in remotes]


def _compile(tree: Path, command: str, revision: str, prefix: Path) -> Path:
    programs, unfinished = tree / "build" / "bin", tree / ".git" / "building"
    # A compiler that was killed can leave half a file, which the next build would take for up to date.
    shutil.rmtree(tree / "build" if unfinished.exists() else programs, ignore_errors=True)
    programs.mkdir(parents=True)
    unfinished.touch()
    variables = _outside_git() | {"SAYBACK_BUILD": str(prefix)}
    done = call([system.posix_shell(), "-c", command], cwd=tree, env=variables, stdout=_STANDARD_ERROR, stderr=None)
    unfinished.unlink()
    if done.returncode in _NOT_A_COMMAND:
        raise UsageError("the build command names a program that cannot be run", f"The command is: {command}")
    if done.returncode:
        raise NotInstalled(f"{revision} does not build", f"The build's output is above, and its tree is {tree}.")
    return programs


def _git(folder: Path, *arguments: str, about: str = "") -> str:
    if not shutil.which("git"):
        raise NotInstalled("cannot build a commit without git", "Put git on PATH.")
    done = subprocess.run(["git", "-C", folder, *arguments], env=_outside_git(), capture_output=True, text=True)
    if done.returncode:
        cause = f"cannot find the commit {about!r}" if about else f"git {arguments[0]} failed"
        raise UsageError(f"{folder}: {cause}", public_name(done.stderr.strip()))
    return done.stdout.strip()


def _outside_git() -> dict[str, str]:
    """The environment without what a git hook inherits, which would aim each git command at the user's repository."""
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
    return {name: value for name, value in os.environ.items() if name not in inherited}
