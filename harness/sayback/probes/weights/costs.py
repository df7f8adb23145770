"""Samples of what a model costs. Each is short, so that many can be taken."""

import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from sayback.errors import Failure, Harm, Inapplicable, Unsupported
from sayback.exchange import Reply
from sayback.features import Feature
from sayback.probes.weights import texts
from sayback.probes.weights.asking import RealModel
from sayback.results.measurements import Measurement
from sayback.targets.devices import gpu_memory

AT_THE_START, TIMED = ("load", "memory"), ("prompt", "generation", "concurrent", "depth")
ONCE = ("memory-after-use", "gpu-memory")
_PROMPT_CHARACTERS, _SHORT_PROMPT, _REPLY_TOKENS, _DEPTH, _AT_ONCE, _USES = 700, 200, 12, 768, 4, 13
_COUNTING = "one, two, three,"
_TRIES = 3
_LEAST_SECONDS = 0.1  # a quicker prompt is no test of a cache
_LEAST_SAMPLE = 0.1  # seconds. Quicker requests are repeated, since CPU time is counted in hundredths


@dataclass(frozen=True)
class Sample:
    value: float  # seconds, seconds a token by the client's clock, or bytes
    cpu: float = 0.0  # seconds a token, of an engine on the CPU that sayback started


def measured_cost(model: RealModel, name: str) -> Measurement:
    """With one sample. A gate takes more."""
    uses = None
    if name in AT_THE_START:
        sample = model.once("start", lambda: at_the_start(model)).get(name)
    elif name in TIMED:
        prepare(model, name)
        sample = timed(model, name)
    elif name == "gpu-memory":
        sample = _gpu_memory(model)
    else:
        uses, sample = _after_use(model)
    if not sample:
        raise Inapplicable("it needs an engine that sayback starts")
    tolerance = model.session.settings.speed_tolerance / 100
    return Measurement("cost", name, tokens=uses, samples=(sample.value,), tolerance=tolerance)


def at_the_start(model: RealModel) -> dict[str, Sample]:
    """An engine that is running is stopped first."""
    model.session.unload()
    seconds, _ = _clocked(model.greet)
    _new_prompt(model)
    if not (processes := _engine_processes(model)):
        return {}
    return {"load": Sample(seconds), "memory": Sample(_memory_of(processes))}


def prepare(model: RealModel, name: str) -> None:
    """What the engine does only for the first such request is no part of a sample."""
    _WORK[name](model)


def timed(model: RealModel, name: str) -> Sample:
    processes = [] if model.device and model.device.is_gpu else _engine_processes(model)
    tokens, cpu, start = 0, _cpu_time(processes), time.perf_counter()
    while time.perf_counter() - start < _LEAST_SAMPLE:
        tokens += _WORK[name](model)
    return Sample((time.perf_counter() - start) / tokens, (_cpu_time(processes) - cpu) / tokens)


@contextmanager
def resting(model: RealModel) -> Iterator[None]:
    """An idle engine's threads go on spinning for a while, and would slow the other side down."""
    processes = _engine_processes(model)
    try:
        for process in processes:
            with suppress(psutil.Error):
                process.suspend()
        yield
    finally:
        for process in reversed(processes):
            with suppress(psutil.Error):
                process.resume()


def expect_cached(model: RealModel) -> None:
    """By the engine's own count, and where it gives none by the clock. The best of a few tries counts."""
    __tracebackhide__ = True
    raw, prompt = model.raw(), _uncached_text(model)
    first, _ = _clocked(lambda: raw.complete(prompt))
    for _ in range(_TRIES):
        seconds, reply = _clocked(lambda: raw.complete(prompt))
        usage = reply.usage
        if usage and usage.cached_tokens is not None and usage.prompt_tokens:
            if usage.cached_tokens * 2 >= usage.prompt_tokens:
                return
        elif first < _LEAST_SECONDS:
            raise Inapplicable("the engine does not count cached tokens, and the prompt is too quick to time")
        elif seconds < first / 2:
            return
    raise Failure(expected="most of it from the cache", observed="it is computed again", harm=Harm.IGNORED)


def _uncached_text(model: RealModel, characters: int = _PROMPT_CHARACTERS) -> str:
    text = texts.long_text(characters)[: min(characters, model.spec.context - 16)]
    return f"{secrets.randbelow(9 * 10**5) + 10**5} {text}"


def _new_prompt(model: RealModel, characters: int = _SHORT_PROMPT) -> int:
    """Each of these does some work, and returns for how many tokens."""
    prompt = _uncached_text(model, characters)
    reply = model.embed(prompt) if model.embeds else model.raw().complete_anyhow(prompt, 1)
    return (reply.usage and reply.usage.prompt_tokens) or len(prompt.split())


def _generation(model: RealModel, prompt: str = _COUNTING) -> int:
    raw = model.raw()
    options = {"ignore_eos": True} if raw.has("ignore_eos") else {}
    return _tokens_of(raw.complete_anyhow(prompt, _REPLY_TOKENS, **options))


def _at_depth(model: RealModel) -> int:
    """The prompt is cached from the time before, so the cost of finding it there counts too."""
    model.needs_generation()
    return _generation(model, model.long_text(_DEPTH).rpartition(".")[0] + f". {_COUNTING}")


def _concurrent(model: RealModel) -> int:
    raw = model.raw(Feature.CONCURRENT)
    options: dict[str, object] = {"ignore_eos": True} if raw.has("ignore_eos") else {}
    if raw.has_grammars:  # some builds fail on an invalid byte
        options = {"grammar": "root ::= [a-z ,]+", **options}
    requests = [raw.completion(f"{number} {_COUNTING}", _REPLY_TOKENS // 2, **options) for number in range(_AT_ONCE)]
    return sum(_tokens_of(raw.accepted(reply)) for reply in raw.together(requests))


def _tokens_of(reply: Reply) -> int:
    count = (reply.usage and reply.usage.completion_tokens) or 0
    if count < _REPLY_TOKENS // 3:
        raise Unsupported("the model wrote no reply that is long enough to time")
    return count


_WORK: dict[str, Callable[[RealModel], int]] = {
    "prompt": _new_prompt,
    "generation": _generation,
    "concurrent": _concurrent,
    "depth": _at_depth,
}


def _clocked(ask: Callable[[], Reply]) -> tuple[float, Reply]:
    start = time.perf_counter()
    reply = ask()
    return time.perf_counter() - start, reply


def _engine_processes(model: RealModel) -> list[psutil.Process]:
    """The engine and all that it started, if sayback started it."""
    if process := model.session.engine(model.model).process:
        with suppress(psutil.Error):
            engine = psutil.Process(process.popen.pid)
            return [engine, *engine.children(recursive=True)]
    return []


def _sum(processes: list[psutil.Process], read: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.Error, OSError):
            total += read(process)
    return total


def _cpu_time(processes: list[psutil.Process]) -> float:
    return _sum(processes, lambda process: sum(process.cpu_times()[:2]))


def _memory_of(processes: list[psutil.Process], field: bytes = b"VmHWM") -> float:
    """Only Linux keeps the peak, and tells mapped files apart. Elsewhere it is all that they hold now."""

    def read(process: psutil.Process) -> float:
        status = Path(f"/proc/{process.pid}/status")
        found = re.search(field + rb":\s*(\d+) kB", status.read_bytes()) if status.exists() else None
        return int(found[1]) * 1024 if found else process.memory_info().rss

    if not (total := _sum(processes, read)):
        raise Unsupported("the engine's memory cannot be read")
    return total


def _after_use(model: RealModel) -> tuple[int, Sample | None]:
    """A fresh engine gets different prompts, as far as a tenth of the time budget reaches. Also returns how many."""
    if not _engine_processes(model):
        return 0, None
    model.session.unload()
    model.greet()
    uses, deadline = 0, time.monotonic() + model.session.settings.time_budget / 10
    while uses < _USES and time.monotonic() < deadline:
        _new_prompt(model, _PROMPT_CHARACTERS)
        uses += 1
    return uses, Sample(_memory_of(_engine_processes(model), b"RssAnon"))


def _gpu_memory(model: RealModel) -> Sample:
    model.greet()
    engine = model.session.engine(model.model)
    if not (engine.process and engine.device and engine.device.is_gpu):
        raise Inapplicable("it is for an engine on a GPU")
    if not (size := gpu_memory(engine.process.lines_from(engine.log_start))):
        raise Inapplicable("the engine's log does not say what it put on the GPU")
    return Sample(size)
