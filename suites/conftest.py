"""Under plain pytest the suites need no flag: the default target is the binding."""

import pytest

from sayback.plugin import activate


def pytest_configure(config: pytest.Config) -> None:
    activate(config)
