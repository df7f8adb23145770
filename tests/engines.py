"""Real engines for tests. One that cannot be had skips its test, except in CI, where it fails it."""

import importlib.util
import os

import pytest

from sayback.builds import conda_build, target_of
from sayback.errors import NoVerdict


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must have {what}")
    pytest.skip(f"needs {what}")


def _program(package, version, name):
    try:
        return conda_build(package, version) / "bin" / name
    except NoVerdict as error:
        return missing(f"{package} {version}: {error}")


def llama_server(build):
    """The target string of a llama.cpp build."""
    return f"llama-server:{_program('llama.cpp', str(build), 'llama-server')}"


def ollama(version):
    return f"ollama:{_program('ollama', version, 'ollama')}"


def node_llama_cpp(version):
    try:
        return target_of("node-llama-cpp", version)
    except NoVerdict as error:
        return missing(f"node-llama-cpp {version}: {error}")


def binding():
    if not importlib.util.find_spec("llama_cpp"):
        missing("llama-cpp-python")
    return "binding"
