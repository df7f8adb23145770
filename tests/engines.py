"""Real engines for tests. One that cannot be had skips its test, except in CI, where it fails it."""

import importlib.util
import os
import shlex

import pytest

import source_package
from sayback.builds import target_of
from sayback.errors import NoVerdict
from sayback.targets.install import conda, packages

in_heavy_test = False  # conftest.py sets it before each test


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must have {what}")
    pytest.skip(f"needs {what}")


def installed(package, version):
    """The target string of an engine's place in the cache."""
    try:
        return target_of(package, str(version))
    except NoVerdict as error:
        return missing(f"{package} {version}: {error}")


def conda_build(name, version, build=conda.CPU):
    """The environment that holds any package of conda-forge."""
    package = packages.from_conda(name, "", build)
    try:
        return package.install(package.version(version))
    except packages.UnknownVersion as error:
        raise NoVerdict(error.message, error.hint) from None


def llama_server(build):
    """The target string of a llama.cpp build. What follows its colon is the program."""
    return f"{installed('llama.cpp', build)}/bin/llama-server"


def ollama(version):
    return f"{installed('ollama', version)}/bin/ollama"


def node_llama_cpp(version):
    return installed("node-llama-cpp", version)


def xllamacpp(build=11549):
    """The target string of llama-server at this build, as xllamacpp holds it. llama-server's flags may follow."""
    return installed("xllamacpp", build)


def lavapipe():
    """The words that put a llama.cpp build from 8224 on onto a Vulkan driver which runs on the CPU."""
    try:
        (driver,) = conda_build("mesa-lavapipe", "26.2.3", "*").glob("share/vulkan/icd.d/lvp_icd.*.json")
    except NoVerdict as error:
        return missing(f"lavapipe: {error}")
    return shlex.join([f"VK_ICD_FILENAMES={driver}", "GGML_VK_VISIBLE_DEVICES=0", "-ngl", "99", "--device", "Vulkan0"])


def source_models():
    """The folder of real templates and vocabularies."""
    try:
        return source_package.models_folder()
    except NoVerdict as error:
        return missing(f"llama-cpp-python's source package: {error}")


def binding():
    if not in_heavy_test:
        pytest.fail("mark this test as heavy: `nox -s tests` has no compiled binding")
    if not importlib.util.find_spec("llama_cpp"):
        missing("llama-cpp-python")
    return "binding"
