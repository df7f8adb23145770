"""Dealing cases out to workers, by fixture and API. Each worker works out the same deal for itself."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from sayback.exchange import Route
from sayback.judge.cases import Case, Place

_START = 15  # starting an engine takes about as long as this many cases


@dataclass(frozen=True)
class Share:
    number: int = 0
    of: int = 1

    def cases(self, cases: Sequence[Case]) -> list[bool]:
        """For each case, whether it is this worker's. The largest lot goes first, to whoever has least."""
        lots = _lots([case.place for case in cases], self.of)
        loads, owners = [0] * self.of, {}
        for lot, size in Counter(lots).most_common():
            owners[lot] = loads.index(min(loads))
            loads[owners[lot]] += size + _START
        return [owners[lot] == self.number for lot in lots]


def _lots(places: Sequence[Place], workers: int) -> list[Hashable]:
    """A fixture's cases on one API stay together, unless they are more than a worker's share. Then a route's do."""
    groups = [replace(place, route=Route.COMPLETION) for place in places]  # the same whatever the route
    sizes = Counter(groups)
    return [
        (group, place.route) if sizes[group] * workers > len(places) else group
        for group, place in zip(groups, places, strict=True)
    ]
