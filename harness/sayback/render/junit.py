"""A run or a gate as JUnit XML. It holds a failure or an error exactly when the command's exit status is not 0."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from xml.etree import ElementTree

from sayback.policy.comparison import Comparison, Difference
from sayback.policy.verdict import blocks, is_error, now_passes
from sayback.render.findings import Fact, at_fault, facts_of, facts_of_difference, grouped_by, raw_reply, script_line
from sayback.render.outline import Outline, outline_of
from sayback.results.record import FAILED, Report, Result
from sayback.text import clipped, visible

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class _TestCase:
    suite: str
    name: str
    state: str = ""  # the element that says how it ended; none for a pass
    message: str = ""
    details: str = ""
    seconds: float = 0.0


def render(subject: Report | Comparison) -> str:
    outline = outline_of(subject)
    cases = list(_of_report(subject) if isinstance(subject, Report) else _of_comparison(subject))
    cases.append(_verdict(outline, cases))
    seconds = subject.seconds if isinstance(subject, Report) else subject.new.seconds
    totals = _totals(f"sayback: {outline.subject}", cases) | {"time": f"{seconds:.3f}"}
    del totals["skipped"]  # Jenkins xUnit's schema allows it on a suite alone
    root = ElementTree.Element("testsuites", totals)
    for name, members in grouped_by(lambda case: case.suite, cases).items():
        ElementTree.SubElement(root, "testsuite", _totals(name, members)).extend(map(_element, members))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _verdict(outline: Outline, cases: Iterable[_TestCase]) -> _TestCase:
    """The verdict and its coverage. It fails where the exit status is not 0 and no single result is to blame."""
    state = {1: "failure", 3: "error"}.get(outline.verdict.exit_code, "")
    if any(case.state == state for case in cases):
        state = ""
    headline = f"{outline.verdict.word}: {outline.verdict.reason}"
    lines = [headline, *map(str, outline.models), outline.summary, *outline.not_covered, *outline.notes, outline.hint]
    return _TestCase("sayback", "verdict", state, outline.verdict.reason, "\n".join(filter(None, lines)))


def _of_report(report: Report) -> Iterator[_TestCase]:
    for result in report.results:
        if blocks(result, strict=report.selection.strict):
            yield _case(result, "failure", "", facts_of(result))
        elif now_passes(result):
            yield _case(result, "failure", "listed as a known failure, and passes", facts_of(result))
        elif is_error(result):
            yield _case(result, "error", "", facts_of(result))
        elif result.pending:
            yield _harmless(result, f"{result.outcome}, and newer than the known-failures file")
        else:
            yield _harmless(result, "a `should` check fails" if result.outcome == "fail" else result.outcome)


def _of_comparison(comparison: Comparison) -> Iterator[_TestCase]:
    for difference in comparison.regressions:
        yield _of_difference(difference, "failure", "regression")
    for difference in comparison.changes:
        state = "failure" if comparison.strict and difference.confirmed and not difference.accepted else "skipped"
        yield _of_difference(difference, state, "change" if difference.confirmed else "did not repeat")
    for difference in comparison.fixes:
        yield _of_difference(difference, "", "fix")
    for difference in comparison.races:
        yield _of_difference(difference, "skipped", "race")
    for result in comparison.same:
        yield _harmless(result, f"{result.outcome} on both sides")
    for why, results in comparison.left_out.items():
        for result in results:
            yield _case(result, "skipped", f"not compared: {why.value}; {result.outcome}", facts_of(result))


def _of_difference(difference: Difference, state: str, kind: str) -> _TestCase:
    return replace(_case(difference.new, state, kind, facts_of_difference(difference)), name=difference.id)


def _harmless(result: Result, why: str) -> _TestCase:
    """A failure that does not block is skipped, as pytest's expected failures are."""
    return _case(result, "" if result.outcome == "pass" else "skipped", why, facts_of(result))


def _case(result: Result, state: str, why: str, facts: Iterable[Fact]) -> _TestCase:
    lines = [f"{fact.name}: {fact.text}" for fact in facts]
    message = "; ".join(filter(None, (why, *lines)))
    if result.outcome in FAILED:
        about = {"claim": result.claim, "source": result.source, "script": script_line(result)}
        evidence = {"received": clipped(raw_reply(at_fault(result)), 4000), "log": result.log if result.fault else ""}
        evidence |= {"serve": result.launch, "reproduce": result.repro}
        lines = [
            *(f"{name}: {text}" for name, text in about.items() if text),
            *lines,
            *(f"\n{name}:\n{text.rstrip()}" for name, text in evidence.items() if text),
        ]
    return _TestCase(result.suite, result.id, state, message, "\n".join(lines), result.seconds)


def _totals(name: str, cases: list[_TestCase]) -> dict[str, str]:
    states = Counter(case.state for case in cases)
    counts = {key: str(states[tag]) for key, tag in _COUNTS.items()}
    seconds = sum(case.seconds for case in cases)
    return {"name": visible(name), "tests": str(len(cases)), **counts, "time": f"{seconds:.3f}"}


def _element(case: _TestCase) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=visible(case.suite), name=visible(case.name))
    element.set("time", f"{case.seconds:.3f}")
    details = visible(case.details, keep="\n")
    if case.state:
        ElementTree.SubElement(element, case.state, message=visible(clipped(case.message, 1000))).text = details
    elif details:
        ElementTree.SubElement(element, "system-out").text = details
    return element
