"""The kinds of model, and the one store that turns a `ModelRef` into files."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from sayback.errors import Declined, Inapplicable, NotRun, UsageError
from sayback.files import replacing
from sayback.launches import SHORT_CONTEXT, Launch
from sayback.models import gguf_file
from sayback.models.derived import catalogue
from sayback.models.derived.files import DerivedFiles
from sayback.models.derived.spec import DerivedSpec, ProjectorSpec, derived_of
from sayback.models.echo import EchoSpec, LastIdSpec
from sayback.models.encoder import RERANKER, EncoderSpec, RerankerSpec
from sayback.models.miniatures import adapter, agreed, projector, table
from sayback.models.miniatures.design import Design
from sayback.models.miniatures.spec import MiniatureSpec
from sayback.models.real import RealSpec, real_model, stand_in
from sayback.models.ref import ECHO, ENCODER, Model, ModelRef
from sayback.models.spec import Spec, read_spec, standard_names
from sayback.models.twin.spec import TwinSpec, twin_of, why_no_twin
from sayback.models.user_model import UserModel, user_models
from sayback.paths import cache_folder
from sayback.settings import Settings

LONG_ECHO = "echo-long"
# The wrong draft says each of a pair for the other. They are common in scripts, so drafts break off at every place.
MISTAKES = ((b"e", b"o"), (b"1", b"2"), (b"S", b"x"), (b" two", b"OP"))


@dataclass(frozen=True)
class ModelKind:
    """Where the models of one kind come from. With neither function, they come from spec files."""

    spec: type[Spec]
    opt_in: Callable[[], Iterable[Spec]] | None = None  # the shipped ones, which only the opt-in suites use
    made_for: Callable[[UserModel, ModelRef, "ModelStore"], Model] | None = None  # takes a model of --for


def cached_twin_path(name: str, fingerprint: str) -> Path:
    return cache_folder() / "twins" / fingerprint / f"{name}.gguf"


def _twin(model: UserModel, ref: ModelRef, store: "ModelStore") -> Model:
    """Where the cache cannot be written, the file lasts for this run."""
    if model.trouble:
        raise Declined(model.trouble)
    try:
        if why := why_no_twin(model):
            raise Inapplicable(why)
        spec = twin_of(model)
        _ = spec.vocabulary
    except UsageError as error:
        raise Declined(error.message) from None
    path = cached_twin_path(spec.name, spec.fingerprint)
    if os.access(path, os.R_OK):
        return Model.of(spec, path)
    try:
        return build(spec, path)
    except UsageError:
        return build(spec, store.scratch / path.name)


def _derived(model: UserModel, ref: ModelRef, store: "ModelStore") -> Model:
    return store.derived.model(derived_of(model, ProjectorSpec if ref.kind is ProjectorSpec else DerivedSpec), ref)


def _long_echo() -> list[Spec]:
    return [replace(read_spec(ECHO.name, {EchoSpec.kind: EchoSpec}), name=LONG_ECHO, context=32768)]


KINDS = (
    ModelKind(EchoSpec),
    ModelKind(EchoSpec, opt_in=_long_echo),
    ModelKind(LastIdSpec),
    ModelKind(EncoderSpec),
    ModelKind(RerankerSpec, opt_in=lambda: [RerankerSpec(name=RERANKER)]),
    ModelKind(MiniatureSpec, opt_in=lambda: table.shipped().values()),
    ModelKind(DerivedSpec, opt_in=lambda: catalogue.shipped().values(), made_for=_derived),
    ModelKind(ProjectorSpec, made_for=_derived),
    ModelKind(TwinSpec, made_for=_twin),
    ModelKind(RealSpec, made_for=lambda model, ref, store: real_model(model, ref, store.flags)),
)
_MADE_FOR = {kind.spec: kind.made_for for kind in KINDS if kind.made_for}


class ModelStore:
    """The models of one run. `from_files` says that the target has no models of its own."""

    def __init__(self, settings: Settings, scratch: Path, *, from_files: bool = False, context: int = 0) -> None:
        self.fixtures = specs_with(settings.fixtures)
        self._settings, self.scratch = settings, scratch
        self.flags: str = f"{settings.target} {settings.engine_args}"
        self._from_files, self._context = from_files, context
        self.derived = DerivedFiles(scratch)

    def model(self, ref: ModelRef) -> Model:
        """The file, which is written now if need be. Raises `NotRun` if this run has no such model."""
        if self._settings.any_model:
            return stand_in(self._settings, embeds=ref == ENCODER, from_file=self._from_files, context=self._context)
        if ref.kind:
            return self._made_for(ref, ref.kind)
        if ref.name not in self.fixtures:
            raise NotRun(f"there is no fixture named {str(ref)!r}", "Give its spec with --fixture.")
        spec = self.fixtures[ref.name]
        if isinstance(spec, DerivedSpec):
            return self.derived.model(spec, ref)
        return replace(build_with(ref.launches, spec, self.scratch), name=str(ref))

    def _made_for(self, ref: ModelRef, kind: type[Spec]) -> Model:
        for model in user_models(self._settings.for_models):
            if model.name == ref.name:
                return replace(_MADE_FOR[kind](model, ref, self), args=model.deployment.args)
        raise NotRun("this suite is about a model of your own", "Name one with --for MODEL")


def ref_in_report(text: str) -> ModelRef:
    """The model that a saved result names."""
    ref = ModelRef.of_fixture(text)
    prefix, _, name = ref.name.partition("-")
    for kind in _MADE_FOR:
        if kind.kind == prefix:
            return ModelRef(name, kind, ref.launches)
    return ref


def load_spec(source: str | Path) -> Spec:
    """Read a spec from a TOML file, or a standard fixture's by its name."""
    if source in opt_in_specs():
        return opt_in_specs()[str(source)]
    return read_spec(source, {kind.spec.kind: kind.spec for kind in KINDS if not (kind.opt_in or kind.made_for)})


@cache
def standard(name: str) -> Spec:
    return load_spec(name)


def standard_specs() -> list[Spec]:
    return [standard(name) for name in standard_names()]


@cache
def opt_in_specs() -> dict[str, Spec]:
    return {spec.name: spec for kind in KINDS if kind.opt_in for spec in kind.opt_in()}


def specs_in(source: str) -> Sequence[Spec]:
    """One, but for a table of miniatures."""
    if not table.is_table(source):
        return [load_spec(source)]
    agreed.beside((source,))  # a damaged file is refused before any engine is started
    return table.read_table(source)


def specs_with(sources: Sequence[str]) -> dict[str, Spec]:
    """The standard fixtures and the user's own, by name. The user's first echo spec stands in for the echo model."""
    own = [spec for source in sources for spec in specs_in(source)]
    specs = {spec.name: spec for spec in (*standard_specs(), *opt_in_specs().values(), *own)}
    specs[ECHO.name] = next((spec for spec in own if spec.kind == EchoSpec.kind), specs[ECHO.name])
    return specs


def build(spec: Spec, path: str | Path) -> Model:
    """Write a spec's GGUF file. The same spec always gives the same bytes."""
    with replacing(Path(path)) as draft:
        spec.write(draft)
    return Model.of(spec, Path(path))


def build_with(launches: Sequence[Launch], spec: Spec, folder: Path) -> Model:
    """A fixture's file, with those that its launches take."""
    if isinstance(spec, DerivedSpec):
        return DerivedFiles(folder).written(spec, ModelRef(spec.name, launches=tuple(launches)))
    model = build(spec, folder / f"{spec.name}.gguf")
    context = SHORT_CONTEXT if Launch.CONTEXT_SHIFT in launches else model.context
    return replace(
        model, context=context, launches=tuple(launches), companions=_companions_of(launches, spec, model.path)
    )


def _companions_of(launches: Sequence[Launch], spec: Spec, path: Path) -> dict[Launch, Path]:
    """The files that launches take: a draft, an adapter or a projector. They are written beside the model's own."""
    companions = {Launch.DRAFT: path} if Launch.DRAFT in launches else {}
    if Launch.ROUTER in launches and isinstance(spec, EchoSpec):
        companions[Launch.ROUTER] = folder = path.with_name(f"{spec.name}.router")
        for ending, sibling in siblings_of(spec).items():
            build(sibling, folder / f"{ModelRef(spec.name, launches=tuple(launches))}{ending}.gguf")
    for launch in launches:
        if launch in _WRITERS:
            companions[launch] = path.with_name(f"{spec.name}.{launch.value}.gguf")
            _WRITERS[launch](companions[launch], spec)
    return companions


def siblings_of(spec: EchoSpec) -> dict[str, EchoSpec]:
    """The models behind a router, by the end of their names. They differ only in the fingerprints that they say."""
    return {"": spec} | {f"-{number}": replace(spec, context=spec.context + number) for number in (2, 3)}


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
