"""One round of measuring what a model costs: a fresh start, a prompt, and a reply."""

import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from sayback.errors import Failure, Harm, Inapplicable, Unsupported
from sayback.exchange import Reply
from sayback.probes.weights import texts
from sayback.probes.weights.asking import RealModel
from sayback.results.measurements import Measurement

_PROMPT_CHARACTERS, _REPLY_TOKENS = 700, 32
_COUNTING = "one, two, three, four,"
_TRIES, _QUICK_SECONDS = 3, 0.5
_LEAST_SECONDS = 0.1  # a quicker prompt is no test of a cache


def measured_cost(model: RealModel, name: str) -> Measurement:
    costs = model.once("costs", lambda: one_round(model))
    if name not in costs:
        if name in ("load", "memory"):
            raise Inapplicable("it needs an engine that sayback starts")
        model.needs_generation()
        raise Unsupported("the model wrote no reply that is long enough to time")
    tolerance = model.session.settings.speed_tolerance / 100
    return Measurement("cost", name, samples=(costs[name],), tolerance=tolerance)


def one_round(model: RealModel) -> dict[str, float]:
    """Seconds to load, seconds a token by the client's clock, and bytes. An engine that is running is stopped first."""
    session, costs = model.session, {}
    session.unload()
    seconds, _ = _timed(model.greet)
    process = session.engine(model.model).process
    costs["prompt"] = _least(lambda: _prompt_time(model))
    if not model.embeds and (generation := _least(lambda: _generation_time(model.raw()))):
        costs["generation"] = generation
    if process:
        costs |= {"load": seconds, "memory": _peak_memory(process.popen.pid)}
    return costs


def expect_cached(model: RealModel) -> None:
    """By the engine's own count, and where it gives none by the clock. The best of a few tries counts."""
    __tracebackhide__ = True
    raw, prompt = model.raw(), _unseen_prompt(model)
    first, _ = _timed(lambda: raw.complete(prompt))
    for _ in range(_TRIES):
        seconds, reply = _timed(lambda: raw.complete(prompt))
        usage = reply.usage
        if usage and usage.cached_tokens is not None and usage.prompt_tokens:
            if usage.cached_tokens * 2 >= usage.prompt_tokens:
                return
        elif first < _LEAST_SECONDS:
            raise Inapplicable("the engine does not count cached tokens, and the prompt is too quick to time")
        elif seconds < first / 2:
            return
    raise Failure(expected="most of it from the cache", observed="it is computed again", harm=Harm.IGNORED)


def _unseen_prompt(model: RealModel) -> str:
    text = texts.long_text(_PROMPT_CHARACTERS)[: min(_PROMPT_CHARACTERS, model.spec.context - 16)]
    return f"{secrets.randbelow(9 * 10**5) + 10**5} {text}"


def _least(measure: Callable[[], float]) -> float:
    """One hiccup of the machine would swamp a quick measurement, so that is repeated."""
    start, found = time.monotonic(), [measure()]
    while len(found) < _TRIES and time.monotonic() - start < _QUICK_SECONDS:
        found.append(measure())
    return min(found)


def _prompt_time(model: RealModel) -> float:
    prompt = _unseen_prompt(model)
    seconds, reply = _timed(lambda: model.embed(prompt) if model.embeds else model.raw().complete_anyhow(prompt, 1))
    return seconds / ((reply.usage and reply.usage.prompt_tokens) or len(prompt.split()))


def _generation_time(raw: RealModel) -> float:
    """0 if the reply is too short to tell."""
    options = {"ignore_eos": True} if raw.has("ignore_eos") else {}
    raw.complete_anyhow(_COUNTING, 1)
    seconds, reply = _timed(lambda: raw.complete_anyhow(_COUNTING, _REPLY_TOKENS, **options))
    count = (reply.usage and reply.usage.completion_tokens) or 0
    return seconds / count if count >= _REPLY_TOKENS // 4 else 0.0


def _timed(ask: Callable[[], Reply]) -> tuple[float, Reply]:
    start = time.perf_counter()
    reply = ask()
    return time.perf_counter() - start, reply


def _peak_memory(pid: int) -> float:
    """Of the engine and all that it started. Only Linux keeps the peak; elsewhere it is what they hold now."""
    total = 0
    with suppress(psutil.Error):
        for process in (engine := psutil.Process(pid), *engine.children(recursive=True)):
            with suppress(psutil.Error, OSError):
                status = Path(f"/proc/{process.pid}/status")
                peak = re.search(rb"VmHWM:\s*(\d+) kB", status.read_bytes()) if status.exists() else None
                total += int(peak[1]) * 1024 if peak else process.memory_info().rss
    if not total:
        raise Unsupported("the engine's memory cannot be read")
    return total
