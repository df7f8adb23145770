"""What must pass before a case gets a verdict: the controls of its fixture and route, and the checks in `after`."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from sayback.checks import any_model, controls
from sayback.checks.catalogue import PROBES, Case, Function, check_id, probe_name, suite_in
from sayback.checks.declaring import check_of
from sayback.engine.session import Session
from sayback.errors import BadCheck, suggestion
from sayback.exchange import Api
from sayback.launches import parted
from sayback.models.catalogue import ECHO
from sayback.models.spec import Purpose
from sayback.paths import SUITES


@dataclass(frozen=True)
class Prerequisite:
    function: Function
    blocks: bool = True  # unless it passes, the case gets no verdict


def prerequisites(case: Case, session: Session, checks: Mapping[str, Function]) -> list[Prerequisite]:
    first = _controls(case, session, checks)
    ids = [check_id(control.function) for control in first]
    if check_id(case.function) in ids:
        return first[: ids.index(check_id(case.function))]
    earlier = [checks[name] for name in case.check.after if name in checks]
    return first + [
        Prerequisite(function) for function in earlier if case.place.api in (check_of(function).apis or Api)
    ]


def check_after(checks: Mapping[str, Function]) -> None:
    """Refuse an `after` that cannot work. One that names a check in a file which was not collected is passed over."""
    graph = {name: check_of(function).after for name, function in checks.items()}
    for name, after in graph.items():
        for earlier in after:
            if earlier not in checks:
                _check_exists(earlier, checks[name], checks)
            elif len(inspect.signature(checks[earlier]).parameters) > 1:
                raise BadCheck(f"{name}: `after` names {earlier}, which has cases or fixtures", "Name a plain check.")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        raise BadCheck(f"these checks come `after` each other: {', '.join(error.args[1][1:])}") from None


def _check_exists(name: str, asker: Function, checks: Mapping[str, Function]) -> None:
    folders = {SUITES, Path(inspect.unwrap(asker).__globals__["__file__"]).parent}
    declared = {*checks, *map(check_id, controls.ALL)}
    for file in (file for folder in folders for file in folder.glob("test_*.py")):
        functions = re.findall(rb"(?m)^def test_(\w+)", file.read_bytes())
        declared.update(f"{suite_in(file)}/{function.decode()}" for function in functions)
    if name in declared:
        return
    hint = suggestion(name, sorted(declared)) or "`after` takes suite/function, as `sayback list` shows it."
    raise BadCheck(f"{check_id(asker)}: `after` names {name!r}, and there is no such check", hint)


def _controls(case: Case, session: Session, checks: Mapping[str, Function]) -> list[Prerequisite]:
    spec = session.specs.get(case.place.model)
    if session.settings.any_model:
        return [Prerequisite(any_model.CONTROLS[spec.purpose if spec else Purpose.GENERATE])]
    if not spec or not spec.control or parted(case.place.model)[1]:  # a launch's suite has a control of its own
        return []
    control = checks[spec.control]
    instrument = probe_name(control)
    if instrument != probe_name(case.function) or case.place.route not in PROBES[instrument or ""].routes:
        return []
    if case.place.model == ECHO:
        return [Prerequisite(control), Prerequisite(controls.test_prompt_ends_as_written, blocks=False)]
    return [Prerequisite(control)]
