"""Judging targets: from settings to reports."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sayback.checks.judge import Suspicions
from sayback.errors import NoVerdict, UsageError
from sayback.models.catalogue import specs_with
from sayback.models.user_model import REAL_SUITES, user_models
from sayback.policy.known import load_known
from sayback.probes import clients
from sayback.probes.weights.texts import own_texts
from sayback.results.merging import merged
from sayback.results.record import Obstacle, Report, Result, Stopwatch
from sayback.runner import parallel, pytest_session
from sayback.runner.pytest_session import Job, Progress
from sayback.runner.rounds import alternated
from sayback.runner.shares import Share
from sayback.settings import Settings
from sayback.targets import reaper
from sayback.targets.resolve import Resolved, resolve

Parts = list[Report | None]  # of one target's run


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
    return run_together([target], work, progress)[0]


def run_together(targets: Sequence[Resolved], work: Work, progress: Progress | None = None) -> list[Report]:
    """A report for each target. Real weights come last, and have the machine to themselves."""
    if not targets or not _loads_real_weights(targets[0].settings):
        return [_merged(parts) for parts in _on_fixtures(targets, work, progress, Share())]
    settings, stopwatch = targets[0].settings, Stopwatch()
    sides: list[Parts] = [[] for _ in targets]
    if not settings.suites or set(settings.suites).difference(REAL_SUITES):
        sides = _on_fixtures(targets, work, progress, Share(real_weights=False))
    patient = [_patient(target) for target in targets]
    for target, parts in zip(patient, sides, strict=True):
        job = replace(_job(target, work), share=Share(real_weights=True))
        parts.append(unstarted(target) if _was_interrupted(sides) else pytest_session.execute(job, progress))
    reports = [_merged(parts) for parts in sides]
    if len(targets) == 2 and not _was_interrupted(sides):
        reports = alternated(patient, reports, progress)
    return [stopwatch.stamped(report) for report in reports]


def _on_fixtures(targets: Sequence[Resolved], work: Work, progress: Progress | None, share: Share) -> list[Parts]:
    """The targets run at the same time if none of them can disturb another."""
    independent = all(target.can_run_beside_another for target in targets)
    if len(targets) > 1 and independent and not work.workers and parallel.cores() > 1:
        jobs = [replace(_job(target, work), share=share) for target in targets]
        if work.only is None and not work.keyword and not targets[0].settings.suites:
            clients.preload(targets[0].settings.named_apis)
        return [[report] for report in parallel.execute_all(jobs, progress)]
    sides: list[Parts] = []
    for target in targets:
        sides.append([unstarted(target)] if _was_interrupted(sides) else _shared_out(target, work, progress, share))
    return sides


def _shared_out(target: Resolved, work: Work, progress: Progress | None, share: Share) -> Parts:
    job, count = replace(_job(target, work), share=share), _worker_count(target, work)
    if count == 1:
        return [pytest_session.execute(job, progress)]
    turns = str(reaper.scratch())
    jobs = [replace(job, share=replace(share, number=number, of=count), turns=turns) for number in range(count)]
    return parallel.execute_all(jobs, progress)


def _was_interrupted(sides: Sequence[Parts]) -> bool:
    return any(report.partial for parts in sides for report in parts if report)


def _loads_real_weights(settings: Settings) -> bool:
    is_selected = not settings.suites or set(settings.suites).intersection(REAL_SUITES)
    return bool(is_selected) and any(
        each.header and each.header.has_weights for each in user_models(settings.for_models)
    )


def _patient(target: Resolved) -> Resolved:
    """A large model takes far longer to load and to answer than a fixture does."""
    settings = target.settings
    return (
        target if settings.was_given("timeout") else target.changed(timeout=max(settings.timeout, settings.time_budget))
    )


def unstarted(target: Resolved, obstacle: Obstacle | None = None) -> Report:
    """The report of a run that never began: it met this obstacle, or else was interrupted."""
    return Stopwatch().stamped(Report(target.info("", None), (), partial=not obstacle, obstacle=obstacle))


def catalogue(settings: Settings, *, keyword: str = "", checks: Sequence[str | Path] = ()) -> list[Result]:
    """A result for each case that a run would have, marked as not run."""
    cases = pytest_session.collect(Job(Resolved(settings.target, settings), keyword, checks))
    return [case.result("not-run") for case in cases]


def _job(target: Resolved, work: Work) -> Job:
    """Wrong usage is raised here. A target that cannot be had is for the report to tell."""
    specs_with(target.settings.fixtures)
    load_known(target.settings.known)
    if target.settings.texts:
        own_texts(target.settings.texts)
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
