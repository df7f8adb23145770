"""The saved parts of one run, or of one gate, as one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from sayback.errors import UsageError
from sayback.policy.comparison import Comparison, Difference, LeftOut
from sayback.policy.gate import compare
from sayback.policy.loading import load_record
from sayback.results.merging import merged, mismatch
from sayback.results.record import Report, Result

T = TypeVar("T", Difference, Result)
_HINT = "Give the parts of one run the same --label. `sayback matrix` shows different targets side by side."


def joined(paths: Sequence[Path]) -> Report | Comparison:
    """Of shards, those that are not among them count as missing."""
    records = list(map(load_record, paths))
    runs = [each for each in records if isinstance(each, Report)]
    gates = [each for each in records if isinstance(each, Comparison)]
    if runs and gates:
        raise UsageError(f"{paths[records.index(gates[0])]}: this is a gate's comparison, and others are runs")
    if runs:
        return _whole(runs, paths)
    if len(gates) == 1:
        return replace(gates[0], new=_whole([gates[0].new], paths))
    for path, gate in zip(paths, gates, strict=True):
        if not gate.new.selection.shard and not gate.refusal:
            raise UsageError(f"{path}: this gate's comparison is no shard", "Only gates with --shard can be merged.")
    old, new = _whole([gate.old for gate in gates], paths), _whole([gate.new for gate in gates], paths)
    return _joined_gates(gates, old, new)


def _whole(parts: Sequence[Report], paths: Sequence[Path]) -> Report:
    whole = parts[0] if len(parts) == 1 else merged(parts)
    for path, part in zip(paths, parts, strict=True):
        if part.results and (cause := mismatch(whole, part)):
            raise UsageError(f"{path} cannot be merged with the other reports: {cause}", _HINT)
    return replace(whole, selection=whole.selection.owing_every_shard())


def _joined_gates(gates: Sequence[Comparison], old: Report, new: Report) -> Comparison:
    """A miniature can stand for models of several shards. The worst that any of them found of it counts."""
    whole = Comparison(old, new, strict=any(gate.strict for gate in gates))
    seen: set[str] = set()
    for kind in ("regressions", "changes", "fixes", "races"):
        differences: Any = _unseen((getattr(gate, kind) for gate in gates), seen)
        whole = replace(whole, **{kind: differences})
    left_out = {}
    for why in LeftOut:
        if results := _unseen((gate.left_out.get(why, ()) for gate in gates), seen):
            left_out[why] = results
    whole = replace(whole, left_out=left_out, same=_unseen((gate.same for gate in gates), seen))
    # That one part gives nothing to judge by says nothing of the whole, which is asked in its place.
    deciding = [gate for gate in gates if not _lacks_evidence_alone(gate)]
    if len(deciding) < len(gates):
        deciding.append(compare(old, new, strict=whole.strict))
    for gate in deciding:
        whole = replace(whole, refusal=whole.refusal or gate.refusal, gap=whole.gap or gate.gap)
    return whole


def _unseen(parts: Iterable[Sequence[T]], seen: set[str]) -> tuple[T, ...]:
    """Their ids are then seen."""
    found = []
    for each in chain.from_iterable(parts):
        if each.id not in seen:
            seen.add(each.id)
            found.append(each)
    return tuple(found)


def _lacks_evidence_alone(gate: Comparison) -> bool:
    """Whether its reports are why it has no verdict. It has confirmed nothing, so it may hold no regression."""
    return bool(gate.refusal) and not gate.regressions and gate.refusal == compare(gate.old, gate.new).refusal
