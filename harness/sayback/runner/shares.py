"""Dealing cases out to workers, by fixture and API. Each worker works out the same deal for itself."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from sayback.checks.catalogue import Case, Place
from sayback.exchange import Route

_START = 15  # starting an engine takes about as long as this many cases


@dataclass(frozen=True)
class Share:
    number: int = 0
    of: int = 1
    ids: frozenset[str] | None = None  # only these cases are dealt out

    def cases(self, cases: Sequence[Case]) -> list[bool]:
        """For each case, whether it is this worker's. The largest lot goes first, to whoever has least."""
        taken = [case for case in cases if self.ids is None or case.id in self.ids]
        lots = _lots([case.place for case in taken], self.of)
        loads, owners = [0] * self.of, {}
        for lot, size in Counter(lots).most_common():
            owners[lot] = loads.index(min(loads))
            loads[owners[lot]] += size + _START
        own = {case.id for lot, case in zip(lots, taken, strict=True) if owners[lot] == self.number}
        return [case.id in own for case in cases]


def _lots(places: Sequence[Place], workers: int) -> list[Hashable]:
    """A fixture's cases on one API stay together, unless they are more than a worker's share. Then a route's do."""
    groups = [replace(place, route=Route.COMPLETION) for place in places]  # the same whatever the route
    sizes = Counter(groups)
    return [
        (group, place.route) if sizes[group] * workers > len(places) else group
        for group, place in zip(groups, places, strict=True)
    ]
