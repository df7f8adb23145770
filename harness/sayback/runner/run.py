"""Judging targets: from settings to reports."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sayback.driver import replay
from sayback.errors import NoVerdict, UsageError
from sayback.judge.judge import Suspicions
from sayback.known.entries import load_known
from sayback.models.catalogue import specs_with
from sayback.results.merging import merged
from sayback.results.record import Obstacle, Report, Result, Stopwatch
from sayback.runner import parallel, session
from sayback.runner.session import Job, Progress
from sayback.runner.shares import Share
from sayback.settings import Settings
from sayback.targets import keeper
from sayback.targets.resolve import Resolved, resolve


@dataclass(frozen=True)
class Work:
    """What to run, beside what each target's settings say. The first four fields are the arguments of `run`."""

    keyword: str = ""
    workers: str = ""
    checks: Sequence[str | Path] = ()
    only: Sequence[str] | None = None
    suspicions: Suspicions = field(default_factory=Suspicions)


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
    return run_one(resolve(settings), Work(keyword, workers, checks, only), progress)


def run_one(target: Resolved, work: Work, progress: Progress | None = None) -> Report:
    job, count = _job(target, work), _worker_count(target, work)
    if count == 1:
        return _merged([session.execute(job, progress)])
    turns = str(keeper.scratch())
    jobs = [replace(job, share=Share(number, count), turns=turns) for number in range(count)]
    return _merged(parallel.execute_all(jobs, progress))


def run_together(targets: Sequence[Resolved], work: Work, progress: Progress | None = None) -> list[Report]:
    """A report for each target. They run at the same time if none of them can disturb another."""
    independent = all(target.can_run_beside_another for target in targets)
    if len(targets) > 1 and independent and not work.workers and parallel.cores() > 1:
        jobs = [_job(target, work) for target in targets]
        if work.only is None and not work.keyword and not targets[0].settings.suites:
            replay.preload(targets[0].settings.named_apis)
        return [_merged([report]) for report in parallel.execute_all(jobs, progress)]
    reports: list[Report] = []
    for target in targets:
        if reports and reports[-1].partial:
            reports.append(unstarted(target))
        else:
            reports.append(run_one(target, work, progress))
    return reports


def unstarted(target: Resolved, obstacle: Obstacle | None = None) -> Report:
    """The report of a run that never began: it met this obstacle, or else was interrupted."""
    return Stopwatch().stamped(Report(target.info("", None), (), partial=not obstacle, obstacle=obstacle))


def catalogue(settings: Settings, *, keyword: str = "", checks: Sequence[str | Path] = ()) -> list[Result]:
    """A result for each case that a run would have, marked as not run."""
    cases = session.collect(Job(Resolved(settings.target, settings), keyword, checks))
    return [case.result("not-run") for case in cases]


def _job(target: Resolved, work: Work) -> Job:
    """Wrong usage is raised here. A target that cannot be had is for the report to tell."""
    specs_with(target.settings.fixtures)
    load_known(target.settings.known)
    with contextlib.suppress(NoVerdict):
        target.open().close()
    only = None if work.only is None else set(work.only)
    return Job(target, work.keyword, work.checks, only, suspicions=work.suspicions)


def _worker_count(target: Resolved, work: Work) -> int:
    if work.workers not in ("", "auto", "logical") and not work.workers.isdecimal():
        raise UsageError(f"-n takes a number of workers or `auto`, not {work.workers!r}")
    if work.only is not None or not parallel.CAN_FORK:
        return 1
    if work.workers.isdecimal():
        return max(int(work.workers), 1)
    if work.workers:
        return parallel.cores()
    return min(parallel.cores(), 2) if target.can_run_beside_another else 1


def _merged(parts: Sequence[Report | None]) -> Report:
    reports = [report for report in parts if report]
    if not reports:
        raise NoVerdict("nothing ran: no check matches the selection", "`sayback list` shows the checks.")
    return merged(reports)
