"""Reading a saved report."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from sayback.errors import UsageError, suggestion
from sayback.files import read_json
from sayback.models.store import ref_in_report
from sayback.models.user_model import guessed_names
from sayback.results.merging import combined, each_run
from sayback.results.plan import Line, plan_of
from sayback.results.record import FORMAT, LEVELS, OUTCOMES, Report, Result
from sayback.text import clipped, shown

T = TypeVar("T")
_HINT = "`sayback run TARGET --json FILE` writes a report."
_INAPPLICABLE = re.compile(
    r"bare template has no|embedding model|has no twin|has no chat template|holds no weights|only a GGUF file has"
    r"|no texts of your own|an engine that sayback starts"
)
_DEEPEST = 64  # far beyond any value that a check records, and far within Python's recursion limit


@dataclass(frozen=True)
class _Format:
    format: int


def load_report(path: Path) -> Report:
    """The report in a file, or a `UsageError` that names the file, the place and the cause."""
    data = read_json(path)
    if is_comparison(data):
        hint = f"{_HINT} `sayback gate` takes two of them, and saves any format."
        raise UsageError(f"{path}: this is a gate's comparison, not a run's report", hint)
    return checked(record_of(data, Report, path), path)


def is_comparison(data: Any) -> bool:
    return isinstance(data, dict) and "regressions" in data and "results" not in data


def record_of(data: Any, kind: type[T], path: Path) -> T:
    if not isinstance(data, dict) or "format" not in data:
        raise UsageError(f"{path}: not a sayback report: it is no object with a `format`", _HINT)
    number = _converted(data, _Format, path).format
    if number != FORMAT:
        hint = "A newer sayback wrote it: upgrade to read it." if number > FORMAT else _HINT
        raise UsageError(f"{path}: format: this sayback reads format {FORMAT}, not {number}", hint)
    return _converted(data, kind, path)


def _converted(data: Any, kind: type[T], path: Path) -> T:
    try:
        return msgspec.convert(data, kind, strict=False)  # JSON has one kind of number, so a tool may write 1 as 1.0
    except msgspec.ValidationError as error:
        cause, _, place = clipped(str(error), 300).partition(" - at `$.")
        word = re.fullmatch(r"Invalid enum value '(.*)'", cause)
        hint = suggestion(word[1], [*OUTCOMES, *LEVELS]) if word else ""
        raise UsageError(f"{path}: {place.rstrip('`') or 'the top level'}: {cause}", hint) from None


def checked(report: Report, path: Path) -> Report:
    """What the types do not say."""
    if not abs(report.seconds) < 1e300:
        raise UsageError(f"{path}: seconds: expected a number, found {shown(report.seconds)}")
    seen: dict[str, int] = {}
    for number, result in enumerate(report.results):
        place = f"{path}: results[{number}]"
        if seen.setdefault(result.id, number) != number:
            raise UsageError(f"{place}.id: {_brief(result.id)} is also the id of results[{seen[result.id]}]")
        check_result(result, place)
    return report if report.plan.lines else with_a_plan(report)


def with_a_plan(report: Report) -> Report:
    """Version 0.1 recorded no plan. It follows from the ids that it wrote."""
    lines = []
    for result in report.results:
        ref = ref_in_report(result.model)
        model = ref.name if ref.kind and report.selection.for_models else ""
        lines.append(Line(result.suite, result.api, model, (result.id,), result.check == "template/twin_is_served"))
    plan = plan_of(lines, guessed_names(report.selection.for_models), filter(None, (line.model for line in lines)))
    return replace(report, results=tuple(map(_with_later_fields, report.results)), plan=plan)


def _with_later_fields(result: Result) -> Result:
    """What version 0.1 told only by an id, or in words."""
    if result.check in ("any-model/reply_is_bounded", "any-model/vector_comes_back"):
        result = replace(result, control=True)
    if result.skipped_by == "sayback" and _INAPPLICABLE.search(result.message):
        result = replace(result, applies=False)
    if result.outcome == "unsupported" and re.search(r" has no [\w-]+ (route|API)($|:)", result.message):
        result = replace(result, lacks="route")
    return result


def raw(report: Report) -> Report:
    """A saved report shows what its known-failures file made of it. This gives what the run itself found."""
    return replace(report, results=tuple(map(_raw, report.results)), stale=())


def _raw(result: Result) -> Result:
    result = replace(result, known="", pending=False, any_harm=False, folded=result.folded and _raw(result.folded))
    if result.outcome == "known":
        return replace(result, outcome="fail")
    if not result.pinned:
        return result
    result = replace(result, level="observed", expected=None, pinned=False)
    if result.outcome not in ("pass", "fail"):
        return result
    return combined(each_run(replace(result, outcome="pass", message="", harm="")))


def check_result(result: Result, place: str) -> None:
    _check_depth(result.expected, f"{place}.expected")
    _check_depth(result.observed, f"{place}.observed")
    _check_hex(result, place)
    if result.folded:
        if result.folded.folded:
            raise UsageError(f"{place}.folded: a folded result cannot hold another")
        check_result(result.folded, f"{place}.folded")


def _check_hex(result: Result, place: str) -> None:
    for turn, evidence in enumerate(result.evidence):
        for name, pieces in (("script", evidence.script), ("chunks", evidence.chunks)):
            for index, piece in enumerate(pieces):
                try:
                    bytes.fromhex(piece.hex)
                except ValueError:
                    where = f"{place}.evidence[{turn}].{name}[{index}].hex"
                    raise UsageError(f"{where}: expected bytes in hexadecimal, found {_brief(piece.hex)}") from None


def _check_depth(value: Any, place: str, depth: int = 0) -> None:
    if depth > _DEEPEST:
        raise UsageError(f"{place}: nested more than {_DEEPEST} levels deep")
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _check_depth(item, place, depth + 1)


def _brief(text: str) -> str:
    return clipped(shown(text), 60)
