"""The catalogue is made without pytest, and holds just the cases that pytest runs."""

import pytest

from judging import cases_for
from sayback import Settings
from sayback.runner.cases import cases_of
from sayback.selection import Selection


@pytest.mark.slow
@pytest.mark.parametrize("settings", [Settings(), Settings(all=True), Settings(suites=("stop", "messages"))])
def test_cases_are_those_that_pytest_collects(settings):
    collected = cases_of(Selection.of(settings, keyword="not nothing_is_called_so"), settings)
    assert sorted(case.id for case in collected) == sorted(case.id for case in cases_for(settings)) != []


@pytest.mark.slow
def test_keyword_is_matched_against_the_id():
    settings = Settings(suites=("stop", "utf8"))
    collected = cases_of(Selection.of(settings, keyword="never-valid/chat"), settings)
    expected = [case.id for case in cases_for(settings) if "never-valid/chat" in case.id]
    assert sorted(case.id for case in collected) == sorted(expected) != []


def test_no_id_stands_twice():
    ids = [case.id for case in cases_for(Settings(all=True, any_model=True))]
    assert len(set(ids)) == len(ids)
