"""What a gate found: the differences between two reports, and the verdict on them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sayback.results.record import FORMAT, Report, Result
from sayback.results.verdict import OUT_OF_DATE, Verdict, plural, surprises

STOPPED = "stopped"  # the cause of a difference that is there because NEW's run could not go on


@dataclass(frozen=True)
class Difference:
    id: str
    old: Result
    new: Result
    what: str = ""  # in a few words, such as "passed, and now fails"
    cause: str = ""  # the id of the difference that explains this one, or STOPPED
    rate: str = ""  # of an intermittent one: the runs that showed it, such as "3 of 10"
    confirmed: bool = True  # False for a change that did not hold up when it was run again; that never blocks
    accepted: bool = False  # a regression that the known-failures file lists; it is a change, and never blocks


@dataclass(frozen=True)
class Group:
    """One check's differences, and those of other checks that only follow from them."""

    differences: tuple[Difference, ...]
    consequences: tuple[Difference, ...] = ()

    @property
    def check(self) -> str:
        return self.differences[0].new.check_or_id


@dataclass(frozen=True)
class Comparison:
    old: Report
    new: Report
    regressions: tuple[Difference, ...] = ()
    fixes: tuple[Difference, ...] = ()
    changes: tuple[Difference, ...] = ()
    same: tuple[Result, ...] = ()  # NEW's results that are as they were, shared failures included
    notes: tuple[str, ...] = ()  # a sentence for each thing that was not compared, and why
    refusal: str = ""  # why the sides cannot be judged at all
    gap: str = ""  # why a gate without regressions is still no pass
    strict: bool = False

    @property
    def compared(self) -> int:
        return len(self.regressions) + len(self.fixes) + len(self.changes) + len(self.same)

    @property
    def accepted(self) -> list[Difference]:
        return [change for change in self.changes if change.accepted]

    @property
    def confirmed_changes(self) -> list[Difference]:
        return [change for change in self.changes if change.confirmed and not change.accepted]

    @property
    def unconfirmed(self) -> list[Difference]:
        return [change for change in self.changes if not change.confirmed]

    @property
    def verdict(self) -> Verdict:
        if self.refusal:
            return Verdict(3, self.refusal)
        if self.regressions and all(difference.cause == STOPPED for difference in self.regressions):
            return Verdict(1, f"NEW is broken: {self.regressions[0].new.message}")
        kinds = {
            "regression": self.regressions,
            "fix": self.fixes,
            "change": self.confirmed_changes,
            "accepted regression": self.accepted,
            "unconfirmed difference": self.unconfirmed,
        }
        found = ", ".join(plural(len(grouped(differences)), noun) for noun, differences in kinds.items() if differences)
        if self.regressions:
            return Verdict(1, found)
        if self.strict and self.confirmed_changes:
            return Verdict(1, f"{found}; with --strict a change fails the gate")
        if surprises(self.new):
            return Verdict(1, OUT_OF_DATE)
        if self.gap:
            return Verdict(3, self.gap)
        return Verdict(0, f"no regression; {found}" if found else "no difference")

    def dumps(self) -> str:
        lists = {"regressions": self.regressions, "fixes": self.fixes, "changes": self.changes}
        data = {
            "format": FORMAT,
            "old": asdict(self.old.target),
            "new": asdict(self.new.target),
            "fixtures": dict(self.new.fixtures),
            "verdict": asdict(self.verdict),
            "compared": self.compared,
            "notes": self.notes,
            **{name: list(map(asdict, differences)) for name, differences in lists.items()},
        }
        return json.dumps(data, indent=1) + "\n"


def grouped(differences: Sequence[Difference]) -> list[Group]:
    """One fault, one finding: by check, with `must` first, and with lost or regained coverage under its cause."""
    check_of = {each.id: each.new.check_or_id for each in differences if not each.cause}
    groups: dict[str, tuple[list[Difference], list[Difference]]] = {}
    for each in sorted(differences, key=lambda each: (bool(each.cause), each.new.level != "must")):
        if each.cause in check_of:
            groups[check_of[each.cause]][1].append(each)
        elif each.cause == STOPPED and groups:
            next(iter(groups.values()))[1].append(each)
        else:
            groups.setdefault(each.new.check_or_id, ([], []))[0].append(each)
    return [Group(tuple(own), tuple(following)) for own, following in groups.values()]
