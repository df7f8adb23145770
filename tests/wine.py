"""Windows' Python with sayback and xllamacpp, under Wine."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import engines

ROOT = Path(__file__).parents[1]
PACKAGES = (f"sayback[test] @ {ROOT.as_uri()}", "xllamacpp==2026.10.11549")


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def _install(python):
    """Python 3.12 needs a function that Wine 8 lacks. So does Rust's runtime, for which a library is made here."""
    subprocess.run(
        ["micromamba", "create", "-qy", "--platform=win-64", "-p", python, "-c", "conda-forge", "python=3.11"],
        check=True,
    )
    wheels = ["--python-platform=windows", "--python-version=3.11", "--reinstall-package=sayback"]
    target = ["--target", python / "Lib/site-packages"]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-q", *wheels, *target, *PACKAGES], check=True)
    (python / "prng.def").write_text("EXPORTS\nProcessPrng=advapi32.SystemFunction036\n")
    subprocess.run(
        ["ld", "-m", "i386pep", "--shared", "-e", "0", "prng.def", "-o", "bcryptprimitives.dll"], cwd=python, check=True
    )


@contextmanager
def python_in(folder):
    """Yields a function that runs it. Its `program` is its path."""
    for program in ("wine", "micromamba", "ld"):
        if not shutil.which(program):
            engines.missing(program)
    _install(python := folder / "windows python")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "SAYBACK_CACHE"))}
    env |= {"WINEPREFIX": str(folder / "wine"), "WINEDEBUG": "-all"}
    env["WINEDLLOVERRIDES"] = "mscoree,mshtml,winedbg.exe=;ucrtbase,msvcp140=n,b"  # NumPy aborts on Wine's own runtime

    def run(*arguments, cwd=folder):
        argv = ["wine", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(argv, env=env, cwd=cwd, text=True, errors="replace", timeout=3000, **pipes)

    def run_python(*arguments, **options):
        return run(python / "python.exe", *arguments, **options)

    run_python.program = windows_path(python / "python.exe")
    try:
        run("winecfg", "-v", "win10")
        yield run_python
    finally:
        subprocess.run(["wineserver", "-k"], env=env)
        shutil.rmtree(folder, ignore_errors=True)
