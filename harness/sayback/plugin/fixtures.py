"""The pytest fixtures that a check takes, and those behind them."""

from collections.abc import Iterator

import pytest

from sayback.checks.catalogue import check_id
from sayback.checks.judge import Judge
from sayback.engine.session import Session
from sayback.errors import NoVerdict, UsageError
from sayback.plugin.checking import CASE, CHECKING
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
    checking = pytestconfig.stash[CHECKING]
    checks = {check_id(case.function): case.function for case in checking.cases}
    checking.judge = Judge(Session(sayback_target, checking.settings), checks, checking.known, checking.suspicions)
    yield checking.judge
    sayback_target.close()


@pytest.fixture
def say(request: pytest.FixtureRequest, sayback_judge: Judge) -> Probe:
    """Makes the target say a script. A check that takes it runs on each generation route."""
    return sayback_judge.probe(request.node.stash[CASE])


@pytest.fixture
def embed(request: pytest.FixtureRequest, sayback_judge: Judge) -> Probe:
    """Gets vectors from the encoder model."""
    return sayback_judge.probe(request.node.stash[CASE])


@pytest.fixture
def logits(request: pytest.FixtureRequest, sayback_judge: Judge) -> Probe:
    """Reads the logits of a miniature."""
    return sayback_judge.probe(request.node.stash[CASE])


@pytest.fixture
def twin(request: pytest.FixtureRequest, sayback_judge: Judge) -> Probe:
    """Makes the twin of each model that --for names say token ids."""
    return sayback_judge.probe(request.node.stash[CASE])


@pytest.fixture
def rerank(request: pytest.FixtureRequest, sayback_judge: Judge) -> Probe:
    """Has the reranker score documents."""
    return sayback_judge.probe(request.node.stash[CASE])


@pytest.fixture
def real_model(request: pytest.FixtureRequest, sayback_judge: Judge) -> Probe:
    """Asks the real weights of each model that --for names."""
    return sayback_judge.probe(request.node.stash[CASE])


@pytest.fixture
def decode(request: pytest.FixtureRequest, sayback_judge: Judge) -> Probe:
    """Puts batches straight into the echo model, and gets logits. For bindings."""
    return sayback_judge.probe(request.node.stash[CASE])
