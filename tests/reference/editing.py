"""Small tools with which faults and variations change what a step made."""

import contextlib
import threading
from itertools import chain, pairwise

from reference import api, options
from reference.job import Refusal
from reference.planting import FAULTS, Change, routes_of


def ignores(name, field, source, *caught_by, on=()):
    """Declare the fault that a request field is dropped without a word."""

    def without(correct, job, fields):
        return correct(job, {key: value for key, value in fields.items() if key != field})

    assert name not in FAULTS, f"{name} is declared twice"
    FAULTS[name] = Change(options.read_options, without, routes_of(on), source, caught_by)


def edit_choices(chunks, edit):
    """`edit` changes each choice in place."""
    for chunk in chunks:
        for choice in chunk["choices"]:
            edit(choice)
        yield chunk


def text_in(chunk):
    return "".join(choice.get("text") or choice.get("delta", {}).get("content") or "" for choice in chunk["choices"])


def finishes(chunk):
    return any(choice["finish_reason"] for choice in chunk["choices"])


def with_next(items):
    """Each item with the one after it, and the last with None."""
    return pairwise(chain(items, [None]))


def error_event(job, message):
    if job.dialect:
        return job.dialect.frame(job, job.dialect.error(message, 500))
    return api.frame(job, api.serialise(job, api.error_object(message, 500)))


def swap(job, key, value):
    """Keep a value in the engine, and get the one that was kept before."""
    earlier = job.engine.memory.get(key)
    job.engine.memory[key] = value
    return earlier


def wait_for_another(job):
    """Make a race certain: wait a little for a second request to get to the same place."""
    with contextlib.suppress(threading.BrokenBarrierError):
        barrier = job.engine.memory.setdefault("race", threading.Barrier(2))
        if barrier.broken:
            barrier.reset()
        barrier.wait(0.25)


def refuses(name, is_refused, source, *caught_by, on=()):
    """Declare the fault that a valid request gets a 400. `is_refused` takes its fields."""

    def refusing(correct, job, fields):
        if is_refused(fields):
            raise Refusal("the request is invalid")
        return correct(job, fields)

    assert name not in FAULTS, f"{name} is declared twice"
    FAULTS[name] = Change(options.read_options, refusing, routes_of(on), source, caught_by)


def without_role(chunks):
    return edit_choices(chunks, lambda choice: choice["delta"].pop("role", None))


def without_keys(value, *keys):
    """A JSON value without these keys, at any depth."""
    if isinstance(value, dict):
        return {key: without_keys(item, *keys) for key, item in value.items() if key not in keys}
    return [without_keys(item, *keys) for item in value] if isinstance(value, list) else value
