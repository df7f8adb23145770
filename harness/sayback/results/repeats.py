"""Several runs of one case as one result."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sayback.results.record import Result
from sayback.results.values import saw_the_same

FAILING = ("crash", "hang", "fail")
VARIED = "varied"  # a pass that observed another value than the first pass did
_WORST_FIRST = (*FAILING, "error", "not-run", "unsupported", "pass")


def ending(result: Result) -> str:
    """The outcome, with a crash and a hang told apart, and whether or not the failure is a known one."""
    if result.outcome in ("fail", "known"):
        return result.fault if result.fault in FAILING else "fail"
    return result.outcome


def combined(results: Sequence[Result]) -> Result:
    """The worst of the results, with a count of how each ended."""
    if len(results) == 1:
        return results[0]
    worst = min(results, key=lambda result: (_WORST_FIRST.index(ending(result)), result.outcome == "known"))
    runs = Counter(
        VARIED if result.outcome == worst.outcome == "pass" and not saw_the_same(result, worst) else ending(result)
        for result in results
    )
    count = runs[ending(worst)]
    return replace(worst, runs=dict(runs), rate=f"{count} of {len(results)}" if count < len(results) else worst.rate)


def is_intermittent(result: Result) -> bool:
    count, _, total = result.rate.partition(" of ")
    return bool(total) and count != total
