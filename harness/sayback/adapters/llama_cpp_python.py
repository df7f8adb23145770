"""The adapter for llama-cpp-python. It runs in any interpreter that has the binding, with or without sayback."""

from __future__ import annotations

import inspect
import json
import os
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

FEATURES = ["finish_reason", "usage", "embedding_usage", "openai", "text_chunks", "hang_up", "messages", "batch"]
GENERATION = ["completion", "completion-stream", "chat", "chat-stream"]
INSTALL = (
    "Install it there with: pip install llama-cpp-python (it compiles for some minutes). "
    "Or name another environment as binding:PYTHON, or a server by its URL."
)


def llama_arguments(load: Mapping[str, Any], call: Mapping[str, Any]) -> dict[str, Any]:
    """What `Llama` is made with. One thread, because a tiny model gains nothing from more."""
    arguments = {"model_path": load["path"], "n_ctx": load["context"], "n_threads": 1, "n_threads_batch": 1}
    if load["embeddings"]:
        arguments.update(embedding=True, n_batch=load["context"], n_ubatch=load["context"])
    if call.get("logprobs"):
        arguments.update(logits_all=True)
    return {**arguments, "verbose": False}


def call_for(route: str, fields: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The method of `Llama` for a request, and its arguments."""
    arguments = dict(fields, stream=True) if route.endswith("-stream") else dict(fields)
    if arguments.get("logit_bias"):  # JSON has only string keys, and the binding takes ids
        arguments["logit_bias"] = {int(token): bias for token, bias in arguments["logit_bias"].items()}
    methods = {"completion": "create_completion", "chat": "create_chat_completion", "embeddings": "create_embedding"}
    return methods[route.partition("-")[0]], arguments


class Adapter:
    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self._overrides = overrides
        self._load: Mapping[str, Any] = {}
        self._llamas: dict[str, Any] = {}

    def answer(self, line: str) -> Iterator[str]:
        """The lines that answer one line. Nothing follows the last, so a reader may stop there."""
        message = json.loads(line)
        try:
            for event in self._open(message["load"]) if "load" in message else self._serve(message):
                yield json.dumps(event, default=float)  # logprobs are NumPy floats
        except Exception as error:
            refused = isinstance(error, ValueError) and not isinstance(error, UnicodeError) and "load" not in message
            yield json.dumps({"refusal" if refused else "error": f"{type(error).__name__}: {error}"})

    def close(self) -> None:
        while self._llamas:
            self._llamas.popitem()[1].close()

    def _open(self, load: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        try:
            import llama_cpp
        except ImportError as error:
            yield {"error": f"llama-cpp-python is not installed in {sys.executable} ({error})", "hint": INSTALL}
            return
        for name in set(self._overrides) - set(inspect.signature(llama_cpp.Llama).parameters):
            raise TypeError(f"Llama() takes no argument {name!r}")
        self.close()
        self._load = load
        llama = self._llama({})
        routes = ["embeddings"] if load["embeddings"] else GENERATION
        methods = [getattr(llama, call_for(route, {})[0]) for route in routes]
        fields = sorted({name for method in methods for name in inspect.signature(method).parameters})
        features = [name for name in FEATURES if name != "batch" or load["embeddings"]]
        yield {"ready": {"routes": routes, "features": features + fields, "version": llama_cpp.__version__}}

    def _llama(self, call: Mapping[str, Any]) -> Any:
        from llama_cpp import Llama

        arguments = {**llama_arguments(self._load, call), **self._overrides}
        if repr(arguments) not in self._llamas:
            self._llamas[repr(arguments)] = Llama(**arguments)
        return self._llamas[repr(arguments)]

    def _serve(self, message: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        method, arguments = call_for(message["route"], message["request"])
        reply = getattr(self._llama(arguments), method)(**arguments)
        for chunk in islice(reply, message.get("hang_up_after")) if arguments.get("stream") else [reply]:
            yield {"openai": chunk}
        yield {"done": True}


def main() -> None:
    # Native code may print to standard output, so the protocol moves to a descriptor of its own.
    protocol = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    adapter = Adapter(json.loads(sys.argv[1]) if sys.argv[1:] else {})
    for line in sys.stdin:
        for answer in adapter.answer(line):
            print(answer, file=protocol, flush=True)


if __name__ == "__main__":
    main()
