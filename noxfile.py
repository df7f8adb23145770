"""Automation: `nox -l` lists the sessions. Arguments for a session go after `--`."""

import os

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"

PINNED_LLAMA_CPP = "9222"
# Without the vision library and at -O1, the binding compiles in a third of the time.
LEAN_BUILD = "-DLLAVA_BUILD=OFF -DCMAKE_C_FLAGS_RELEASE=-O1 -DCMAKE_CXX_FLAGS_RELEASE=-O1"


def install(session: nox.Session, *packages: str) -> None:
    session.install(*packages, env={"CMAKE_ARGS": os.environ.get("CMAKE_ARGS", LEAN_BUILD)})


def conda_build(session: nox.Session, package: str, version: str) -> str:
    """The folder of an engine from conda-forge, installed on first use."""
    code = "import sys; from sayback.builds import conda_build; print(conda_build(*sys.argv[1:]))"
    return str(session.run("python", "-c", code, package, version, silent=True, stderr=None)).strip()


@nox.session
def lint(session: nox.Session) -> None:
    """Ruff on all code, and mypy in strict mode on the source."""
    install(session, "-e", ".[test]", "ruff", "mypy", "nox", "types-grpcio", "types-protobuf", "types-psutil")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """The tests of sayback itself, with the real binding and any other engine that can be installed."""
    install(session, "-e", ".[test,binding]", "llama-cpp-python[server]")
    session.run("pytest", *(session.posargs or ["-n", "auto"]))


@nox.session
def binding(session: nox.Session) -> None:
    """Judge llama-cpp-python."""
    install(session, "-e", ".[binding,openai]")
    session.run("sayback", "run", "binding", *session.posargs)


@nox.session
def url(session: nox.Session) -> None:
    """Judge a running server: nox -s url -- http://127.0.0.1:8080"""
    if not session.posargs:
        session.error("give the server's URL after --")
    install(session, "-e", ".[openai]")
    session.run("sayback", "run", *session.posargs, log=False)  # the arguments may hold secrets


@nox.session(name="llama-cpp")
def llama_cpp(session: nox.Session) -> None:
    """Judge a llama.cpp build from conda-forge: nox -s llama-cpp -- 9222"""
    named = bool(session.posargs) and not session.posargs[0].startswith("-")
    build, *options = session.posargs if named else [PINNED_LLAMA_CPP, *session.posargs]
    install(session, "-e", ".[openai]")
    session.run("sayback", "run", f"llama-server:{conda_build(session, 'llama.cpp', build)}", *options)
