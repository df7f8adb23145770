"""Results and reports in a word each."""

from sayback.results.loading import with_a_plan
from sayback.results.record import Obstacle, Report, Result, TargetInfo


def result(name, ending="pass", **details):
    """`ending` is an outcome, "crash" or "hang". The id's last part is the route."""
    fault = ending if ending in ("crash", "hang") else ""
    parts = name.split("/")
    facts = {"level": "must", "check": "/".join(parts[:2]), "route": parts[-1], "model": "echo", "fault": fault}
    facts |= {"observed": "wrong"} if ending in ("fail", "known") else {}
    return Result(name, parts[0], outcome="fail" if fault else ending, **facts | details)


def seen(name, value, **details):
    return result(name, level="observed", observed=value, **details)


def report(*results, version="", label="", obstacle="", **details):
    facts = {"sayback": "1", "fixtures": {"echo": "a"}, "obstacle": Obstacle(obstacle, obstacle) if obstacle else None}
    return with_a_plan(Report(TargetInfo("engine", label, version), results, **facts | details))
