"""Several results as one: the runs of a repeated case, and the parts of one run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sayback.results.harm import FAULTS, HARMS, harm_of, saw_the_same
from sayback.results.plan import merged_plan
from sayback.results.record import FAILED, SKIPPED, Report, Result, Shapes, TargetInfo, in_order
from sayback.results.setup import Device
from sayback.selection import distinct, merged_selection

VARIED = "varied"  # a pass that observed another value than the first pass did
_WORST_FIRST = ("fail", "known", "error", "unsupported", "not-run", "pass")


@dataclass(frozen=True)
class Rate:
    """How many of some runs showed something. A report holds it as text."""

    count: int
    total: int

    def __str__(self) -> str:
        return f"{self.count} of {self.total}"


def ending(result: Result) -> str:
    """The outcome, or of a failure its harm, whether or not the failure is a known one."""
    return harm_of(result) if result.outcome in FAILED else result.outcome


def endings(result: Result) -> Counter[str]:
    """How many of a result's runs had each ending."""
    if not result.runs:
        return Counter([ending(result)])
    runs = Counter(result.runs)
    runs["pass"] += runs.pop(VARIED, 0)
    failures = runs.pop("fail", 0)
    if result.harms:
        runs.update({harm: count for harm, count in result.harms.items() if harm in HARMS and harm not in FAULTS})
    elif result.outcome in FAILED and not result.fault:
        runs[ending(result)] += failures
    else:  # an edition 1 report does not say how the runs failed that were not the worst
        runs[HARMS[-1]] += failures
    return +runs


def worst(results: Iterable[Result]) -> Result:
    """Of results that are equally bad, one that was repeated says most."""

    def rank(result: Result) -> tuple[int, bool, int, bool]:
        harm = HARMS.index(harm_of(result)) if result.outcome in FAILED else 0
        return _WORST_FIRST.index(result.outcome), result.pending, harm, not result.runs

    return min(results, key=rank)


def worst_that_ran(results: Sequence[Result]) -> Result:
    """For parts of a run, where one that could not judge a case takes nothing from one that could."""
    ran = [result for result in results if result.outcome not in SKIPPED]
    return worst(ran or results)


def combined(results: Sequence[Result]) -> Result:
    """The worst of a repeated case's results, with a count of how each ended."""
    if len(results) == 1:
        return results[0]
    if all(result.folded for result in results):
        return replace(results[0], folded=combined([result.folded for result in results if result.folded]))
    results = [result.folded or result for result in results]
    chosen = worst(results)
    runs = Counter(_run_name(result, chosen) for result in results)
    values = tuple(result.observed for result in results) if VARIED in runs else ()
    harms = Counter(harm_of(result) for result in results if result.outcome in FAILED)
    rate = Rate(runs[_run_name(chosen, chosen)], len(results))
    if rate.count < rate.total:
        chosen = replace(chosen, rate=str(rate))
    return replace(chosen, runs=dict(runs), harms=dict(harms), values=values)


def each_run(result: Result) -> list[Result]:
    """The reverse of `combined`, for a result of which every run gave a value."""
    values = result.values or [result.observed] * max(sum(result.runs.values()), 1)
    return [replace(result, observed=value, runs={}, harms={}, rate="", values=()) for value in values]


def _run_name(result: Result, worst: Result) -> str:
    """What `Result.runs` counts a run as: its outcome, with only a crash and a hang told apart from other failures."""
    if worst.outcome == "pass" and not saw_the_same(result, worst):
        return VARIED
    if result.outcome in FAILED:
        return result.fault or "fail"
    return result.outcome


def is_intermittent(result: Result) -> bool:
    count, _, total = result.rate.partition(" of ")
    return bool(total) and count != total


def identity(target: TargetInfo) -> str:
    """Paths and URLs differ from machine to machine, so a label stands for the name."""
    return target.label or target.name


def merged(reports: Sequence[Report]) -> Report:
    """Where several reports hold a result, such as a control's, the worst one counts."""
    by_id: dict[str, list[Result]] = {}
    devices: dict[str, Device] = {}
    shapes: Shapes = {}
    for report in reports:
        for result in report.results:
            by_id.setdefault(result.id, []).append(result)
        devices.update(report.devices)
        for model, bodies in report.shapes.items():
            shapes.setdefault(model, {}).update(bodies)
    return replace(
        max(reports, key=lambda report: _told(report.target)),
        results=in_order(map(worst_that_ran, by_id.values())),
        seconds=max(report.seconds for report in reports),
        fixtures=dict(sorted(pair for report in reports for pair in report.fixtures.items())),
        devices=devices,
        shapes=shapes,
        selection=merged_selection([report.selection for report in reports]),
        plan=merged_plan(report.plan for report in reports),
        partial=any(report.partial for report in reports),
        obstacle=next((report.obstacle for report in reports if report.obstacle), None),
        stale=distinct(sentence for report in reports for sentence in report.stale),
        edition=min(report.edition for report in reports),
        reused=sum(report.reused for report in reports),
    )


def mismatch(one: Report, other: Report) -> str:
    """Why two reports are not parts of one run, or nothing. A part whose engine never started knows no version."""
    name, other_name = identity(one.target), identity(other.target)
    version, other_version = one.target.version, other.target.version
    if name != other_name:
        return f"their targets differ: {name} and {other_name}"
    if version and other_version and version != other_version:
        return f"their targets' versions differ: {version} and {other_version}"
    if len({each and (each.of, each.plan) for each in (one.selection.shard, other.selection.shard)}) > 1:
        return "they are not shards of one plan: their models, options or numbers of machines differ"
    for fixture, fingerprint in one.fixtures.items():
        if other.fixtures.get(fixture, fingerprint) != fingerprint:
            return f"they were made with different files for {fixture}.gguf"
    return ""


def _told(target: TargetInfo) -> tuple[bool, ...]:
    """How much its engine told. One that never started told nothing."""
    return bool(target.version), bool(target.setup), bool(target.setup and target.setup.device)
