"""The JSON-lines protocol of adapters: the messages, apart from the pipe that carries them. See docs/adapters.md."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from sayback.errors import NotRun, WouldNotStart, suggestion
from sayback.exchange import Chunk, Delta, Frame, Problem, Reply, Request, Route
from sayback.features import Feature
from sayback.launches import Launch
from sayback.models.real import is_real
from sayback.models.ref import Model
from sayback.protocols.client import MAX_CHUNKS, TOO_MANY_CHUNKS, Offer
from sayback.protocols.json_values import Malformed, ids_in, parse, typed
from sayback.protocols.openai_objects import read_chunk, read_usage, read_vector
from sayback.script import bytes_of

Message = Mapping[str, Any]
Ask = Callable[[Message], Iterator[bytes]]  # sends one message, and yields the lines that come back
Repro = Callable[[Model, Request], tuple[Frame, str]]  # a command that repeats a request: its frame, and its middle

_FAILURES: tuple[Literal["refusal", "error"], ...] = ("refusal", "error")
_ANY_ROUTE = ("done", "usage", "openai", *_FAILURES)
_TEXT = ("text", "hex", "reasoning", "finish_reason")
_KEYS = {
    Route.EMBEDDINGS: ("vector", "index"),
    Route.DECODE: ("vector",),
    Route.TOKENIZE: ("tokens",),
    Route.CALL: ("answer",),
}
_BEYOND_A_PIPE = {Feature.HTTP.value, Feature.CONCURRENT.value}


class Interrupted(Exception):
    """The lines ended before the answer did."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def load_message(model: Model, path: str) -> Message:
    load: dict[str, Any] = {"name": model.name, "path": path, "embeddings": model.embeds, "context": model.context}
    if is_real(model):
        load["own_threads"] = True
    if model.launches:
        files = {launch: str(Path(path).with_name(file.name)) for launch, file in model.companions.items()}
        if is_real(model):  # those of a fixture lie beside it
            files = {launch: str(file) for launch, file in model.companions.items()}
        load["launches"] = {launch.value: files.get(launch, "") for launch in model.launches}
    return {"load": load}


def request_message(request: Request) -> Message:
    extra = {} if request.hang_up_after is None else {"hang_up_after": request.hang_up_after}
    return {"route": request.route.value, "request": request.fields, **extra}


def load(ask: Ask, model: Model, repro: Repro) -> "AdapterClient":
    """Have the adapter load a model, and say what it offers."""
    try:
        answer = parse(next(ask(load_message(model, str(model.path)))))
        if problem := _problem(answer):
            hint = typed(answer, "hint", str) or ""
            if problem.kind == "refusal":
                raise NotRun(f"the adapter does not load {model.name}.gguf: {problem}", hint)
            raise WouldNotStart(f"cannot load {model.path.name}: {problem}", hint)
        ready = typed(answer, "ready", dict) or {}
        version, own_model = typed(ready, "version", str) or "", bool(typed(ready, "own_model", bool))
        launches = tuple(each for each in model.launches if each.value in (typed(ready, "launches", list) or []))
        return AdapterClient(ask, _offer(ready), model, repro, object(), version, own_model, launches)
    except Malformed as error:
        hint = 'It must answer with one line such as {"ready": {"routes": ["completion"], "features": []}}.'
        raise WouldNotStart(f"the adapter's answer to `load` is not usable: {error}", hint) from None


def _offer(ready: Message) -> Offer:
    routes, features = (typed(ready, key, list) or [] for key in ("routes", "features"))
    if not all(isinstance(name, str) for name in routes + features):
        raise Malformed("routes and features are lists of strings")
    if not routes:
        raise Malformed("it names no routes")
    known = [route.value for route in Route]
    for name in routes:
        if name not in known:
            raise Malformed(f"there is no route {name[:40]!r}. {suggestion(name, known)}".strip())
    if beyond := _BEYOND_A_PIPE.intersection(features):
        raise Malformed(f"no adapter can offer {min(beyond)!r}")
    return Offer(frozenset(map(Route, routes)), frozenset(features))


@dataclass(frozen=True)
class AdapterClient:
    ask: Ask
    offer: Offer
    model: Model
    repro: Repro
    life: object
    version: str
    own_model: bool  # it holds a model of its own choice, whatever it was told to load
    launches: tuple[Launch, ...] = ()  # those of the model's that it says it followed

    def send(self, request: Request) -> Reply:
        message, start = request_message(request), time.perf_counter()
        chunks: list[Chunk] = []
        problem, unread = None, b""
        try:
            for line in self.ask(message):
                unread, value = line, _given(parse(line), request.route)
                if set(value) - {"done", *_FAILURES}:
                    chunks.append(_chunk(line, value, request.route, time.perf_counter() - start))
                problem, done = _problem(value), typed(value, "done", bool)
                unread = b""
                if problem or done:
                    break
                if len(chunks) > MAX_CHUNKS:
                    raise Interrupted(TOO_MANY_CHUNKS)
        except Interrupted as interruption:
            problem = interruption.problem
        except Malformed as error:
            problem = Problem("malformed", str(error))
        body = b"\n".join([*(chunk.raw for chunk in chunks), unread]) if unread else b""
        frame, step = self.repro(self.model, request)
        repro = frame.opening + step + frame.closing
        return Reply(tuple(chunks), problem, json.dumps(message), repro, body, frame=replace(frame, life=self.life))


def _given(value: Message, route: Route) -> Message:
    """A line without its nulls. A misspelt key is refused, or its text would count as lost by the engine."""
    given = {key: item for key, item in value.items() if item is not None}
    keys = (*_KEYS.get(route, _TEXT), *_ANY_ROUTE)
    for key in given:
        if key not in keys:
            raise Malformed(f"the adapter wrote the key {key[:40]!r}; on this route a line takes {', '.join(keys)}")
    return given


def _problem(value: Message) -> Problem | None:
    return next((Problem(kind, text) for kind in _FAILURES if (text := typed(value, kind, str)) is not None), None)


def _chunk(line: bytes, value: Message, route: Route, seconds: float) -> Chunk:
    if (openai := typed(value, "openai", dict)) is not None:
        return read_chunk(line, openai, route, seconds)
    if route is Route.CALL:
        return Chunk(line, json=typed(value, "answer", dict) or {}, seconds=seconds)
    if route in _KEYS:
        vectors = (read_vector(value["vector"], typed(value, "index", int)),) if "vector" in value else ()
        return Chunk(line, (), read_usage(value), vectors, seconds=seconds, tokens=ids_in(value, "tokens"))
    try:
        data = bytes_of(typed(value, "text", str) or "") + bytes.fromhex(typed(value, "hex", str) or "")
    except ValueError:
        raise Malformed("'hex' is not hexadecimal") from None
    reason, reasoning = typed(value, "finish_reason", str), typed(value, "reasoning", str) or ""
    deltas = (Delta(data, finish_reason=reason, reasoning=reasoning),) if value.keys() & _TEXT else ()
    return Chunk(line, deltas, read_usage(value), seconds=seconds)
