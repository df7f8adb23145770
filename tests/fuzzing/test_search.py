"""The search itself, on a probe that needs no engine."""

import time

import hypothesis

from sayback import Route
from sayback.fuzzing.search import Search
from sayback.fuzzing.trial import RUNS, trials


def test_slow_trial_is_no_error():
    """Hypothesis has a deadline of its own, except where CI is set or a profile lifts it."""
    hypothesis.settings.register_profile("hasty", deadline=1)
    hypothesis.settings.load_profile("hasty")
    search = Search(lambda trial: time.sleep(0.01) or "", [Route.CHAT], 60, 10)
    try:
        assert list(search.findings(trials([Route.CHAT], RUNS, stops=True, budgets=True), 0)) == []
    finally:
        hypothesis.settings.load_profile("seeded")
    assert search.played == 10
