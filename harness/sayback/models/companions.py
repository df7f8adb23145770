"""A model with the files that its launches take: a draft, an adapter or a projector."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from sayback.errors import UsageError
from sayback.launches import SHORT_CONTEXT, Launch
from sayback.models import gguf_file
from sayback.models.catalogue import Model, build
from sayback.models.echo import EchoSpec
from sayback.models.miniatures import adapter, projector
from sayback.models.miniatures.design import Design
from sayback.models.miniatures.spec import MiniatureSpec
from sayback.models.spec import Spec

# The wrong draft says each of a pair for the other. They are common in scripts, so drafts break off at every place.
MISTAKES = ((b"e", b"o"), (b"1", b"2"), (b"S", b"x"), (b" two", b"OP"))


def build_with(launches: Sequence[Launch], spec: Spec, folder: Path) -> Model:
    model = build(spec, folder / f"{spec.name}.gguf")
    companions = {Launch.DRAFT: model.path} if Launch.DRAFT in launches else {}
    for launch in launches:
        if launch in _WRITERS:
            companions[launch] = folder / f"{spec.name}.{launch.value}.gguf"
            _WRITERS[launch](companions[launch], spec)
    context = SHORT_CONTEXT if Launch.CONTEXT_SHIFT in launches else model.context
    return replace(model, context=context, launches=tuple(launches), companions=companions)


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
