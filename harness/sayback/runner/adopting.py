"""Bringing a known-failures file or a snapshot file up to date with a run, or with a saved report."""

from collections.abc import Sequence
from dataclasses import dataclass

from sayback.errors import NoVerdict
from sayback.known.entries import Entry, Known
from sayback.known.update import Update, update_for
from sayback.results import snapshots
from sayback.results.record import Report
from sayback.results.verdict import findings
from sayback.runner.run import catalogue
from sayback.runner.session import Progress
from sayback.runner.sides import CheckSet, Side, ids_named


@dataclass(frozen=True)
class KnownUpdate:
    update: Update
    broken_pins: list[str]  # the checks whose pins do not hold, and were not renewed


@dataclass(frozen=True)
class SnapshotUpdate:
    report: Report
    taken: int
    wanted: snapshots.Snapshots  # the whole file, as it ought to be


def known_update(
    side: Side, check_set: CheckSet, known: Known, pins: Sequence[str], wording: Entry, progress: Progress
) -> KnownUpdate:
    cases = check_set.cases(side.saved) if side.saved else check_set.cases()
    ids_named(pins, [case for case in cases if case.level == "observed"], "`observed` check")  # before the long run
    report = check_set.whole_report(side, progress)
    seen = [result for result in report.results if result.level == "observed" and result.outcome == "pass"]
    pinned = set(ids_named(pins, seen, "observed value in this run for"))
    update = update_for(known, report, check_set.cases(report), check_set.scope(report), pins=pinned, wording=wording)
    unheld = [result for result in known.applied(report).results if result.pinned and result.outcome == "fail"]
    broken = findings(result for result in unheld if result.id not in pinned)
    return KnownUpdate(update, [group[0].check for group in broken])


def snapshot_update(side: Side, check_set: CheckSet, stored: snapshots.Snapshots, progress: Progress) -> SnapshotUpdate:
    chosen = catalogue(side.settings, keyword=check_set.keyword, checks=check_set.checks)
    ids = [case.id for case in chosen if case.level == "observed"]
    report = check_set.whole_report(side, progress, None if side.saved else ids)
    if not any(result.outcome == "pass" and result.level == "observed" for result in report.results):
        raise NoVerdict("nothing was observed", "`sayback list` shows the `observed` checks.")
    existing, in_scope = {case.id for case in check_set.cases(report)}, check_set.scope(report)

    def is_gone(result_id: str) -> bool:
        return result_id not in existing and in_scope(result_id.partition("/")[0])

    fresh = snapshots.taken(report, set(ids))
    return SnapshotUpdate(report, len(fresh), snapshots.merged(stored, fresh, is_gone))
