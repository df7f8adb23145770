"""What NEW has lost, though each side passes on its own: a GPU, a library, a flag or a field of a reply."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sayback.errors import Broken, Harm, RefusedFlag, WouldNotStart
from sayback.results.measurements import Measurement
from sayback.results.merging import combined, each_run
from sayback.results.record import SETUP, Report, Result
from sayback.results.setup import Device
from sayback.text import some

_ON_THE_GPU = "What OLD put on a GPU stays there."
_LIBRARIES = "NEW's archive holds each library that OLD's does."


def with_lost_devices(old: Report, new: Report) -> tuple[Report, Report]:
    """Both reports get a result for each model that has left the GPU, or else for the first one that was loaded."""
    pairs = {model: (old.devices[model], after) for model, after in new.devices.items() if model in old.devices}
    if old.target.setup and new.target.setup and old.target.setup.device and new.target.setup.device:
        pairs[""] = (old.target.setup.device, new.target.setup.device)
    for model, (before, after) in pairs.items():
        name = f"{SETUP}/device/{model}".rstrip("/")
        if _has_left_the_gpu(before, after) and name not in new.by_id:
            passed = Result(name, SETUP, "must", "pass", f"{SETUP}/device", model=model, claim=_ON_THE_GPU)
            old, new = _with_a_loss(old, new, passed, str(before), str(after))
    return old, new


def _with_a_loss(old: Report, new: Report, passed: Result, expected: str, observed: str) -> tuple[Report, Report]:
    passed = replace(passed, measured=Measurement("device"))  # so it is not run again
    failed = replace(passed, outcome="fail", expected=expected, observed=observed, harm=Harm.IGNORED.value)
    return old.with_results([passed]), new.with_results([failed])


def _has_left_the_gpu(before: Device, after: Device) -> bool:
    if not before.is_gpu:
        return False
    if before.offloaded == before.layers > 0:
        return not after.is_gpu or after.offloaded < after.layers
    return not after.is_gpu or (after.layers > 0 and after.offloaded < before.offloaded / 2)  # a fit varies by chance


def with_a_lost_flag(old: Report, new: Report) -> Report:
    """A NEW that refuses one of the flags that OLD ran with is broken."""
    if not (new.obstacle and new.obstacle.kind == RefusedFlag.kind and old.target.setup):
        return new
    taken = re.split("[ =]", old.target.setup.flags)
    if new.obstacle.message.rpartition(" ")[2] not in taken:
        return new
    return _broken(new, f"{new.obstacle.message}, which OLD took")


def with_lost_libraries(old: Report, new: Report) -> tuple[Report, Report]:
    """Between two archives. A back end that is gone raises no error, since the engine falls back on the CPU."""
    name = f"{SETUP}/libraries"
    if old.target.libraries is None or new.target.libraries is None:
        return old, new
    lost = [each for each in old.target.libraries if each not in new.target.libraries]
    if not lost or name in new.by_id:
        return old, new
    observed = f"NEW's archive lacks what OLD's has: {some(lost, 12)}"
    if new.obstacle and new.obstacle.kind == WouldNotStart.kind and not old.obstacle:
        return old, _broken(new, f"{observed}, and {new.obstacle.message}")
    passed = Result(name, SETUP, "must", "pass", name, claim=_LIBRARIES)
    return _with_a_loss(old, new, passed, "OLD's libraries", observed)


def _broken(new: Report, message: str) -> Report:
    assert new.obstacle
    results = [replace(each, message=message) if each.message == new.obstacle.message else each for each in new.results]
    return replace(new, obstacle=replace(new.obstacle, kind=Broken.kind, message=message), results=tuple(results))


def with_lost_fields(old: Report, new: Report) -> Report:
    failed = []
    for after in new.results:
        before = old.by_id.get(after.id)
        if before and after.fields and before.outcome == after.outcome == "pass" and before.revision == after.revision:
            runs = [_held_to(before.observed, run) for run in each_run(after)]
            if any(run.outcome == "fail" for run in runs):
                failed.append(replace(combined(runs), values=(after.observed,)))  # for a gate with this as its OLD
    return new.with_results(failed)


def _held_to(shape: Any, run: Result) -> Result:
    """Where OLD's request failed, what it observed is that error, and no shape."""
    lost = list(_lost(shape, run.observed, "")) if isinstance(shape, dict | list) else []
    if not lost:
        return run
    expected = "every field that OLD sent, with its type"
    return replace(run, outcome="fail", level="should", expected=expected, observed=lost, harm=Harm.SHAPE.value)


def _lost(before: Any, after: Any, place: str) -> Iterator[str]:
    """The shapes are those of `shape_of`. A field that was only ever null, or an empty list, had no type to lose."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, inner in before.items():
            path = f"{place}.{key}".lstrip(".")
            yield from _lost(inner, after[key], path) if key in after else [f"`{path}` is gone"]
    elif isinstance(before, list) and isinstance(after, list):
        if before and not after:
            yield f"`{place}` is empty"
        elif before:
            yield from _lost(before[0], after[0], f"{place}[]")
    elif before != "null" and not _types(after) <= _types(before):
        was, now = (" or ".join(sorted(_types(shape))) for shape in (before, after))
        yield f"`{place or 'the reply'}` was {was}, and is {now}"


def _types(shape: Any) -> set[str]:
    if isinstance(shape, dict | list):
        return {"object" if isinstance(shape, dict) else "list"}
    return set(str(shape).split(" or "))
