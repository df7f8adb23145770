"""A verdict for each of the user's models, with its worst finding in the words of the check's claim."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from sayback.policy.verdict import blocks, is_error
from sayback.results.coverage import NOT_JUDGED, ModelCoverage
from sayback.results.harm import HARMS, harm_of
from sayback.results.record import FAILED, JUDGED, Report, Result
from sayback.text import plural

# The worst first. Only a run has `fails` and `passes`.
Word = Literal["worse", "fails", "broken", "not-judged", "changed", "better", "same", "passes"]


@dataclass(frozen=True)
class ModelVerdict:
    name: str
    verdict: Word
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.verdict}. {self.reason}"


@dataclass(frozen=True)
class Moves:
    """NEW's results for one model, by how they differ from OLD's."""

    regressions: Sequence[Result] = ()
    accepted: Sequence[Result] = ()
    changes: Sequence[Result] = ()
    fixes: Sequence[Result] = ()
    failing_on_both_sides: Container[str] = ()  # ids


def of_a_gate(model: ModelCoverage, moves: Moves, doubt: str) -> ModelVerdict:
    """`doubt` says why the gate cannot vouch for this model, whatever was judged."""
    return _with_caveats(_of_a_gate(model, moves, doubt), model)


def _with_caveats(verdict: ModelVerdict, model: ModelCoverage) -> ModelVerdict:
    caveats = [caveat for caveat in model.caveats if caveat not in verdict.reason]
    return replace(verdict, reason=f"{verdict.reason} ({'; '.join(caveats)})") if caveats else verdict


def _of_a_gate(model: ModelCoverage, moves: Moves, doubt: str) -> ModelVerdict:
    if moves.regressions:
        return ModelVerdict(model.name, "worse", _worst_of(moves.regressions, "No longer so"))
    if why := _without_a_verdict(model, doubt):
        return why
    if moves.accepted:
        return ModelVerdict(model.name, "worse", f"Accepted. {_worst_of(moves.accepted, 'No longer so')}")
    if moves.changes:
        return ModelVerdict(model.name, "changed", _worst_of(moves.changes, "Changed", moves.failing_on_both_sides))
    if moves.fixes:
        return ModelVerdict(model.name, "better", _worst_of(moves.fixes, "Now so"))
    return ModelVerdict(model.name, "same", _what_was_judged(model))


def of_a_run(report: Report) -> list[ModelVerdict]:
    verdicts = []
    for model in report.coverage.models:
        ids = report.plan.ids_of(model.name)
        own = [result for result in report.results if result.id in ids]
        errors = [result.message for result in own if is_error(result)]
        if report.partial:
            errors.append("the run was interrupted")
        if failed := [result for result in own if blocks(result, strict=report.selection.strict)]:
            verdict = ModelVerdict(model.name, "fails", _worst_of(failed, "Not so"))
        else:
            passes = ModelVerdict(model.name, "passes", _what_was_judged(model))
            verdict = _without_a_verdict(model, errors[0] if errors else "") or passes
        verdicts.append(_with_caveats(verdict, model))
    return worst_first(verdicts)


def worst_first(verdicts: Iterable[ModelVerdict]) -> list[ModelVerdict]:
    return sorted(verdicts, key=lambda each: (get_args(Word).index(each.verdict), each.name))


def _without_a_verdict(model: ModelCoverage, doubt: str) -> ModelVerdict | None:
    if model.unserved and not doubt:
        return ModelVerdict(model.name, "broken", model.unserved)
    if why := doubt or model.unmet:
        return ModelVerdict(model.name, "not-judged", why)
    if not any(words != NOT_JUDGED for words in model.found.values()):
        return ModelVerdict(model.name, "not-judged", "no selected check gave a verdict for it")
    return None


def _what_was_judged(model: ModelCoverage) -> str:
    return f"{model.findings} (special tokens guessed)" if model.guessed else model.findings


def _worst_of(results: Sequence[Result], opening: str, failing_on_both_sides: Container[str] = ()) -> str:
    """What only follows from another finding comes last, and is not counted."""

    def rank(result: Result) -> tuple[bool, int, bool, bool]:
        harm = HARMS.index(harm_of(result)) if result.outcome in FAILED else len(HARMS)
        may_be_a_fix = result.measures("logits")
        return bool(result.cause), harm, may_be_a_fix, result.level != "must"

    worst = min(results, key=rank)
    others = len({result.check_or_id for result in results if not result.cause} - {worst.check_or_id})
    more = f" And {plural(others, 'more check')}." if others else ""
    if worst.id in failing_on_both_sides:
        return f"OLD fails too, in another way. {_sentence(worst, 'Not so')}{more}"
    return _sentence(worst, opening) + more


def _sentence(result: Result, opening: str) -> str:
    claim = result.claim or f"{result.check_or_id}."
    if result.load_failed or result.lacks == "model":
        return f"The engine does not load {result.model}.gguf."
    if result.fault:
        return f"The engine {'crashes' if result.fault == 'crash' else 'hangs'}, where it is checked that: {claim}"
    if result.outcome not in JUDGED:
        return f"No longer judged, since {result.message}: {claim}"
    if result.outcome in FAILED and result.measures("cost"):
        return f"{result.message[:1].upper()}{result.message[1:]}."
    if result.outcome in FAILED and result.measures("replay"):
        return f"Its requests fare otherwise, {result.message.partition(';')[0]}: {result.observed}."
    if result.outcome in FAILED and result.measures("logits"):
        return f"Its miniature computes other logits, which may be a fix: {result.observed}."
    return f"{opening}: {claim}"
