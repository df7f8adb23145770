"""node-llama-cpp, installed once into sayback's cache folder."""

import platform
import shlex
import shutil
import subprocess

from filelock import FileLock

from engines import missing
from sayback.builds import cache_folder

VERSION = "3.22.3"
_BINARIES = {
    ("Linux", "x86_64"): "linux-x64",
    ("Linux", "aarch64"): "linux-arm64",
    ("Darwin", "arm64"): "mac-arm64-metal",
    ("Darwin", "x86_64"): "mac-x64",
}


def node_llama_cpp():
    """Its target string."""
    binary = _BINARIES.get((platform.system(), platform.machine()))
    if not (binary and shutil.which("node") and shutil.which("npm")):
        missing("Node.js 20 and npm, on a platform with a prebuilt node-llama-cpp")
    folder = cache_folder() / f"node-llama-cpp-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "installed").exists():
            packages = [f"node-llama-cpp@{VERSION}", f"@node-llama-cpp/{binary}@{VERSION}"]
            install = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--omit=optional", "--no-audit"]
            done = subprocess.run([*install, *packages], capture_output=True, text=True)
            if done.returncode:
                missing(f"node-llama-cpp {VERSION}: {done.stderr[-500:]}")
            (folder / "installed").touch()
    return f"exec:node {{adapters}}/node_llama_cpp.mjs {shlex.quote(str(folder))}"
