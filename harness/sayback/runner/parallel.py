"""Running several jobs at once, each in a fork of this process, which has already paid for the imports."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from sayback.errors import NoVerdict, SaybackError
from sayback.results.record import Report
from sayback.runner.session import Job, Progress, execute
from sayback.targets import keeper


def possible() -> bool:
    """Forking is safe on Linux alone, and pays only with a second core."""
    return sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1


def execute_all(jobs: Sequence[Job], progress: Progress | None) -> list[Report | None]:
    keeper.scratch()  # the forks share this process's keeper, which so outlives them all
    context = multiprocessing.get_context("fork")
    children: dict[Any, Any] = {}
    gc.freeze()  # a fork's collector would touch, and so copy, every page of what is shared
    for job in jobs:
        reader, writer = context.Pipe(duplex=False)
        children[reader] = context.Process(target=_child, args=(job, writer))
        children[reader].start()
        writer.close()
    gc.unfreeze()
    endings: dict[Any, Report | SaybackError | None] = {}
    counts: dict[Any, tuple[int, int]] = {}
    while len(endings) < len(children):
        try:
            for pipe in wait([pipe for pipe in children if pipe not in endings]):
                message = _receive(pipe)
                if not isinstance(message, tuple):
                    endings[pipe] = message
                    continue
                counts[pipe] = message[:2]
                if progress and len(counts.keys() | endings.keys()) == len(children):
                    finished, total = map(sum, zip(*counts.values(), strict=True))
                    progress(finished, total, message[2])
        except KeyboardInterrupt:  # each fork then sends what it has, as a partial report
            for child in children.values():
                child.terminate()
    for pipe, child in children.items():
        child.join()
        pipe.close()
    for ending in endings.values():
        if isinstance(ending, SaybackError):
            raise ending
    return [ending if isinstance(ending := endings[pipe], Report) else None for pipe in children]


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
