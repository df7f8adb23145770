"""What it means that one case ended in this way on OLD and in that way on NEW.

Each rule is a row of the table "What blocks" in docs/gate-rules.md, under the same name and in the same order.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

from sayback.policy.comparison import STOPPED, Difference
from sayback.results.harm import FAULTS, HARMS, has_worsened, is_worse, saw_the_same
from sayback.results.merging import ending, is_intermittent
from sayback.results.record import FAILED, JUDGED, Result

Kind = Literal["regressions", "fixes", "changes"]
KINDS: tuple[Kind, ...] = ("regressions", "fixes", "changes")
_WORDS = {
    "pass": ("passed", "passes"),
    "crash": ("crashed the engine", "crashes the engine"),
    "hang": ("hung", "hangs"),
    "unsupported": ("was unsupported", "is unsupported"),
    "not-run": ("was not run", "is not run"),
    "error": ("ended in an error", "ends in an error"),
}


def new_fault(old: Result, new: Result) -> bool:
    """A crash or a hang, where OLD was judged or blocked and did nothing as bad."""
    if ending(new) not in FAULTS or (new.load_failed and (old.load_failed or old.lacks in ("model", "miniature"))):
        return False
    return old.is_blocked or is_worse_ending(ending(old), ending(new))


def stopped_passing(old: Result, new: Result) -> bool:
    return old.outcome == "pass" and new.outcome != "pass" and not is_observed(old, new)


def refusal_became_failure(old: Result, new: Result) -> bool:
    """Nobody can rely on a route or a model that OLD lacked."""
    return old.outcome == "unsupported" and not old.lacks and new.outcome in FAILED


def worse_harm(old: Result, new: Result) -> bool:
    """A file that OLD could not load either is no worse for how it fails to."""
    return old.outcome in FAILED and new.outcome in FAILED and not old.load_failed and has_worsened(old, new)


def now_passes(old: Result, new: Result) -> bool:
    """An observed value where there was none is no fix."""
    if new.outcome != "pass" or old.outcome == "pass":
        return False
    return old.outcome in FAILED or not is_observed(old, new)


def verdict_gained_or_lost(old: Result, new: Result) -> bool:
    return (old.outcome in JUDGED) != (new.outcome in JUDGED)


def fails_otherwise(old: Result, new: Result) -> bool:
    if old.outcome not in FAILED or new.outcome not in FAILED:
        return False
    return old.fault != new.fault or not saw_the_same(old, new)


def other_value(old: Result, new: Result) -> bool:
    """Another observed value, or another of the answers that a check allows."""
    return old.outcome == new.outcome == "pass" and not saw_the_same(old, new)


RULES: tuple[tuple[Callable[[Result, Result], bool], Kind], ...] = (
    (new_fault, "regressions"),
    (stopped_passing, "regressions"),
    (refusal_became_failure, "regressions"),
    (worse_harm, "regressions"),
    (now_passes, "fixes"),
    (verdict_gained_or_lost, "changes"),
    (fails_otherwise, "changes"),
    (other_value, "changes"),
)


def kind_of(old: Result, new: Result) -> Kind | None:
    """By the first rule that applies. None is no difference."""
    return next((kind for applies, kind in RULES if applies(old, new)), None)


def is_observed(old: Result, new: Result) -> bool:
    """A crash, a hang or a lost field raises a result's level, and a pin may hold for one version alone."""
    breaks_a_pin = any(result.outcome in FAILED and not result.fault for result in (old, new))
    return "observed" in (old.level, new.level) and not breaks_a_pin


def is_worse_ending(before: str, after: str, *, observed: bool = False) -> bool:
    """The rules for a regression, on runs of which only the ending is kept."""
    if observed and after not in FAULTS:
        return False
    if before == "pass":
        return after != "pass"
    if after not in HARMS:
        return False
    return before == "unsupported" or (before in HARMS and is_worse(after, before))


def difference(old: Result, new: Result) -> Difference:
    blocked = [result.cause for result in (new, old) if result.is_blocked]
    found = Difference(new.id, old, new, _what(old, new), cause=blocked[0] if blocked else "")
    if new.outcome in FAILED and ending(old) != ending(new) and is_intermittent(new):
        return intermittent(found, new.rate)
    return found


def _what(old: Result, new: Result) -> str:
    if old.outcome == new.outcome == "pass":
        return "observes another value" if is_observed(old, new) or new.pinned else "passes with another answer"
    was, _ = _WORDS.get(ending(old), ("failed", "fails"))
    _, now = _WORDS.get(ending(new), ("failed", "fails"))
    if old.outcome not in FAILED or new.outcome not in FAILED or old.fault != new.fault:
        return f"{was}, and now {now}"
    if worse_harm(old, new):
        return f"failed, and now does more harm: {ending(new)}, after {ending(old)}"
    return f"{now} in another way"


def intermittent(found: Difference, rate: str) -> Difference:
    return replace(found, what=f"{found.what.removesuffix(', intermittently')}, intermittently", rate=rate)


def stopped(old: Result, new: Result) -> Difference:
    return Difference(new.id, old, new, "had a verdict, and NEW broke down before it", cause=STOPPED)


def under_prerequisites(differences: Iterable[Difference]) -> tuple[Difference, ...]:
    """A check that differs just as its prerequisite does follows from that."""
    listed = list(differences)
    ids = {each.id for each in listed}
    tied = []
    for each in listed:
        causes = [cause for cause in (each.cause, each.new.cause, each.old.cause) if cause in ids]
        tied.append(replace(each, cause=causes[0]) if causes else each)
    return tuple(tied)


def under_one_cause(differences: Iterable[Difference]) -> tuple[Difference, ...]:
    """Coverage that is lost or regained for one reason, such as a missing model, becomes one finding."""
    listed = list(differences)
    ids = {each.id for each in listed}
    firsts: dict[tuple[bool, str], Difference] = {}
    gathered = []
    for each in listed:
        lost = each.new.outcome not in JUDGED
        lacking = each.new if lost else each.old
        if each.new.outcome in FAILED and not each.new.cause:  # a failure that has come to light is a finding itself
            each = replace(each, cause="")
        elif each.new.outcome not in FAILED and lacking.outcome not in JUDGED and _stands_alone(each, ids):
            first = firsts.setdefault((lost, lacking.message), each)
            each = replace(each, cause="" if first.new.check == each.new.check else first.id)
        gathered.append(each)
    return tuple(gathered)


def _stands_alone(found: Difference, ids: set[str]) -> bool:
    return found.confirmed and found.cause not in ids and found.cause != STOPPED
