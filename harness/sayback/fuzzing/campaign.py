"""A whole fuzzing run: controls, search, the usual report, and each finding as a check that is ready to paste."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from hypothesis.configuration import set_hypothesis_home_dir

from sayback.checks.catalogue import Case, Function, Place, check_id, shipped
from sayback.checks.declaring import check_of, must
from sayback.checks.evidence import obstacle_of
from sayback.checks.judge import Judge
from sayback.engine.log import Exchange
from sayback.engine.session import Session, session_with
from sayback.errors import NoVerdict, UsageError
from sayback.exchange import GENERATION, Api, Route
from sayback.features import OPENAI_FIELDS
from sayback.fuzzing import oracle
from sayback.fuzzing.cause import FuzzCause, features_in
from sayback.fuzzing.combining import CoveringCheck, cases_at, checks_for, covering_check, row_that_reports
from sayback.fuzzing.oracle import Departure
from sayback.fuzzing.search import RUNS, FuzzFinding, Search, trials
from sayback.fuzzing.symptoms import TEXTS, Symptom
from sayback.fuzzing.trial import Trial
from sayback.models.echo import EchoSpec
from sayback.models.ref import ECHO, ModelRef
from sayback.models.twin.spec import TwinSpec
from sayback.models.user_model import user_models
from sayback.policy.known import load_known
from sayback.probes.say import Say
from sayback.probes.twin.speaking import Twin
from sayback.protocols.client import Offer
from sayback.protocols.dialects import dialects_of
from sayback.results.merging import Rate
from sayback.results.record import FUZZ, Report, Result, Stopwatch, TargetInfo
from sayback.script import is_text
from sayback.selection import Selection
from sayback.settings import Settings
from sayback.sources import openai
from sayback.targets import reaper
from sayback.targets.resolve import resolve

SUITE = FUZZ  # of the checks that are made here, as `suite_of` reads it
_REPLAYS = 20  # for the rate of a finding that does not come every time
_VALUES = {Symptom.FINISH: "reply.finish_reason", Symptom.COUNT: "reply.usage.completion_tokens"}
_HELPERS = ("expect_allowed", "undamaged")


@dataclass(frozen=True, eq=False)
class FuzzedTarget:
    name: str
    session: Session

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.session, {})

    def say(self, place: Place) -> Say | Twin:
        kind = Say if place.model == ECHO else Twin
        return kind(self.session, place.model, place.route, api=place.api)

    def can_say(self, place: Place, token: bytes) -> bool:
        say = self.say(place)
        return token in say.vocabulary.pieces if isinstance(say, Twin) else say.vocabulary.can_say(token)

    def departures(self, trial: Trial) -> dict[Symptom, Departure]:
        self.session.log.reset()
        found = oracle.departures(self.say(trial.place), trial)
        return {symptom: each for symptom, each in found.items() if symptom is not Symptom.REFUSED}


@dataclass(frozen=True)
class Budget:
    seed: int = 0
    seconds: float = 60.0
    cases: int | None = None


@dataclass(frozen=True)
class Fuzzed:
    report: Report
    played: int
    sources: dict[str, str]  # a check to paste, by the finding's check id


def fuzz(sides: Sequence[Settings], budget: Budget, found: Callable[[str], None] = lambda name: None) -> Fuzzed:
    """Fuzz one target, or two for the trials on which they differ. `found` hears of each finding as it comes."""
    stopwatch, interrupted, obstacle = Stopwatch(), False, None
    targets, known = [resolve(side) for side in sides], load_known(sides[0].known)
    set_hypothesis_home_dir(reaper.scratch())  # or it leaves a cache in the user's folder

    def info() -> TargetInfo:
        name = " against ".join(target.name for target in targets)
        session = subjects[-1].session
        label = " against ".join(map(str, targets)) if len({each.settings.label for each in targets}) > 1 else ""
        return replace(
            targets[-1].info(session.version, session.setup), name=name, label=label or targets[0].settings.label
        )

    with contextlib.ExitStack() as stack:
        subjects = [FuzzedTarget(target.name, stack.enter_context(session_with(target))) for target in targets]
        campaign = _Campaign(subjects, _places(targets[-1].settings), budget, lambda name: known.lists(name, info()))
        try:
            for name in campaign.run():
                found(name)
        except KeyboardInterrupt:
            interrupted = True
        except NoVerdict as error:
            obstacle = obstacle_of(error)
    report = Report(
        target=info(),
        results=tuple(campaign.results.values()),
        fixtures=subjects[-1].session.identity.fingerprints,
        selection=Selection(suites=(FUZZ,)),
        partial=interrupted,
        obstacle=obstacle,
    )
    played = campaign.search.played if campaign.search else 0
    return Fuzzed(known.applied_to_fuzz(stopwatch.stamped(report)), played, campaign.sources)


class _Campaign:
    def __init__(
        self, subjects: Sequence[FuzzedTarget], places: Sequence[Place], budget: Budget, listed: Callable[[str], bool]
    ) -> None:
        self.results: dict[str, Result] = {}
        self.sources: dict[str, str] = {}
        self.search: Search | None = None
        self._subjects, self._places, self._budget, self._listed = subjects, places, budget, listed
        self._causes: dict[str, tuple[FuzzCause, Place]] = {}  # by result id
        self._firsts: dict[str, FuzzFinding] = {}  # by the id of the suites' check that fails for the same reason
        self._seen: dict[tuple[Trial, Symptom], tuple[FuzzedTarget, Departure]] = {}

    def run(self) -> Iterator[str]:
        places = [place for place in self._places if self._passes_controls(place)]
        if not places:
            return
        runs = [run for run in RUNS if all(each.can_say(places[0], token) for each in self._subjects for token in run)]
        offers = {place: self._common_offer(place) for place in places}
        self.search = Search(self._symptoms_of, places, self._budget.seconds, self._budget.cases)
        for finding in self.search.findings(trials(offers, runs), self._budget.seed):
            yield from self._record(finding)
        if not self.search.played:
            raise UsageError("the time ran out before the first trial", "Give more --seconds.")
        for place in places:
            case = Case(_check("other_trials", "Each other trial got an allowed reply.", lambda: None), place)
            self.results[case.id] = case.result("pass")

    def _common_offer(self, place: Place) -> Offer:
        offers = [subject.say(place).offer for subject in self._subjects]
        fields = (field for field in OPENAI_FIELDS if all(offer.takes(field) for offer in offers))
        return Offer(frozenset([place.route]), frozenset(fields))

    def _passes_controls(self, place: Place) -> bool:
        for subject in self._subjects:
            for control in _controls(place):
                result = subject.judge.judge(Case(control, place))[0]
                if subject.session.fatal:
                    raise subject.session.fatal
                if result.id not in self.results or result.outcome != "pass":
                    self.results[result.id] = result
                if result.outcome != "pass" and not check_of(control).advisory:
                    return False
        return True

    def _symptoms_of(self, trial: Trial) -> list[Symptom]:
        """Two targets that depart in the same way do not differ, and neither do two allowed replies."""
        sides = {subject: subject.departures(trial) for subject in self._subjects}
        shown = []
        for symptom in Symptom:
            found = [(subject, departures[symptom]) for subject, departures in sides.items() if symptom in departures]
            if found and not (len(found) == 2 and found[0][1].is_like(found[1][1])):
                self._seen[trial, symptom] = found[-1]
                shown.append(symptom)
        return shown

    def _record(self, finding: FuzzFinding) -> set[str]:
        """The check ids of what is new. A finding replaces the narrower ones that it explains."""
        for result_id, (cause, place) in self._causes.items():
            if finding.explains(cause, place) and cause != finding.cause:
                self.results.pop(result_id, None)
        return {name for place in finding.places if (name := self._record_at(finding, place))}

    def _record_at(self, finding: FuzzFinding, place: Place) -> str:
        """The id of its check, or nothing if the finding is known or goes by another's name."""
        trial, symptom = finding.at(place), finding.cause.symptom
        subject, departure = self._seen[trial, symptom]
        for cause in finding.cause.wider():
            if self._listed(f"{FUZZ}/{cause.name}/{place}"):
                self._add_failure(trial, symptom, cause.name, _claim_of(finding))
                return ""
        say, first, notes = subject.say(place), finding, []
        if isinstance(say, Twin):
            if self._is_known_of_the_echo_model(trial, symptom):
                return ""
        elif covering := covering_check(say, trial, symptom) or row_that_reports(say, trial, symptom):
            if not covering.fails:
                return ""  # the target does not offer the feature
            if self._listed(covering.case.id):
                own = {"say": subject.judge.probe(covering.case), **covering.row}
                self.results[covering.case.id] = subject.judge.judge(covering.case, own)[0]
                return ""
            first, notes = self._first_for(covering, finding), [f"{check_id(covering.case.function)} fails too"]
        result = self._add_failure(trial, symptom, first.cause.name, _claim_of(first), *notes)
        if first is not finding:
            return ""
        self._causes[result.id] = (finding.cause, place)
        self.sources.setdefault(result.check, _check_source(finding, departure, self._budget.seed))
        return result.check

    def _add_failure(self, trial: Trial, symptom: Symptom, name: str, claim: str, *notes: str) -> Result:
        subject, departure = self._seen[trial, symptom]
        if len(self._subjects) == 2:
            notes = (f"{subject.name} departs", *notes)
        check = _check(name, claim, partial(_replay, subject, trial, departure))
        result = subject.judge.judge(Case(check, trial.place))[0]
        self.results.setdefault(result.id, replace(result, message="; ".join(notes) or result.message))
        return result

    def _is_known_of_the_echo_model(self, trial: Trial, symptom: Symptom) -> bool:
        """The checks are not run, because the engine would have to be started anew for each."""
        place = replace(trial.place, model=ECHO)
        return any(
            self._listed(each.case.id) for check in checks_for(trial, symptom) for each in cases_at(place, check)
        )

    def _first_for(self, covering: CoveringCheck, finding: FuzzFinding) -> FuzzFinding:
        """Findings that one check of the suites reports go by one name: the first one's, or a wider one's."""
        key = check_id(covering.case.function)
        if "features" in covering.row:  # that check reports any number of faults
            key += str(sorted(features_in(finding.trial, finding.cause.symptom))) + finding.cause.symptom.value
        if key not in self._firsts or finding.cause.explains(self._firsts[key].cause):
            self._firsts[key] = finding
        return self._firsts[key]


def _controls(place: Place) -> list[Function]:
    """For a twin, the first check that holds it to a plain script on this route."""
    if place.model == ECHO:
        return [control for control in shipped().controls if check_of(control).control_for in (EchoSpec, ECHO)]
    plain = shipped().covering(frozenset(), Symptom.TEXT_LOST, "twin")
    return [function for function in plain if place.route.chat == (Route.COMPLETION not in check_of(function).routes)]


def _places(settings: Settings) -> list[Place]:
    """Of one model, because most engines hold one at a time."""
    if len(settings.for_models) > 1:
        raise UsageError("the fuzzer takes one model with --for", "Run it once for each.")
    model = next((ModelRef(each.name, TwinSpec) for each in user_models(settings.for_models)), ECHO)
    apis = Selection.of(settings).named_apis or [Api.OPENAI]
    offered = [(api, route) for api in apis for each in dialects_of(api) for route in each.offer.routes]
    return [Place(model, route, api) for api in apis for route in GENERATION if (api, route) in offered]


def _replay(subject: FuzzedTarget, trial: Trial, first: Departure) -> None:
    """Fails with this trial's evidence. It was seen to fail once, so it counts even if it never repeats."""
    exchanges: tuple[Exchange, ...] = ()
    failed = 0
    for attempt in range(1, _REPLAYS + 1):
        departs = first.symptom in subject.departures(trial)
        failed += departs
        if departs or not failed:
            exchanges = subject.session.log.exchanges
        if first.fault or failed == attempt == 2:
            break
    subject.session.log.reset(exchanges)
    failure = replace(first, reply=None).failure()
    failure.rate = "" if failed == attempt else str(Rate(failed + 1, attempt + 1))
    raise failure


def _check(name: str, claim: str, step: Callable[[], None]) -> Function:
    """A check made at run time, so that a finding is recorded like any other."""

    @must(openai("stop, max_tokens"))
    def check(say: Say) -> None:
        step()

    check.__qualname__, check.__doc__ = name, claim
    return check


def _claim_of(finding: FuzzFinding) -> str:
    traits = ", ".join(finding.cause.named_traits).replace("-", " ")
    return f"The reply is one that the specification allows{f', given: {traits}' if traits else ''}."


def _check_source(finding: FuzzFinding, departure: Departure, seed: int) -> str:
    """It runs on the routes of the API and the model on which the finding was made."""
    trial, own = finding.trial, finding.trial.place
    places = [place for place in finding.places if (place.model, place.api) == (own.model, own.api)]
    where = [f"routes=[{', '.join(f'Route.{place.route.name}' for place in places)}]"]
    if own.api is not Api.OPENAI:
        where.append(f"apis=[{own.api.value!r}]")
    speaker = "say" if own.model == ECHO else "twin"
    is_plain = trial.settings.keys() <= {"stops", "budget", "usage"} and departure.symptom in (*TEXTS, *_VALUES)
    body = _assertion(trial, departure) if is_plain and own.model == ECHO else [_asking_the_oracle(speaker, trial)]
    names = sorted(["Route", "must", *(name for name in _HELPERS if f"{name}(" in body[-1])])
    return "\n".join(
        [
            f"from sayback import {', '.join(names)}",
            "\n",
            f'@must("sayback fuzz --seed {seed}", {", ".join(where)})',
            f"def test_{finding.cause.name}({speaker}):",
            f'    """{_claim_of(finding)}"""',
            *(f"    {line}" for line in body),
        ]
    )


def _assertion(trial: Trial, departure: Departure) -> list[str]:
    tokens = [repr(token.decode() if is_text(token) else token) for token in trial.tokens]
    usage = trial.usage or departure.symptom is Symptom.COUNT
    options = {"stop": list(trial.stops), "max_tokens": trial.budget, "usage": usage}
    call = f"say({', '.join([*tokens, *(f'{name}={value!r}' for name, value in options.items() if value)])})"
    value = _VALUES.get(departure.symptom, "undamaged(reply.text)" if trial.damaged else "reply.text")
    first, *others = departure.expected
    return [f"reply = {call}", f"assert {value} " + (f"in {departure.expected!r}" if others else f"== {first!r}")]


def _asking_the_oracle(speaker: str, trial: Trial) -> str:
    settings = (f"{name}={value!r}" for name, value in trial.settings.items())
    return f"expect_allowed({', '.join([speaker, *map(repr, trial.tokens), *settings])})"
