"""The user's file of known failures and pins, and what it makes of a result."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from sayback.errors import Harm, UsageError, suggestion
from sayback.models.user_model import FOR_SUITES
from sayback.paths import GOLDEN
from sayback.policy.editions import Editions
from sayback.results.harm import FAULTS, HARMS, alike, harm_of, is_worse
from sayback.results.ids import IdTree, leading_parts, matches
from sayback.results.merging import combined, each_run
from sayback.results.record import EDITION, FUZZ, SETUP, SKIPPED, Report, Result, TargetInfo, check_edition, id_tree
from sayback.tomlfile import convert, numbered, read_toml

KINDS = ("failure", "unjudged", "pin")


class _EntryTable(msgspec.Struct, kw_only=True):
    id: tuple[str, ...] = ()
    reason: str
    link: str = ""
    versions: tuple[str, ...] = ()


class _UnjudgedTable(_EntryTable):
    intermittent: bool = False


class _FailureTable(_UnjudgedTable):
    harm: str = ""
    fault: str = ""  # the first release's key, for the two harms that it knew


class _PinTable(_EntryTable):
    reason: str = ""
    value: Any = None
    json: str | None = None  # for a value that holds a null, which TOML cannot write


class _KnownFile(msgspec.Struct):
    failure: tuple[_FailureTable, ...] = ()
    unjudged: tuple[_UnjudgedTable, ...] = ()
    pin: tuple[_PinTable, ...] = ()
    edition: int = EDITION
    editions: dict[str, int] = {}


@dataclass(frozen=True)
class Entry:
    kind: str  # one of KINDS
    patterns: tuple[str, ...]
    place: str = ""
    reason: str = ""
    link: str = ""
    versions: tuple[str, ...] = ()
    harm: str = ""  # the worst that it excuses; with none, anything short of a hang
    intermittent: bool = False  # a pass is then no surprise
    value: Any = None

    @property
    def why(self) -> str:
        return f"{self.reason} {self.link}".strip()

    def holds_for(self, target: TargetInfo) -> bool:
        return not self.versions or any(covers(version, target) for version in self.versions)

    def excuses(self, result: Result) -> bool:
        return not is_worse(harm_of(result), self.harm or Harm.SERVER_ERROR.value)

    def is_disproved_by(self, pattern: str, result: Result) -> bool:
        """An observed check fails only by a crash or a hang, so a wider pattern says nothing about it."""
        meant = result.level != "observed" or matches(result.check, pattern)
        return result.outcome == "pass" and meant and not self.intermittent and result.suite != FUZZ


@dataclass(frozen=True)
class Known:
    entries: tuple[Entry, ...] = ()
    editions: Editions = field(default_factory=Editions)

    def judged(self, result: Result, target: TargetInfo) -> Result:
        """A raw result as this file has it.

        The rules are the rows of the table "What a run does with it" in docs/known-failures.md, in the same order.
        """
        if not self.editions.cover(result):
            return replace(result, pending=True)
        if result.folded:
            result = replace(result, folded=self.judged(result.folded, target))
        listed = self._holding(result.id, target, "failure", "unjudged")
        if result.outcome == "fail":
            return _excused(result, [entry for entry, _ in listed])
        if result.level == "observed" and (pins := self._holding(result.id, target, "pin")):
            narrowest, _ = max(pins, key=lambda pin: (len(pin[1]), bool(pin[0].versions)))
            result = _pinned(result, narrowest)
        if result.outcome in SKIPPED:
            return _excused(result, [entry for entry, _ in listed])
        for entry, pattern in listed:
            if not result.pinned and entry.is_disproved_by(pattern, result):
                return replace(result, known=entry.why)
        return result

    def unblocked(self, results: Sequence[Result]) -> list[Result]:
        """A check that is new to this file takes no verdict from those that build on it."""
        new = {result.id for result in results if result.revision == 1 and not self.editions.cover(result)}
        return [result.folded if result.folded and result.cause in new else result for result in results]

    def in_run(self, report: Report) -> "Known":
        return replace(self, editions=self.editions.in_run(report))

    def applied(self, report: Report, stale: Iterable[str] = ()) -> Report:
        known = self.in_run(report)
        judged = (known.judged(result, report.target) for result in known.unblocked(report.results))
        results = tuple(replace(each, known="") if _fails_only_in_a_gate(each) else each for each in judged)
        return replace(report, results=results, stale=tuple(stale))

    def applied_to_gate(self, report: Report, stale: Iterable[str] = ()) -> Report:
        """A gate compares newer results all the same, so an entry that names their check still accepts them."""
        results = tuple(self._judged_for_gate(result, report.target) for result in report.results)
        return replace(report, results=results, stale=tuple(stale))

    def applied_to_fuzz(self, report: Report) -> Report:
        """A search proves no absence, so no entry is stale, and none is disproved."""
        judged = (self.judged(each, report.target) if each.outcome == "fail" else each for each in report.results)
        return replace(report, results=tuple(judged))

    def lists(self, result_id: str, target: TargetInfo) -> bool:
        return bool(self._holding(result_id, target, "failure"))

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
            if entry.kind != "pin" or case.level == "observed" or not self.editions.cover(case)
        }
        for entry in self.entries:
            for pattern in entry.patterns:
                suite = pattern.partition("/")[0]
                if (entry.place, pattern) not in used and suite not in (FUZZ, SETUP, *FOR_SUITES) and in_scope(suite):
                    yield entry, pattern

    def stale(self, cases: Sequence[Result], in_scope: Callable[[str], bool]) -> list[str]:
        unmatched = list(self.unmatched(cases, in_scope))
        tree = id_tree(cases if unmatched else ())
        return [_complaint(entry, pattern, tree) for entry, pattern in unmatched]

    def _judged_for_gate(self, result: Result, target: TargetInfo) -> Result:
        judged = self.judged(result, target)
        if judged.folded:
            judged = replace(judged, folded=self._judged_for_gate(judged.folded, target))
        if not judged.pending:
            return judged
        listed = self._holding(result.id, target, "failure", "unjudged")
        by_name = [entry for entry, pattern in listed if matches(result.check_or_id, pattern)]
        return _excused(replace(judged, pending=False), by_name)

    def _holding(self, result_id: str, target: TargetInfo, *kinds: str) -> list[tuple[Entry, str]]:
        listing = self.listing(result_id)
        return [(entry, pattern) for entry, pattern in listing if entry.kind in kinds and entry.holds_for(target)]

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
    file = _file(Path(path))
    tables, place = convert(read_toml(file), _KnownFile, str(file)), str(file)
    entries = []
    for kind in KINDS:
        for number, table in enumerate(getattr(tables, kind), 1):
            entries.append(_entry(kind, table, numbered(place, kind, number)))
    return Known(tuple(entries), _editions(tables, place))


def names_a_shipped_list(path: Path) -> bool:
    return "@" in path.name and path.suffix != ".toml" and len(path.parts) == 1 and not path.exists()


def _file(path: Path) -> Path:
    if not names_a_shipped_list(path):
        return path
    shipped = {"@".join(file.stem.rsplit("-", 1)): file for file in sorted(GOLDEN.glob("known/*.toml"))}
    if path.name not in shipped:
        hint = f"It has those of {', '.join(shipped)}. `sayback known TARGET` writes a file of your own."
        raise UsageError(f"{path}: no such file, and sayback ships no known failures of that name", hint)
    return shipped[path.name]


def _fails_only_in_a_gate(result: Result) -> bool:
    """Its pass in a run disproves no entry."""
    return result.outcome == "pass" and bool(result.measured or result.fields)


def _excused(result: Result, entries: Sequence[Entry]) -> Result:
    """Any entry accepts a result that has no verdict. A failure needs one for its harm. An `error` is never excused."""
    if result.outcome in SKIPPED and entries:
        return replace(result, known=entries[0].why)
    if result.outcome != "fail":
        return result
    fitting = [entry for entry in entries if entry.kind == "failure" and entry.excuses(result)]
    if not fitting:
        return result
    entry = min(fitting, key=lambda entry: not entry.harm)
    return replace(result, outcome="known", known=entry.why, any_harm=not entry.harm)


def _pinned(result: Result, pin: Entry) -> Result:
    result = replace(result, level="must", pinned=True)
    if result.outcome != "pass":
        return result
    broken = {
        "expected": pin.value,
        "message": f"this behaviour is pinned. {pin.why}".strip(),
        "harm": Harm.SHAPE.value,
    }
    runs = [
        run if alike(run.observed, pin.value) else replace(run, outcome="fail", **broken) for run in each_run(result)
    ]
    return replace(combined(runs), values=result.values)


def _complaint(entry: Entry, pattern: str, tree: IdTree) -> str:
    if tree.named_by(pattern):
        return f"{entry.place}: {pattern!r} is not an `observed` check, so it cannot be pinned"
    return f"{entry.place}: {pattern!r} matches no check. {tree.suggestion(pattern)}".strip()


def _editions(tables: _KnownFile, place: str) -> Editions:
    parts = {name: check_edition(number, f"{place}, [editions]") for name, number in tables.editions.items()}
    return Editions(check_edition(tables.edition, place), parts)


def _entry(kind: str, table: _UnjudgedTable | _PinTable, place: str) -> Entry:
    patterns = tuple(pattern.strip().rstrip("/") for pattern in table.id)
    if not patterns or not all(patterns):
        raise UsageError(f"{place}: 'id' must name a check", "`sayback list --ids` prints the ids.")
    versions = tuple(check_version(version, place) for version in table.versions)
    entry = Entry(kind, patterns, place, table.reason.strip(), table.link.strip(), versions)
    if isinstance(table, _PinTable):
        return replace(entry, value=_pinned_value(table, place))
    if not entry.reason:
        raise UsageError(f"{place}: 'reason' is empty", "Say why this is accepted.")
    harm = _harm(table, place) if isinstance(table, _FailureTable) else ""
    return replace(entry, harm=harm, intermittent=table.intermittent)


def _harm(table: _FailureTable, place: str) -> str:
    for key, value, choices in (("harm", table.harm, HARMS), ("fault", table.fault, FAULTS)):
        if value and value not in choices:
            cause = f"{key!r} must be one of {', '.join(choices)}, not {value!r}"
            raise UsageError(f"{place}: {cause}", suggestion(value, choices))
    return min(filter(None, (table.harm, table.fault)), key=HARMS.index, default="")


def _pinned_value(table: _PinTable, place: str) -> Any:
    if (table.value is None) == (table.json is None):
        raise UsageError(f"{place}: give either 'value' or 'json'", "`sayback known --pin ID` writes a pin for you.")
    try:
        return json.loads(json.dumps(table.value, allow_nan=False) if table.json is None else table.json)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{place}: the pinned value is not one that JSON can hold: {error}") from None


# llama.cpp's tags are b9222. A number must be a word of its own, so that no hash or HEAD~2 is taken for one.
_NUMBER = re.compile(r"(?<![\w.~^{])[bv]?(\d{1,9}(?:\.\d{1,9})*)(?![\w.])")
_HINT = 'For example: "9222", ">=8606,<9000" or "==0.13.*".'


def check_version(text: str, place: str) -> str:
    text = text.strip()
    try:
        valid = bool(SpecifierSet(text)) if is_range(text) else bool(text) and not re.search(r"[*,<>≥≤]", text)
    except InvalidSpecifier:
        valid = False
    if not valid:
        raise UsageError(f"{place}: {text!r} is neither a version nor a range", _HINT)
    return text


def is_range(text: str) -> bool:
    return text.startswith(tuple("<>=!~"))


def number_of(target: TargetInfo) -> str:
    """A label that is a version, or else the engine's own. A build from outside git calls itself version 0 or 1."""
    own = _NUMBER.search(target.version)
    found = _NUMBER.fullmatch(target.label) or (
        own if own and own[1] not in ("0", "1") else _NUMBER.search(target.label)
    )
    return found[1] if found else ""


def covers(text: str, target: TargetInfo) -> bool:
    number = number_of(target)
    if is_range(text):
        return bool(number) and number in SpecifierSet(text)
    plain = _NUMBER.fullmatch(text)
    return text in (target.label, target.version) or bool(plain and plain[1] == number)


def without(versions: tuple[str, ...], target: TargetInfo) -> tuple[str, ...]:
    """The versions and ranges, less the target's own."""
    others = (text for text in versions if is_range(text) or not covers(text, target))
    return tuple(f"{text},!={number_of(target)}" if covers(text, target) else text for text in others)
