"""Where logits part, as a chart: each row's distance, on a scale of powers of ten, by its position."""

import math
from dataclasses import dataclass

from sayback.results.divergence import LogitDivergence

_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 628, 10, 154  # as templates/logits.html has them
_LOWEST, _HIGHEST = -4, 1  # powers of ten


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    position: int
    distance: float
    is_wrong: bool


@dataclass(frozen=True)
class Mark:
    at: float
    label: str


@dataclass(frozen=True)
class Chart:
    dots: tuple[Dot, ...]
    positions: tuple[Mark, ...]
    powers: tuple[Mark, ...]
    tolerance: Mark
    window: Mark | None  # the first position that can no longer see BOS


def chart_of(parting: LogitDivergence | None) -> Chart | None:
    points = [point for each in parting.stretches for point in enumerate(each.distances, each.first)] if parting else []
    if not (parting and points):
        return None
    last = max(8, *(position for position, _ in points))

    def x(position: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (position + 0.5) / (last + 1), 1)

    dots = (Dot(x(position), _y(each), position, each, each > parting.tolerance) for position, each in points)
    step = 2 ** max(0, (last // 8).bit_length())
    return Chart(
        dots=tuple(dots),
        positions=tuple(Mark(x(position), str(position)) for position in range(0, last + 1, step)),
        powers=tuple(Mark(_y(10.0**power), f"{10.0**power:g}") for power in range(_LOWEST, _HIGHEST + 1)),
        tolerance=Mark(_y(parting.tolerance), f"tolerance {parting.tolerance:g}"),
        window=Mark(x(parting.window), f"window of {parting.window}") if 0 < parting.window <= last else None,
    )


def _y(distance: float) -> float:
    power = min(math.log10(max(distance, 10.0**_LOWEST)), _HIGHEST)
    return round(_BOTTOM - (_BOTTOM - _TOP) * (power - _LOWEST) / (_HIGHEST - _LOWEST), 1)
