"""Running a few checks in this process, at a small part of the cost of a pytest session."""

from contextlib import closing, contextmanager
from functools import cache

from sayback import Api, Settings
from sayback.checks.catalogue import check_id, probe_name
from sayback.checks.judge import Judge
from sayback.engine.session import Session
from sayback.results.ids import matches
from sayback.runner import pytest_session
from sayback.targets.resolve import resolve


@cache
def cases_of_every_api():
    """With those of --any-model, which an ordinary run leaves out."""
    return pytest_session.collect(pytest_session.Job(resolve(Settings(any_model=True, apis=("all",)))))


@cache
def all_cases():
    return [case for case in cases_of_every_api() if case.place.api is Api.OPENAI]


@cache
def _cases_by_id():
    return {case.id: case for case in all_cases()}


@cache
def _checks():
    return {check_id(case.function): case.function for case in cases_of_every_api()}


def cases_under(pattern, routes=()):
    cases = [case for name, case in _cases_by_id().items() if matches(pattern, name)]
    cases = [case for case in cases if not routes or case.place.route in routes]
    assert cases, f"{pattern} names no check on these routes"
    return cases


@contextmanager
def judging(settings):
    """A function from a case to its result."""
    resolved = resolve(settings)
    with closing(resolved.open()) as target:
        judge = Judge(Session(target, resolved.settings), _checks())
        yield lambda case: judge.judge(case, {probe_name(case.function): judge.probe(case), **_row(case)})[0]


def judged(settings, pattern, routes=()):
    """The result of each case under a pattern, one at a time."""
    with judging(settings) as judge:
        yield from map(judge, cases_under(pattern, routes))


def _row(case):
    row = {}
    for mark in getattr(case.function, "pytestmark", ()):
        names = [name.strip() for name in mark.args[0].split(",")]
        value = mark.args[1][mark.kwargs["ids"].index(case.name)]
        row |= dict(zip(names, value if len(names) > 1 else [value], strict=True))
    return row
