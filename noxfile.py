"""Automation: `nox -l` lists the sessions. Arguments for a session go after `--`."""

import argparse
import os
import shlex
from itertools import pairwise
from pathlib import Path

import nox

nox.options.sessions = ["pinned"]
nox.options.reuse_venv = "yes"

PINNED_LLAMA_CPP, PINNED_BINDING, PINNED_NODE, PINNED_XLLAMACPP = "9222", "0.3.38", "3.22.3", "11549"
PINNED_TRANSFORMERS, PINNED_TORCH = "5.19.0", "2.13.0"
NEWEST_LLAMA_CPP = f"xllamacpp@{PINNED_XLLAMACPP}"  # conda-forge has no such build yet
COMPARED_RELEASE = "123591e"  # the benchmark holds the gate's time against this one's
LLAMA_CPP_BUILDS = (5649, 6191, 6402, 6441, 6999, 7126, 7327, 7423, 7700, 7880, 8224, 8606, 8646, 9222)
OLLAMA_VERSIONS, OLLAMA_GO_VERSIONS = ("0.9.6", "0.12.3", "0.13.5", "0.24.0"), ("0.12.3", "0.24.0")
# The engines that the matrix also judges on the opt-in suites and on every API.
WITH_ALL = ("llama.cpp 7880", "llama.cpp 9222", "llama.cpp 11549", "Ollama 0.24.0")
TEMPLATE_BUILDS = ("llama.cpp@8224", "llama.cpp@9222", NEWEST_LLAMA_CPP)
CATALOGUE_BUILDS = ("llama.cpp@7880", "llama.cpp@9222", NEWEST_LLAMA_CPP)
# Without the vision library and at -O1, the binding compiles in a third of the time.
LEAN_BUILD = "-DLLAVA_BUILD=OFF -DCMAKE_C_FLAGS_RELEASE=-O1 -DCMAKE_CXX_FLAGS_RELEASE=-O1"
COMPILING = {"CMAKE_ARGS": os.environ.get("CMAKE_ARGS", LEAN_BUILD)}
WITHOUT_COMMON = shlex.quote(f"-DCMAKE_PROJECT_INCLUDE={Path(__file__).resolve().parent / '.ci/lean.cmake'}")
# The tests start sayback hundreds of times, and without cached bytecode each start compiles it anew.
CACHING = {"PYTHONDONTWRITEBYTECODE": ""}


# Many tests wait for a server or a timeout, so one more worker than there are cores keeps those busy.
WORKERS = str((os.cpu_count() or 1) + 1)


def install(session: nox.Session, *packages: str) -> None:
    session.install(*packages, env=COMPILING)


def install_with_uv(session: nox.Session, *arguments: str, env: dict[str, str] | None = None) -> None:
    """It takes seconds where pip takes most of a minute. The README's sessions keep pip, with the user's settings."""
    session.install("uv")
    session.run_install("uv", "pip", "install", "--quiet", f"--python={session.bin}/python", *arguments, env=env)


def pytest(session: nox.Session, marks: str) -> None:
    session.run("pytest", "-m", marks, *(session.posargs or ["-n", WORKERS, "--dist", "loadgroup"]), env=CACHING)


def record_run(session: nox.Session, *arguments: str) -> None:
    session.run("sayback", "run", *arguments, success_codes=[0, 1], silent=True)


def two_versions(session: nox.Session) -> tuple[list[str], list[str]]:
    """OLD and NEW, and the options that follow them."""
    versions, options = session.posargs[:2], session.posargs[2:]
    if len(versions) < 2 or any(version.startswith("-") for version in versions):
        session.error("give OLD and NEW after --, and then any options")
    return versions, options


def gate(session: nox.Session, targets: list[str], labels: list[str], options: list[str]) -> None:
    naming = [f"--old-label={labels[0]}", f"--new-label={labels[1]}"]
    session.run("sayback", "gate", *targets, *naming, *options, env=COMPILING, log=False)


@nox.session
def pinned(session: nox.Session) -> None:
    """Judge the pinned llama.cpp against its known failures. It needs only Python."""
    install(session, "--no-compile", "-e", ".[openai]")  # most modules are never imported, so compiling all is slower
    engine = f"llama.cpp@{PINNED_LLAMA_CPP}"
    session.run("sayback", "run", engine, "--known", engine, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Ruff on all code, and mypy in strict mode on the source."""
    stubs = [f"types-{name}" for name in ("cffi", "grpcio", "protobuf", "psutil")]
    install_with_uv(session, "-e", ".[test]", "ruff", "mypy", *stubs)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """The tests of sayback itself, with a few real engines. It needs only Python."""
    install(session, "-e", ".[test]")
    pytest(session, "not heavy")


@nox.session
def heavy(session: nox.Session) -> None:
    """The tests that take long, or need the compiled binding, many builds or a GPU back end."""
    compiling = {"CMAKE_ARGS": f"{COMPILING['CMAKE_ARGS']} {WITHOUT_COMMON}"}
    install_with_uv(session, "-e", ".[test,binding]", "llama-cpp-python[server]", env=compiling)
    pytest(session, "heavy")


@nox.session(python="3.10", venv_backend="micromamba")
def lowest(session: nox.Session) -> None:
    """The quick tests and the installer's, on the oldest Python and the lowest version of each dependency."""
    options = ["--resolution=lowest-direct", "--only-binary=:all:", "--no-binary=sayback"]
    install_with_uv(session, *options, "-e", ".[test]")
    pytest(session, "quick")
    session.run("pytest", "-m", "slow", "tests/targets/test_by_name.py")


@nox.session(python="3", venv_backend="micromamba")
def newest(session: nox.Session) -> None:
    """The quick tests, on the newest Python that conda-forge has."""
    install_with_uv(session, "-e", ".[test]")
    session.run("python", "--version")
    pytest(session, "quick")


@nox.session(name="gate-llama-cpp")
def gate_llama_cpp(session: nox.Session) -> None:
    """Gate two llama.cpp builds: -- 7880 9222, or -- main HEAD --checkout DIR [--build-command COMMAND]"""
    versions, rest = two_versions(session)
    parser = argparse.ArgumentParser(prog=session.name, add_help=False, allow_abbrev=False)
    parser.add_argument("--checkout")
    own, options = parser.parse_known_args(rest)
    install(session, "-e", ".[openai]")
    session.chdir(session.invoked_from)
    source = Path(own.checkout).absolute() if own.checkout else "llama.cpp"
    gate(session, [shlex.quote(f"{source}@{version}") for version in versions], versions, options)


@nox.session(name="gate-binding")
def gate_binding(session: nox.Session) -> None:
    """Gate two llama-cpp-python versions: -- 0.3.16 0.3.38. Either may be the path of a Python that has it."""
    versions, options = two_versions(session)
    install(session, "-e", ".")
    session.chdir(session.invoked_from)
    targets = [f"binding:{version}" if os.sep in version else f"llama-cpp-python@{version}" for version in versions]
    gate(session, targets, versions, options)


@nox.session
def benchmark(session: nox.Session) -> None:
    """Measure speed and memory against llama-server, on an otherwise idle machine. `-- --growth` adds large inputs."""
    install(session, ".[openai]", "psutil")
    places = [
        str(session.run("python", "-m", "sayback.builds", "llama.cpp", build, silent=True, stderr=None)).strip()
        for build in ("6441", "7880", PINNED_LLAMA_CPP)
    ]
    earlier = Path(session.create_tmp(), "earlier")
    session.run("python", "-m", "venv", earlier)
    release = f"git+{Path.cwd().as_uri()}@{COMPARED_RELEASE}"
    session.run(earlier / "bin" / "pip", "install", "--quiet", release, "openai", external=True)
    models = Path(str(session.run("python", "tests/source_package.py", silent=True, stderr=None)).strip())
    python = earlier / "bin" / "python"
    session.run("python", "benchmarks/speed.py", *places, python, models / "templates", *session.posargs)


@nox.session
def transformers(session: nox.Session) -> None:
    """Judge `transformers serve`, on Hugging Face folders. It is no part of CI, because PyTorch is large."""
    install(session, "-e", ".[hf,openai]", f"torch=={PINNED_TORCH}", f"transformers[serving]=={PINNED_TRANSFORMERS}")
    home = Path(session.create_tmp()).resolve()
    (home / "hub").mkdir(exist_ok=True)  # without it, the server cannot list its models
    target = ["transformers", "--config", "examples/transformers.toml"]
    session.run("sayback", "run", *target, *session.posargs, env={"HF_HOME": str(home)})


@nox.session
def matrix(session: nox.Session) -> None:
    """Judge every engine of the published matrix, and write reports/."""
    install(session, "-e", ".[anthropic,binding,ollama,openai]", f"llama-cpp-python[server]=={PINNED_BINDING}")
    targets = {f"llama.cpp {build}": f"llama.cpp@{build}" for build in LLAMA_CPP_BUILDS}
    targets[f"llama.cpp {PINNED_XLLAMACPP}"] = NEWEST_LLAMA_CPP
    for version in OLLAMA_VERSIONS:
        targets[f"Ollama {version}"] = f"ollama@{version}"
    for version in OLLAMA_GO_VERSIONS:
        targets[f"Ollama {version} Go"] = f"ollama@{version} OLLAMA_NEW_ENGINE=1"
    targets[f"llama-cpp-python {PINNED_BINDING}"] = "binding"
    targets[f"llama-cpp-python server {PINNED_BINDING}"] = "llama-cpp-python-server"
    targets[f"node-llama-cpp {PINNED_NODE}"] = f"node-llama-cpp@{PINNED_NODE}"
    records = [f"reports/local/{label}.json" for label in targets]
    for (label, target), record in zip(targets.items(), records, strict=True):
        record_run(session, target, "--label", label, "--json", record, *(["--all"] if label in WITH_ALL else []))
    pages = ["--html", "reports/matrix.html", "--markdown", "reports/matrix.md", "--causes", "reports/faults.md"]
    session.run("sayback", "matrix", *records, *pages, silent=True)


@nox.session
def templates(session: nox.Session) -> None:
    """Judge llama.cpp on the chat templates that it ships, and write reports/templates.md."""
    install(session, "-e", ".")
    models = Path(str(session.run("python", "tests/source_package.py", silent=True, stderr=None)).strip())
    selection = ["--suite=template", *(f"--for={path}" for path in sorted(models.glob("templates/*.jinja")))]
    records = {target: f"reports/local/templates/{target}.json" for target in TEMPLATE_BUILDS}
    for target, record in records.items():
        record_run(session, target, "--json", record, *selection)
    session.run("python", "benchmarks/templates.py", "reports/templates.md", *records.values())


@nox.session
def catalogue(session: nox.Session) -> None:
    """Gate llama.cpp's builds on the derived miniatures, and write reports/catalogue.md."""
    install(session, "-e", ".")
    records = {bump: f"reports/local/catalogue/{bump[1]}.json" for bump in pairwise(CATALOGUE_BUILDS)}
    for bump, record in records.items():
        session.run("sayback", "gate", *bump, "--all", "-k", "derived_", "--json", record, success_codes=[0, 1])
    session.run("python", "benchmarks/differences.py", "reports/catalogue.md", *records.values())
