"""Several results of one case as one."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sayback.results.record import FAILED, Result
from sayback.results.values import saw_the_same

FAILING = ("crash", "hang", "fail")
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
    """The outcome, with a crash and a hang told apart, and whether or not the failure is a known one."""
    if result.outcome in FAILED:
        return result.fault if result.fault in FAILING else "fail"
    return result.outcome


def worst(results: Iterable[Result]) -> Result:
    """Of results that are equally bad, one that was repeated says most."""

    def rank(result: Result) -> tuple[int, int, bool]:
        harm = FAILING.index(ending(result)) if result.outcome in FAILED else 0
        return _WORST_FIRST.index(result.outcome), harm, not result.runs

    return min(results, key=rank)


def worst_that_ran(results: Sequence[Result]) -> Result:
    """For parts of a run, where one that could not judge a case takes nothing from one that could."""
    ran = [result for result in results if result.outcome not in ("unsupported", "not-run")]
    return worst(ran or results)


def combined(results: Sequence[Result]) -> Result:
    """The worst of a repeated case's results, with a count of how each ended."""
    if len(results) == 1:
        return results[0]
    chosen = worst(results)
    runs: Counter[str] = Counter()
    for result in results:
        varied = chosen.outcome == "pass" and not saw_the_same(result, chosen)
        runs[VARIED if varied else ending(result)] += 1
    rate = Rate(runs[ending(chosen)], len(results))
    return replace(chosen, runs=dict(runs), rate=str(rate) if rate.count < rate.total else chosen.rate)


def is_intermittent(result: Result) -> bool:
    count, _, total = result.rate.partition(" of ")
    return bool(total) and count != total
