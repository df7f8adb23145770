"""What a fault looks like in a raw reply, so that a script can know it again without the check that found it."""

import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any

from sayback.bundle.verdict import hold, traits_of
from sayback.render.findings import CUT_MARK, raw_reply
from sayback.results.harm import contrast
from sayback.results.record import Result
from sayback.script import undamaged
from sayback.text import shown

Traits = dict[str, Any]
FAILS: Traits = {"failed": True}  # the request gets an error, or no reply at all
_MOST_RECORDED = 3  # exchanges; the commands of a longer sequence send more than the record holds
# What a reply says, as opposed to how it is laid out. Unrelated commits seldom change it.
_SUBSTANCE = re.compile(
    r"^(?:failed|text)$|\.(?:reasoning\w*|thinking|arguments|partial_json|input\..*|name|(?:finish|stop|done)_reason"
    r"|\w+_tokens|\w*eval_count|embeddings?|logprob|token|error\.code)$"
)


@dataclass(frozen=True)
class Fault:
    """The content of fault.json."""

    signs: Traits = field(default_factory=dict)  # unless all hold, the fault does not show; none: it cannot be told
    whole: Traits = field(default_factory=dict)  # where the signs prove little: the reply must also be just this
    may_fail: bool = False  # an error is a right answer to the request
    crashes: bool = False  # the engine on PORT is watched for a moment after its reply
    logprob: Traits = field(default_factory=dict)  # of wrong logits: one value, as it was and as it ought to be

    def dumps(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"


def recorded_traits(result: Result) -> Traits | None:
    """Of all that the result's commands print, if the record holds it whole."""
    output = "\n".join(map(raw_reply, result.evidence))
    if not 0 < len(result.evidence) < _MOST_RECORDED or CUT_MARK.search(output):
        return None
    return traits_of(output)


def fault_of(result: Result, bad: Traits | None, good: Traits | None = None) -> Fault:
    """`bad` and `good` are the replies of an engine that has the fault, and of one that has not."""
    if result.rate:  # a race does not show on demand
        return Fault()
    if result.fault:
        return Fault(FAILS, crashes=result.fault == "crash" and bool(result.launch))
    if result.parting:
        example = result.parting.example
        return Fault({"failed": False}, logprob=asdict(example)) if example and _uses_curl(result) else Fault()
    if bad is None:
        return Fault(FAILS) if result.request_failed else Fault()
    return _fault_in_reply(result, bad, good)


def _uses_curl(result: Result) -> bool:
    return bool(re.search(r"\bcurl ", result.repro))


def _fault_in_reply(result: Result, bad: Traits, good: Traits | None) -> Fault:
    may_fail = good["failed"] if good else bool(re.search(r"error|refus|4xx", str(result.expected)))
    named = _named_by_check(result, bad)
    if named and not (good and hold(named, good)):
        return Fault(named, may_fail=may_fail)
    if good:
        differing = {path: bad.get(path) for path in bad | good if not hold({path: bad.get(path)}, good)}
        return Fault(_substance(differing) or differing, may_fail=may_fail)
    # Several replies may be wrong only together, and a binding's script prints them in another form than the record.
    if len(result.evidence) > 1 or not _uses_curl(result):
        return Fault()
    return Fault(_substance(bad), bad, may_fail)


def _named_by_check(result: Result, bad: Traits) -> Traits:
    """The traits that the check itself reported as wrong."""
    if result.request_failed and bad["failed"]:
        return FAILS
    wrong = {observed for _, _, observed in contrast(result.expected, result.observed)}
    if wrong & {shown(bad["text"]), shown(undamaged(bad["text"]))}:
        return {"failed": False, "text": bad["text"]}
    return {path: value for path, value in _substance(bad).items() if wrong & _spellings(value)}


def _spellings(value: Any) -> set[str]:
    """A field that came once is a list of one value."""
    if isinstance(value, list) and len(value) == 1:
        return {shown(value), shown(value[0])}
    return {shown(value)} if isinstance(value, list) else set()


def _substance(traits: Traits) -> Traits:
    return {path: value for path, value in traits.items() if _SUBSTANCE.search(path)}
