"""Reading a saved report. A file is held to the record's own field types, so a new field needs nothing here."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from sayback.compare.record import Difference
from sayback.errors import UsageError, suggestion
from sayback.files import read_json
from sayback.results.record import FORMAT, OUTCOMES, Report, TargetInfo
from sayback.text import clipped, shown

LEVELS = ("must", "should", "observed")
_HINT = "`sayback run TARGET --json FILE` writes a report."
_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}
_DEEPEST = 64  # far beyond any value that a check records, and far within Python's recursion limit


@dataclass(frozen=True)
class _GateRecord:
    new: TargetInfo
    regressions: tuple[Difference, ...]
    changes: tuple[Difference, ...]


class _Misfit(Exception):
    def __init__(self, place: str, cause: str, hint: str = "") -> None:
        self.place, self.cause, self.hint = place.lstrip("."), cause, hint


def load_report(path: Path) -> Report:
    """The report in a file, or a `UsageError` that names the file, the place and the cause."""
    data = read_json(path)
    if _is_comparison(data):
        hint = f"{_HINT} `sayback gate` takes two of them, and saves any format."
        raise UsageError(f"{path}: this is a gate's comparison, not a run's report", hint)
    return _report(data, path)


def load_findings(path: Path) -> Report:
    """A report, or of a gate's record the results that NEW had where it differed."""
    data = read_json(path)
    if not _is_comparison(data):
        return _report(data, path)
    with _placed(path):
        _check_format(data)
        _check(data, _GateRecord, "")
    results = [difference["new"] for difference in (*data["regressions"], *data["changes"])]
    return _report({**data, "target": data["new"], "results": results}, path)


def _is_comparison(data: Any) -> bool:
    return isinstance(data, dict) and "regressions" in data and "results" not in data


def _report(data: Any, path: Path) -> Report:
    if not isinstance(data, dict) or "format" not in data:
        raise UsageError(f"{path}: not a sayback report: it is no object with a `format`", _HINT)
    with _placed(path):
        _check_format(data)
        _check(data, Report, "")
        report = Report.from_json(data)
        _check_results(report)
    return report


@contextmanager
def _placed(path: Path) -> Iterator[None]:
    try:
        yield
    except _Misfit as misfit:
        raise UsageError(f"{path}: {misfit.place or 'the top level'}: {misfit.cause}", misfit.hint) from None


def _check_format(data: Mapping[str, Any]) -> None:
    _check(number := data.get("format"), int, "format")
    if number != FORMAT:
        hint = "A newer sayback wrote it: upgrade to read it." if data["format"] > FORMAT else _HINT
        raise _Misfit("format", f"this sayback reads format {FORMAT}, not {number}", hint)


def _check_results(report: Report) -> None:
    seen: dict[str, int] = {}
    for number, result in enumerate(report.results):
        place = f"results[{number}]"
        _check_choice(result.outcome, OUTCOMES, f"{place}.outcome")
        _check_choice(result.level, LEVELS, f"{place}.level")
        if seen.setdefault(result.id, number) != number:
            raise _Misfit(f"{place}.id", f"{_brief(result.id)} is also the id of results[{seen[result.id]}]")
        for turn, evidence in enumerate(result.evidence):
            for name, pieces in (("script", evidence.script), ("chunks", evidence.chunks)):
                for index, piece in enumerate(pieces):
                    try:
                        bytes.fromhex(piece.hex)
                    except ValueError:
                        where = f"{place}.evidence[{turn}].{name}[{index}].hex"
                        raise _Misfit(where, f"expected bytes in hexadecimal, found {_brief(piece.hex)}") from None


def _check_choice(value: str, choices: Collection[str], place: str) -> None:
    if value not in choices:
        raise _Misfit(place, f"{_brief(value)} is not one of {', '.join(choices)}", suggestion(value, choices))


def _check(value: Any, kind: Any, place: str) -> None:
    origin = get_origin(kind)
    if kind is Any:
        _check_depth(value, place)
    elif origin is UnionType:  # always `X | None`
        if value is not None:
            _check(value, get_args(kind)[0], place)
    elif origin is tuple:
        _check(value, list, place)
        for index, item in enumerate(value):
            _check(item, get_args(kind)[0], f"{place}[{index}]")
    elif origin is Mapping:
        _check(value, dict, place)
        for key, item in value.items():
            _check(item, get_args(kind)[1], f"{place}.{clipped(key, 60)}")
    elif is_dataclass(kind):
        _check(value, dict, place)
        for name, part, required in _layout(kind):  # type: ignore[arg-type]
            if name not in value:
                if required:
                    raise _Misfit(place, f"`{name}` is missing")
            elif part is not str or type(value[name]) is not str:
                _check(value[name], part, f"{place}.{name}")
    elif not _fits(value, kind):
        raise _Misfit(place, f"expected {_NAMES[kind]}, found {_brief(value)}")


def _fits(value: Any, kind: type) -> bool:
    """JSON has one kind of number, so another tool may write 1 as 1.0. NaN and infinity are not JSON."""
    if kind in (int, float) and type(value) in (int, float):
        return bool(abs(value) < 1e300 and (kind is float or value % 1 == 0))
    return type(value) is kind


def _check_depth(value: Any, place: str, depth: int = 0) -> None:
    if depth > _DEEPEST:
        raise _Misfit(place, f"nested more than {_DEEPEST} levels deep")
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, place, depth + 1)


@cache
def _layout(kind: type) -> list[tuple[str, Any, bool]]:
    """Each field's name and type, and whether it is required."""
    types = get_type_hints(kind)
    return [(f.name, types[f.name], f.default is MISSING and f.default_factory is MISSING) for f in fields(kind)]


def _brief(value: Any) -> str:
    return _NAMES[type(value)] if isinstance(value, list | dict) else clipped(shown(value), 60)
