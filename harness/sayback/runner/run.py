"""Judging targets: from settings to reports."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from sayback import system
from sayback.checks.catalogue import Case
from sayback.checks.judge import Suspicions
from sayback.errors import NoVerdict, UsageError
from sayback.models.real import RealSpec
from sayback.models.store import specs_with
from sayback.models.user_model import user_models
from sayback.policy.known import load_known
from sayback.probes import clients
from sayback.probes.weights import requests
from sayback.probes.weights.texts import own_texts
from sayback.results.merging import merged
from sayback.results.record import Obstacle, Progress, Report, Stopwatch
from sayback.runner import parallel
from sayback.runner.cases import cases_of, stale_entries
from sayback.runner.dealing import Share, dealt
from sayback.runner.pytest_session import Job, execute
from sayback.runner.reuse import KeptResults
from sayback.runner.rounds import alternated
from sayback.selection import Selection
from sayback.settings import Settings
from sayback.targets import reaper
from sayback.targets.resolve import Resolved, resolve

Parts = list[Report | None]  # of one target's run


class Reuse(Enum):
    NONE = "none"
    KEEP = "keep"  # the results are kept for later
    FOR_THE_FIRST = "first"  # and those of the first target are taken from what was kept


def run(
    settings: Settings,
    *,
    keyword: str = "",
    workers: str = "",
    checks: Sequence[str | Path] = (),
    only: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> Report:
    """Judge a target. `keyword` and `workers` are pytest's -k and -n, `checks` adds files, `only` lists result ids.

    With no `workers`, an engine that sayback starts on the CPU is started twice, and the copies share the checks.
    """
    target = resolve(settings, judging=True)
    selection = Selection.of(target.settings, keyword=keyword, checks=checks or target.config.checks)
    if only is not None:
        selection = replace(selection, ids=tuple(only))
    return run_one(target, selection, Runner(workers, progress))


def run_one(target: Resolved, selection: Selection, runner: "Runner") -> Report:
    """The report, as the known failures have it."""
    known = load_known(selection.known)
    (report,) = runner.raw_reports([target], selection)
    return known.applied(report, stale_entries(known, selection, target.settings, report))


@dataclass(frozen=True)
class Runner:
    workers: str = ""  # pytest's -n
    progress: Progress | None = None
    suspicions: Suspicions = field(default_factory=Suspicions)
    reuse: Reuse = Reuse.NONE

    def raw_reports(self, targets: Sequence[Resolved], selection: Selection) -> list[Report]:
        """One for each target."""
        jobs = [self._job(target, replace(selection, shard=None)) for target in targets]
        has_weights = any(each.has_weights for each in user_models(selection.for_models))
        if not jobs or not (has_weights or selection.shard or self.reuse is not Reuse.NONE):
            return list(map(_merged, self._side_by_side(jobs)))
        stopwatch, settings = Stopwatch(), jobs[0].target.settings
        cases = cases_of(selection, settings)
        if not (selection.shard and cases):
            return list(map(stopwatch.stamped, self._on_cases(jobs, cases)))
        deal = dealt(cases, selection, settings)
        return [stopwatch.stamped(deal.recorded_in(report)) for report in self._on_cases(jobs, deal.cases)]

    def _on_cases(self, jobs: Sequence[Job], cases: Sequence[Case]) -> list[Report]:
        sides = self._on_small_models(jobs, [case for case in cases if case.place.model.kind is not RealSpec])
        if real := frozenset(case.id for case in cases if case.place.model.kind is RealSpec):
            return self._with_real_weights([replace(job, share=Share(ids=real)) for job in jobs], sides)
        return list(map(_merged, sides))

    def _on_small_models(self, jobs: Sequence[Job], cases: Sequence[Case]) -> list[Parts]:
        ids = frozenset(case.id for case in cases)
        if not ids:
            return [[] for _ in jobs]
        jobs = [replace(job, share=Share(ids=ids)) for job in jobs]
        if self.reuse is Reuse.NONE:
            return self._side_by_side(jobs)
        stores = [KeptResults.of(job.target, cases) for job in jobs]
        kept = stores[0].taken(jobs[0].selection) if self.reuse is Reuse.FOR_THE_FIRST else []
        if kept:
            rest = ids.difference(result.id for part in kept for result in part.results)
            first = self._shared_out(replace(jobs[0], share=Share(ids=rest))) if rest else []
            sides = self._in_turn(jobs[1:], [[*first, *kept]])
        else:
            sides = self._side_by_side(jobs)
        for store, parts in zip(stores, sides, strict=True):
            store.keep(_merged(parts))
        return sides

    def _with_real_weights(self, jobs: Sequence[Job], sides: Sequence[Parts]) -> list[Report]:
        """They come last, and have the machine to themselves."""
        jobs = [replace(job, target=_patient(job.target)) for job in jobs]
        for job, parts in zip(jobs, sides, strict=True):
            parts.append(unstarted(job.target) if _was_interrupted(sides) else execute(job, self.progress))
        reports = list(map(_merged, sides))
        is_a_repeat = jobs[0].selection.ids is not None and jobs[0].target.settings.repeat > 1
        if len(jobs) == 2 and not is_a_repeat and not _was_interrupted(sides):
            return alternated([job.target for job in jobs], reports, self.progress)
        return reports

    def _job(self, target: Resolved, selection: Selection) -> Job:
        """Wrong usage is raised here. A target that cannot be had is for the report to tell."""
        target = target.changed(for_models=selection.for_models)
        specs_with(target.settings.fixtures)
        for name in filter(None, [target.settings.texts, *(each.texts for each in user_models(selection.for_models))]):
            own_texts(name)
        for model in user_models(selection.for_models):
            if model.deployment.requests:
                requests.check_usable(model.deployment.requests, embeds=model.embeds)
        with contextlib.suppress(NoVerdict):
            target.open().close()
        return Job(target, selection, suspicions=self.suspicions)

    def _side_by_side(self, jobs: Sequence[Job]) -> list[Parts]:
        """The targets run at the same time if none of them can disturb another."""
        independent = all(job.target.can_run_beside_another for job in jobs)
        if len(jobs) > 1 and independent and not self.workers and system.cores() > 1:
            selection = jobs[0].selection
            if selection.ids is None and not selection.keyword and not selection.suites:
                clients.preload(selection.named_apis)
            return [[report] for report in parallel.execute_all(jobs, self.progress)]
        return self._in_turn(jobs, [])

    def _in_turn(self, jobs: Sequence[Job], sides: list[Parts]) -> list[Parts]:
        """`sides` are those that have run before."""
        for job in jobs:
            sides.append([unstarted(job.target)] if _was_interrupted(sides) else self._shared_out(job))
        return sides

    def _shared_out(self, job: Job) -> Parts:
        count = self._worker_count(job)
        if count == 1:
            return [execute(job, self.progress)]
        turns = str(reaper.scratch())
        shares = [replace(job.share, number=number, of=count) for number in range(count)]
        return parallel.execute_all([replace(job, share=share, turns=turns) for share in shares], self.progress)

    def _worker_count(self, job: Job) -> int:
        if self.workers not in ("", "auto", "logical") and not self.workers.isdecimal():
            raise UsageError(f"-n takes a number of workers or `auto`, not {self.workers!r}")
        if job.selection.ids is not None:
            return 1
        if self.workers.isdecimal():
            return max(int(self.workers), 1)
        if self.workers:
            return system.cores()
        return min(system.cores(), 2) if job.target.can_run_beside_another else 1


def unstarted(target: Resolved, obstacle: Obstacle | None = None) -> Report:
    """The report of a run that never began: it met this obstacle, or else was interrupted."""
    return Stopwatch().stamped(Report(target.info("", None), (), partial=not obstacle, obstacle=obstacle))


def _was_interrupted(sides: Sequence[Parts]) -> bool:
    return any(report.partial for parts in sides for report in parts if report)


def _patient(target: Resolved) -> Resolved:
    """A large model takes far longer to load and to answer than a fixture does."""
    settings = target.settings
    if settings.was_given("timeout"):
        return target
    return target.changed(timeout=max(settings.timeout, settings.time_budget))


def _merged(parts: Parts) -> Report:
    reports = [report for report in parts if report]
    if not reports:
        raise NoVerdict("nothing ran: no check matches the selection", "`sayback list` shows the checks.")
    return merged(reports)
