"""What a run is told. The command line and the pytest plugin both take their options from this one table."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

from sayback.errors import UsageError, suggestion
from sayback.exchange import Api

ALL_APIS = "all"
API_NAMES = (*(api.value for api in Api), ALL_APIS)


class _Unset(float):
    """A default that can be told from the same number, given by the user."""


class _UnsetCount(int):
    """The same for a whole number."""


def _option(default: Any, metavar: str, help_text: str, flag: str = "") -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help_text, "flag": flag})


@dataclass(frozen=True)
class Settings:
    target: str = _option("binding", "TARGET", "The engine to judge.")
    label: str = _option("", "TEXT", "What reports call the target, such as its version.")
    suites: tuple[str, ...] = _option(
        (), "NAME", "Run only this suite, which may be an opt-in one. Repeatable.", "suite"
    )
    require: tuple[str, ...] = _option((), "SUITE", "Exit 3 unless this suite or check id gets a verdict. Repeatable.")
    strict: bool = _option(False, "", "Let a failed `should` check fail the run.")
    known: str = _option("", "FILE", "Your known failures and pins, or shipped ones such as llama.cpp@9222.")
    repeat: int = _option(
        _UnsetCount(1), "N", "Run each check N times. One failure fails it, and its rate is reported."
    )
    any_model: bool = _option(False, "", "Judge the target with a model of your own, as far as that goes.")
    config: str = _option(
        "", "FILE", "The file of settings. Default: sayback.toml, or [tool.sayback] in pyproject.toml."
    )
    model: str = _option("", "NAME", "A running server's name for echo.gguf; with --any-model, your model.")
    embedding_model: str = _option("", "NAME", "The same for encoder.gguf, or for your embedding model.")
    embedding_url: str = _option("", "URL", "The server that holds encoder.gguf, if that is another one.")
    headers: tuple[str, ...] = _option((), "'NAME: VALUE'", "An extra header for each request. Repeatable.", "header")
    api_key_env: str = _option("", "VARIABLE", "The variable that holds the API key. Default: SAYBACK_API_KEY.")
    engine_args: str = _option("", "'FLAGS'", "Extra flags for an engine that sayback starts.")
    fixtures: tuple[str, ...] = _option(
        (), "SPEC", "Your own fixture spec; the first echo spec stands in for the echo model. Repeatable.", "fixture"
    )
    timeout: float = _option(_Unset(30), "SECONDS", "How long a request, or an engine's start, may take. Default: 30.")
    in_process: bool = _option(
        False, "", "Call the binding in this process, for a debugger. A crash then ends the run."
    )
    build_command: str = _option("", "COMMAND", "For CHECKOUT@COMMIT: the shell command that builds it.")
    apis: tuple[str, ...] = _option(
        (), "NAME", "Judge this API: openai (the default), messages, responses, native or all. Repeatable.", "api"
    )
    all: bool = _option(False, "", "Judge every API, and run every opt-in suite.")
    for_models: tuple[str, ...] = _option(
        (),
        "MODEL",
        "Also judge for this model: a name, file, folder or URL. Repeatable. Default: those of sayback.toml.",
        "for",
    )
    texts: str = _option("", "FILE", "With --for: compare the real weights on these texts too, one a line.")
    speed_tolerance: float = _option(
        _Unset(20), "PERCENT", "With --for: by how much NEW may be slower or larger. Default: 20."
    )
    time_budget: float = _option(
        _Unset(300),
        "SECONDS",
        "With --for: how long one side may spend on the real weights, and as long again on timing them. Default: 300.",
    )
    build_target: str = _option(
        "", "TARGET", "For CHECKOUT@COMMIT: what the build makes, if not llama-server. {build} is the commit's folder."
    )
    bindings: tuple[str, ...] = _option(
        (), "FILE", "For libllama: your binding's ctypes module, or its declarations as JSON. Repeatable.", "binding"
    )

    def __post_init__(self) -> None:
        if not 0 <= self.speed_tolerance <= 10_000:
            raise UsageError(f"--speed-tolerance is a percentage from 0 up, not {self.speed_tolerance:g}")
        if not 0 < self.time_budget <= 86_400:
            raise UsageError(
                f"--time-budget is a number of seconds above 0 and at most a day, not {self.time_budget:g}"
            )
        if self.repeat < 1:
            raise UsageError("--repeat takes a number from 1 up")
        for name in self.apis:
            if name not in API_NAMES:
                hint = f"{suggestion(name.lower(), API_NAMES)} Give each of {', '.join(API_NAMES)} by itself."
                raise UsageError(f"there is no API {name!r}", hint.strip())

    def was_given(self, name: str) -> bool:
        """Whether the user chose this setting, so that a value from sayback.toml does not replace it."""
        value, usual = getattr(self, name), getattr(Settings, name)
        if isinstance(usual, _Unset | _UnsetCount):
            return not isinstance(value, _Unset | _UnsetCount)
        return bool(value != usual)


@dataclass(frozen=True)
class Option:
    name: str
    flag: str
    default: Any
    metavar: str
    help: str

    @property
    def type(self) -> Any:
        return {_Unset: float, _UnsetCount: int}.get(type(self.default), type(self.default))


def options() -> Iterator[Option]:
    for entry in fields(Settings):
        about = entry.metadata
        flag = about["flag"] or entry.name.replace("_", "-")
        yield Option(entry.name, flag, entry.default, about["metavar"], about["help"])
