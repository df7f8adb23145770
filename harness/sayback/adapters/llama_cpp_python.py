"""The adapter for llama-cpp-python. It runs in any interpreter that has the binding, with or without sayback."""

from __future__ import annotations

import ctypes
import inspect
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

FEATURES = ["finish_reason", "usage", "embedding_usage", "openai", "text_chunks", "hang_up", "messages"]
GENERATION = ["completion", "completion-stream", "chat", "chat-stream"]
INSTALL = (
    "Install it there with: pip install llama-cpp-python (it compiles for some minutes). "
    "Or name another environment as binding:PYTHON, or a server by its URL."
)


LAUNCHES: dict[str, dict[str, Any]] = {
    "cpu": {"n_gpu_layers": 0, "offload_kqv": False, "op_offload": False},
    "flash-on": {"flash_attn": True},
    "flash-off": {"flash_attn": False, "type_v": 1},
    "q8-cache": {"flash_attn": True, "type_k": 8, "type_v": 8},
    "adapter": {},
}


def llama_arguments(load: Mapping[str, Any], call: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """What `Llama` is made with. One thread, because a tiny model gains nothing from more."""
    arguments = {"model_path": load["path"], "n_ctx": load["context"]}
    if not load.get("own_threads"):
        arguments.update(n_threads=1, n_threads_batch=1)
    if load["embeddings"]:
        arguments.update(embedding=True, n_batch=load["context"], n_ubatch=load["context"])
    if call.get("logprobs") is not None and call["logprobs"] is not False:  # a flag in chat, a count in a completion
        arguments.update(logits_all=True)
    arguments = {**arguments, "verbose": False, **overrides}
    for launch, path in load.get("launches", {}).items():
        arguments.update({"lora_path": path} if launch == "adapter" else LAUNCHES.get(launch, {}))
    return arguments


def call_for(route: str, fields: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The method of `Llama` for a request, and its arguments."""
    if route == "tokenize":  # as create_completion tokenizes a prompt
        return "tokenize", {"text": fields["prompt"].encode(), "special": True}
    arguments: dict[str, Any] = dict(fields, stream=True) if route.endswith("-stream") else dict(fields)
    if arguments.get("logit_bias"):  # JSON has only string keys, and the binding takes ids
        arguments["logit_bias"] = {int(token): bias for token, bias in arguments["logit_bias"].items()}
    if schema := (arguments.get("response_format") or {}).get("json_schema"):  # the binding has its own form for that
        arguments["response_format"] = {"type": "json_object", "schema": schema["schema"]}
    methods = {"completion": "create_completion", "chat": "create_chat_completion", "embeddings": "create_embedding"}
    return methods[route.partition("-")[0]], arguments


def decode(llama: Any, batches: Sequence[Mapping[str, Any]]) -> Iterator[list[float]]:
    """The logits that each batch asks for, through the low-level API, in a new context with two sequences.

    An adapter belongs to the binding's own context, so with one that is emptied and used.
    """
    import llama_cpp

    def array(kind: Any, values: Any) -> Any:
        return None if values is None else (kind * len(values))(*values)

    if llama.lora_path:
        context = llama.ctx
        llama.reset()
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), True)
    else:
        params = llama_cpp.llama_context_params.from_buffer_copy(llama.context_params)
        params.n_seq_max, params.n_batch = 2, params.n_ctx
        params.n_ctx *= 2  # each sequence gets its share
        context = llama_cpp.llama_init_from_model(llama.model, params)
    if not context:
        raise RuntimeError("llama_init_from_model failed")
    try:
        for given in batches:
            count, int32 = len(given.get("tokens") or given["embd"]), ctypes.c_int32
            rows = [value for row in given.get("embd", ()) for value in given["rows"][row]]
            sequences = [ctypes.pointer(int32(number)) for number in given.get("seq_id", ())]
            flags = [place in given["logits"] for place in range(count)] if "logits" in given else None
            batch = llama_cpp.llama_batch(
                n_tokens=count,
                token=array(int32, given.get("tokens")),
                embd=array(ctypes.c_float, rows or None),
                pos=array(int32, given.get("pos")),
                n_seq_id=array(int32, [1] * len(sequences) or None),
                seq_id=array(ctypes.POINTER(int32), sequences or None),
                logits=array(ctypes.c_int8, flags),
            )
            if status := llama_cpp.llama_decode(context, batch):
                raise RuntimeError(f"llama_decode returned {status}")
            for place in given.get("logits", [count - 1]):
                yield llama_cpp.llama_get_logits_ith(context, place)[: llama.n_vocab()]
    finally:
        if not llama.lora_path:
            llama_cpp.llama_free(context)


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
        routes = [*routes, "tokenize", *([] if load["embeddings"] else ["decode"])]
        features = [*FEATURES, *(["batch"] if load["embeddings"] else ["embd", "sequences", "token_ids"]), *fields]
        yield {
            "ready": {"routes": routes, "features": features, "version": llama_cpp.__version__, "launches": [*LAUNCHES]}
        }

    def _llama(self, call: Mapping[str, Any]) -> Any:
        from llama_cpp import Llama

        arguments = llama_arguments(self._load, call, self._overrides)
        if arguments.get("n_gpu_layers") and "verbose" not in self._overrides:  # the log then says where they went
            arguments["verbose"] = True
        if repr(arguments) not in self._llamas:
            self._llamas[repr(arguments)] = Llama(**arguments)
        return self._llamas[repr(arguments)]

    def _serve(self, message: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        if message["route"] == "decode":
            yield from ({"vector": logits} for logits in decode(self._llama({}), message["request"]["batches"]))
        else:
            method, arguments = call_for(message["route"], message["request"])
            reply = getattr(self._llama(arguments), method)(**arguments)
            for chunk in islice(reply, message.get("hang_up_after")) if arguments.get("stream") else [reply]:
                yield {"tokens" if method == "tokenize" else "openai": chunk}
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
