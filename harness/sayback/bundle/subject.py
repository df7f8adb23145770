"""The finding that a bundle is about, made as small as the engines at hand allow."""

import re
from dataclasses import dataclass, replace

from sayback.bundle.signs import FAILS, Fault, fault_of, recorded_traits
from sayback.bundle.trial import CannotTry, SameReply, tried
from sayback.errors import NoVerdict
from sayback.results.record import Report, Result, TargetInfo
from sayback.settings import Settings
from sayback.targets.install.packages import FROM_CONDA


@dataclass(frozen=True)
class Subject:
    report: Report
    result: Result
    fault: Fault
    good: str = ""  # the name of a version without the fault
    good_reply: str = ""
    untried: str = ""  # why the request is as the run sent it


def subject_of(
    report: Report, result: Result, good: TargetInfo | None, bad_target: str, good_target: str, shared: Settings
) -> Subject:
    """The targets are those that the user gave. `good` is a gate's OLD, if that passed."""
    named = good_target or str(good or "")
    recorded = Subject(report, result, fault_of(result, recorded_traits(result)), named)
    bad, sound = bad_target or _safe_to_start(report.target), good_target or _safe_to_start(good)
    if not bad:
        return replace(recorded, untried="give the engine with --bad TARGET, and one without the fault with --good")
    try:
        found = tried(result, replace(shared, target=bad), replace(shared, target=sound) if sound else None)
    except SameReply as error:
        return replace(recorded, fault=Fault(), good=str(good or ""), untried=str(error))
    except CannotTry as error:
        return replace(recorded, good=str(good or ""), untried=str(error))
    except NoVerdict as error:
        if bad_target or good_target:
            raise
        return replace(recorded, untried=error.message)
    is_smallest = sound or found.fault.signs == FAILS
    untried = "" if is_smallest else "give an engine without the fault with --good TARGET"
    return Subject(report, found.result, found.fault, named, found.good_reply, untried)


def _safe_to_start(target: TargetInfo | None) -> str:
    """A report may come from anyone. So of the targets that it names, only a plain release is started unasked."""
    if not target or (target.setup and target.setup.flags):
        return ""
    name, _, version = target.name.partition("@")
    return target.name if name in FROM_CONDA and re.fullmatch(r"b?[\d.]+", version) else ""
