"""node-llama-cpp from npm, with the prebuilt binary for this machine. npm's own settings apply."""

import json
import platform
import shutil
from pathlib import Path

from sayback.errors import NotInstalled
from sayback.paths import cache_folder
from sayback.targets.install.cache import ensure, output_of

PACKAGE = "node-llama-cpp"
_BINARIES = {
    ("Linux", "x86_64"): "linux-x64",
    ("Linux", "aarch64"): "linux-arm64",
    ("Darwin", "arm64"): "mac-arm64-metal",
    ("Darwin", "x86_64"): "mac-x64",
    ("Windows", "AMD64"): "win-x64",
    ("Windows", "ARM64"): "win-arm64",
}


def cached() -> list[str]:
    marks = cache_folder().glob(f"{PACKAGE}-[0-9]*/installed")
    return [mark.parent.name.removeprefix(f"{PACKAGE}-") for mark in marks]


def offered() -> list[str]:
    """The versions that have a prebuilt binary."""
    listing = [_npm(), "view", _binary(), "versions", "--json", "--fetch-retries=0"]
    versions = json.loads(output_of(listing, f"cannot list the versions of {PACKAGE}"))
    return [versions] if isinstance(versions, str) else list(versions)


def project(version: str) -> Path:
    """The folder that has the package installed."""
    prefix, what = cache_folder() / f"{PACKAGE}-{version}", f"{PACKAGE} {version}"

    def install() -> None:
        packages = [f"{PACKAGE}@{version}", f"{_binary()}@{version}"]
        shutil.rmtree(prefix, ignore_errors=True)
        prefix.mkdir()
        options = ["--prefix", str(prefix), "--ignore-scripts", "--omit=optional", "--no-audit"]
        output_of([_npm(), "install", *options, *packages], f"cannot install {what}")
        (prefix / "installed").touch()

    ensure(prefix, what, (prefix / "installed").exists, install)
    return prefix


def _npm() -> str:
    """On Windows it is npm.cmd, which is not found by its bare name."""
    return shutil.which("npm") or "npm"


def _binary() -> str:
    binary = _BINARIES.get((platform.system(), platform.machine()))
    if not (binary and shutil.which("node") and shutil.which("npm")):
        raise NotInstalled(f"cannot install {PACKAGE}", "It needs Node.js 20, npm, and a prebuilt binary's platform.")
    return f"@{PACKAGE}/{binary}"
