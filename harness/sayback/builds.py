"""Getting a released engine from conda-forge, once, into a cache."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from sayback.errors import NoVerdict, UsageError


def cache_folder() -> Path:
    """Where engines are kept: SAYBACK_CACHE, or else `sayback` in the user's cache folder."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sayback")
    return Path(os.environ.get("SAYBACK_CACHE") or usual).absolute()


def conda_build(package: str, version: str) -> Path:
    """The environment that holds the CPU build of `llama.cpp` or `ollama` at this version."""
    if not re.fullmatch(r"\d[\w.]*", version):
        raise UsageError(f"{version!r} is not a version of {package}", "For example: 9222, or 0.24.0.")
    prefix = cache_folder() / f"{package}-{version}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not any(prefix.glob(f"conda-meta/{package}-{version}-*.json")):
            installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
            if not installer:
                raise NoVerdict(f"cannot install {package} {version}", "Put micromamba, mamba or conda on PATH.")
            shutil.rmtree(prefix, ignore_errors=True)
            command = [installer, "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
            done = subprocess.run([*command, f"{package}={version}=cpu*"], capture_output=True, text=True)
            if done.returncode:
                raise NoVerdict(f"cannot install {package} {version}", (done.stdout + done.stderr)[-1500:])
    return prefix
