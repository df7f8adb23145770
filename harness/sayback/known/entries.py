"""The user's file of known failures and pins, and what it makes of a result."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sayback.errors import UsageError, suggestion
from sayback.known.versions import check_version, covers
from sayback.paths import GOLDEN
from sayback.results.record import Report, Result, TargetInfo
from sayback.results.values import alike
from sayback.results.verdict import matches
from sayback.tomlfile import Table, read_toml

FUZZ = "fuzz"  # the suite of `sayback fuzz`, whose ids no list of checks holds
_SHARED_KEYS = ("id", "reason", "link", "versions")
_KEYS = {"failure": (*_SHARED_KEYS, "fault", "intermittent"), "pin": (*_SHARED_KEYS, "value", "json")}
_FAULTS = ("crash", "hang")


@dataclass(frozen=True)
class Entry:
    kind: str  # "failure" or "pin"
    patterns: tuple[str, ...]
    place: str = ""
    reason: str = ""
    link: str = ""
    versions: tuple[str, ...] = ()
    fault: str = ""  # a crash or a hang is excused only by an entry that names it
    intermittent: bool = False  # a pass is then no surprise
    value: Any = None

    @property
    def why(self) -> str:
        return f"{self.reason} {self.link}".strip()

    def holds_for(self, target: TargetInfo) -> bool:
        return not self.versions or any(covers(version, target) for version in self.versions)

    def excuses(self, result: Result) -> bool:
        return not result.fault or result.fault == self.fault

    def is_disproved_by(self, pattern: str, result: Result) -> bool:
        """An observed check fails only by a crash or a hang, so a wider pattern says nothing about it."""
        meant = result.level != "observed" or matches(result.check, pattern)
        return result.outcome == "pass" and meant and not self.intermittent and result.suite != FUZZ


@dataclass(frozen=True)
class Known:
    entries: tuple[Entry, ...] = ()

    def judged(self, result: Result, target: TargetInfo) -> Result:
        """The result as this file has it, whatever another file made of it. An `error` is never excused."""
        result = result.bare()
        failures = self._holding("failure", result.id, target)
        if result.outcome == "fail":
            for entry, _ in failures:
                if entry.excuses(result):
                    return replace(result, outcome="known", known=entry.why)
            return result
        if result.level == "observed" and (pins := self._holding("pin", result.id, target)):
            narrowest, _ = max(pins, key=lambda pin: (len(pin[1]), bool(pin[0].versions)))
            return replace(_pinned(result, narrowest), level="must", pinned=True)
        for entry, pattern in failures:
            if entry.is_disproved_by(pattern, result):
                return replace(result, known=entry.why)
        return result

    def applied(self, report: Report, stale: Iterable[str] = ()) -> Report:
        results = tuple(self.judged(result, report.target) for result in report.results)
        return replace(report, results=results, stale=tuple(stale))

    def applied_to_fuzz(self, report: Report) -> Report:
        """A search proves no absence, so no entry is stale, and none is disproved."""
        judged = (self.judged(each, report.target) if each.outcome == "fail" else each for each in report.results)
        return replace(report, results=tuple(judged))

    def lists(self, result_id: str, target: TargetInfo) -> bool:
        return bool(self._holding("failure", result_id, target))

    def listing(self, result_id: str) -> list[tuple[Entry, str]]:
        """The entries that name an id, each with the pattern that does, the narrowest first."""
        found = [pair for part in reversed(leading_parts(result_id)) for pair in self._by_pattern.get(part, ())]
        return found + [pair for pair in self._by_pattern.get("*", ()) if matches(pair[1], result_id)]

    def unmatched(self, cases: Sequence[Result], in_scope: Callable[[str], bool]) -> Iterator[tuple[Entry, str]]:
        """The patterns that name none of the cases. `in_scope` says whether a suite's cases are all there."""
        used = {
            (entry.place, pattern)
            for case in cases
            for entry, pattern in self.listing(case.id)
            if entry.kind == "failure" or case.level == "observed"
        }
        for entry in self.entries:
            for pattern in entry.patterns:
                suite = pattern.partition("/")[0]
                if (entry.place, pattern) not in used and suite != FUZZ and in_scope(suite):
                    yield entry, pattern

    def stale(self, cases: Sequence[Result], in_scope: Callable[[str], bool]) -> list[str]:
        return [_complaint(entry, pattern, cases) for entry, pattern in self.unmatched(cases, in_scope)]

    def _holding(self, kind: str, result_id: str, target: TargetInfo) -> list[tuple[Entry, str]]:
        listing = self.listing(result_id)
        return [(entry, pattern) for entry, pattern in listing if entry.kind == kind and entry.holds_for(target)]

    @cached_property
    def _by_pattern(self) -> dict[str, list[tuple[Entry, str]]]:
        """Plain patterns are looked up, and only those with a star are tried one by one."""
        table = defaultdict(list)
        for entry in self.entries:
            for pattern in entry.patterns:
                table["*" if "*" in pattern else pattern].append((entry, pattern))
        return table


def load_known(path: str | Path) -> Known:
    """The file's entries, or none if no file is named. A name such as `llama.cpp@9222` stands for a shipped file."""
    if not path:
        return Known()
    table = read_toml(_file(Path(path)))
    table.allow(_KEYS)
    return Known(tuple(_entry(kind, each) for kind in _KEYS for each in table.tables(kind)))


def _file(path: Path) -> Path:
    if "@" not in path.name or path.suffix == ".toml" or len(path.parts) > 1 or path.exists():
        return path
    shipped = {"@".join(file.stem.rsplit("-", 1)): file for file in sorted(GOLDEN.glob("known/*.toml"))}
    if path.name not in shipped:
        hint = f"It has those of {', '.join(shipped)}. `sayback known TARGET` writes a file of your own."
        raise UsageError(f"{path}: no such file, and sayback ships no known failures of that name", hint)
    return shipped[path.name]


def leading_parts(result_id: str) -> list[str]:
    """`a`, `a/b` and `a/b/c` for `a/b/c`."""
    parts = result_id.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _pinned(result: Result, pin: Entry) -> Result:
    if result.outcome != "pass" or alike(result.observed, pin.value):
        return result
    return replace(result, outcome="fail", expected=pin.value, message=f"this behaviour is pinned. {pin.why}".strip())


def _complaint(entry: Entry, pattern: str, cases: Sequence[Result]) -> str:
    if any(matches(pattern, case.id) for case in cases):
        return f"{entry.place}: {pattern!r} is not an `observed` check, so it cannot be pinned"
    depth = pattern.count("/")
    names = {name for case in cases for name in leading_parts(case.id)[max(depth - 1, 0) : depth + 2]}
    return f"{entry.place}: {pattern!r} matches no check. {suggestion(pattern, sorted(names))}".strip()


def _entry(kind: str, table: Table) -> Entry:
    table.allow(_KEYS[kind])
    patterns = tuple(pattern.strip().rstrip("/") for pattern in table.strings("id"))
    if not patterns or not all(patterns):
        raise table.complaint("'id' must name a check", "`sayback list --ids` prints the ids.")
    versions = tuple(check_version(version, table.place) for version in table.strings("versions"))
    reason = table.get("reason", str, "" if kind == "pin" else None).strip()
    entry = Entry(kind, patterns, table.place, reason, table.get("link", str, "").strip(), versions)
    if kind == "pin":
        return replace(entry, value=_pinned_value(table))
    if not reason:
        raise table.complaint("'reason' is empty", "Say why this failure is accepted.")
    if (fault := table.get("fault", str, "")) not in ("", *_FAULTS):
        raise table.complaint(f'\'fault\' must be "crash" or "hang", not {fault!r}', suggestion(fault, _FAULTS))
    return replace(entry, fault=fault, intermittent=table.get("intermittent", bool, False))


def _pinned_value(table: Table) -> Any:
    """`json` is for a value that holds a null, which TOML cannot write."""
    if ("value" in table.values) == ("json" in table.values):
        raise table.complaint("give either 'value' or 'json'", "`sayback known --pin ID` writes a pin for you.")
    try:
        text = table.get("json", str) if "json" in table.values else json.dumps(table.values["value"], allow_nan=False)
        return json.loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise table.complaint(f"the pinned value is not one that JSON can hold: {error}") from None
