"""Running jobs at once, each in a fork of this process, which has already paid for the imports."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from sayback.errors import NoVerdict, SaybackError
from sayback.results.record import Report
from sayback.runner.pytest_session import Job, Progress, execute
from sayback.targets import reaper

CAN_FORK = sys.platform == "linux"  # elsewhere the system's libraries do not survive it


@dataclass
class _Worker:
    process: BaseProcess
    pipe: "Connection[Any, Any]"
    count: tuple[int, int] | None = None  # cases finished, and cases in all
    done: bool = False
    report: Report | None = None
    error: SaybackError | None = None


def cores() -> int:
    """How many jobs can usefully run at once."""
    return len(os.sched_getaffinity(0)) if CAN_FORK else 1


def execute_all(jobs: Sequence[Job], progress: Progress | None) -> list[Report | None]:
    reaper.scratch()  # the forks share this process's reaper, which so outlives them all
    gc.freeze()  # a fork's collector would touch, and so copy, every page of what is shared
    workers = [_start(job) for job in jobs]
    gc.unfreeze()
    while not all(worker.done for worker in workers):
        try:
            _listen(workers, progress)
        except KeyboardInterrupt:  # each fork then sends what it has, as a partial report
            for worker in workers:
                worker.process.terminate()
    for worker in workers:
        worker.process.join()
        worker.pipe.close()
    for worker in workers:
        if worker.error:
            raise worker.error
    return [worker.report for worker in workers]


def _start(job: Job) -> _Worker:
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(job, writer))
    process.start()
    writer.close()
    return _Worker(process, reader)


def _listen(workers: Sequence[_Worker], progress: Progress | None) -> None:
    """Take one message from each worker that has one: a step of progress, or how it ended."""
    ready = wait([worker.pipe for worker in workers if not worker.done])
    for worker in workers:
        if worker.pipe not in ready:
            continue
        message = _receive(worker.pipe)
        if isinstance(message, tuple):
            worker.count = message[:2]
            if progress and all(each.count or each.done for each in workers):
                counts = [each.count for each in workers if each.count]
                progress(sum(finished for finished, _ in counts), sum(total for _, total in counts), message[2])
        elif isinstance(message, SaybackError):
            worker.error, worker.done = message, True
        else:
            worker.report, worker.done = message, True


def _receive(pipe: Any) -> Any:
    try:
        return pipe.recv()
    except (EOFError, OSError):
        return NoVerdict("the run was cut short before it had a report")


def _child(job: Job, pipe: Connection) -> None:
    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C comes once, through the parent
    signal.signal(signal.SIGTERM, interrupt)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            ending: Report | SaybackError | None = execute(job, lambda *step: pipe.send(step))
        except SaybackError as error:
            ending = error
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pipe.send(ending)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
