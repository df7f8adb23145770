"""Bringing a known-failures file or a snapshot file up to date with a run, a saved report or a saved gate."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sayback.errors import NoVerdict
from sayback.exchange import Api
from sayback.models.user_model import FOR_SUITES
from sayback.policy import snapshots
from sayback.policy.comparison import STOPPED, Comparison
from sayback.policy.editions import Editions
from sayback.policy.known import Entry, Known
from sayback.policy.known_update import Additions, Update, update_for
from sayback.policy.loading import load_record
from sayback.policy.verdict import findings, only_controls_failed
from sayback.results.record import Report, Result, id_tree
from sayback.runner.cases import Existing, blank_results, ids_named
from sayback.runner.run import Runner
from sayback.runner.sides import Side, names_a_report, reports_of, saved_side, side_of
from sayback.selection import Selection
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
    regressions: Collection[str] | None = None  # of a gate: these ids, and no others, are to be accepted


def side_or_gate(settings: Settings) -> tuple[Side, set[str] | None]:
    """A side. If it is NEW in a gate's saved record, also the ids of its regressions."""
    if not names_a_report(settings.target):
        return side_of(settings), None
    record = load_record(Path(settings.target))
    if isinstance(record, Report):
        return saved_side(settings, record), None
    if record.refusal:
        raise NoVerdict(f"this gate has no verdict: {record.refusal}")
    report, regressions = gate_as_run(record)
    return saved_side(settings, report), regressions


def gate_as_run(gate: Comparison) -> tuple[Report, set[str]]:
    """NEW's report with what running the differences again showed, and the ids of its regressions."""
    results = []
    for each in (*gate.races, *gate.unconfirmed):
        if each.rate and not each.new.cause:
            results.append(replace(each.new, rate=each.rate))
    regressions = set()
    for each in (*gate.regressions, *gate.accepted):
        if each.cause == STOPPED or (each.cause and each.cause == each.new.cause):
            continue  # it is accepted with its prerequisite
        results.append(replace(each.new, cause="", rate=each.rate or each.new.rate))
        regressions.add(each.id)
    return gate.new.with_results(results), regressions


def known_update(side: Side, selection: Selection, known: Known, options: UpdateOptions, runner: Runner) -> KnownUpdate:
    existing = Existing.of(selection, side.settings, *filter(None, [side.saved]))
    cases, in_scope = existing.cases, existing.has_all_of
    ids_named(options.pins, _observing(cases), "`observed` check")  # before the long run
    report = _whole_report(side, selection, runner)
    if not known.entries and known.editions == Editions():  # a new file
        known = replace(known, editions=Editions(report.edition))
    report = _without_obsolete(report, cases, known.editions)
    pins = set(ids_named(options.pins, _observations(report), "observed value in this run for"))
    if options.regressions is None:
        failures, lost = [result.id for result in report.results], []
        refused = [each.id for each in report.results if each.skipped_by == "target" and each.level != "observed"]
        editions = _adopted(known.editions, report, selection, cases)
    else:
        failures = lost = refused = list(options.regressions)
        editions = known.editions.with_parts(report.edition, _newer(known.editions, report, failures, cases))
    adopted = replace(known, editions=editions)
    update = update_for(adopted, report, cases, in_scope, Additions(failures, refused, pins, options.wording))
    needed = update_for(
        known.in_run(report), report, cases, in_scope, Additions(failures, lost, pins), name_harms=False
    )
    return KnownUpdate(update, bool(needed.revised or needed.added), _broken_pins(known.applied(report), pins))


def _broken_pins(report: Report, renewed: Collection[str]) -> list[str]:
    broken = [each for each in report.results if each.pinned and each.outcome == "fail" and each.id not in renewed]
    return [group[0].check for group in findings(broken)]


def _observing(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.level == "observed"]


def _observations(report: Report) -> list[Result]:
    return [result for result in _observing(report.results) if result.outcome == "pass"]


def snapshot_update(
    side: Side, selection: Selection, stored: snapshots.Snapshots, editions: Editions, runner: Runner
) -> SnapshotUpdate:
    observing = _observing(blank_results(selection, side.settings))
    report = _whole_report(side, selection if side.saved else selection.only(case.id for case in observing), runner)
    if not _observations(report):
        raise NoVerdict("nothing was observed", "`sayback list` shows the `observed` checks.")
    existing = Existing.of(selection, side.settings, report)
    cases = existing.cases
    if not stored:
        editions = Editions(report.edition)
    current = _without_obsolete(report, cases, editions)
    fresh = snapshots.taken(current, {case.id for case in observing if case.edition <= report.edition})
    current_ids = {case.id for case in cases if case.level == "observed" or case.edition > report.edition}

    def is_gone(result_id: str) -> bool:
        suite = result_id.partition("/")[0]  # one of --for may be about a model that this run was not given
        return result_id not in current_ids and suite not in FOR_SUITES and existing.has_all_of(suite)

    wanted, pending = snapshots.merged(stored, fresh, is_gone), _pending(stored, editions, report, cases)
    return SnapshotUpdate(report, len(fresh), wanted, _adopted(editions, report, selection, cases), pending)


def _pending(stored: snapshots.Snapshots, editions: Editions, report: Report, cases: Sequence[Result]) -> set[str]:
    known_here = [case for case in cases if case.edition <= report.edition]
    pending = {result.id for result in (*known_here, *report.results) if not editions.cover(result)}
    # A newer sayback may judge what an older one passed over.
    pending |= {name for name in snapshots.had_no_value(stored) if editions.of(name) < report.edition}
    return pending - {result.id for result in report.results if result.fault}


def _whole_report(side: Side, selection: Selection, runner: Runner) -> Report:
    """A report that is fit to write a file from. What a faulty set-up caused must never get on record."""
    (report,) = reports_of([side], selection, runner)
    errors = [result for result in report.results if result.outcome == "error"]
    if report.partial:
        raise NoVerdict("the run was interrupted, so its report is partial")
    if report.obstacle:
        raise NoVerdict(report.obstacle.message, report.obstacle.hint)
    if errors:
        raise NoVerdict(f"{errors[0].id} ended in an error: {errors[0].message}", "Mend it, or leave it out with -k.")
    if only_controls_failed(report):
        raise NoVerdict("the target fails its controls, so nothing else ran", "`sayback run` shows how.")
    return report


def _without_obsolete(report: Report, cases: Sequence[Result], editions: Editions) -> Report:
    """A saved report has nothing to say on a check that was corrected after it, if the file has the correction."""
    corrected = {case.id for case in cases if case.edition > report.edition and editions.cover(case)}
    return replace(report, results=tuple(result for result in report.results if result.id not in corrected))


def _adopted(editions: Editions, report: Report, selection: Selection, cases: Sequence[Result]) -> Editions:
    """A run of a selection adopts that selection alone. Otherwise what it left out would fail the next whole run."""
    on_other_apis_alone = all(result.api != Api.OPENAI.value for result in report.results)
    if selection.keyword or report.selection.keyword or on_other_apis_alone:
        ids = [result.id for result in report.results]
        return editions.with_parts(report.edition, _newer(editions, report, ids, cases))
    limits = [set(suites) for suites in (selection.suites, report.selection.suites) if suites]
    if limits:
        return editions.with_parts(report.edition, set.intersection(*limits))
    return editions.with_all(report.edition)


def _newer(editions: Editions, report: Report, ids: Collection[str], cases: Sequence[Result]) -> tuple[str, ...]:
    """Patterns for those of these results that the file has not adopted."""
    newer = {result.id for result in report.results if not editions.cover(result)}.intersection(ids)
    return id_tree([*cases, *report.results]).patterns(newer)
