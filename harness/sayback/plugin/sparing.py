"""Telling that no case of a check will run before pytest has made its tests, which is half of a short run's time."""

import inspect
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from sayback.checks.catalogue import Case, Function

_KEPT_AS_IT_IS = re.compile(r"\w([\w.-]*\w)?", re.ASCII)  # pytest escapes other names
_ALL_OF = re.compile(r"[\w/.-]+(?: and [\w/.-]+)*")


def rows_of(function: Function) -> list[str] | None:
    """The names that pytest would give a check's rows, where they can be read from its one table."""
    marks = getattr(function, "pytestmark", [])
    if not marks:
        return [""]
    names = marks[0].kwargs.get("ids") if len(marks) == 1 and marks[0].name == "parametrize" else None
    if isinstance(names, list) and all(map(_KEPT_AS_IT_IS.fullmatch, names)):
        return names
    return None


def may_run(cases: Sequence[Case], keyword: str, only: Collection[str] | None) -> bool:
    """False only if it is certain that pytest's -k, or a list of ids, leaves out all these cases of one check."""
    if only is not None:
        return any(case.id in only for case in cases)
    if not cases or not _ALL_OF.fullmatch(keyword):
        return bool(cases)
    function = cases[0].function
    names = [*Path(inspect.getfile(function)).parts, *vars(function), "parametrize"]
    for case in cases:
        names += [case.id, f"{function.__name__}[@{case.place}-{case.name}-@{case.place}]"]
    text = "\n".join(names).lower()
    return all(word.lower() in text for word in keyword.split(" and "))
