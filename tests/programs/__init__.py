"""Engines of our own for the targets that are not OpenAI-style: a gRPC backend, a bare server, and faulty adapters."""

import json
import shlex
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import engines
from command import sayback
from sayback.targets import launch
from sayback.targets.process import Process


def command(program, *arguments):
    """The command line that starts one of the programs in this folder."""
    return shlex.join([sys.executable, str(Path(__file__).with_name(f"{program}.py")), *map(str, arguments)])


@contextmanager
def listening(line, env=None):
    """Start a server on llama-cpp-python, whose command line holds {port}. Yields HOST:PORT. It must not crash."""

    def listens(port):
        with socket.socket() as probe:
            return probe.connect_ex((launch.HOST, port)) == 0

    engines.binding()
    process, port = launch.launch(
        lambda port: Process(shlex.split(line.replace("{port}", str(port))), env), listens, 60
    )
    try:
        yield f"{launch.HOST}:{port}"
        assert not process.ending(), process.log()
    finally:
        process.stop()


@contextmanager
def nobody_listening():
    """HOST:PORT of a port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind((launch.HOST, 0))
        yield f"{launch.HOST}:{held.getsockname()[1]}"


def run(folder, target, *options, env=None):
    """A finished `sayback run`, with `results` by id, and `failed` holding those that failed."""
    report = folder / "report.json"
    report.unlink(missing_ok=True)
    done = sayback("run", target, "--json", report, *options, env=env, cwd=folder)
    results = json.loads(report.read_text())["results"] if report.exists() else []
    done.results = {result["id"]: result for result in results}
    done.failed = {result["id"]: result for result in results if result["outcome"] == "fail"}
    done.words = " ".join(done.output.split())
    return done
