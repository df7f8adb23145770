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
    if _has_new_fault(before, after):
        return True
    if observed or after in _FAULTS:
        return False
    return _stopped_passing(before, after) or _refusal_became_failure(before, after)


def _stopped_passing(before: str, after: str) -> bool:
    return before == "pass" and after != "pass"


def _refusal_became_failure(before: str, after: str) -> bool:
    return before == "unsupported" and after == "fail"


def _has_new_fault(before: str, after: str) -> bool:
    """A crash or a hang that OLD had the chance to show, and did not."""
    return after in _FAULTS and before not in (after, "not-run", "error")


def is_observed(old: Result, new: Result) -> bool:
    """A crash or a hang raises a result's level, and a pin may hold for one version alone."""
    return "observed" in (old.level, new.level) and "fail" not in (ending(old), ending(new))


def kind_of(old: Result, new: Result) -> Kind | None:
    """The rows of the table in docs/gating.md, in their order. None is no difference."""
    if _is_regression(old, new):
        return "regressions"
    if _is_fix(old, new):
        return "fixes"
    if _is_change(old, new):
        return "changes"
    return None


def _is_regression(old: Result, new: Result) -> bool:
    if old.cause and ending(new) in _FAULTS:  # a failed prerequisite kept OLD from it, and NEW goes down on it
        return True
    return is_worse(ending(old), ending(new), observed=is_observed(old, new))


def _is_fix(old: Result, new: Result) -> bool:
    if new.outcome != "pass" or old.outcome == "pass":
        return False
    return ending(old) in FAILING or not is_observed(old, new)  # a value where there was none is a change


def _is_change(old: Result, new: Result) -> bool:
    if old.outcome not in JUDGED and new.outcome not in JUDGED:
        return False
    if ending(old) != ending(new):
        return True
    values_matter = new.outcome != "pass" or is_observed(old, new) or old.pinned or new.pinned
    return values_matter and not saw_the_same(old, new)


def difference(old: Result, new: Result) -> Difference:
    before, after = ending(old), ending(new)
    what = f"{_WORDS[before][0]}, and now {_WORDS[after][1]}"
    if before == after:
        what = "observes another value" if after == "pass" else f"{_WORDS[after][1]} in another way"
    found = Difference(new.id, old, new, what, cause=new.cause or old.cause)
    if before != after and after in FAILING and is_intermittent(new):
        return intermittent(found, new.rate)
    return found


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
