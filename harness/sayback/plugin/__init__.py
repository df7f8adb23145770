"""The pytest entry point. It only adds options: the rest loads when a target is named, or the suites ask for it."""

import pytest

from sayback.errors import UsageError
from sayback.settings import Settings, options


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("sayback", "conformance of LLM inference engines")
    for option in options():
        flag, dest = f"--sayback-{option.flag}", f"sayback_{option.name}"
        if isinstance(option.default, bool):
            group.addoption(flag, dest=dest, action="store_true", default=None, help=option.help)
        elif isinstance(option.default, tuple):
            group.addoption(flag, dest=dest, action="append", metavar=option.metavar, help=option.help)
        else:
            group.addoption(flag, dest=dest, type=type(option.default), metavar=option.metavar, help=option.help)
    group.addoption("--sayback-json", metavar="FILE", help="Save the report.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("sayback_target"):
        activate(config)


def activate(config: pytest.Config) -> None:
    """Turn the plugin on. A conftest.py can call this from its own `pytest_configure`."""
    if config.pluginmanager.has_plugin("sayback-checks"):
        return
    from sayback.plugin import fixtures
    from sayback.plugin.checking import CHECKING, Checking
    from sayback.plugin.recording import Recorder
    from sayback.targets.resolve import configured

    given = {option.name: config.getoption(f"sayback_{option.name}") for option in options()}
    chosen = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    settings = Settings(**{name: value for name, value in chosen.items() if value is not None})  # type: ignore[arg-type]
    try:
        settings = configured(settings)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    checking = config.stash[CHECKING] = Checking(settings)
    config.pluginmanager.register(fixtures, "sayback-fixtures")
    config.pluginmanager.register(checking, "sayback-checks")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(settings, checking), "sayback-recorder")
