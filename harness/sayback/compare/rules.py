"""The gate's table: what it means that one case ended in this way on OLD and in that way on NEW."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from sayback.compare.record import STOPPED, Difference
from sayback.results.record import JUDGED, Result
from sayback.results.repeats import FAILING, ending, is_intermittent
from sayback.results.values import saw_the_same

Kind = Literal["regressions", "fixes", "changes"]
KINDS: tuple[Kind, ...] = ("regressions", "fixes", "changes")
_FAULTS = ("crash", "hang")
_WORDS = {
    "pass": ("passed", "passes"),
    "fail": ("failed", "fails"),
    "crash": ("crashed the engine", "crashes the engine"),
    "hang": ("hung", "hangs"),
    "unsupported": ("was unsupported", "is unsupported"),
    "not-run": ("was not run", "is not run"),
    "error": ("ended in an error", "ends in an error"),
}


def is_worse(before: str, after: str, *, observed: bool = False) -> bool:
    """Whether one ending after another is a regression. An `observed` check can only crash or hang."""
    if after in _FAULTS:
        return before != after and before not in ("not-run", "error")
    if observed:
        return False
    return after != "pass" if before == "pass" else (before, after) == ("unsupported", "fail")


def is_observed(old: Result, new: Result) -> bool:
    """A crash or a hang raises a result's level, and a pin may hold for one version alone."""
    return "observed" in (old.level, new.level) and "fail" not in (ending(old), ending(new))


def kind_of(old: Result, new: Result) -> Kind | None:
    before, after, observed = ending(old), ending(new), is_observed(old, new)
    if is_worse(before, after, observed=observed) or (old.cause and after in _FAULTS):
        return "regressions"
    if after == "pass" and before != "pass":
        return "changes" if observed and before not in FAILING else "fixes"
    if old.outcome not in JUDGED and new.outcome not in JUDGED:
        return None
    if before != after:
        return "changes"
    compares_values = after != "pass" or observed or old.pinned or new.pinned
    return "changes" if compares_values and not saw_the_same(old, new) else None


def difference(old: Result, new: Result) -> Difference:
    before, after = ending(old), ending(new)
    what = f"{_WORDS[before][0]}, and now {_WORDS[after][1]}"
    if before == after:
        what = "observes another value" if after == "pass" else f"{_WORDS[after][1]} in another way"
    found = Difference(new.id, old, new, what, cause=new.cause or old.cause)
    return intermittent(found, new.rate) if before != after and after in FAILING and is_intermittent(new) else found


def intermittent(found: Difference, rate: str) -> Difference:
    return replace(found, what=f"{found.what.removesuffix(', intermittently')}, intermittently", rate=rate)


def stopped(old: Result, new: Result) -> Difference:
    return Difference(new.id, old, new, "had a verdict, and NEW broke down before it", cause=STOPPED)


def under_one_cause(differences: Iterable[Difference]) -> tuple[Difference, ...]:
    """Coverage that is lost or regained for one reason, such as a missing model, becomes one finding."""
    listed = list(differences)
    ids = {each.id for each in listed}
    firsts: dict[tuple[bool, str], Difference] = {}
    gathered = []
    for each in listed:
        lost = each.new.outcome not in JUDGED
        lacking = each.new if lost else each.old
        if ending(each.new) in FAILING:  # a failure that has come to light is a finding of its own
            each = replace(each, cause="")
        elif lacking.outcome not in JUDGED and each.cause not in ids and each.cause != STOPPED and each.confirmed:
            first = firsts.setdefault((lost, lacking.message), each)
            each = replace(each, cause="" if first.new.check == each.new.check else first.id)
        gathered.append(each)
    return tuple(gathered)
