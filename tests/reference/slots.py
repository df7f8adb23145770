"""Slots: each serves one choice at a time, and keeps its tokens as a prompt cache."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

from reference.job import step

SLOTS = 4


@dataclass
class Slot:
    tokens: list[int] = field(default_factory=list)
    busy: bool = False


@dataclass
class Pool:
    slots: list[Slot] = field(default_factory=lambda: [Slot() for _ in range(SLOTS)])
    changed: threading.Condition = field(default_factory=threading.Condition)


def shared_length(first, second):
    differing = (place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


@step
@contextmanager
def take_slot(job, prompt):
    """The free slot whose cache has most in common with the prompt."""
    pool = job.engine.memory.setdefault(("slots", job.spec.name), Pool())
    with pool.changed:
        free = pool.changed.wait_for(lambda: [slot for slot in pool.slots if not slot.busy])
        slot = max(free, key=lambda slot: shared_length(slot.tokens, prompt))
        slot.busy = True
    try:
        yield slot
    finally:
        with pool.changed:
            slot.busy = False
            pool.changed.notify()


@step
def load_prompt(job, slot, prompt):
    """Make the slot hold the prompt, and say how many tokens were there already. The last is always read anew."""
    kept = shared_length(slot.tokens, prompt[:-1])
    slot.tokens[kept:] = prompt[kept:]
    return kept
