"""Dealing cases out to workers, by fixture and API. Each worker works out the same deal for itself."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from sayback.checks.catalogue import Case, Place
from sayback.exchange import Route
from sayback.models.real import RealSpec

_START = 15  # starting an engine takes about as long as this many cases


@dataclass(frozen=True)
class Share:
    number: int = 0
    of: int = 1
    real_weights: bool | None = None  # only the cases on a model's real weights, or only the others

    def cases(self, cases: Sequence[Case]) -> list[bool]:
        """For each case, whether it is this worker's. The largest lot goes first, to whoever has least."""
        lots = _lots([case.place for case in cases], self.of)
        loads, owners = [0] * self.of, {}
        for lot, size in Counter(lots).most_common():
            owners[lot] = loads.index(min(loads))
            loads[owners[lot]] += size + _START
        return [owners[lot] == self.number and self._takes(case) for lot, case in zip(lots, cases, strict=True)]

    def _takes(self, case: Case) -> bool:
        return self.real_weights in (None, case.place.model.kind is RealSpec)


def _lots(places: Sequence[Place], workers: int) -> list[Hashable]:
    """A fixture's cases on one API stay together, unless they are more than a worker's share. Then a route's do."""
    groups = [replace(place, route=Route.COMPLETION) for place in places]  # the same whatever the route
    sizes = Counter(groups)
    return [
        (group, place.route) if sizes[group] * workers > len(places) else group
        for group, place in zip(groups, places, strict=True)
    ]
