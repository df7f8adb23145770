"""Which miniatures a suite has, and which of them stand for the models that --for names."""

from collections.abc import Sequence
from functools import cache

from sayback.models.catalogue import specs_with
from sayback.models.miniatures.design import F32
from sayback.models.miniatures.spec import PREFIX, MiniatureSpec
from sayback.models.user_model import user_models
from sayback.settings import Settings

ARCHITECTURES, QUANTIZATION = "architectures", "quantization"
_NO_MATRICES = {F32, "I8", "I16", "I32", "I64"}  # every miniature has F32, and whole numbers are indexes


def names_in(suite: str, settings: Settings) -> list[str]:
    """A suite of the user's own gets those of `architectures`. What the table lacks has a name too, to be reported."""
    suite = suite if suite == QUANTIZATION else ARCHITECTURES
    names = [spec.name for spec in _specs(suite, settings.fixtures)]
    return list(dict.fromkeys([*names, *standing_for(suite, settings.fixtures, settings.for_models)]))


def stands_for_a_model(suite: str, name: str, settings: Settings) -> bool | None:
    """Whether --for selects this miniature, or None if that option has no say about the suite."""
    is_taken = suite in settings.suites or not (settings.suites or settings.all)
    if not settings.for_models or suite not in (ARCHITECTURES, QUANTIZATION) or not is_taken:
        return None
    return name in standing_for(suite, settings.fixtures, settings.for_models)


@cache
def standing_for(suite: str, fixtures: tuple[str, ...], for_models: tuple[str, ...]) -> list[str]:
    models, specs = user_models(for_models), _specs(suite, fixtures)
    names: list[str] = []
    if suite == ARCHITECTURES:
        for architecture in sorted({model.architecture for model in models} - {""}):
            names += _names([spec for spec in specs if spec.design.architecture == architecture], architecture)
    if suite == QUANTIZATION:
        for kind in sorted({kind for model in models for kind in model.tensor_types} - _NO_MATRICES):
            names += _names([spec for spec in specs if spec.design.type == kind], f"type-{kind.lower()}")
    return names


def _names(specs: Sequence[MiniatureSpec], lacking: str) -> list[str]:
    plain = "".join(letter if letter.isalnum() or letter in "._-" else "-" for letter in lacking[:60])
    return [spec.name for spec in specs] or [PREFIX + plain]


@cache
def _specs(suite: str, fixtures: tuple[str, ...]) -> list[MiniatureSpec]:
    return [spec for spec in specs_with(fixtures).values() if isinstance(spec, MiniatureSpec) and spec.suite == suite]
