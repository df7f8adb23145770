"""The APIs beside OpenAI's: no check raises a false alarm, and each can fail on each API that it runs on."""

from dataclasses import replace
from functools import cache

import pytest

from judging import cases_of_every_api, judging
from reference import API_FAULTS, FAULTS, serving
from sayback import Api, Route, Settings
from sayback.checks.catalogue import check_id, suite_of
from sayback.results.ids import matches

DIALECTS = {"messages": Api.MESSAGES, "responses": Api.RESPONSES, "llama-server": Api.NATIVE, "ollama": Api.NATIVE}
OWN_SUITES = ("apis/", "messages/", "responses/", "native/")
CLEAN = ("pass", "unsupported")


@pytest.fixture(autouse=True)
def api_key(monkeypatch):
    monkeypatch.setenv("SAYBACK_API_KEY", "a-key-for-the-reference")


def engine(dialect, *changes, errors=None):
    return serving(*changes, native="ollama" if dialect == "ollama" else "llama-server", errors=errors)


@cache
def cases_by_check(dialect):
    checks = {}
    for case in cases_of_every_api():
        if case.place.api is DIALECTS[dialect] and suite_of(case.function) != "any-model":
            checks.setdefault(check_id(case.function), []).append(case)
    return checks


def is_judged(cases):
    return cases[0].check.level != "observed"


def cases_for(fault, pattern, dialect):
    cases = cases_by_check(dialect).get("/".join(pattern.split("/")[:2]), ())
    if dialect not in (fault.dialects or DIALECTS):
        return []
    return [case for case in cases if matches(pattern, case.id) and case.place.route in (fault.routes or Route)]


def is_caught(fault, cases, dialect):
    """A fault that was written for another API may only break the engine, which proves nothing."""
    errors = []
    with engine(dialect, fault, errors=errors) as url, judging(Settings(target=url)) as judge:
        return any(result.outcome == "fail" and not result.fault for result in map(judge, cases)) and not errors


def can_fail(check, dialect):
    """A fault that is planted on one of OpenAI's routes is also tried on all, since an API may lack that one."""
    on_all = [replace(each, routes=()) for each in FAULTS.values() if each.routes]
    for fault in (*API_FAULTS.values(), *FAULTS.values(), *on_all):
        for pattern in fault.caught_by:
            cases = cases_for(fault, pattern, dialect) if matches(check, pattern) else ()
            if cases and is_caught(fault, cases, dialect):
                return True
    return False


def outcomes_until_a_pass(judge, cases):
    for result in map(judge, cases):
        yield result
        if result.outcome == "pass":
            return


@pytest.mark.slow
@pytest.mark.parametrize("dialect", DIALECTS)
def test_clean_engine_keeps_each_contract(dialect):
    cases = [case for check, each in cases_by_check(dialect).items() if check.startswith(OWN_SUITES) for case in each]
    with engine(dialect) as url, judging(Settings(target=url)) as judge:
        results = list(map(judge, cases))
    assert [(each.id, each.message, each.observed) for each in results if each.outcome not in CLEAN] == []
    assert sum(result.outcome == "pass" for result in results) > 30


@pytest.mark.slow
@pytest.mark.parametrize("name", API_FAULTS)
def test_planted_fault_is_caught(name):
    """On the first API that it shows on. The heavy test tries the others."""
    fault = API_FAULTS[name]
    assert fault.source and fault.caught_by
    for pattern in fault.caught_by:
        tries = ((cases_for(fault, pattern, dialect), dialect) for dialect in fault.dialects)
        assert any(is_caught(fault, cases, dialect) for cases, dialect in tries if cases), f"{pattern} missed it"


def test_every_check_has_a_planted_fault():
    checks = {check for dialect in DIALECTS for check, cases in cases_by_check(dialect).items() if is_judged(cases)}
    patterns = [pattern for fault in (API_FAULTS | FAULTS).values() for pattern in fault.caught_by]
    assert sorted(checks - {"/".join(pattern.split("/")[:2]) for pattern in patterns}) == []


@pytest.mark.slow
@pytest.mark.heavy
@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_check_passes_and_can_fail(dialect):
    passing = []
    with engine(dialect) as url, judging(Settings(target=url)) as judge:
        for check, cases in cases_by_check(dialect).items():
            results = list(outcomes_until_a_pass(judge, cases))
            assert [(each.id, each.message) for each in results if each.outcome in ("fail", "error")] == []
            if results[-1].outcome == "pass" and is_judged(cases):
                passing.append(check)
    assert len(passing) > 100
    assert [check for check in passing if not can_fail(check, dialect)] == []
