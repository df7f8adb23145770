"""The pytest fixtures that a check takes, and those behind them."""

from collections.abc import Iterator

import pytest

from sayback.checks.catalogue import PROBES
from sayback.checks.judge import Judge
from sayback.errors import NoVerdict, UsageError
from sayback.plugin.checking import CHECKING
from sayback.plugin.collecting import CASE
from sayback.probes.probe import Probe
from sayback.targets.base import Engine, Target


class _Unavailable:
    """Stands for a target that cannot even be opened, so that each check still gets its result."""

    def __init__(self, error: NoVerdict) -> None:
        self._error = error

    def load(self, model: object) -> Engine:
        raise self._error

    def close(self) -> None:
        """Nothing was started."""


@pytest.fixture(scope="session")
def sayback_target(pytestconfig: pytest.Config) -> Target:
    """The target under test. Override this fixture to judge one of your own."""
    try:
        return pytestconfig.stash[CHECKING].target.open()
    except NoVerdict as error:
        return _Unavailable(error)
    except UsageError as error:
        pytest.exit(str(error), returncode=2)


@pytest.fixture(scope="session")
def sayback_judge(pytestconfig: pytest.Config, sayback_target: Target) -> Iterator[Judge]:
    yield pytestconfig.stash[CHECKING].start(sayback_target)
    sayback_target.close()


def _probe_fixture(name: str) -> object:
    def probe(request: pytest.FixtureRequest, sayback_judge: Judge) -> Probe:
        return sayback_judge.probe(request.node.stash[CASE])

    probe.__doc__ = PROBES[name].about
    return pytest.fixture(probe, name=name)


globals().update({name: _probe_fixture(name) for name in PROBES})
