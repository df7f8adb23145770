"""Judging a target: from settings to a report."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sayback.driver import openai_sdk
from sayback.driver.supervisor import specs_for
from sayback.errors import NoVerdict, UsageError
from sayback.judge.cases import Case
from sayback.known.entries import load_known
from sayback.models.catalogue import ECHO
from sayback.results.merging import merged
from sayback.results.record import Report, Result
from sayback.runner import parallel, session
from sayback.runner.session import Job, Progress
from sayback.settings import Settings
from sayback.targets.resolve import configured, open_target, starts_own_engine

__all__ = ["Progress", "catalogue", "run", "run_together"]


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

    With no `workers`, an engine that sayback starts is started twice, and each copy takes half of the checks.
    """
    job = _job(settings, keyword, checks, only)
    if workers not in ("", "0") and only is None:
        if not (workers.isdecimal() or workers in ("auto", "logical")):
            raise UsageError(f"-n takes a number of workers or `auto`, not {workers!r}")
        planned = session.collect(job)  # workers report neither wrong usage nor the checks that they never reached
        return _completed(_merged([session.execute(replace(job, workers=workers), progress)]), planned)
    if workers or only is not None or not (parallel.possible() and starts_own_engine(settings)):
        return _merged([session.execute(job, progress)])
    halves = [replace(job, wanted=_is_chat), replace(job, wanted=lambda case: not _is_chat(case))]
    return _merged(parallel.execute_all(halves, progress))


def run_together(
    sides: Sequence[Settings],
    *,
    keyword: str = "",
    workers: str = "",
    checks: Sequence[str | Path] = (),
    only: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> list[Report]:
    """A report for each target. They run at the same time if none of them can disturb another."""
    if len(sides) > 1 and not workers and parallel.possible() and all(map(starts_own_engine, sides)):
        jobs = [_job(settings, keyword, checks, only) for settings in sides]
        if only is None and not keyword and not sides[0].suites:
            openai_sdk.preload()
        return [_merged([report]) for report in parallel.execute_all(jobs, progress)]
    reports: list[Report] = []
    for settings in sides:
        if reports and reports[-1].partial:
            raise KeyboardInterrupt
        reports.append(run(settings, keyword=keyword, workers=workers, checks=checks, only=only, progress=progress))
    return reports


def catalogue(settings: Settings, *, keyword: str = "", checks: Sequence[str | Path] = ()) -> list[Result]:
    """A result for each case that a run would have, marked as not run."""
    return session.collect(Job(settings, keyword, checks))


def _job(settings: Settings, keyword: str, checks: Sequence[str | Path], only: Sequence[str] | None) -> Job:
    """Wrong usage is raised here. A target that cannot be had is for the report to tell."""
    settings = configured(settings)
    specs_for(settings)
    load_known(settings.known)
    with contextlib.suppress(NoVerdict):
        open_target(settings).close()
    ids = None if only is None else set(only)
    return Job(settings, keyword, checks, lambda case: ids is None or case.id in ids)


def _is_chat(case: Case) -> bool:
    """About half of a run's time, and it needs no other fixture or route's calibration."""
    return case.place.route.chat and case.place.model == ECHO


def _completed(report: Report, planned: Sequence[Result]) -> Report:
    """The report with a result for each planned case."""
    done = {result.id for result in report.results}
    rest = [
        replace(case, outcome="error", message="the run was interrupted") for case in planned if case.id not in done
    ]
    return merged([replace(report, results=(*report.results, *rest))])


def _merged(parts: Sequence[Report | None]) -> Report:
    reports = [report for report in parts if report]
    if not reports:
        raise NoVerdict("nothing ran: no check matches the selection", "`sayback list` shows the checks.")
    return merged(reports)
