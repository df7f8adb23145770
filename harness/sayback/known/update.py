"""Bringing a known-failures file up to date with a report: which entries change, go or are added."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sayback.known.entries import FUZZ, Entry, Known, leading_parts
from sayback.known.versions import number_of, without
from sayback.results.record import Report, Result
from sayback.results.repeats import is_intermittent
from sayback.results.values import alike
from sayback.results.verdict import matches
from sayback.text import clipped, shown


@dataclass(frozen=True)
class Update:
    revised: Mapping[str, Entry]  # by the place of the entry that each replaces; with no pattern left, it goes
    added: tuple[Entry, ...]

    def __str__(self) -> str:
        removed = sum(not entry.patterns for entry in self.revised.values())
        return f"{len(self.added)} added, {len(self.revised) - removed} narrowed, {removed} removed"


def update_for(
    known: Known,
    report: Report,
    cases: Sequence[Result],
    in_scope: Callable[[str], bool],
    *,
    pins: Collection[str] = (),
    wording: Entry = Entry("failure", ()),  # noqa: B008
) -> Update:
    """`cases` are all that exist, `pins` the ids to pin, and `wording` has the reason, link and versions of additions.

    What the report does not cover stays as it is.
    """
    results = {result.id: result.bare() for result in report.results}
    tree = _Tree([*cases, *results.values()], results)
    stale = {(entry.place, pattern) for entry, pattern in known.unmatched(cases, in_scope)}
    revised = []
    for entry in known.entries:
        entry = replace(entry, patterns=tuple(p for p in entry.patterns if (entry.place, p) not in stale))
        revised.append(_trimmed(entry, report, results, tree, pins) if entry.holds_for(report.target) else entry)
    kept = Known(tuple(revised))
    judged = [kept.judged(result, report.target) for result in results.values()]
    failing = [result for result in judged if result.outcome == "fail" and not result.pinned]
    pinning = [results[result.id] for result in judged if result.id in pins and not _is_held(result)]
    added = [*_failures(failing, known, report, tree, wording), *_pins(pinning, known, report, tree, wording)]
    changed = {new.place: new for old, new in zip(known.entries, revised, strict=True) if new != old}
    return Update(changed, tuple(added))


class _Tree:
    """The ids under each leading part, from which the shortest patterns for a set of ids are chosen."""

    def __init__(self, cases: Iterable[Result], results: Mapping[str, Result]) -> None:
        self.checks = {case.id: case.check_or_id for case in cases}
        self._idle = {name for name, result in results.items() if result.outcome in ("unsupported", "not-run")}
        self._under: dict[str, set[str]] = defaultdict(set)
        for name in self.checks:
            for part in leading_parts(name):
                self._under[part].add(name)

    def named_by(self, pattern: str) -> set[str]:
        return {name for name in self.checks if matches(pattern, name)} if "*" in pattern else self._under[pattern]

    def patterns(self, ids: Collection[str]) -> tuple[str, ...]:
        """None is wider than a check, and none takes in another id that can have a verdict."""
        allowed = self._idle.union(ids)
        widest = (
            next(p for p in leading_parts(name) if p == name or (len(p) >= len(check) and self._under[p] <= allowed))
            for name, check in ((name, self.checks[name]) for name in sorted(ids))
        )
        return tuple(dict.fromkeys(widest))


def _trimmed(entry: Entry, report: Report, results: Mapping[str, Result], tree: _Tree, pins: Collection[str]) -> Entry:
    """The entry without what the report disproves. For other versions it may still be true, so it keeps those."""

    def is_disproved(pattern: str, result: Result) -> bool:
        if entry.kind == "failure":
            return entry.is_disproved_by(pattern, result)
        return result.id in pins and result.outcome == "pass" and not alike(result.observed, entry.value)

    def may_hold(name: str) -> bool:
        return entry.kind == "pin" or name not in results or results[name].outcome in ("fail", "error")

    patterns: list[str] = []
    for pattern in entry.patterns:
        named = tree.named_by(pattern)
        disproved = {name for name in named if name in results and is_disproved(pattern, results[name])}
        if disproved and (others := without(entry.versions, report.target)):
            return replace(entry, versions=others)
        patterns += tree.patterns(list(filter(may_hold, named - disproved))) if disproved else [pattern]
    return replace(entry, patterns=tuple(dict.fromkeys(patterns)))


def _failures(failing: Iterable[Result], known: Known, report: Report, tree: _Tree, wording: Entry) -> Iterator[Entry]:
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in failing:
        groups[result.check_or_id, result.fault].append(result)
    for (check, fault), group in groups.items():
        racing = any(map(is_intermittent, group))
        # A race, or a cause that a search found, may show on any route the next time.
        patterns = (check,) if racing or group[0].suite == FUZZ else tree.patterns([result.id for result in group])
        entry = _worded("failure", group[0], known, report, wording)
        yield replace(
            entry, patterns=patterns, reason=entry.reason or _reason(group[0]), fault=fault, intermittent=racing
        )


def _pins(results: Iterable[Result], known: Known, report: Report, tree: _Tree, wording: Entry) -> Iterator[Entry]:
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.outcome == "pass":
            groups[result.check, json.dumps(result.observed, sort_keys=True)].append(result)
    for group in groups.values():
        patterns = tree.patterns([result.id for result in group])
        yield replace(_worded("pin", group[0], known, report, wording), patterns=patterns, value=group[0].observed)


def _worded(kind: str, result: Result, known: Known, report: Report, wording: Entry) -> Entry:
    """A new entry takes its words from the user: from the command line, or from an entry that listed this id."""
    earlier = next((entry for entry, _ in known.listing(result.id) if entry.kind == kind), Entry(kind, ()))
    version = number_of(report.target) or report.target.label
    versions = wording.versions or ((version,) if earlier.versions and version else ())
    return Entry(kind, (), "", wording.reason or earlier.reason, wording.link or earlier.link, versions)


def _is_held(result: Result) -> bool:
    return result.pinned and result.outcome == "pass"


def _reason(result: Result) -> str:
    if result.observed is None:
        return clipped(shown(result.message)[1:-1], 160) or "fails"
    return f"expected {clipped(shown(result.expected), 100)}, got {clipped(shown(result.observed), 100)}"
