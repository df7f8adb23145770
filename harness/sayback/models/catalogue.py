"""Models by name, and their files."""

import os
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from sayback.errors import UsageError
from sayback.files import write_atomically
from sayback.models import gguf_file, template, weights
from sayback.models.encoder import Encoder
from sayback.models.spec import DecoderSpec, EchoSpec, EncoderSpec, Spec, load_spec, standard_names
from sayback.models.vocabulary import Vocabulary
from sayback.script import DELAY

ECHO, ENCODER = "echo", "encoder"
S = TypeVar("S", DecoderSpec, EncoderSpec)


@dataclass(frozen=True)
class Model:
    """A GGUF file for a target to load: a fixture, or a user's own model, which has no spec."""

    name: str
    path: Path
    embeds: bool = False
    context: int = 4096
    spec: Spec | None = None


@cache
def standard(name: str) -> Spec:
    return load_spec(name)


def standard_specs() -> list[Spec]:
    return [standard(name) for name in standard_names()]


def build(spec: Spec, path: str | Path) -> Model:
    """Write a spec's GGUF file. The same spec always gives the same bytes."""
    near = Path(path).parent  # in a run that is the scratch folder, which is removed even after SIGKILL
    usable = near.is_dir() and os.access(near, os.W_OK)
    with tempfile.TemporaryDirectory(prefix=".", dir=near if usable else None) as folder:
        draft = Path(folder, "draft.gguf")
        if isinstance(spec, EncoderSpec):
            gguf_file.write_encoder(draft, encoder_of(spec))
        else:
            vocabulary = vocabulary_of(spec)
            _check_playable(vocabulary)
            make = weights.echo_weights if isinstance(spec, EchoSpec) else weights.last_id_weights
            gguf_file.write_decoder(draft, vocabulary, make(vocabulary))
        write_atomically(Path(path), draft.read_bytes())
    return Model(spec.name, Path(path), isinstance(spec, EncoderSpec), spec.context, spec)


def vocabulary_of(spec: DecoderSpec) -> Vocabulary:
    return _vocabulary(_frozen(spec))


def encoder_of(spec: EncoderSpec) -> Encoder:
    return _encoder(_frozen(spec))


def fingerprint_of(spec: Spec) -> str:
    return (encoder_of(spec) if isinstance(spec, EncoderSpec) else vocabulary_of(spec)).fingerprint


_vocabulary, _encoder = cache(Vocabulary), cache(Encoder)


def _frozen(spec: S) -> S:
    """Lists and tuples in a spec mean the same, and must give the same fingerprint."""
    lists: dict[str, Any] = {key: tuple(value) for key, value in vars(spec).items() if isinstance(value, list)}
    return replace(spec, **lists)


def _check_playable(vocabulary: Vocabulary) -> None:
    name = vocabulary.spec.name
    if len(vocabulary.entries) > 2**weights.BITS:
        raise UsageError(f"{name}: {len(vocabulary.entries)} tokens, cues included; the most is {2**weights.BITS}")
    if len(vocabulary.tokenize(template.tail(vocabulary.spec))) > DELAY // 2:
        raise UsageError(f"{name}: its template puts over {DELAY // 2} tokens after the user's message")
