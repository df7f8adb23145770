"""Bringing a known-failures file up to date with a report: which entries change, go or are added."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sayback.exchange import Api
from sayback.policy.editions import Editions
from sayback.policy.known import Entry, Known, number_of, without
from sayback.results.harm import HARMS, alike, harm_of, is_worse
from sayback.results.merging import is_intermittent
from sayback.results.record import FUZZ, SKIPPED, Report, Result, id_tree
from sayback.selection import distinct
from sayback.text import clipped, shown

_SEEN = "expected "  # how a reason starts that sayback wrote
_NO_WORDING = Entry("failure", ())


@dataclass(frozen=True)
class Update:
    revised: Mapping[str, Entry]  # by the place of the entry that each replaces; with no pattern left, it goes
    added: tuple[Entry, ...]
    editions: Editions

    def __str__(self) -> str:
        removed = sum(not entry.patterns for entry in self.revised.values())
        return f"{len(self.added)} added, {len(self.revised) - removed} changed, {removed} removed"


@dataclass(frozen=True)
class Additions:
    """The ids that may get a new entry."""

    failures: Collection[str]
    unjudged: Collection[str] = ()  # whose lack of a verdict is to be accepted
    pins: Collection[str] = ()
    wording: Entry = _NO_WORDING  # has the reason, link and versions


def update_for(
    known: Known,
    report: Report,
    cases: Sequence[Result],
    in_scope: Callable[[str], bool],
    additions: Additions,
    *,
    name_harms: bool = True,
) -> Update:
    """What the report does not cover stays as it is, and so do results that are newer than the file.

    `cases` are all that exist. With `name_harms`, entries that name no harm get theirs.
    """
    failures, unjudged, pins = set(additions.failures), set(additions.unjudged), additions.pins
    run = _Run(known, report, cases, additions.wording)
    stale = {(entry.place, pattern) for entry, pattern in known.unmatched(cases, in_scope)}
    revised = [run.revised(entry, stale, pins, name_harms=name_harms) for entry in known.entries]
    kept = replace(known, entries=tuple(revised))
    judged = [kept.judged(result, report.target) for result in run.results.values()]
    added = (
        *run.failures(each for each in judged if each.id in failures and each.outcome == "fail" and not each.pinned),
        *run.unjudged(result for result in judged if result.id in unjudged and not result.known),
        *run.pins(run.results[result.id] for result in judged if result.id in pins and not _is_held(result)),
    )
    changed = {new.place: new for old, new in zip(known.entries, revised, strict=True) if new != old}
    return Update(changed, added, known.editions)


class _Run:
    """What one report says about entries."""

    def __init__(self, known: Known, report: Report, cases: Sequence[Result], wording: Entry) -> None:
        self.results = {result.id: result for result in known.unblocked(report.results) if known.editions.cover(result)}
        self._known, self._target, self._wording = known, report.target, wording
        # A user who never asks for the other APIs gets patterns as short as if those did not exist.
        apis = {Api.OPENAI.value, *(result.api for result in report.results)}
        self._tree = id_tree([*(case for case in cases if case.api in apis), *self.results.values()])
        self._idle = {name for name, result in self.results.items() if result.outcome in SKIPPED and not result.folded}

    def revised(self, entry: Entry, stale: set[tuple[str, str]], pins: Collection[str], *, name_harms: bool) -> Entry:
        """`stale` holds the place and the pattern of what names no check."""
        entry = replace(entry, patterns=tuple(each for each in entry.patterns if (entry.place, each) not in stale))
        if entry.holds_for(self._target):
            entry = self._trimmed(entry, pins)
        if entry.kind == "failure" and entry.holds_for(self._target) and (entry.harm or name_harms):
            entry = self._with_harm(entry)
        return entry

    def _trimmed(self, entry: Entry, pins: Collection[str]) -> Entry:
        """The entry without what the report disproves. For other versions it may still be true, so it keeps those."""
        patterns: list[str] = []
        for pattern in entry.patterns:
            named = self._tree.named_by(pattern)
            disproved = {name for name in named & self.results.keys() if self._disproves(name, entry, pattern, pins)}
            if not disproved:
                patterns.append(pattern)
            elif others := without(entry.versions, self._target):
                return replace(entry, versions=others)
            else:
                rest = [name for name in named - disproved if self._may_hold(name, entry)]
                patterns += self._tree.patterns(rest, self._idle)
        return replace(entry, patterns=tuple(dict.fromkeys(patterns)))

    def _with_harm(self, entry: Entry) -> Entry:
        """The entry with the mildest harm of its failures, if that is news. Worse ones get entries of their own."""
        named = {name for pattern in entry.patterns for name in self._tree.named_by(pattern)}
        if not named <= self.results.keys() or without(entry.versions, self._target):
            return entry  # elsewhere it may stand for other failures than this run saw
        ran = [self.results[name].unfolded() for name in named]
        harms = [harm_of(result) for result in ran if result.outcome == "fail"]
        mildest = max(harms, key=HARMS.index, default="")
        if mildest and (not entry.harm or is_worse(mildest, entry.harm)):
            return replace(entry, harm=mildest)
        return entry

    def failures(self, failing: Iterable[Result]) -> Iterator[Entry]:
        groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in failing:
            groups[result.check_or_id, harm_of(result)].append(result)
        for (_, harm), group in groups.items():
            entry = self._worded("failure", group, _seen(group[0]))
            racing = any(map(is_intermittent, group))
            if racing or group[0].suite == FUZZ:  # a race, or a cause that a search found, may show on any route
                entry = replace(entry, patterns=distinct(result.widest_pattern for result in group))
            yield replace(entry, harm=harm, intermittent=racing)

    def unjudged(self, results: Iterable[Result]) -> Iterator[Entry]:
        groups: dict[str, list[Result]] = defaultdict(list)
        for result in results:
            if result.outcome in SKIPPED:
                groups[result.message].append(result)
        for group in groups.values():
            entry = self._worded("unjudged", group, _seen(group[0]))
            yield replace(entry, intermittent=any(map(is_intermittent, group)))

    def pins(self, results: Iterable[Result]) -> Iterator[Entry]:
        groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in results:
            if result.outcome == "pass":
                groups[result.check, json.dumps(result.observed, sort_keys=True)].append(result)
        for group in groups.values():
            yield replace(self._worded("pin", group, ""), value=group[0].observed)

    def _disproves(self, name: str, entry: Entry, pattern: str, pins: Collection[str]) -> bool:
        result = self.results[name]
        if entry.kind == "pin":
            return name in pins and result.outcome == "pass" and not alike(result.observed, entry.value)
        return entry.is_disproved_by(pattern, result) or (entry.kind == "unjudged" and result.outcome == "fail")

    def _may_hold(self, name: str, entry: Entry) -> bool:
        return entry.kind == "pin" or name not in self.results or self.results[name].unfolded().outcome != "pass"

    def _worded(self, kind: str, group: Sequence[Result], seen: str) -> Entry:
        """A new entry takes its words from the user: from the command line, or from an entry that listed this id."""
        listing = self._known.listing(group[0].id)
        earlier = next((entry for entry, _ in listing if entry.kind == kind), Entry(kind, ()))
        own_words = "" if earlier.reason.startswith(_SEEN) else earlier.reason
        return Entry(
            kind,
            self._tree.patterns([result.id for result in group], self._idle),
            reason=self._wording.reason or own_words or seen,
            link=self._wording.link or earlier.link,
            versions=self._wording.versions or self._versions_for(kind, group[0], earlier),
        )

    def _versions_for(self, kind: str, result: Result, earlier: Entry) -> tuple[str, ...]:
        number = number_of(self._target)
        if number and kind == "failure" and _is_held_against_old(result):
            return (number,)
        version = number or self._target.label
        return (version,) if earlier.versions and version else ()


def _is_held_against_old(result: Result) -> bool:
    """The next gate's OLD has this failure built in. If the check fails there too, that is another regression."""
    return bool(result.measured or (result.fields and result.values))


def _is_held(result: Result) -> bool:
    return result.pinned and result.outcome == "pass"


def _seen(result: Result) -> str:
    if result.observed is None:
        return clipped(shown(result.message)[1:-1], 160) or "fails"
    return f"{_SEEN}{clipped(shown(result.expected), 100)}, got {clipped(shown(result.observed), 100)}"
