"""`library`: call any function of libllama by name, in the process of the adapter that holds the fixture."""

import base64
import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from sayback.c_interface.changes import together
from sayback.c_interface.declarations import Declarations, Interface
from sayback.errors import Failure, Harm, UnknownModel, Unsupported, UsageError
from sayback.exchange import Request, repro_of
from sayback.launches import Launch
from sayback.models.echo import HandMadeSpec
from sayback.models.miniatures.design import Array, letters
from sayback.models.prompts import prompt_for
from sayback.models.vocabulary import Vocabulary
from sayback.probes.probe import Probe
from sayback.protocols.client import Offer
from sayback.script import BOS, END, spell
from sayback.targets.libllama import declared_in
from sayback.targets.process import UNKNOWN_ARCHITECTURE

MODEL, VOCAB = {"handle": "model"}, {"handle": "vocab"}
Handle = dict[str, str]
StateKind = Literal["whole", "sequence", "file"]
TOLERANCE = 0.05  # for each logit
_SESSION_FILE = "session.bin"


@dataclass(frozen=True)
class Filled:
    """What a call did to a buffer."""

    count: int  # which it returned
    items: Any  # as many as it says that it wrote: bytes, or a list


@dataclass(frozen=True)
class Library(Probe):
    """Arguments that a build does not take are left out. Bytes and lists become arrays."""

    def __call__(self, function: str, /, **arguments: Any) -> Any:
        """Its result: a number, a text, None for NULL, or a handle to pass on."""
        return self.answer(function, arguments)["result"]

    def answer(self, function: str, arguments: dict[str, Any], **more: Any) -> dict[str, Any]:
        """The record holds one exchange for a check, whose command repeats all of its calls."""
        log = self.session.log
        earlier = log.exchanges[-1:]
        given = {name: {"hex": value.hex()} if isinstance(value, bytes) else value for name, value in arguments.items()}
        fields = {"function": function, "arguments": given, **more, **({} if earlier else {"reset": True})}
        try:
            reply = self.attempt(Request(self.route, fields))
        finally:
            replies = [exchange.reply for exchange in (*earlier, log.last)]
            log.reset([replace(log.last, reply=replace(log.last.reply, repro=repro_of(replies)))])
        if reply.problem and reply.problem.kind == "refusal":
            raise Unsupported(reply.problem.message)
        answer = dict(self.accepted(reply).chunks[0].json)
        if answer["overran"]:
            raise Failure(function, expected="it keeps within the buffer", observed="it writes past it", harm=Harm.TEXT)
        return answer

    def filling(self, function: str, buffer: str, room: int, /, **arguments: Any) -> Filled:
        """For a function that fills a buffer of `room` items. One that writes past it fails the check."""
        answer = self.answer(function, {**arguments, buffer: {"room": room}}, show=[buffer])
        items, count = answer["shown"][buffer], answer["result"]
        return Filled(count, (bytes.fromhex(items) if isinstance(items, str) else items)[: max(count, 0)])

    def floats(self, function: str, count: int, /, **arguments: Any) -> Array | None:
        """For a function that returns a pointer to so many."""
        values = self.answer(function, arguments, read=count)["result"]
        return None if values is None else np.array(values)

    def ids(self, text: bytes, room: int = 600, *, bos: bool = False, special: bool = True) -> Filled:
        options = {"n_tokens_max": room, "add_special": bos, "parse_special": special}
        return self.filling("llama_tokenize", "tokens", room, vocab=VOCAB, text=text, text_len=len(text), **options)

    def text(self, ids: Sequence[int], room: int = 600) -> Filled:
        given = {"tokens": list(ids), "n_tokens": len(ids), "remove_special": False, "unparse_special": True}
        return self.filling("llama_detokenize", "text", room, vocab=VOCAB, text_len_max=room, **given)

    def context(self, **fields: Any) -> "Context":
        params = {"handle": "params", "fields": {"n_ctx": 512, "n_batch": 512, **fields}}
        if not (handle := self("llama_init_from_model", model=MODEL, params=params)):
            raise Failure(expected="a context", observed="NULL", harm=Harm.SERVER_ERROR)
        return Context(self, handle, self("llama_get_memory", ctx=handle))

    def prompt(self, script: str = "abcdef") -> list[int]:
        """The echo model goes on to say the script. A miniature gets letters that depend on it."""
        if not self.is_echo:
            return [0, *letters(script, 23).encode()]
        text = prompt_for(self.vocabulary, (*spell(script), END), 0)
        return [self.vocabulary.id_of(BOS), *(self.vocabulary.ids[token] for token in self.vocabulary.tokenize(text))]

    def expect_alike(self, logits: Array, fresh: Array, what: str) -> None:
        __tracebackhide__ = True
        if not np.abs(logits - fresh).max() <= TOLERANCE:
            raise Failure(what, expected="the logits of a fresh prompt", observed="others", harm=Harm.TEXT)

    @property
    def is_echo(self) -> bool:
        return isinstance(self.session.model(self.model).spec, HandMadeSpec)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.session.spec(self.model, HandMadeSpec).vocabulary  # type: ignore[type-abstract]

    @property
    def projector_path(self) -> str:
        return str(self.session.model(self.model).companions[Launch.PROJECTOR])

    @property
    def interface(self) -> Interface:
        def describe() -> Interface:
            return msgspec.convert(self.send(Request(self.route, {"describe": True})).chunks[0].json, Interface)

        return self.once("interface", describe, lasting=True)

    @property
    def binding(self) -> Declarations | None:
        """What the files of --binding declare together."""
        parts = {name: declared_in(name) for name in self.session.settings.bindings}
        for name, part in parts.items():
            if not self.interface.has_any_of(part):
                raise UsageError(f"{name}: the library has none of its functions and structs under these names")
        return together(list(parts.values()), self.interface) if parts else None

    @property
    def offer(self) -> Offer:
        try:
            return super().offer
        except Failure as failure:
            if UNKNOWN_ARCHITECTURE.search(failure.message):
                raise UnknownModel(f"this build does not know the architecture of {self.model.name}") from None
            raise


@dataclass(frozen=True)
class Context:
    library: Library
    handle: Handle
    memory: Handle

    def decode(self, ids: Sequence[int], start: int = 0, sequence: int = 0) -> int:
        """The return code. Only the last token asks for logits."""
        count = len(ids)
        batch = {"n_tokens": count, "token": list(ids), "pos": list(range(start, start + count))}
        batch |= {"n_seq_id": [1] * count, "seq_id": [[sequence]] * count, "logits": [*[0] * (count - 1), 1]}
        code: int = self.library("llama_decode", ctx=self.handle, batch={"fields": batch})
        return code

    def logits(self, row: int = -1) -> Array | None:
        width = self.library("llama_vocab_n_tokens", vocab=VOCAB)
        return self.library.floats("llama_get_logits_ith", width, ctx=self.handle, i=row)

    def after(self, ids: Sequence[int], start: int = 0, sequence: int = 0) -> Array:
        """The logits after a valid batch."""
        code = self.decode(ids, start, sequence)
        logits = None if code else self.logits()
        if logits is None:
            raise Failure(expected="logits", observed=f"llama_decode returns {code}", harm=Harm.SERVER_ERROR)
        return logits

    def sequences(self, operation: str, **arguments: Any) -> Any:
        """One of llama_memory_seq_rm, _cp, _keep, _add and _div."""
        return self.library(f"llama_memory_seq_{operation}", mem=self.memory, **arguments)

    def last_position(self, sequence: int = 0) -> int:
        position: int = self.sequences("pos_max", seq_id=sequence)
        return position

    def saved(self, kind: StateKind) -> bytes:
        call, own = self.library, {"ctx": self.handle, **({"seq_id": 0} if kind == "sequence" else {})}
        if kind == "file":
            if not call("llama_state_save_file", **own, path_session=str(self._file), tokens=[0], n_token_count=1):
                raise Failure(expected="a saved session", observed="llama_state_save_file fails")
            return self._file.read_bytes()
        stem = "llama_state_seq" if kind == "sequence" else "llama_state"
        size = call(f"{stem}_get_size", **own)
        state: bytes = call.filling(f"{stem}_get_data", "dst", size, **own, size=size).items
        return state

    def restores(self, kind: StateKind, state: bytes) -> bool:
        """Whether it says that it took the whole state."""
        call = self.library
        if kind == "file":
            self._file.write_bytes(state)
            tokens = {"tokens_out": {"room": 8}, "n_token_capacity": 8, "n_token_count_out": {"room": 1}}
            return bool(call("llama_state_load_file", ctx=self.handle, path_session=str(self._file), **tokens))
        given = {"ctx": self.handle, "src": state, "size": len(state)}
        if kind == "sequence":
            return bool(call("llama_state_seq_set_data", **given, dest_seq_id=0) == len(state))
        return bool(call("llama_state_set_data", **given) == len(state))

    @property
    def _file(self) -> Path:
        return self.library.session.store.scratch / _SESSION_FILE


def packed(state: bytes) -> str:
    return base64.b64encode(zlib.compress(state)).decode()


def unpacked(text: str) -> bytes:
    """A report may come from anyone."""
    return zlib.decompressobj().decompress(base64.b64decode(text), 2**24)


def digest(state: bytes) -> str:
    return hashlib.sha256(state).hexdigest()[:12]
