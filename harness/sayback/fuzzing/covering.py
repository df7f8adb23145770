"""The shipped checks that judge one feature, or a few, and so report a departure with just those.

A departure is left to such a check only if that check does not pass on the same route. It is run to find that out.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sayback.checks.catalogue import Case, Function, Place, rows_of, shipped
from sayback.checks.declaring import check_of
from sayback.errors import NotRun, Unsupported
from sayback.exchange import Api
from sayback.fuzzing.cause import features_in
from sayback.fuzzing.symptoms import Symptom
from sayback.fuzzing.trial import Trial, place_of
from sayback.probes.say import Say


@dataclass(frozen=True)
class CoveringCheck:
    """A case of a shipped check, which is to report a departure."""

    case: Case
    row: Mapping[str, Any]  # its arguments beside `say`
    fails: bool = True  # or else the target does not offer what it needs

    def run(self, say: Say) -> None:
        own = replace(say, optional=self.case.check.optional)
        own.needs(*self.case.check.needs)
        self.case.function(own, **self.row)


def covering_check(say: Say, trial: Trial, symptom: Symptom) -> CoveringCheck | None:
    """The check that reports this symptom of a trial that has been made as small as it can be, if one does."""
    declined = None
    for function in checks_for(trial, symptom):
        found = say.once(("covering", function), partial(_first_not_passing, say, function))
        if found and found.fails:
            return found
        declined = declined or found
    return declined


def checks_for(trial: Trial, symptom: Symptom) -> list[Function]:
    return shipped().covering(frozenset(features_in(trial, symptom)), symptom, "say")


def cases_at(place: Place, function: Function) -> Iterator[CoveringCheck]:
    check = check_of(function)
    if place.route in (check.routes or [place.route]) and place.api in (check.apis or Api):
        yield from (CoveringCheck(Case(function, place, name), row) for name, row in rows_of(function).items())


def _first_not_passing(say: Say, function: Function) -> CoveringCheck | None:
    cases, declined = list(cases_at(place_of(say), function)), []
    for each in cases:
        try:
            each.run(say)
        except AssertionError:
            return each
        except (Unsupported, NotRun):
            declined.append(replace(each, fails=False))
    return declined[0] if declined and len(declined) == len(cases) else None
