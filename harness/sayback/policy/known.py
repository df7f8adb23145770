"""The user's file of known failures and pins, and what it makes of a result."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from sayback.errors import Harm, UsageError, suggestion
from sayback.models.user_model import FOR_SUITES
from sayback.paths import GOLDEN
from sayback.policy.editions import Editions, check_edition
from sayback.policy.verdict import matches
from sayback.results.harm import FAULTS, HARMS, alike, harm_of, is_worse
from sayback.results.ids import IdTree, leading_parts
from sayback.results.record import SKIPPED, Report, Result, TargetInfo
from sayback.tomlfile import Table, read_toml

FUZZ = "fuzz"  # the suite of `sayback fuzz`, whose ids no list of checks holds
_SHARED_KEYS = ("id", "reason", "link", "versions")
_KEYS = {
    "failure": (*_SHARED_KEYS, "harm", "fault", "intermittent"),
    "unjudged": (*_SHARED_KEYS, "intermittent"),
    "pin": (*_SHARED_KEYS, "value", "json"),
}
KINDS = tuple(_KEYS)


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
        """The result as this file has it, whatever another file made of it.

        The rules are the rows of the table "What a run does with it" in docs/known-failures.md, in the same order.
        """
        result = result.bare()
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

    def applied(self, report: Report, stale: Iterable[str] = ()) -> Report:
        results = tuple(self.judged(result, report.target) for result in report.results)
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
                if (entry.place, pattern) not in used and suite not in (FUZZ, *FOR_SUITES) and in_scope(suite):
                    yield entry, pattern

    def stale(self, cases: Sequence[Result], in_scope: Callable[[str], bool]) -> list[str]:
        unmatched = list(self.unmatched(cases, in_scope))
        tree = IdTree(cases if unmatched else ())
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
    table = read_toml(_file(Path(path)))
    table.allow((*KINDS, "edition", "editions"))
    return Known(tuple(_entry(kind, each) for kind in KINDS for each in table.tables(kind)), _editions(table))


def _file(path: Path) -> Path:
    if "@" not in path.name or path.suffix == ".toml" or len(path.parts) > 1 or path.exists():
        return path
    shipped = {"@".join(file.stem.rsplit("-", 1)): file for file in sorted(GOLDEN.glob("known/*.toml"))}
    if path.name not in shipped:
        hint = f"It has those of {', '.join(shipped)}. `sayback known TARGET` writes a file of your own."
        raise UsageError(f"{path}: no such file, and sayback ships no known failures of that name", hint)
    return shipped[path.name]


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
    if result.outcome != "pass" or alike(result.observed, pin.value):
        return result
    message = f"this behaviour is pinned. {pin.why}".strip()
    return replace(result, outcome="fail", expected=pin.value, message=message, harm=Harm.SHAPE.value)


def _complaint(entry: Entry, pattern: str, tree: IdTree) -> str:
    if tree.named_by(pattern):
        return f"{entry.place}: {pattern!r} is not an `observed` check, so it cannot be pinned"
    return f"{entry.place}: {pattern!r} matches no check. {tree.suggestion(pattern)}".strip()


def _editions(table: Table) -> Editions:
    parts = table.table("editions")
    whole = check_edition(table.get("edition", int, 1), table.place)
    return Editions(whole, {name: check_edition(parts.get(name, int), parts.place) for name in parts.values})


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
        raise table.complaint("'reason' is empty", "Say why this is accepted.")
    return replace(entry, harm=_harm(table), intermittent=table.get("intermittent", bool, False))


def _harm(table: Table) -> str:
    """`fault` is the first release's key, for the two harms that it knew."""
    named = []
    for key, choices in (("harm", HARMS), ("fault", FAULTS)):
        if not (value := table.get(key, str, "")):
            continue
        if value not in choices:
            cause = f"{key!r} must be one of {', '.join(choices)}, not {value!r}"
            raise table.complaint(cause, suggestion(value, choices))
        named.append(value)
    return min(named, key=HARMS.index, default="")


def _pinned_value(table: Table) -> Any:
    """`json` is for a value that holds a null, which TOML cannot write."""
    if ("value" in table.values) == ("json" in table.values):
        raise table.complaint("give either 'value' or 'json'", "`sayback known --pin ID` writes a pin for you.")
    try:
        text = table.get("json", str) if "json" in table.values else json.dumps(table.values["value"], allow_nan=False)
        return json.loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise table.complaint(f"the pinned value is not one that JSON can hold: {error}") from None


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
