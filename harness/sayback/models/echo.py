"""The two decoders with hand-made weights: the echo model, and the model that always picks its last id."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sayback.errors import UsageError
from sayback.models import decoder, gguf_file, weights
from sayback.models.decoder import FINGERPRINTED, DecoderSpec
from sayback.models.spec import fingerprint_of
from sayback.models.vocabulary import Vocabulary
from sayback.script import DELAY


class HandMadeSpec(DecoderSpec):
    @property
    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def tensors(self) -> dict[str, weights.Matrix]: ...

    def write(self, path: Path) -> None:
        self.check_size()
        gguf_file.write_decoder(path, self.vocabulary, self.tensors())

    def check_size(self) -> None:
        count, most = len(self.vocabulary.entries), 2**weights.BITS
        if count > most:
            raise UsageError(f"{self.name}: {count} tokens, cues included; the most is {most}")
        if len(self.vocabulary.tokenize(decoder.template_tail(self))) > DELAY // 2:
            raise UsageError(f"{self.name}: its template puts over {DELAY // 2} tokens after the user's message")


@dataclass(frozen=True, kw_only=True)
class EchoSpec(HandMadeSpec):
    """A model that says whatever script its prompt holds."""

    kind = "echo"

    pieces: Sequence[str | bytes] = ()  # tokens beside the 256 single bytes

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self, "EchoSpec", (*FINGERPRINTED, "pieces"))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self, pieces=self.pieces)

    def tensors(self) -> dict[str, weights.Matrix]:
        return weights.echo_weights(self.vocabulary)


@dataclass(frozen=True, kw_only=True)
class LastIdSpec(HandMadeSpec):
    """A model that always picks its last id: a control token if the spec lists `last` as one, else a word."""

    kind = "last-id"

    last: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.last.encode()) < 2:
            raise UsageError("last needs at least two characters: each single byte has an id of its own")

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self, "LastIdSpec", FINGERPRINTED)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self, last=self.last)

    def tensors(self) -> dict[str, weights.Matrix]:
        return weights.last_id_weights(self.vocabulary)
