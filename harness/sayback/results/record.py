"""The JSON report: the one record from which every other format and every comparison is made."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar

FORMAT = 1
OUTCOMES = ("pass", "fail", "known", "unsupported", "not-run", "error")
JUDGED = ("pass", "fail", "known")
T = TypeVar("T")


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
    id: str  # check[/model][/case]/route
    suite: str
    level: str
    outcome: str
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

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Result":
        evidence = tuple(
            _made(Evidence, item, **{key: tuple(_made(Piece, p) for p in item.get(key, ())) for key in _PIECES})
            for item in data.get("evidence", ())
        )
        return _made(cls, data, evidence=evidence)


@dataclass(frozen=True)
class TargetInfo:
    name: str = ""  # the target string, without secrets
    label: str = ""
    version: str = ""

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

    def dumps(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n"

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Report":
        return _made(
            cls,
            data,
            target=_made(TargetInfo, data["target"]),
            results=tuple(map(Result.from_json, data["results"])),
            selection=_made(Selection, data.get("selection", {})),
            obstacle=_made(Obstacle, data["obstacle"]) if data.get("obstacle") else None,
        )


_PIECES = ("script", "chunks")


def _made(kind: type[T], data: Mapping[str, Any], **parts: Any) -> T:
    """A record from its JSON. Keys that a later release added are passed over."""
    known = {entry.name: entry for entry in fields(kind) if entry.name in data}  # type: ignore[arg-type]
    values = {name: tuple(data[name]) if entry.default == () else data[name] for name, entry in known.items()}
    return kind(**values | parts)
