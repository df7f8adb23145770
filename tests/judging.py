"""Running a few checks in this process, at a small part of the cost of a pytest session."""

from contextlib import closing, contextmanager
from functools import cache

from sayback import Api, Settings
from sayback.checks.catalogue import rows_of, shipped
from sayback.checks.judge import Judge
from sayback.engine.session import Session
from sayback.results.ids import matches
from sayback.runner.cases import cases_of
from sayback.selection import Selection
from sayback.targets.resolve import resolve


def cases_for(settings):
    return cases_of(Selection.of(settings), settings)


@cache
def cases_of_every_api():
    """With those of --any-model, which an ordinary run leaves out."""
    return cases_for(Settings(any_model=True, apis=("all",)))


@cache
def all_cases():
    return [case for case in cases_of_every_api() if case.place.api is Api.OPENAI]


def cases_under(pattern, routes=()):
    cases = [case for case in all_cases() if matches(pattern, case.id)]
    cases = [case for case in cases if not routes or case.place.route in routes]
    assert cases, f"{pattern} names no check on these routes"
    return cases


def judge_of(session):
    """A function from a case to its result."""
    judge = Judge(session, shipped().checks)
    return lambda case: judge.judge(case, rows_of(case.function)[case.row])[0]


@contextmanager
def judging(settings):
    resolved = resolve(settings)
    with closing(resolved.open()) as target:
        yield judge_of(Session(target, resolved.settings, resolved.store()))


def judged(settings, pattern, routes=()):
    """The result of each case under a pattern, one at a time."""
    with judging(settings) as judge:
        yield from map(judge, cases_under(pattern, routes))
