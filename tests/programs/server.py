"""The reference engine as a program: `python -m programs.server MODEL PORT [HABIT...]`."""

import os
import signal
import sys
import threading
from pathlib import Path

from reference import Change, api, serving
from reference.job import Refusal
from sayback.models.store import standard


def crashes(correct, job):
    if b"[[=STOP]]" in job.body:
        print("fatal: bad token in slot 3", file=sys.stderr, flush=True)
        signal.raise_signal(signal.SIGSEGV)  # sent to the process, it could come after this thread has replied
    return correct(job)


def crashes_later(correct, job):
    if b"[[=STOP]]" in job.body:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGSEGV]).start()
    return correct(job)


def hangs(correct, job):
    if b"[[=STOP]]" in job.body:
        threading.Event().wait()
    return correct(job)


def wants_a_key(correct, job):
    if job.headers.get("Authorization") != f"Bearer {os.environ['SERVER_KEY']}" or job.headers["X-Team"] != "search":
        return api.refuse(job, Refusal("who are you?", 401))
    return correct(job)


def under_api(correct, job):
    if job.path == "/health":
        return api.Response(b"{}")
    job.path = job.path.replace("/v1/", "/nowhere/").replace("/api/", "/v1/")
    return correct(job)


HABITS = {
    habit.__name__: Change(api.respond, habit) for habit in (crashes, crashes_later, hangs, wants_a_key, under_api)
}

if __name__ == "__main__":
    model, port, *habits = sys.argv[1:]
    assert Path(model).read_bytes().startswith(b"GGUF")
    with serving(*map(HABITS.get, habits), models=[standard(Path(model).stem)], port=int(port)):
        threading.Event().wait()
