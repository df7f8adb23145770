"""Running jobs at once, each in a process of its own. On Linux that is a fork, which has the imports already."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

from sayback import system
from sayback.errors import NoVerdict, SaybackError
from sayback.redaction import keep_secret, secrets
from sayback.results.record import Progress, Report, Result
from sayback.runner.pytest_session import Job, execute
from sayback.targets import reaper


@dataclass
class _Worker:
    process: BaseProcess
    pipe: "Connection[Any, Any]"
    count: tuple[int, int] | None = None  # cases finished, and cases in all
    done: bool = False
    report: Report | None = None
    error: SaybackError | None = None


def execute_all(jobs: Sequence[Job], progress: Progress | None) -> list[Report | None]:
    reaper.scratch()  # the forks share this process's reaper, which so outlives them all
    gc.freeze()  # a fork's collector would touch, and so copy, every page of what is shared
    workers = [_start(job) for job in jobs]
    gc.unfreeze()
    while not all(worker.done for worker in workers):
        try:
            _listen(workers, progress)
        except KeyboardInterrupt:  # each worker then sends what it has, as a partial report
            for worker in workers:
                with contextlib.suppress(OSError):
                    worker.pipe.send(None)
    for worker in workers:
        worker.process.join()
        worker.pipe.close()
    for worker in workers:
        if worker.error:
            raise worker.error
    return [worker.report for worker in workers]


def _start(job: Job) -> _Worker:
    context: Any = multiprocessing.get_context(system.START_METHOD)
    ours, theirs = context.Pipe()
    process = context.Process(target=_child, args=(job, theirs, secrets()))
    # A spawned process would run the user's own script again, which need not be written for that.
    script = sys.modules["__main__"]
    if system.START_METHOD == "spawn":
        sys.modules["__main__"] = ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = script
    theirs.close()
    return _Worker(process, ours)


def _listen(workers: Sequence[_Worker], progress: Progress | None) -> None:
    """Take one message from each worker that has one: a step of progress, or how it ended."""
    ready = wait([worker.pipe for worker in workers if not worker.done])
    for worker in workers:
        if worker.pipe not in ready:
            continue
        message = _receive(worker.pipe)
        if isinstance(message, tuple):
            worker.count = message[:2]
            if progress:
                _show(workers, message[2], progress)
        elif isinstance(message, SaybackError):
            worker.error, worker.done = message, True
        else:
            worker.report, worker.done = message, True


def _show(workers: Sequence[_Worker], latest: Result, progress: Progress) -> None:
    """Once each has told how many cases it has."""
    if all(worker.count or worker.done for worker in workers):
        finished, total = zip(*(worker.count for worker in workers if worker.count), strict=True)
        progress(sum(finished), sum(total), latest)


def _receive(pipe: Any) -> Any:
    try:
        return pipe.recv()
    except (EOFError, OSError):
        return NoVerdict("the run was cut short before it had a report")


def _child(job: Job, pipe: Connection, known_secrets: Iterable[str]) -> None:
    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C comes once, through the parent
    signal.signal(signal.SIGTERM, interrupt)
    for secret in known_secrets:
        keep_secret(secret)
    threading.Thread(target=_obey_parent, args=[pipe], daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            ending: Report | SaybackError | None = execute(job, lambda *step: pipe.send(step))
        except SaybackError as error:
            ending = error
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pipe.send(ending)


def _obey_parent(pipe: Connection) -> None:
    """Any message asks for an interrupt. When the parent is gone, so is this process."""
    parent = multiprocessing.parent_process()
    assert parent
    if pipe in wait([parent.sentinel, pipe]):
        with contextlib.suppress(EOFError, OSError):
            pipe.recv()
            system.interrupt_main()
    parent.join()
    os._exit(1)
