"""A derived miniature as a model: in F32, in its own tensor types, at its real sizes, or with one key changed."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from sayback.errors import Inapplicable, NoMiniature
from sayback.launches import BODIES, Launch
from sayback.models.derived import projector, shrinking, writing
from sayback.models.derived.layout import Layout, Shape, Stack
from sayback.models.miniatures.design import F32
from sayback.models.ref import ModelRef
from sayback.models.spec import Purpose, Spec
from sayback.models.user_model import UserModel

EVERY_LAYER, HOST_WIDTH = "every layer", "width"  # beside tensors, these can be among an engine's wishes
Wishes = Mapping[str, Shape]
_RULES = 1  # raise it when the same header gives other bytes
_MEAN_POOLING, _MOST_CONTEXT, _PROJECTORS_CONTEXT = 1, 1024, 8192


@dataclass(frozen=True)
class KeyChange:
    title: str
    pattern: str
    changed: Callable[[Any], Any]


KEY_CHANGES = {
    Launch.OTHER_EPSILON: KeyChange("epsilon", r"attention\.layer_norm\w*_epsilon", lambda value: 50 * value),
    Launch.OTHER_ROPE_BASE: KeyChange("RoPE base", r"rope\.freq_base", lambda value: value / 50),
    Launch.OTHER_WINDOW: KeyChange("window", r"attention\.sliding_window", lambda value: value // 2),
    Launch.OTHER_EXPERTS: KeyChange("number of experts in use", "expert_used_count", lambda value: value + 1),
}


@dataclass(frozen=True, eq=False)
class Source:
    """What a miniature is derived from."""

    layout: Layout
    wishes: Mapping[str, Wishes] = field(default_factory=dict)  # of the catalogue: those that are settled, by body
    reads: tuple[str, ...] = ()  # and the changes of a key that a sound build shows


@dataclass(frozen=True, eq=False)
class DerivedSpec(Spec):
    kind = "derived"

    name: str
    read: Callable[[], Source] = field(repr=False)  # a catalogue is not read until one of its models is used
    suite: str = ""  # of the catalogue: the one that takes it
    variant: Launch | None = None
    wishes: Wishes = field(default_factory=dict)  # the shapes that the engine wanted, in place of sayback's guesses

    @cached_property
    def source(self) -> Source:
        return self.read()

    @property
    def body(self) -> str:
        """Variants that differ only in a key have the same one."""
        return self.variant.value if self.variant in BODIES else "plain"

    @property
    def title(self) -> str:
        own = {Launch.OWN_TYPES: " in its own types", Launch.REAL_SIZES: " at its real sizes"}
        return "its miniature" + (own.get(self.variant, "") if self.variant else "")

    @property
    def purpose(self) -> Purpose:  # type: ignore[override]
        return Purpose.EMBED if _embeds(self.source.layout) else Purpose.GENERATE

    @property
    def context(self) -> int:  # type: ignore[override]
        if self.source.layout.is_projector:
            return _PROJECTORS_CONTEXT
        return min(self.source.layout.size("context_length") or _MOST_CONTEXT, _MOST_CONTEXT)

    @cached_property
    def fingerprint(self) -> str:
        """Without an engine's wishes, so that a gate compares a build that wants other shapes."""
        real = self.source.layout
        about = _RULES, real.architecture, real.keys, real.tensors, self.variant
        return hashlib.sha256(ascii(about).encode()).hexdigest()[:10]

    @cached_property
    def layout(self) -> Layout:
        """Of the file that holds the text model. Raises `NoMiniature`, or `Inapplicable` for an idle variant."""
        wishes = self.source.wishes.get(self.body, self.wishes)
        if self.projector:
            (width,) = wishes.get(HOST_WIDTH, [projector.output_width(self.projector)])
            return shrinking.bounded(projector.host(self.projector, width), real=True)
        layout = _body(self.source, self.variant if self.variant in BODIES else None, tuple(wishes.items()))
        return _with_another_key(layout, KEY_CHANGES[self.variant]) if self.variant in KEY_CHANGES else layout

    @cached_property
    def projector(self) -> Layout | None:
        real = self.source.layout
        return shrinking.bounded(projector.small_projector(real), real=True) if real.is_projector else None

    @property
    def layers(self) -> tuple[int, int]:
        """How many it has, and how many the real model has."""
        if self.projector:
            kept, real = (projector.stacks(each) for each in (self.projector, self.source.layout))
            return sum(stack.count for stack in kept), sum(stack.count for stack in real)
        return Stack(self.layout).count, Stack(self.source.layout).count

    def in_variant(self, variant: Launch | None, wishes: Wishes) -> "DerivedSpec":
        return replace(self, read=lambda: self.source, variant=variant, wishes=wishes)

    def write(self, path: Path) -> None:
        writing.write(path, self.layout)


@dataclass(frozen=True, eq=False)
class ProjectorSpec(DerivedSpec):
    """Of the projector that a model is deployed with."""

    kind = "projector"


@cache
def derived_of(model: UserModel, kind: type[DerivedSpec] = DerivedSpec) -> DerivedSpec:
    origin = model.projector if kind is ProjectorSpec else model
    header = origin and origin.header
    if not (header and header.tensors):
        raise Inapplicable("only a GGUF header that lists its tensors gives a miniature")
    return kind(str(ModelRef(model.name, kind)), lambda: Source(Layout.of(header)))


@lru_cache(maxsize=4)
def _body(source: Source, body: Launch | None, wished: tuple[tuple[str, Shape], ...]) -> Layout:
    real, wishes = source.layout, dict(wished)
    if "dec.output_norm.weight" in real.tensors:
        raise NoMiniature("servers do not run a model with both an encoder and a decoder")
    if body is Launch.OWN_TYPES and all(tensor.type == F32 for tensor in real.tensors.values()):
        raise Inapplicable("all of the model's tensors are F32")
    _ = Stack(real).count
    if body is Launch.REAL_SIZES:
        layout = shrinking.at_real_sizes(real)
    else:
        layout = shrinking.small(real, typed=body is Launch.OWN_TYPES, every_layer=EVERY_LAYER in wishes)
    if _embeds(real):
        layout = layout.with_keys({"pooling_type": _MEAN_POOLING})
    return shrinking.bounded(shrinking.corrected(layout, wishes), real=body is Launch.REAL_SIZES)


def _embeds(layout: Layout) -> bool:
    keys = layout.own_keys
    is_an_encoder = "enc.output_norm.weight" in layout.tensors and "dec.output_norm.weight" not in layout.tensors
    return keys.get("attention.causal") is False or bool(keys.get("pooling_type")) or is_an_encoder


def _with_another_key(layout: Layout, change: KeyChange) -> Layout:
    keys = {key: value for key, value in layout.own_keys.items() if re.fullmatch(change.pattern, key) and value}
    if not keys:
        raise Inapplicable(f"the model has no key for its {change.title}")
    if not all(type(value) in (int, float) for value in keys.values()):
        raise NoMiniature(f"its {change.title} is no single number")
    changed = layout.with_keys({key: change.changed(value) for key, value in keys.items()})
    if changed.size("expert_used_count") >= changed.size("expert_count") > 0 and "expert_used_count" in keys:
        raise Inapplicable("the model has too few experts to use one more")
    return changed
