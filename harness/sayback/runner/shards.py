"""Dealing a plan out to machines. A user's model stays whole, so that one machine can give its verdict."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sayback.checks.catalogue import Case
from sayback.checks.planning import Planner
from sayback.errors import UsageError
from sayback.results.plan import Plan
from sayback.results.record import Report
from sayback.selection import Selection, Shard
from sayback.settings import Settings
from sayback.text import plural


@dataclass(frozen=True)
class Deal:
    shard: Shard
    cases: list[Case]
    plan: Plan

    def recorded_in(self, report: Report) -> Report:
        return replace(report, plan=self.plan, selection=replace(report.selection, shard=self.shard))


def dealt(cases: Sequence[Case], selection: Selection, settings: Settings) -> Deal:
    """The largest lot goes first, to whoever has least. Each machine works out the same deal for itself."""
    shard, whole = selection.shard, Planner(selection, settings).plan(cases)
    assert shard
    lots: dict[tuple[str, str], set[str]] = defaultdict(set)
    of_the_engine = whole.ids_of("")
    for name in whole.models:
        lots[name, ""] = whole.ids_of(name)
    for case in cases:
        if case.id in of_the_engine:
            lots[case.place.model.name, case.place.api.value].add(case.id)
    if (count := sum(map(bool, lots.values()))) < shard.of:
        raise UsageError(f"--shard: this selection has only {plural(count, 'part')}, for {shard.of} machines")
    loads, own = [0] * shard.of, set()
    for lot in sorted(lots, key=lambda lot: (-len(lots[lot]), lot)):
        owner = loads.index(min(loads))
        loads[owner] += len(lots[lot])
        if owner + 1 in shard.numbers:
            own.add(lot)
    ids = {name for lot in own for name in lots[lot]}
    models = {"", *(name for name, api in own if not api)}
    lines = tuple(line for line in whole.narrowed(ids).lines if line.model in models)
    plan = replace(whole, lines=lines, named=tuple(name for name in whole.named if name in models))
    digest = hashlib.sha256(ascii(sorted((lot, sorted(lots[lot])) for lot in lots)).encode()).hexdigest()[:10]
    return Deal(replace(shard, plan=digest), [case for case in cases if case.id in ids], plan)
