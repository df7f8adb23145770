"""Making no tests for a check that will not run changes no selection."""

import pytest

from sayback import Settings
from sayback.plugin import checking
from sayback.runner.run import catalogue


@pytest.mark.slow
@pytest.mark.parametrize("keyword", ["", "HELD and chat-stream", "test_utf8.py", "never-valid/chat", "not stop"])
def test_selection_is_that_of_pytest(keyword, monkeypatch):
    settings = Settings(suites=("stop", "utf8"))
    spared = catalogue(settings, keyword=keyword)
    monkeypatch.setattr(checking, "rows_of", lambda function: None)
    assert spared == catalogue(settings, keyword=keyword) != []
