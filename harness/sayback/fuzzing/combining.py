"""Judging a set of features together, and finding the fewest of them that a departure needs.

A shipped check that judges just those features reports the departure instead, if it does not pass on the same route.
It is run to find that out.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from sayback.checks.catalogue import Case, Function, Place, rows_of, shipped
from sayback.checks.declaring import check_of
from sayback.engine.log import Exchange
from sayback.errors import Failure, NotRun, Unsupported
from sayback.exchange import Api
from sayback.features import Feature
from sayback.fuzzing.cause import features_in
from sayback.fuzzing.oracle import Departure, departures
from sayback.fuzzing.symptoms import Symptom
from sayback.fuzzing.trial import Trial, place_of
from sayback.probes.say import Say

Features = frozenset[str]
# In the order in which they are left out, with the request field that each needs.
FEATURES = {
    "cached": "",
    "schema": "response_format",
    "required": "tool_choice",
    "named": "tool_choice",
    "none": "tool_choice",
    "call": "tools",
    "tools": "tools",
    "reasoning": "",
    "split": "",
    "budget": "max_tokens",
    "stop": "stop",
    "logprobs": "logprobs",
    "n": "n",
    "usage": "",
}
_BUILT_ON = {"required": "call", "named": "call", "none": "call"}
_SPLIT_CHARACTER = (b"\xc3", b"\xa9")  # é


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


def _trial_of(say: Say, features: Features) -> Trial:
    """Each feature is put where it meets the others: a stop string's start in a call, the budget within that start."""
    wide = _SPLIT_CHARACTER if "split" in features else ()
    held = (b"ST",) if "stop" in features else ()
    chosen: Any = next((choice for choice in _BUILT_ON if choice in features), "")
    trial = Trial(
        place_of(say),
        tokens=(*wide, b"one", *held, b"x", *wide, *held),
        stops=("STOP",) if held else (),
        thoughts=(*wide, b"a", *held, b"b") if "reasoning" in features else (),
        tools=bool(features & {"tools", "call"}),
        calls=(b"".join((*wide, *held)).decode(),) if "call" in features else (),
        tool_choice=chosen,
        schema="schema" in features,
        two_choices="n" in features,
        logprobs="logprobs" in features,
        usage="usage" in features,
        cached="cached" in features,
    )
    return _with_its_ending(replace(trial, tokens=()) if trial.forces_a_call else trial, features)


def _with_its_ending(trial: Trial, features: Features) -> Trial:
    if trial.calls:
        return replace(trial, budget=1, cut="call") if "budget" in features else trial
    rest = (b"OP", b" two") if trial.stops else (b" two",)
    if "budget" in features:
        inside_a_character = "split" in features and not trial.stops
        trial = replace(trial, budget=len(trial.tokens) - inside_a_character)
    return replace(trial, tokens=(*trial.tokens, *rest))


def expect_together(say: Say, features: Features) -> None:
    """Assert that the reply with all these features departs in no way that a simpler check does not report."""
    __tracebackhide__ = True
    offered = _without_orphans(frozenset(name for name in features if _is_offered(say, name)))
    if len(offered) < 2:
        raise Unsupported("the target offers no two of these features")
    minimizer = _Minimizer(say)
    found = sorted(minimizer.faults(offered), key=lambda each: list(Symptom).index(each[1].symptom))
    if found:
        fewest, departure = found[0]
        say.session.log.reset(minimizer.exchanges[fewest])
        labels = dict.fromkeys(_label(each.symptom, own) for own, each in found)
        raise departure.failure("; ".join(labels))
    say.session.log.reset()
    if minimizer.refused:
        raise Unsupported(f"the rest holds, but the target does not take {'; nor '.join(sorted(minimizer.refused))}")


def row_that_reports(say: Say, trial: Trial, symptom: Symptom) -> CoveringCheck | None:
    """For the fuzzer: a case of the suite that fails with this symptom and just this trial's features."""
    named = {"forced": trial.tool_choice, "forbidden": trial.tool_choice}
    features = frozenset(named.get(name, name) for name in features_in(trial, symptom))
    rows = (each for function in shipped().rows for each in cases_at(trial.place, function))
    for each in (each for each in rows if "features" in each.row and features <= each.row["features"]):
        try:
            each.run(say)
        except Failure as failure:
            if _label(symptom, features) in failure.message.split("; "):
                return each
        except (Unsupported, NotRun):
            continue
    return None


def _label(symptom: Symptom, features: Features) -> str:
    return f"{symptom.value.replace('-', ' ')} with {_listed(features)}"


def _is_offered(say: Say, name: str) -> bool:
    if name == "usage":
        return say.route.streamed and say.has(Feature.STREAM_USAGE)
    return not FEATURES[name] or say.offer.takes(FEATURES[name])


def _without_orphans(features: Features) -> Features:
    """A `tool_choice` goes when its call has."""
    return frozenset(name for name in features if _BUILT_ON.get(name, name) in features)


def _listed(features: Features) -> str:
    return " and ".join(name for name in reversed(FEATURES) if name in features) or "a plain request"


@dataclass
class _Minimizer:
    say: Say
    exchanges: dict[Features, tuple[Exchange, ...]] = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)
    _seen: dict[Features, dict[Symptom, Departure]] = field(default_factory=dict)
    _asked: set[Features] = field(default_factory=set)

    def faults(self, features: Features) -> Iterator[tuple[Features, Departure]]:
        """A departure that is another check's may hide more, so the rest is judged without each of its features."""
        if features in self._asked:
            return
        self._asked.add(features)
        for symptom in list(self._departures(features)):
            fewest = self._explained(features, symptom)
            if fewest is None:
                fewest = self._fewest(features, symptom)
                departure = self._similar_departures(fewest, symptom)[0]
                if not self._is_reported_elsewhere(fewest, departure.symptom):
                    yield fewest, departure
                    continue
                self._explanations.append((symptom, fewest))
            if symptom is Symptom.REFUSED:
                self.refused.add(_listed(fewest))
            for name in FEATURES:
                if name in fewest:
                    yield from self.faults(_without_orphans(features - {name}))

    @property
    def _explanations(self) -> list[tuple[Symptom, Features]]:
        """Those that other cases found on this route too."""
        return self.say.once("explanations", list)

    def _explained(self, features: Features, symptom: Symptom) -> Features | None:
        return next((own for each, own in self._explanations if each in symptom.kin and own <= features), None)

    def _fewest(self, features: Features, symptom: Symptom) -> Features:
        """A feature that had to stay may go once another has."""
        fewest = features
        for name in FEATURES:
            if name in fewest and self._similar_departures(fewer := _without_orphans(fewest - {name}), symptom):
                fewest = fewer
        return fewest if fewest == features else self._fewest(fewest, symptom)

    def _similar_departures(self, features: Features, symptom: Symptom) -> list[Departure]:
        return [departure for each, departure in self._departures(features).items() if each in symptom.kin]

    def _is_reported_elsewhere(self, fewest: Features, symptom: Symptom) -> bool:
        """A departure that does not come again is a race, which the checks that repeat a request report."""
        trial = _trial_of(self.say, fewest)
        if symptom is Symptom.REFUSED or not fewest or covering_check(self.say, trial, symptom):
            return True
        return symptom not in departures(self.say, trial)

    def _departures(self, features: Features) -> dict[Symptom, Departure]:
        if features not in self._seen:
            self.say.session.log.reset()
            self._seen[features] = found = departures(self.say, _trial_of(self.say, features))
            self.exchanges[features] = self.say.session.log.exchanges
            for departure in found.values():
                if departure.fault:
                    raise departure.failure(f"with {_listed(features)}")
        return self._seen[features]
