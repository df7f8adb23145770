"""Options that several commands share."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import click

from sayback.settings import Settings, options

F = TypeVar("F", bound=Callable[..., Any])

# Settings that mean nothing to a command that runs no suite.
JUDGING = (
    "label",
    "suites",
    "apis",
    "all",
    "for_models",
    "texts",
    "speed_tolerance",
    "time_budget",
    "require",
    "strict",
    "known",
    "repeat",
    "any_model",
)
TARGETS = """\b
TARGET is one of:
  llama.cpp@9222, ollama@0.24.0, xllamacpp@latest, llama-cpp-python@VERSION, node-llama-cpp@VERSION
                                   installed, started and stopped for you; flags may follow the name
  ./CHECKOUT@COMMIT                a commit of your llama.cpp checkout, or with --build-target of your product
  binding, binding:PYTHON          llama-cpp-python's in-process API (the default)
  http://HOST:PORT[/v1]            a running OpenAI-style server
  grpc://HOST:PORT                 a running LocalAI backend
  llama-server:PATH, ollama:PATH, llama-cpp-python-server:PYTHON, xllamacpp:PYTHON, node-llama-cpp:FOLDER,
  localai-backend:PATH             started and stopped for you; flags and NAME=value variables may follow
  exec:COMMAND                     any binding, behind an adapter
  python:MODULE:FACTORY            a target of your own, in Python
  NAME                             a target in sayback.toml or [tool.sayback]"""


def settings_options(*, without: Collection[str] = ()) -> Callable[[F], F]:
    """One option for each setting but the target."""

    def add(command: F) -> F:
        for option in reversed(list(options())):
            if option.name != "target" and option.name not in without:
                details: dict[str, Any] = {"default": option.default, "metavar": option.metavar}
                if option.type in (int, float):  # take_settings leaves it out, so it is known not to have been given
                    details |= {"type": option.type, "default": None}
                if isinstance(option.default, bool):
                    details = {"is_flag": True}
                multiple = isinstance(option.default, tuple)
                click.option(f"--{option.flag}", option.name, multiple=multiple, help=option.help, **details)(command)
        return command

    return add


def selection_options(command: F) -> F:
    click.option("--checks", multiple=True, metavar="PATH", help="Add your own file or folder of checks.")(command)
    about = "Select checks by name, as in pytest."
    return click.option("-k", "keyword", default="", metavar="EXPRESSION", help=about)(command)


shard_option = click.option(
    "--shard", default="", metavar="K/N", help="Run one of N parts of the plan. `sayback report` merges the parts."
)
workers_option = click.option(
    "-n",
    "workers",
    default="",
    metavar="WORKERS",
    help="Share the checks among this many workers, or `auto`. 0 runs one engine at a time.",
)


def take_settings(values: dict[str, Any], **more: Any) -> Settings:
    """Remove the settings from a command's option values."""
    given = {option.name: values.pop(option.name) for option in options() if option.name in values}
    return Settings(**{name: value for name, value in given.items() if value is not None} | more)
