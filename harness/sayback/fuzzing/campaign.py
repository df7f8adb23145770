"""A whole fuzzing run: controls, search, and the usual report."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from hypothesis.configuration import set_hypothesis_home_dir

from sayback.checks import must
from sayback.driver.memo import Exchange
from sayback.driver.say import Say
from sayback.driver.supervisor import Supervisor
from sayback.errors import Failure, NoVerdict, UsageError
from sayback.exchange import GENERATION, Route
from sayback.fuzzing import snippet
from sayback.fuzzing.cause import Cause
from sayback.fuzzing.search import Finding, Search
from sayback.fuzzing.subject import Departure, Subject
from sayback.fuzzing.trial import RUNS, Trial, trials
from sayback.judge import controls
from sayback.judge.cases import Case, Function, Place
from sayback.judge.evidence import obstacle_of
from sayback.judge.judge import Judge
from sayback.known.entries import FUZZ, load_known
from sayback.models.catalogue import ECHO
from sayback.results.record import Report, Result, Selection, Stopwatch, TargetInfo
from sayback.results.repeats import Rate
from sayback.settings import Settings
from sayback.sources import openai
from sayback.targets import keeper
from sayback.targets.resolve import resolve

SUITE = FUZZ
_REPLAYS = 20  # for the rate of a finding that does not come every time


@dataclass(frozen=True)
class Plan:
    seed: int = 0
    seconds: float = 60.0
    cases: int | None = None


@dataclass(frozen=True)
class Outcome:
    report: Report
    played: int
    sources: dict[str, str]  # a check to paste, by the finding's check id


def fuzz(sides: Sequence[Settings], plan: Plan, found: Callable[[str], None] = lambda name: None) -> Outcome:
    """Fuzz one target, or two for the trials on which they differ. `found` hears of each finding as it comes."""
    stopwatch, partial, obstacle = Stopwatch(), False, None
    targets, known = [resolve(side) for side in sides], load_known(sides[0].known)
    set_hypothesis_home_dir(keeper.scratch())  # or it leaves a cache in the user's folder

    def info() -> TargetInfo:
        name = " against ".join(target.name for target in targets)
        supervisor = subjects[-1].supervisor
        label = " against ".join(map(str, targets)) if len({each.settings.label for each in targets}) > 1 else ""
        return replace(
            targets[-1].info(supervisor.version, supervisor.setup), name=name, label=label or targets[0].settings.label
        )

    with contextlib.ExitStack() as stack:
        subjects = []
        for target in targets:
            opened = stack.enter_context(contextlib.closing(target.open()))
            subjects.append(Subject(target.name, Supervisor(opened, target.settings)))
        campaign = _Campaign(subjects, plan, lambda name: known.lists(name, info()))
        try:
            for name in campaign.run():
                found(name)
        except KeyboardInterrupt:
            partial = True
        except NoVerdict as error:
            obstacle = obstacle_of(error)
    report = Report(
        target=info(),
        results=tuple(campaign.results.values()),
        fixtures=subjects[-1].supervisor.fingerprints,
        selection=Selection(suites=(SUITE,)),
        partial=partial,
        obstacle=obstacle,
    )
    played = campaign.search.played if campaign.search else 0
    return Outcome(known.applied_to_fuzz(stopwatch.stamped(report)), played, campaign.sources)


class _Campaign:
    def __init__(self, subjects: Sequence[Subject], plan: Plan, listed: Callable[[str], bool]) -> None:
        self.results: dict[str, Result] = {}
        self.sources: dict[str, str] = {}
        self.search: Search | None = None
        self._subjects, self._plan, self._listed = subjects, plan, listed
        self._causes: dict[str, tuple[Cause, Route]] = {}  # by result id
        self._judges = {subject: Judge(subject.supervisor, {}) for subject in subjects}
        self._seen: dict[Trial, tuple[Subject, Departure]] = {}

    def run(self) -> Iterator[str]:
        routes = [route for route in GENERATION if self._passes_controls(route)]
        if not routes:
            return
        says = [subject.say(routes[0]) for subject in self._subjects]
        runs = [run for run in RUNS if all(say.vocabulary.can_say(token) for say in says for token in run)]
        stops, budgets = (all(say.offer.takes(field) for say in says) for field in ("stop", "max_tokens"))
        self.search = Search(self._probe, routes, self._plan.seconds, self._plan.cases)
        for finding in self.search.findings(trials(routes, runs, stops=stops, budgets=budgets), self._plan.seed):
            yield from self._record(finding)
        if not self.search.played:
            raise UsageError("the time ran out before the first trial", "Give more --seconds.")
        for route in routes:
            case = Case(
                _check("other_trials", "Each other trial got an allowed reply.", lambda: None), Place(ECHO, route)
            )
            self.results[case.id] = case.result("pass")

    def _passes_controls(self, route: Route) -> bool:
        for subject, judge in self._judges.items():
            for control in (controls.test_script_comes_back, controls.test_prompt_ends_as_written):
                result = judge.judge(Case(control, Place(ECHO, route)))[0]
                if subject.supervisor.fatal:
                    raise subject.supervisor.fatal
                if result.id not in self.results or result.outcome != "pass":
                    self.results[result.id] = result
                if result.outcome != "pass" and control is controls.test_script_comes_back:
                    return False
        return True

    def _probe(self, trial: Trial) -> str:
        """Two targets that depart in the same way do not differ, and neither do two allowed replies."""
        departures = [subject.departure(trial) for subject in self._subjects]
        kinds = {(d.symptom, d.observed if d.aspect else "") if d else None for d in departures}
        if len(departures) == 2 and len(kinds) == 1:
            return ""
        for subject, departure in reversed(list(zip(self._subjects, departures, strict=True))):
            if departure:
                self._seen[trial] = (subject, departure)
                return departure.symptom
        return ""

    def _record(self, finding: Finding) -> set[str]:
        """The check ids of what is new. A finding replaces the narrower ones that it explains."""
        for result_id, (cause, route) in self._causes.items():
            if finding.explains(cause, route) and cause != finding.cause:
                self.results.pop(result_id, None)
        new = set()
        for route in finding.routes:
            listed = (each for each in finding.cause.wider() if self._listed(f"{SUITE}/{each.name}/{route.value}"))
            known = next(listed, None)
            trial = replace(finding.trial, route=route)
            subject, departure = self._seen[trial]
            check = _check((known or finding.cause).name, snippet.claim(finding), _replay(subject, trial, departure))
            result = self._judges[subject].judge(Case(check, Place(ECHO, route)))[0]
            whose = f"{subject.name} departs" if len(self._subjects) == 2 else ""
            self.results.setdefault(result.id, replace(result, message=whose or result.message))
            if not known:
                self._causes[result.id] = (finding.cause, route)
                self.sources.setdefault(result.check, snippet.check_source(finding, departure, self._plan.seed))
                new.add(result.check)
        return new


def _replay(subject: Subject, trial: Trial, first: Departure) -> Callable[[], None]:
    """A step that fails with this trial's evidence. It was seen to fail once, so it counts even if it never repeats."""

    def replay() -> None:
        trail: list[Exchange] = []
        failed = 0
        for attempt in range(1, _REPLAYS + 1):
            departs = subject.departure(trial) is not None
            failed += departs
            trail = list(subject.supervisor.trail) if departs or not failed else trail
            if first.fault or failed == attempt == 2:
                break
        subject.supervisor.trail[:] = trail
        expected = first.expected[0] if len(first.expected) == 1 else {"one of": first.expected}
        failure = Failure(expected=expected, observed=first.observed, fault=first.fault)
        failure.rate = "" if failed == attempt else str(Rate(failed + 1, attempt + 1))
        raise failure

    return replay


def _check(name: str, claim: str, step: Callable[[], None]) -> Function:
    """A check made at run time, so that a finding is recorded like any other."""

    @must(openai("stop, max_tokens"))
    def check(say: Say) -> None:
        step()

    check.__qualname__, check.__doc__ = name, claim
    return check
