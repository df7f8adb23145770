"""The adapter's program. Run it as: python -m sayback.adapters.libllama PREFIX [FIELD=VALUE ...]

Each FIELD is one of llama_model_params or llama_context_params.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .calls import Calls
from .headers import Unreadable
from .library import Lacking, LoadedLibrary

Message = Mapping[str, Any]
_FLASH_ON = {"flash_attn": True, "flash_attn_type": 1}
LAUNCHES: dict[str, dict[str, Any]] = {
    "cpu": {"n_gpu_layers": 0},
    "flash-on": _FLASH_ON,
    "flash-off": {"flash_attn": False, "flash_attn_type": 0, "type_v": 1},
    "q8-cache": {**_FLASH_ON, "type_k": 8, "type_v": 8},
    "projector": {},  # a check loads it itself
}
_SPARE_BYTES = 2**30  # a misread state has made a build ask for 15 GB


class LibraryAdapter:
    def __init__(self, library: LoadedLibrary, fields: Mapping[str, Any]) -> None:
        self._c, self._ffi, self._given = library, library.ffi, fields
        self._fields: dict[str, Any] = {}
        self._model: Any = None
        self._vocab: Any = None
        self._calls: Calls | None = None
        structs = library.headers.structs()
        known = {*structs["llama_model_params"]["fields"], *structs["llama_context_params"]["fields"]}
        if unknown := fields.keys() - known:
            raise Unreadable(f"error: invalid argument: {min(unknown)}")
        if library.function("ggml_backend_load_all_from_path"):
            library("ggml_backend_load_all_from_path", dir_path=os.fsencode(library.folder))
        library("llama_backend_init")

    def answer(self, message: Message) -> Iterator[Message]:
        try:
            if "load" in message:
                yield self._load(message["load"])
                return
            routes = {"tokenize": self._tokenize, "decode": self._decode, "embeddings": self._embed, "call": self._call}
            yield from routes[message["route"]](message["request"])
            yield {"done": True}
        except Lacking as error:
            yield {"error" if "load" in message else "refusal": str(error)}
        except (RuntimeError, TypeError, OverflowError, MemoryError) as error:
            yield {"error": f"{type(error).__name__}: {error}"}

    def _load(self, load: Message) -> Message:
        self._reset()
        if self._model:
            self._c("llama_model_free", model=self._model)
        self._model = None
        fields = {"n_gpu_layers": 0, "n_ctx": load["context"], "n_batch": load["context"]}
        if not load.get("own_threads"):
            fields.update(n_threads=1, n_threads_batch=1)
        if load["embeddings"]:
            fields.update(embeddings=True, n_ubatch=load["context"])
        fields.update(self._given)
        for launch in load.get("launches", {}):
            fields.update(LAUNCHES.get(launch, {}))
        if not fields["n_gpu_layers"]:
            fields["devices"] = self._ffi.new("ggml_backend_dev_t[1]")
        _bound_memory(None if fields["n_gpu_layers"] or load.get("own_threads") else Path(load["path"]))
        self._fields, params = fields, self._c.defaults("llama_model_default_params", fields)
        self._model = self._c("llama_model_load_from_file", path_model=load["path"].encode(), params=params)
        if not self._model:
            raise RuntimeError("llama_model_load_from_file returned NULL")
        self._vocab = self._c("llama_model_get_vocab", model=self._model)
        self._c("llama_free", ctx=self._context())  # the log then tells the device
        routes = ["tokenize", "call", "embeddings" if load["embeddings"] else "decode"]
        features = ["batch", "token_ids", "embedding_usage"] if load["embeddings"] else ["embd", "sequences"]
        fields_of_a_call = ["function", "arguments", "show", "read", "describe", "reset"]
        return {"ready": {"routes": routes, "features": features + fields_of_a_call, "launches": [*LAUNCHES]}}

    def _context(self, **fields: Any) -> Any:
        params = self._c.defaults("llama_context_default_params", self._fields | fields)
        if not (context := self._c("llama_init_from_model", model=self._model, params=params)):
            raise RuntimeError("llama_init_from_model returned NULL")
        return context

    def _ids(self, text: str) -> list[int]:
        data = text.encode(errors="surrogateescape")
        tokens = self._ffi.new("llama_token[]", len(data) + 8)
        buffer = {"tokens": tokens, "n_tokens_max": len(tokens), "add_special": True, "parse_special": True}
        count = self._c("llama_tokenize", vocab=self._vocab, text=data, text_len=len(data), **buffer)
        return list(tokens[0:count])

    def _tokenize(self, request: Message) -> Iterator[Message]:
        yield {"tokens": self._ids(request["prompt"])}

    def _submit(self, context: Any, given: Message) -> int:
        """Returns the batch's length. What `given` leaves out is a null pointer."""
        count, new = len(given.get("tokens") or given["embd"]), self._ffi.new
        sequences = [new("llama_seq_id[]", [number]) for number in given.get("seq_id", ())]
        arrays = {
            "token": ("llama_token[]", given.get("tokens")),
            "embd": ("float[]", [value for row in given.get("embd", ()) for value in given["rows"][row]]),
            "pos": ("llama_pos[]", given.get("pos")),
            "n_seq_id": ("int32_t[]", [1] * len(sequences)),
            "seq_id": ("llama_seq_id *[]", sequences),
            "logits": ("int8_t[]", "logits" in given and [place in given["logits"] for place in range(count)]),
        }
        fields = {field: new(kind, values) for field, (kind, values) in arrays.items() if values}
        batch = new("llama_batch *", {"n_tokens": count, **fields})
        if status := self._c("llama_decode", ctx=context, batch=batch[0]):
            raise RuntimeError(f"llama_decode returned {status}")
        return count

    def _decode(self, request: Message) -> Iterator[Message]:
        is_shared = any(any(batch.get("seq_id", ())) for batch in request["batches"])
        context = self._context(n_seq_max=1 + is_shared)
        try:
            width = self._c("llama_vocab_n_tokens", vocab=self._vocab)
            for given in request["batches"]:
                count = self._submit(context, given)
                for place in given.get("logits", [count - 1]):
                    yield {"vector": self._row(self._c("llama_get_logits_ith", ctx=context, i=place), width)}
        finally:
            self._c("llama_free", ctx=context)

    def _embed(self, request: Message) -> Iterator[Message]:
        given = request.get("input")
        texts = given if isinstance(given, list) and given and not isinstance(given[0], int) else [given]
        if not all(isinstance(text, str | list) for text in texts):
            raise Lacking("an input is a text, or a list of ids")
        inputs: list[Any] = [self._ids(text) if isinstance(text, str) else text for text in texts]
        size = self._c("llama_vocab_n_tokens", vocab=self._vocab)
        if not all(0 < len(ids) <= self._fields["n_ubatch"] and 0 <= min(ids) <= max(ids) < size for ids in inputs):
            raise Lacking("an input is empty, too long for the context, or holds an id of no token")
        context, width = self._context(), self._c("llama_model_n_embd", model=self._model)
        try:
            for index, ids in enumerate(inputs):
                if memory := self._c("llama_get_memory", ctx=context):
                    self._c("llama_memory_clear", mem=memory, data=True)
                self._submit(context, {"tokens": ids, "logits": range(len(ids))})
                pooled = self._c("llama_get_embeddings_seq", ctx=context, seq_id=0)
                yield {"vector": self._row(pooled, width), "index": index}
        finally:
            self._c("llama_free", ctx=context)
        yield {"usage": dict.fromkeys(("prompt_tokens", "total_tokens"), sum(map(len, inputs)))}

    def _row(self, pointer: Any, width: int) -> list[float]:
        if not pointer:
            raise RuntimeError("the library gave NULL for a row that was asked for")
        return list(self._ffi.unpack(pointer, width))

    def _call(self, request: Message) -> Iterator[Message]:
        if request.get("describe"):
            yield {"answer": self._c.described()}
            return
        if request.get("reset") or not self._calls:
            self._reset()
            params = self._c.defaults("llama_context_default_params", self._fields)
            self._calls = Calls(self._c, {"model": self._model, "vocab": self._vocab, "params": params})
        yield {"answer": self._calls.answer(request)}

    def _reset(self) -> None:
        if self._calls:
            self._calls.close()
        self._calls = None


def _bound_memory(fixture: Path | None) -> None:
    """A GPU's driver reserves far more than it uses, and the user's own weights may take any amount."""
    if sys.platform != "win32":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_DATA)
        wanted = _SPARE_BYTES + 4 * fixture.stat().st_size if fixture and fixture.exists() else most
        resource.setrlimit(resource.RLIMIT_DATA, (wanted if most < 0 else min(wanted, most), most))


def main(prefix: str, flags: Sequence[str]) -> None:
    # Native code may print to standard output, so the protocol moves to a descriptor of its own.
    protocol = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    cache = os.environ.get("HEADERS_CACHE")
    try:
        fields = {name: json.loads(value) for name, _, value in (flag.partition("=") for flag in flags)}
        adapter = LibraryAdapter(LoadedLibrary(Path(prefix), Path(cache) if cache else None), fields)
    except Unreadable as error:
        sys.exit(str(error))
    for line in sys.stdin:
        for answer in adapter.answer(json.loads(line)):
            print(json.dumps(answer), file=protocol, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
