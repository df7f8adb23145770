"""The JSON report: the one record from which every other format and every comparison is made."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timezone
from functools import cached_property
from typing import Any, Literal, get_args

import msgspec

from sayback import __version__
from sayback.errors import A_REPLY, UsageError, is_about_loading
from sayback.models.store import ref_in_report
from sayback.results.coverage import NOT_COUNTED, Coverage, Found, Gap, Judgement, coverage_of
from sayback.results.divergence import LogitDivergence
from sayback.results.ids import IdTree
from sayback.results.measurements import Kind, Measurement
from sayback.results.plan import Plan
from sayback.results.setup import Device, Setup
from sayback.selection import Selection

FORMAT = 1
EDITION = 3  # of the checks that this release ships
Level = Literal["must", "should", "observed"]
Outcome = Literal["pass", "fail", "known", "unsupported", "not-run", "error"]
LEVELS: tuple[Level, ...] = get_args(Level)
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
JUDGED = ("pass", "fail", "known")
FAILED = ("fail", "known")
CONTROL, FUZZ, SETUP = "control", "fuzz", "setup"  # suites. No list of checks holds the ids of the last two
Shapes = dict[str, dict[str, Mapping[str, tuple[int, ...]]]]
SKIPPED = ("unsupported", "not-run")


@dataclass(frozen=True)
class Piece:
    """A scripted token or a received chunk: how it is shown, and the bytes of text that it stands for."""

    shown: str
    hex: str = ""
    note: str = ""  # what a chunk carries beside text, such as "finish: stop"


@dataclass(frozen=True)
class Evidence:
    """One exchange. Very long parts are cut, with a mark that says so."""

    script: tuple[Piece, ...] = ()
    request: str = ""
    chunks: tuple[Piece, ...] = ()
    body: str = ""  # the whole raw reply, where the protocol frames its chunks or the reply is an error
    repro: str = ""


@dataclass(frozen=True)
class Result:
    id: str  # check[/case][/model][/api]/route
    suite: str
    level: Level
    outcome: Outcome
    check: str = ""  # suite/function
    route: str = ""
    model: str = ""
    claim: str = ""
    source: str = ""
    revision: int = 1
    expected: Any = None
    observed: Any = None
    message: str = ""
    fault: str = ""  # "crash" or "hang"
    rate: str = ""  # such as "9 of 60"
    cause: str = ""  # of a `not-run`: the id of the failed result that this one builds on
    known: str = ""  # the reason and link of the known failure that lists it; on a `pass`, that entry is out of date
    repro: str = ""
    launch: str = ""  # starts the engine that `repro` talks to
    log: str = ""  # the end of the engine's log
    evidence: tuple[Evidence, ...] = ()  # the last is the exchange at fault
    pinned: bool = False  # an `observed` check that a pin has made a `must`
    runs: Mapping[str, int] = field(default_factory=dict)  # of a repeated check: how many runs ended in each way
    edition: int = 1  # the one that brought this case, or that last corrected it
    pending: bool = False  # it is newer than the known-failures file, and so fails nothing
    harm: str = ""  # of a failure: the value of a `Harm`
    harms: Mapping[str, int] = field(default_factory=dict)  # of a repeated check: how many runs failed with each
    any_harm: bool = False  # of a `known`: its entry does not say which harm it was written for
    skipped_by: str = ""  # "target" if that was asked and turned it down; "sayback" if that chose not to ask
    folded: "Result | None" = None  # of a result with a `cause`: how the check ended all the same, for a gate
    seconds: float = field(default=0.0, compare=False)
    api: str = "openai"  # which also stands for a protocol that is not HTTP
    parting: LogitDivergence | None = None  # of wrong logits
    measured: Measurement | None = None  # on a model's real weights, for a gate to hold against OLD's
    control: bool = False  # it comes before every other check on its model and route
    values: tuple[Any, ...] = ()  # of a repeated check whose observed value varied: that of each run
    applies: bool = True  # False of a `not-run` for which the user's model, target or options leave nothing to judge
    lacks: str = ""  # of an `unsupported`: "route" or "model", if the engine has none of the kind; or "miniature"
    fields: bool = False  # what it observes is a reply's keys and types, of which NEW must lose none
    compares: bool = False  # it only measures, so without a measurement from both sides a gate has not judged it
    caveat: str = ""  # a limit of what is known about its model, for that model's row
    drawing: str = ""  # text in columns, such as two layouts of a struct

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Result":
        return msgspec.convert(data, cls)

    @property
    def check_or_id(self) -> str:
        return self.check or self.id

    @property
    def widest_pattern(self) -> str:
        """Of those that sayback writes. What holds for one of the user's models says nothing about another."""
        start, model, _ = self.id.partition(f"/{self.model}/")
        return f"{start}/{self.model}" if model and ref_in_report(self.model).kind else self.check_or_id

    @property
    def request_failed(self) -> bool:
        """Whether a valid request got no reply that could be judged."""
        return bool(self.expected == A_REPLY)

    @property
    def load_failed(self) -> bool:
        return self.outcome in FAILED and is_about_loading(self.expected)

    @property
    def is_unserved(self) -> bool:
        """Whether it failed with no reply from its model to judge."""
        return self.load_failed or (self.outcome in FAILED and (self.request_failed or bool(self.fault)))

    @property
    def is_listed(self) -> bool:
        """Whether the known-failures file accepts that the result does not pass."""
        return bool(self.known) and self.outcome != "pass"

    @property
    def judgement(self) -> Judgement:
        """As a run has it."""
        unloaded = ""
        if self.load_failed or self.lacks == "model":
            unloaded = f"the engine does not load {self.model}.gguf"
        if self.outcome not in JUDGED:
            gap = Gap(1, self.outcome, self.message, applies=self.applies)
            undecided = self.outcome == "not-run" and self.measures("cost")
            no_route = self.lacks == "route"
            return Judgement(None, gap, self.is_listed, unloaded, no_route, undecided=undecided, caveat=self.caveat)
        if self.pending:
            return Judgement(gap=Gap(1, NOT_COUNTED, "newer than the known-failures file", int(self.outcome == "fail")))
        return Judgement(
            Found.PASSING if self.outcome == "pass" else Found.FAILING,
            accepted=self.is_listed,
            unloaded=unloaded,
            shows_the_model=not self.is_unserved and (self.level != "observed" or bool(self.measured)),
            shows_answers=self.measures("odds", "vectors", "reply"),
            caveat=self.caveat,
        )

    @property
    def is_control(self) -> bool:
        return self.control or self.suite == CONTROL

    @property
    def place(self) -> tuple[str, str, str]:
        """What its controls share with it."""
        return self.model, self.api, self.route

    @property
    def is_blocked(self) -> bool:
        """Whether it has no verdict because what it builds on failed."""
        return self.outcome == "not-run" and bool(self.cause)

    def measures(self, *kinds: Kind) -> bool:
        return self.measured is not None and self.measured.kind in kinds

    def unfolded(self) -> "Result":
        """How the check itself ended, even if a report shows it under a failed prerequisite."""
        return replace(self.folded, cause=self.cause) if self.folded else self

    def as_pass(self) -> "Result":
        """A pass of the same case, with nothing of how this run ended."""
        same = {name: getattr(self, name) for name in ("edition", "api", "control", "fields", "compares")}
        about = (self.check, self.route, self.model, self.claim, self.source, self.revision)
        return Result(self.id, self.suite, self.level, "pass", *about, **same)


@dataclass(frozen=True)
class TargetInfo:
    name: str = ""  # the target string, without secrets
    label: str = ""
    version: str = ""
    setup: Setup | None = None  # if sayback started the engine
    options: tuple[str, ...] = ()  # with the name and the selection, what runs it again; without secrets
    source: str = ""  # of a release that sayback installed
    libraries: tuple[str, ...] | None = None  # of an archive

    def __str__(self) -> str:
        return self.label or (f"{self.name} ({self.version})" if self.version else self.name)


@dataclass(frozen=True)
class Obstacle:
    """Why the run could not go on. `kind` is that of the `NoVerdict` error."""

    kind: str
    message: str
    hint: str = ""


@dataclass(frozen=True)
class Report:
    target: TargetInfo
    results: tuple[Result, ...]
    sayback: str = ""
    created: str = ""
    seconds: float = 0.0
    fixtures: Mapping[str, str] = field(default_factory=dict)  # fingerprints, by name
    selection: Selection = field(default_factory=Selection)
    partial: bool = False  # interrupted before every check had run
    obstacle: Obstacle | None = None
    stale: tuple[str, ...] = ()  # a sentence for each entry of the known-failures file that matches no check
    edition: int = 1  # of the checks of the sayback that wrote it
    plan: Plan = field(default_factory=Plan)
    devices: Mapping[str, Device] = field(default_factory=dict)  # on which the user's own weights ran, by model
    reused: int = 0  # how many of the results an earlier gate had kept
    shapes: Shapes = field(default_factory=dict)  # those that the engine wanted, by derived miniature, body and tensor

    @cached_property
    def by_id(self) -> Mapping[str, Result]:
        return {result.id: result for result in self.results}

    def with_results(self, results: Iterable[Result]) -> "Report":
        """Each takes the place of the one with its id, or else is added."""
        by_id = {**self.by_id, **{result.id: result for result in results}}
        return replace(self, results=tuple(by_id.values()))

    @cached_property
    def judgements(self) -> dict[str, Judgement]:
        """By id. A result behind a known failure is accepted with that."""
        listed = {result.id for result in self.results if result.is_listed}
        judgements = {}
        for result in self.results:
            own = result.judgement
            judgements[result.id] = replace(own, accepted=True) if result.cause in listed else own
        return judgements

    @cached_property
    def coverage(self) -> Coverage:
        return coverage_of(self.plan, self.selection, self.judgements)

    def dumps(self, indent: int | None = 1) -> str:
        data = {"format": FORMAT, "coverage": asdict(self.coverage), **msgspec.to_builtins(self)}
        return json.dumps(data, indent=indent) + "\n"

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Report":
        """Keys that a later release added are passed over."""
        return msgspec.convert(data, cls)


Progress = Callable[[int, int, Result], None]  # is told the cases finished, the cases in all, and the latest result


class Stopwatch:
    """Started with a run, to stamp its report."""

    def __init__(self) -> None:
        self._start = time.monotonic()

    def stamped(self, report: Report) -> Report:
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        seconds = round(time.monotonic() - self._start, 2)
        return replace(report, sayback=__version__, created=now, seconds=seconds, edition=EDITION)


def id_tree(results: Iterable[Result]) -> IdTree:
    return IdTree({result.id: result.widest_pattern for result in results})


def in_order(results: Iterable[Result]) -> tuple[Result, ...]:
    return tuple(sorted(results, key=lambda result: (result.suite != CONTROL, result.id)))


def check_edition(number: int, place: str) -> int:
    if number < 1:
        raise UsageError(f"{place}: editions start at 1, and this is {number}")
    if number > EDITION:
        raise UsageError(
            f"{place}: this is edition {number}, and this sayback's checks are edition {EDITION}",
            "A newer sayback wrote it: upgrade to use it.",
        )
    return number
