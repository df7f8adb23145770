"""Adding sayback's hooks and fixtures to a pytest session."""

import pytest

from sayback.plugin import fixtures
from sayback.plugin.checking import CHECKING, Checking
from sayback.plugin.recording import Recorder
from sayback.targets.resolve import Resolved


def register(config: pytest.Config, target: Resolved, json_path: str | None = None) -> Recorder:
    checking = config.stash[CHECKING] = Checking(target)
    recorder = Recorder(checking, json_path)
    config.pluginmanager.register(fixtures, "sayback-fixtures")
    config.pluginmanager.register(checking, "sayback-checks")
    if hasattr(config, "workerinput"):  # an xdist worker, whose results are recorded at home
        checking.turns = config.workerinput.get("sayback_folder")
    else:
        config.pluginmanager.register(recorder, "sayback-recorder")
    return recorder
