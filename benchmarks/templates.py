"""Writes the matrix of templates against builds: `templates.py PAGE REPORT...`, from runs of the suite `template`."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sayback.models.store import ref_in_report
from sayback.render import gfm
from sayback.results.loading import load_report
from sayback.results.record import Result

_INTRODUCTION = """\
# Chat templates against builds

The suite [`template`](../docs/your-model.md#template) on the templates in llama-cpp-python's source package.
`nox -s templates` writes this page. The templates are their publishers' work, so only results are here.

A cell counts the results that pass, and then those that fail. The others are unsupported, or build on one that fails.
A dash means that the pair was not run. Each template's special tokens were guessed, so a failure on every build is a
lead, and a difference between builds is a verdict."""


def cell(results: Sequence[Result]) -> str:
    if not results:
        return "-"
    passed, failed, errors = (sum(each.outcome == kind for each in results) for kind in ("pass", "fail", "error"))
    return f"{passed}" + (f", **{failed} fail**" if failed else "") + (f", {errors} errors" if errors else "")


def failures(builds: dict[str, list[Result]]) -> str:
    """Each failing check, with its builds."""
    where: dict[str, dict[str, None]] = defaultdict(dict)
    for build, results in builds.items():
        for result in results:
            if result.outcome == "fail":
                where[result.check.partition("/")[2]][build] = None
    return "; ".join(f"`{check}` ({', '.join(on)})" for check, on in sorted(where.items()))


def page(paths: Sequence[Path]) -> str:
    rows: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    builds: dict[str, None] = {}
    for report in map(load_report, paths):
        build = report.target.name.rpartition("@")[2]
        builds[build] = None
        for result in report.results:
            if (model := ref_in_report(result.model)).kind:
                rows[model.name][build].append(result)
    names = sorted(rows, key=str.lower)
    counts = gfm.table(["Template", *builds], ([name, *(cell(rows[name][each]) for each in builds)] for name in names))
    failing = gfm.table(["Template", "Checks"], ([name, text] for name in names if (text := failures(rows[name]))))
    return "\n\n".join([_INTRODUCTION, counts, "## What fails", failing]) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(list(map(Path, sys.argv[2:]))), encoding="utf-8")
