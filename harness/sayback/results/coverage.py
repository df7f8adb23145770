"""How many results a verdict rests on, and why the others do not count."""

from collections.abc import Sequence
from dataclasses import dataclass

from sayback.results.for_models import ModelCoverage

_MOST_NAMED = 4
NOT_COUNTED = "not-counted"  # it ran, and is newer than the known-failures file
NOT_COMPARED = "not-compared"  # the sides of a gate do not share it


@dataclass(frozen=True)
class Gap:
    """Results that a verdict says nothing about, all for one reason."""

    count: int
    kind: str  # their outcome, NOT_COUNTED or NOT_COMPARED
    reason: str
    failing: int = 0  # how many of them ran all the same, and failed; in a gate, on NEW


@dataclass(frozen=True)
class Coverage:
    judged: int  # in a gate, on both sides
    total: int
    gaps: tuple[Gap, ...] = ()
    models: tuple[ModelCoverage, ...] = ()

    @property
    def of_models(self) -> str:
        """The end of a verdict, which names each model of --for."""
        if len(self.models) > _MOST_NAMED:
            return f"; for {len(self.models)} models, of which {sum(not each.ran for each in self.models)} ran no suite"
        return "".join(f"; {model}" for model in self.models)

    @property
    def unjudged_model(self) -> str:
        """Why a pass would mislead: it would say nothing about a model that was asked for."""
        return next((f"nothing was judged for {model.name}" for model in self.models if not model.judged), "")

    def __str__(self) -> str:
        return f"{self.judged} of {self.total} {'result' if self.total == 1 else 'results'} judged"


def coverage_of(judged: int, gaps: Sequence[Gap], models: tuple[ModelCoverage, ...] = ()) -> Coverage:
    """With gaps of one kind and reason as one, and those that may hide a fault first."""
    merged: dict[tuple[str, str], Gap] = {}
    for gap in gaps:
        earlier = merged.get((gap.kind, gap.reason), Gap(0, gap.kind, gap.reason))
        merged[gap.kind, gap.reason] = Gap(
            earlier.count + gap.count, gap.kind, gap.reason, earlier.failing + gap.failing
        )
    order = ["error", NOT_COUNTED, NOT_COMPARED, "not-run", "unsupported"]
    listed = sorted(merged.values(), key=lambda gap: (order.index(gap.kind), -gap.count))
    return Coverage(judged, judged + sum(gap.count for gap in listed), tuple(listed), models)
