"""Several results of one case as one."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sayback.results.harm import FAULTS, HARMS, harm_of
from sayback.results.record import FAILED, SKIPPED, Result
from sayback.results.values import saw_the_same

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
    runs: Counter[str] = Counter()
    for result in results:
        varied = chosen.outcome == "pass" and not saw_the_same(result, chosen)
        runs[VARIED if varied else _run_name(result)] += 1
    harms = Counter(harm_of(result) for result in results if result.outcome in FAILED)
    rate = Rate(runs[_run_name(chosen)], len(results))
    return replace(
        chosen, runs=dict(runs), harms=dict(harms), rate=str(rate) if rate.count < rate.total else chosen.rate
    )


def _run_name(result: Result) -> str:
    """What `Result.runs` counts a run as: its outcome, with only a crash and a hang told apart from other failures."""
    if result.outcome in FAILED:
        return result.fault or "fail"
    return result.outcome


def is_intermittent(result: Result) -> bool:
    count, _, total = result.rate.partition(" of ")
    return bool(total) and count != total
