"""What a verdict leaves out, and the commands that a user would run next."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from sayback.exchange import Api
from sayback.policy.comparison import STOPPED, Comparison, LeftOut
from sayback.policy.verdict import verdict_of
from sayback.render.causes import Cause
from sayback.results.record import JUDGED, Report
from sayback.selection import Selection
from sayback.text import plural

_OF_OTHER_COMMANDS = ("fuzz", "golden")  # suites that `run` cannot select


@dataclass(frozen=True)
class Step:
    purpose: str
    command: str  # or an option to add


def omissions(*reports: Report) -> tuple[Step, ...]:
    """What other options would add to a verdict that rests on all these runs."""
    selections = [report.selection for report in reports]
    apis = dict.fromkeys(api for selection in selections for api in selection.omitted_apis)
    suites = dict.fromkeys(suite for selection in selections for suite in selection.omitted_suites)
    found = []
    if apis:
        found.append(Step(f"the {'API' if len(apis) == 1 else 'APIs'} {', '.join(apis)}", "--api all"))
    if suites:
        found.append(Step(f"the {'suite' if len(suites) == 1 else 'suites'} {', '.join(suites)}", "--all"))
    if _is_from_run(reports[0]) and not any(each.for_models or each.suites for each in selections):
        found.append(Step("your own model's template, tokenizer and weights", "--for MODEL"))
    return tuple(found)


def after_run(report: Report, causes: Sequence[Cause]) -> tuple[Step, ...]:
    verdict, target, selection = verdict_of(report), report.target.name, report.selection
    if verdict.exit_code == 3 or not _is_from_run(report):
        return ()
    steps = []
    if causes:
        one = shlex.join(["sayback", "run", target, *_options_for(causes[0], selection)])
        steps.append(Step("see the worst in full", one))
    if verdict.exit_code == 0:
        steps.append(Step("gate an upgrade", shlex.join(["sayback", "gate", target, "NEW", *_options(selection)])))
    else:
        words = ["sayback", "known", target, selection.known or "known-failures.toml", *_options(selection)]
        steps.append(Step("accept them, for --known", shlex.join(words)))
    return tuple(steps)


def after_gate(comparison: Comparison, regressions: Sequence[Cause]) -> tuple[Step, ...]:
    if not any(each.cause != STOPPED and each.new.outcome != "error" for each in comparison.regressions):
        return ()
    steps = [Step("save this gate, by adding", "--json gate.json")]
    if regressions and regressions[0].first.harm:
        worst = regressions[0].first.check
        steps.append(Step("report the worst", shlex.join(["sayback", "bundle", "gate.json", worst])))
    return (*steps, Step("or accept them all", "sayback known gate.json"))


def on_adopting(report: Report) -> str:
    pending = [result for result in report.results if result.pending and result.outcome in JUDGED]
    failed = sum(result.outcome == "fail" for result in pending)
    command = shlex.join(["sayback", "known", report.target.name, report.selection.known or "FILE"])
    return (
        f"Newer than the known-failures file, and not counted: {plural(len(pending), 'result')}, {failed} failing. "
        f"To adopt them, run `{command}` with this run's options."
    )


def on_renewing(comparison: Comparison) -> list[str]:
    """For a gate with a saved report that is older than the checks."""
    if LeftOut.NEWER not in comparison.left_out:
        return []
    old, new = comparison.old, comparison.new
    name, older = ("OLD", old) if old.edition < new.edition else ("NEW", new)
    command = shlex.join(["sayback", "run", older.target.name, "--json", "FILE"])
    return [
        f"{name}'s report is of edition {older.edition}, so newer checks are not compared. "
        f"To adopt them, save it again: `{command}`."
    ]


def _is_from_run(report: Report) -> bool:
    return bool(report.results) and not any(result.suite in _OF_OTHER_COMMANDS for result in report.results)


def _options(selection: Selection) -> list[str]:
    """Those that make the same selection again."""
    words = ["--all"] if selection.all else []
    for flag, values in (("--suite", selection.suites), ("--api", selection.apis), ("--for", selection.for_models)):
        for value in values:
            words += [flag, value]
    return [*words, "-k", selection.keyword] if selection.keyword else words


def _options_for(cause: Cause, selection: Selection) -> list[str]:
    """Those that select this cause's first check alone."""
    result = cause.first.symptoms[0].result
    apis = () if result.api == Api.OPENAI.value else (result.api,)
    name = result.check_or_id.rpartition("/")[2]
    return _options(Selection(suites=(result.suite,), keyword=name, apis=apis, for_models=selection.for_models))
