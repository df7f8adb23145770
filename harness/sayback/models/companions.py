"""The files that a model's launches take: a draft, an adapter or a projector."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sayback.errors import UsageError
from sayback.launches import Launch
from sayback.models import gguf_file
from sayback.models.echo import EchoSpec
from sayback.models.miniatures import adapter, projector
from sayback.models.miniatures.design import Design
from sayback.models.miniatures.spec import MiniatureSpec
from sayback.models.spec import Spec

# The wrong draft says each of a pair for the other. They are common in scripts, so drafts break off at every place.
MISTAKES = ((b"e", b"o"), (b"1", b"2"), (b"S", b"x"), (b" two", b"OP"))


def companions_of(launches: Sequence[Launch], spec: Spec, path: Path) -> dict[Launch, Path]:
    """Writes them beside the model's own file."""
    companions = {Launch.DRAFT: path} if Launch.DRAFT in launches else {}
    for launch in launches:
        if launch in _WRITERS:
            companions[launch] = path.with_name(f"{spec.name}.{launch.value}.gguf")
            _WRITERS[launch](companions[launch], spec)
    return companions


def _write_wrong_draft(path: Path, spec: Spec) -> None:
    if not isinstance(spec, EchoSpec):
        raise UsageError(f"{spec.name} has no wrong draft: that is for an echo model")
    tensors, ids = spec.tensors(), spec.vocabulary.ids
    output = tensors["output.weight"].copy()
    for one, other in MISTAKES:
        if one in ids and other in ids:
            output[[ids[one], ids[other]]] = output[[ids[other], ids[one]]]
    gguf_file.write_decoder(path, spec.vocabulary, tensors | {"output.weight": output})


def _design_of(spec: Spec) -> Design:
    if not isinstance(spec, MiniatureSpec):
        raise UsageError(f"{spec.name} has no adapter and no projector: those are for a miniature")
    return spec.design


_WRITERS: dict[Launch, Callable[[Path, Spec], None]] = {
    Launch.WRONG_DRAFT: _write_wrong_draft,
    Launch.ADAPTER: lambda path, spec: adapter.write(path, _design_of(spec)),
    Launch.PROJECTOR: lambda path, spec: projector.write(path, _design_of(spec)),
}
