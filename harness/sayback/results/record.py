"""The JSON report: the one record from which every other format and every comparison is made."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timezone
from typing import Any, Literal, get_args

import msgspec

from sayback import __version__
from sayback.results.coverage import NOT_COUNTED, Coverage, Gap, coverage_of
from sayback.results.divergence import LogitDivergence
from sayback.results.for_models import ModelCoverage, models_covered
from sayback.results.measurements import Measurement
from sayback.results.setup import Setup

FORMAT = 1
EDITION = 2  # of the checks that this release ships
Level = Literal["must", "should", "observed"]
Outcome = Literal["pass", "fail", "known", "unsupported", "not-run", "error"]
LEVELS: tuple[Level, ...] = get_args(Level)
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
JUDGED = ("pass", "fail", "known")
FAILED = ("fail", "known")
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

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Result":
        return msgspec.convert(data, cls)

    @property
    def check_or_id(self) -> str:
        return self.check or self.id

    @property
    def place(self) -> tuple[str, str, str]:
        """What its controls share with it."""
        return self.model, self.api, self.route

    @property
    def is_blocked(self) -> bool:
        """Whether it has no verdict because what it builds on failed."""
        return self.outcome == "not-run" and bool(self.cause)

    def unfolded(self) -> "Result":
        """How the check itself ended, even if a report shows it under a failed prerequisite."""
        return replace(self.folded, cause=self.cause) if self.folded else self

    def as_pass(self) -> "Result":
        """A pass of the same case, with nothing of how this run ended."""
        about = (self.check, self.route, self.model, self.claim, self.source, self.revision)
        return Result(self.id, self.suite, self.level, "pass", *about, edition=self.edition, api=self.api)

    def bare(self) -> "Result":
        """The result as it was before any known-failures file was applied."""
        if self.folded:
            return replace(self, folded=self.folded.bare(), known="", pending=False)
        if self.pinned and self.outcome in ("pass", "fail"):
            return replace(self, level="observed", outcome="pass", expected=None, message="", harm="", pinned=False)
        if self.pinned:
            return replace(self, level="observed", expected=None, known="", pinned=False)
        if self.outcome == "known":
            return replace(self, outcome="fail", known="", any_harm=False)
        if self.known or self.pending:
            return replace(self, known="", pending=False)
        return self


@dataclass(frozen=True)
class TargetInfo:
    name: str = ""  # the target string, without secrets
    label: str = ""
    version: str = ""
    setup: Setup | None = None  # if sayback started the engine

    def __str__(self) -> str:
        return self.label or (f"{self.name} ({self.version})" if self.version else self.name)


@dataclass(frozen=True)
class Obstacle:
    """Why the run could not go on. `kind` is that of the `NoVerdict` error."""

    kind: str
    message: str
    hint: str = ""


@dataclass(frozen=True)
class Selection:
    """What was asked for, and how it is to be judged."""

    suites: tuple[str, ...] = ()
    keyword: str = ""
    require: tuple[str, ...] = ()
    strict: bool = False
    known: str = ""  # the known-failures file
    apis: tuple[str, ...] = ()
    all: bool = False
    omitted_apis: tuple[str, ...] = ()  # those on which the chosen suites have cases that did not run
    omitted_suites: tuple[str, ...] = ()  # the opt-in ones that did not run, where no suite was named
    for_models: tuple[str, ...] = ()  # the values of --for


@dataclass(frozen=True)
class Report:
    target: TargetInfo
    results: tuple[Result, ...]
    sayback: str = ""
    created: str = ""
    seconds: float = 0.0
    fixtures: Mapping[str, str] = field(default_factory=dict)  # fingerprints, by name
    selection: Selection = Selection()
    partial: bool = False  # interrupted before every check had run
    obstacle: Obstacle | None = None
    stale: tuple[str, ...] = ()  # a sentence for each entry of the known-failures file that matches no check
    edition: int = 1  # of the checks of the sayback that wrote it

    @property
    def coverage(self) -> Coverage:
        judged, gaps = 0, []
        for result in self.results:
            if result.outcome not in JUDGED:
                gaps.append(Gap(1, result.outcome, result.message))
            elif result.pending:
                gaps.append(Gap(1, NOT_COUNTED, "newer than the known-failures file", int(result.outcome == "fail")))
            else:
                judged += 1
        return coverage_of(judged, gaps, self.models_covered(each for each in self.results if each.outcome in JUDGED))

    def models_covered(self, judged: Iterable[Result]) -> tuple[ModelCoverage, ...]:
        pairs = ((result.model, result.check) for result in judged)
        return models_covered((result.model for result in self.results), pairs, self.selection.for_models)

    def dumps(self) -> str:
        return json.dumps({"format": FORMAT, "coverage": asdict(self.coverage), **asdict(self)}, indent=1) + "\n"

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Report":
        """Keys that a later release added are passed over."""
        return msgspec.convert(data, cls)


class Stopwatch:
    """Started with a run, to stamp its report."""

    def __init__(self) -> None:
        self._start = time.monotonic()

    def stamped(self, report: Report) -> Report:
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        seconds = round(time.monotonic() - self._start, 2)
        return replace(report, sayback=__version__, created=now, seconds=seconds, edition=EDITION)


def in_order(results: Iterable[Result]) -> tuple[Result, ...]:
    return tuple(sorted(results, key=lambda result: (result.suite != "control", result.id)))
