"""Bringing a known-failures file or a snapshot file up to date with a run, a saved report or a saved gate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sayback.errors import NoVerdict
from sayback.exchange import Api
from sayback.models.user_model import FOR_SUITES
from sayback.policy.comparison import STOPPED, Comparison, load_record
from sayback.policy.editions import Editions
from sayback.policy.known import Entry, Known
from sayback.policy.known_update import Update, update_for
from sayback.policy.verdict import findings
from sayback.results import snapshots
from sayback.results.ids import IdTree
from sayback.results.record import SKIPPED, Report, Result
from sayback.runner.pytest_session import Progress
from sayback.runner.sides import CheckSet, Side, ids_named, names_a_report, saved_side, side_of
from sayback.settings import Settings


@dataclass(frozen=True)
class KnownUpdate:
    update: Update
    was_wrong: bool  # the file needed a change apart from what a newer sayback has to add
    broken_pins: list[str]  # the checks whose pins do not hold, and were not renewed


@dataclass(frozen=True)
class SnapshotUpdate:
    report: Report
    taken: int
    wanted: snapshots.Snapshots  # the whole file, as it ought to be
    editions: Editions  # those that it then has
    pending: set[str]  # the ids that are newer than the file is now


@dataclass(frozen=True)
class UpdateOptions:
    """What the user asks of an update, beside listing the failures."""

    pins: Sequence[str]  # patterns
    wording: Entry
    lost: Sequence[str] = ()  # the ids that had a verdict before an upgrade, and have none after it


def side_or_gate(settings: Settings) -> tuple[Side, list[str]]:
    """A side, which may be NEW in a gate's saved record, and the ids of the coverage that it lost there."""
    if not names_a_report(settings.target):
        return side_of(settings), []
    record = load_record(Path(settings.target))
    if isinstance(record, Report):
        return saved_side(settings, record), []
    if record.refusal:
        raise NoVerdict(f"this gate has no verdict: {record.refusal}")
    report, lost = gate_as_run(record)
    return saved_side(settings, report), lost


def gate_as_run(gate: Comparison) -> tuple[Report, list[str]]:
    """NEW's report with what running the differences again showed, and the ids of the coverage that NEW lost."""
    results = {result.id: result for result in gate.new.results}
    lost = []
    for each in (*gate.races, *gate.unconfirmed):
        if each.rate and not each.new.cause:
            results[each.id] = replace(each.new, rate=each.rate)
    for each in (*gate.regressions, *gate.accepted):
        if each.cause == STOPPED or (each.cause and each.cause == each.new.cause):
            continue  # it is accepted with its prerequisite
        results[each.id] = replace(each.new, cause="", rate=each.rate or each.new.rate)
        if each.new.outcome in SKIPPED:
            lost.append(each.id)
    return replace(gate.new, results=tuple(results.values())), lost


def known_update(
    side: Side, check_set: CheckSet, known: Known, options: UpdateOptions, progress: Progress
) -> KnownUpdate:
    cases = check_set.cases(side.saved) if side.saved else check_set.cases()
    observing = [case for case in cases if case.level == "observed"]
    ids_named(options.pins, observing, "`observed` check")  # before the long run
    report = check_set.whole_report(side, progress)
    cases, in_scope = check_set.cases(report), check_set.scope(report)
    if not known.entries and known.editions == Editions():  # a new file
        known = replace(known, editions=Editions(report.edition))
    report = _without_obsolete(report, cases, known.editions)
    seen = [result for result in report.results if result.level == "observed" and result.outcome == "pass"]
    pins = set(ids_named(options.pins, seen, "observed value in this run for"))
    refused = [each.id for each in report.results if each.skipped_by == "target" and each.level != "observed"]
    adopted = replace(known, editions=_adopted(known.editions, report, check_set, cases))
    update = update_for(
        adopted, report, cases, in_scope, pins=pins, unjudged={*refused, *options.lost}, wording=options.wording
    )
    needed = update_for(known, report, cases, in_scope, pins=pins, unjudged=options.lost, name_harms=False)
    unheld = [result for result in known.applied(report).results if result.pinned and result.outcome == "fail"]
    broken = findings(result for result in unheld if result.id not in pins)
    return KnownUpdate(update, bool(needed.revised or needed.added), [group[0].check for group in broken])


def snapshot_update(
    side: Side, check_set: CheckSet, stored: snapshots.Snapshots, editions: Editions, progress: Progress
) -> SnapshotUpdate:
    chosen = check_set.selected(side.settings)
    observing = [case for case in chosen if case.level == "observed"]
    report = check_set.whole_report(side, progress, None if side.saved else [case.id for case in observing])
    if not any(result.outcome == "pass" and result.level == "observed" for result in report.results):
        raise NoVerdict("nothing was observed", "`sayback list` shows the `observed` checks.")
    cases, in_scope = check_set.cases(report), check_set.scope(report)
    if not stored:
        editions = Editions(report.edition)
    current = _without_obsolete(report, cases, editions)
    fresh = snapshots.taken(current, {case.id for case in observing if case.edition <= report.edition})
    existing = {case.id for case in cases if case.level == "observed" or case.edition > report.edition}

    def is_gone(result_id: str) -> bool:
        suite = result_id.partition("/")[0]  # one of --for may be about a model that this run was not given
        return result_id not in existing and suite not in FOR_SUITES and in_scope(suite)

    known_here = [case for case in cases if case.edition <= report.edition]
    pending = {result.id for result in (*known_here, *report.results) if not editions.cover(result)}
    # A newer sayback may judge what an older one passed over.
    pending |= {name for name in snapshots.had_no_value(stored) if editions.of(name) < report.edition}
    if not side.saved:  # the run was of the `observed` ids, which says nothing of the user's selection
        report = replace(report, selection=replace(report.selection, suites=()))
    wanted = snapshots.merged(stored, fresh, is_gone)
    return SnapshotUpdate(report, len(fresh), wanted, _adopted(editions, report, check_set, cases), pending)


def _without_obsolete(report: Report, cases: Sequence[Result], editions: Editions) -> Report:
    """A saved report has nothing to say on a check that was corrected after it, if the file has the correction."""
    corrected = {case.id for case in cases if case.edition > report.edition and editions.cover(case)}
    return replace(report, results=tuple(result for result in report.results if result.id not in corrected))


def _adopted(editions: Editions, report: Report, check_set: CheckSet, cases: Sequence[Result]) -> Editions:
    """A run of a selection adopts that selection alone. Otherwise what it left out would fail the next whole run."""
    on_other_apis_alone = all(result.api != Api.OPENAI.value for result in report.results)
    if check_set.keyword or report.selection.keyword or on_other_apis_alone:
        newer = [result.id for result in report.results if not editions.cover(result)]
        return editions.with_parts(report.edition, IdTree([*cases, *report.results]).patterns(newer))
    limits = [set(suites) for suites in (check_set.suites, report.selection.suites) if suites]
    if limits:
        return editions.with_parts(report.edition, set.intersection(*limits))
    return editions.with_all(report.edition)
