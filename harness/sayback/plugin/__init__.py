"""The pytest entry point. It only adds options: the rest loads when a target is named, or the suites ask for it."""

import contextlib
from typing import Any

import pytest

from sayback.errors import NoVerdict, UsageError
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
            group.addoption(flag, dest=dest, type=option.type, metavar=option.metavar, help=option.help)
    group.addoption("--sayback-json", metavar="FILE", help="Save the report.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("sayback_target"):
        activate(config)


def activate(config: pytest.Config) -> None:
    """Turn the plugin on. A conftest.py can call this from its own `pytest_configure`."""
    if config.pluginmanager.has_plugin("sayback-checks"):
        return
    from sayback.plugin.showing import Showing
    from sayback.targets.resolve import resolve

    values: dict[str, Any] = {}
    for option in options():
        value = config.getoption(f"sayback_{option.name}")
        if value is not None:
            values[option.name] = tuple(value) if isinstance(value, list) else value
    try:
        latest = getattr(config, "workerinput", {}).get("sayback_latest", "")
        target = resolve(Settings(**values), judging=True, latest=latest)
        if target.installable and not config.getoption("collectonly"):
            with contextlib.suppress(NoVerdict):  # the report tells of that
                target.installable.install()  # before any worker starts, and while its progress can be seen
        config.pluginmanager.register(Showing(config, target), "sayback-showing")
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    except NoVerdict as error:
        pytest.exit(str(error), returncode=error.exit_code)
