"""The JSON-lines protocol of adapters: the messages, apart from the pipe that carries them."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sayback.errors import NotRun, WouldNotStart
from sayback.exchange import Chunk, Delta, Problem, Reply, Request, Route
from sayback.models.catalogue import Model
from sayback.script import bytes_of
from sayback.targets.base import MAX_CHUNKS, Offer
from sayback.targets.openai_objects import Malformed, parse, read_chunk, read_usage, read_vector, typed

Message = Mapping[str, Any]
Ask = Callable[[Message], Iterator[bytes]]  # sends one message, and yields the lines that come back


class Interrupted(Exception):
    """The lines ended before the answer did."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def load_message(model: Model, path: str) -> Message:
    return {"load": {"path": path, "embeddings": model.embeds, "context": model.context}}


def request_message(request: Request) -> Message:
    extra = {} if request.hang_up_after is None else {"hang_up_after": request.hang_up_after}
    return {"route": request.route.value, "request": request.fields, **extra}


def load(ask: Ask, model: Model) -> tuple[Offer, str]:
    """Have the adapter load a model. Returns what it offers, and its version."""
    try:
        answer = parse(next(ask(load_message(model, str(model.path)))))
        if "refusal" in answer:
            raise NotRun(f"the adapter does not load {model.name}.gguf: {answer['refusal']}")
        if "error" in answer:
            raise WouldNotStart(f"cannot load {model.path.name}: {answer['error']}", str(answer.get("hint", "")))
        ready = typed(answer, "ready", dict) or {}
        routes = frozenset(map(Route, typed(ready, "routes", list) or ()))
        features = frozenset(map(str, typed(ready, "features", list) or ()))
        if not routes:
            raise Malformed("it names no routes")
    except (Malformed, ValueError) as error:
        hint = 'It must answer with one line such as {"ready": {"routes": ["completion"], "features": []}}.'
        raise WouldNotStart(f"the adapter's answer to `load` is not usable: {error}", hint) from None
    return Offer(routes, features), str(ready.get("version", ""))


@dataclass(frozen=True)
class AdapterClient:
    ask: Ask
    offer: Offer
    repro: Callable[[Request], str]

    def send(self, request: Request) -> Reply:
        message, start = request_message(request), time.perf_counter()
        chunks: list[Chunk] = []
        problem, line = None, b""
        try:
            for line in self.ask(message):
                value = parse(line)
                if "refusal" in value or "error" in value:
                    kind = "refusal" if "refusal" in value else "error"
                    problem = Problem("refusal" if kind == "refusal" else "error", str(value[kind]))
                    break
                if set(value) != {"done"}:
                    chunks.append(_chunk(line, value, request.route, time.perf_counter() - start))
                if "done" in value:
                    break
                if len(chunks) > MAX_CHUNKS:
                    raise Interrupted(Problem("endless", f"the reply has more than {MAX_CHUNKS} chunks"))
        except Interrupted as interruption:
            problem = interruption.problem
        except Malformed as error:
            problem = Problem("malformed", str(error))
        body = b"\n".join([*(chunk.raw for chunk in chunks), line]) if problem else b""
        return Reply(tuple(chunks), problem, json.dumps(message), self.repro(request), body)


def _chunk(line: bytes, value: Message, route: Route, seconds: float) -> Chunk:
    if (openai := typed(value, "openai", dict)) is not None:
        return read_chunk(line, openai, route, seconds)
    if "vector" in value or route in (Route.EMBEDDINGS, Route.DECODE):
        vectors = (read_vector(value["vector"], typed(value, "index", int)),) if "vector" in value else ()
        return Chunk(line, (), read_usage(value), vectors, seconds=seconds)
    try:
        data = bytes_of(typed(value, "text", str) or "") + bytes.fromhex(typed(value, "hex", str) or "")
    except ValueError:
        raise Malformed("'hex' is not hexadecimal") from None
    delta = Delta(data, finish_reason=typed(value, "finish_reason", str))
    return Chunk(line, (delta,), read_usage(value), seconds=seconds)
