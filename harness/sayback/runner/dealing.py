"""Dealing cases out to workers, and a plan out to machines. Each of them works out the same deal for itself."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from sayback.checks.catalogue import Case, Place
from sayback.checks.planning import Planner
from sayback.errors import UsageError
from sayback.exchange import Route
from sayback.results.plan import Plan
from sayback.results.record import Report
from sayback.selection import Selection, Shard
from sayback.settings import Settings
from sayback.text import plural

Lot = TypeVar("Lot", bound=Hashable)  # names cases that stay together
_START = 15  # starting an engine takes about as long as this many cases


def _owners(sizes: Mapping[Lot, int], count: int) -> dict[Lot, int]:
    """The largest lot goes first, to whoever has least."""
    loads, owners = [0] * count, {}
    for lot, size in Counter(sizes).most_common():
        owners[lot] = loads.index(min(loads))
        loads[owners[lot]] += size
    return owners


@dataclass(frozen=True)
class Share:
    """A worker's cases."""

    number: int = 0
    of: int = 1
    ids: frozenset[str] | None = None  # only these cases are dealt out

    def cases(self, cases: Sequence[Case]) -> list[bool]:
        """For each case, whether it is this worker's."""
        taken = [case for case in cases if self.ids is None or case.id in self.ids]
        lots = _lots_for_workers([case.place for case in taken], self.of)
        owners = _owners({lot: size + _START for lot, size in Counter(lots).items()}, self.of)
        own = {case.id for lot, case in zip(lots, taken, strict=True) if owners[lot] == self.number}
        return [case.id in own for case in cases]


def _lots_for_workers(places: Sequence[Place], workers: int) -> list[Hashable]:
    """A fixture's cases on one API stay together, unless they are more than a worker's share. Then a route's do."""
    groups = [replace(place, route=Route.COMPLETION) for place in places]  # the same whatever the route
    sizes = Counter(groups)
    return [
        (group, place.route) if sizes[group] * workers > len(places) else group
        for group, place in zip(groups, places, strict=True)
    ]


@dataclass(frozen=True)
class Deal:
    """A machine's part of the plan."""

    shard: Shard
    cases: list[Case]
    plan: Plan

    def recorded_in(self, report: Report) -> Report:
        return replace(report, plan=self.plan, selection=replace(report.selection, shard=self.shard))


def dealt(cases: Sequence[Case], selection: Selection, settings: Settings) -> Deal:
    shard, whole = selection.shard, Planner(selection, settings).plan(cases)
    assert shard
    lots = _lots_for_machines(cases, whole)
    if (count := sum(map(bool, lots.values()))) < shard.of:
        raise UsageError(f"--shard: this selection has only {plural(count, 'part')}, for {shard.of} machines")
    ids, models = set(), {""}
    for (name, api), owner in _owners({lot: len(ids) for lot, ids in lots.items()}, shard.of).items():
        if owner + 1 in shard.numbers:
            ids.update(lots[name, api])
            models.add("" if api else name)
    lines = tuple(line for line in whole.narrowed(ids).lines if line.model in models)
    plan = replace(whole, lines=lines, named=tuple(name for name in whole.named if name in models))
    digest = hashlib.sha256(ascii(list(lots.items())).encode()).hexdigest()[:10]
    return Deal(replace(shard, plan=digest), [case for case in cases if case.id in ids], plan)


def _lots_for_machines(cases: Sequence[Case], plan: Plan) -> dict[tuple[str, str], list[str]]:
    """Ids by fixture and API. A user's model stays whole, with no API, so that one machine can give its verdict."""
    lots = defaultdict(set, {(name, ""): plan.ids_of(name) for name in plan.models})
    of_the_engine = plan.ids_of("")
    for case in cases:
        if case.id in of_the_engine:
            lots[case.place.model.name, case.place.api.value].add(case.id)
    return {lot: sorted(lots[lot]) for lot in sorted(lots)}
