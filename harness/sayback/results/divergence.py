"""Where an engine's logits part from those that were expected."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stretch:
    """The rows of logits of one request. A position is that of the token whose successor they score; BOS is at 0."""

    first: int  # the position of the first row, and so of the prompt's last token
    distances: tuple[float, ...]


@dataclass(frozen=True)
class Example:
    """One wrong logprob, which can be looked up in the reply at fault."""

    row: int  # of that reply, from 0
    token: str
    observed: float
    expected: float

    def __str__(self) -> str:
        return f"In row {self.row + 1}, {self.token!r} has the logprob {self.observed}, not {self.expected}."


@dataclass(frozen=True)
class LogitDivergence:
    tolerance: float
    stretches: tuple[Stretch, ...]
    window: int = 0  # the model's sliding window, if it has one
    example: Example | None = None

    @property
    def wrong(self) -> list[tuple[int, float]]:
        """The positions beyond the tolerance, in order, with their distances."""
        points = (point for each in self.stretches for point in enumerate(each.distances, each.first))
        return sorted(point for point in points if point[1] > self.tolerance)

    @property
    def greatest(self) -> float:
        return max(distance for each in self.stretches for distance in each.distances)
