"""The search itself, on a probe that needs no engine."""

import time

import hypothesis

from sayback import Route
from sayback.checks.catalogue import Place
from sayback.fuzzing.search import RUNS, Search, trials
from sayback.models.ref import ECHO
from sayback.protocols.dialects.openai import DIALECT

CHAT = Place(ECHO, Route.CHAT)


def test_slow_trial_is_no_error():
    """Hypothesis has a deadline of its own, except where CI is set or a profile lifts it."""
    hypothesis.settings.register_profile("hasty", deadline=1)
    hypothesis.settings.load_profile("hasty")
    search = Search(lambda trial: time.sleep(0.01) or [], [CHAT], 60, 10)
    try:
        assert list(search.findings(trials({CHAT: DIALECT.offer}, RUNS), 0)) == []
    finally:
        hypothesis.settings.load_profile("seeded")
    assert search.played == 10
