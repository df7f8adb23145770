"""The files of derived miniatures. They are many and not small, so only those of the last one are kept."""

import shutil
from dataclasses import replace
from pathlib import Path

from sayback.errors import NoMiniature
from sayback.files import replacing
from sayback.launches import VARIANTS, Launch
from sayback.models.derived import writing
from sayback.models.derived.spec import KEY_CHANGES, DerivedSpec, Wishes
from sayback.models.ref import Model, ModelRef


class DerivedFiles:
    def __init__(self, folder: Path, wishes: dict[str, dict[str, Wishes]] | None = None) -> None:
        self.wishes = wishes or {}  # of this run's engine, by miniature and by body
        self._folder = folder
        self._written: dict[Path, DerivedSpec] = {}

    def model(self, spec: DerivedSpec, ref: ModelRef) -> Model:
        """Its files are not written yet."""
        variant = next((launch for launch in ref.launches if launch in VARIANTS), None)
        body = spec.in_variant(variant, {}).body
        spec = spec.in_variant(variant, self.wishes.get(spec.name, {}).get(body, {}))
        try:
            _ = spec.layout
        except NoMiniature as error:
            if variant:
                self.model(spec, ref.plain)  # so that a cause which they share is told once
            raise NoMiniature(f"{spec.title} cannot be derived: {error.message}") from None
        path = self._folder / f"{spec.name}{f'+{variant.value}' if variant else ''}.gguf"
        model = replace(Model.of(spec, path), name=str(ref))
        launches = tuple(launch for launch in ref.launches if launch not in VARIANTS)
        if not spec.projector:
            return replace(model, launches=launches)
        beside = {Launch.PROJECTOR: path.with_name(f"{spec.name}.projector.gguf")}
        return replace(model, launches=(*launches, Launch.PROJECTOR), companions=beside)

    def learn(self, spec: DerivedSpec, name: str, shape: tuple[int, ...]) -> None:
        self.wishes.setdefault(spec.name, {})[spec.body] = {**spec.wishes, name: shape}

    def provide(self, model: Model) -> None:
        """Have its files in place of those of any other miniature, and of any other variant."""
        spec = model.spec
        assert isinstance(spec, DerivedSpec)
        for path, other in list(self._written.items()):
            is_needed = other.name == spec.name and other.variant in (None, spec.variant)
            if not is_needed or (other.body == spec.body and other.wishes != spec.wishes):
                for file in (path, path.with_suffix(".projector.gguf")):
                    file.unlink(missing_ok=True)
                del self._written[path]
        if model.path not in self._written:
            self._write(model)
            self._written[model.path] = spec

    def written(self, spec: DerivedSpec, ref: ModelRef) -> Model:
        """Beside the file of a changed key stands the one that it is held against."""
        model = self.model(spec, ref)
        if set(ref.launches) & set(KEY_CHANGES):
            self.provide(self.model(spec, ref.plain))
        self.provide(model)
        return model

    def _write(self, model: Model) -> None:
        spec = model.spec
        assert isinstance(spec, DerivedSpec)
        plain = next((path for path, other in self._written.items() if not other.variant), None)
        head = writing.head_of(spec.layout)
        with replacing(model.path) as draft:
            if spec.variant in KEY_CHANGES and plain and len(head) == len(writing.head_of(self._written[plain].layout)):
                with Path(shutil.copyfile(plain, draft)).open("r+b") as file:  # the weights are the same
                    file.write(head)
            else:
                spec.write(draft)
        if spec.projector:
            with replacing(model.companions[Launch.PROJECTOR]) as draft:
                writing.write(draft, spec.projector)
