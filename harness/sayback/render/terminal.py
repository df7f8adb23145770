"""A report for the terminal: the verdict, then the findings."""

from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from sayback.render.outline import FIXTURES_HINT, at_fault
from sayback.results.record import Evidence, Report, Result
from sayback.results.verdict import findings, reasons, surprises, tally, variant, verdict_of
from sayback.text import clipped, shown, visible

COLOURS = {0: "bold green", 1: "bold red", 3: "bold yellow"}
_MOST_CHUNKS, _MOST_REASONS = 8, 8


def render(report: Report, *, verbose: bool = False) -> Iterator[Text]:
    verdict = verdict_of(report)
    headline = Text.assemble(
        (verdict.word, COLOURS[verdict.exit_code]), visible(f"  {report.target}: {verdict.reason}")
    )
    yield headline
    if report.obstacle:
        if report.obstacle.message != verdict.reason:
            yield Text(visible(f"The run stopped early: {report.obstacle.message}"))
        yield Text(visible(report.obstacle.hint, keep="\n"))
        if all(result.outcome in ("error", "not-run") for result in report.results):
            return
    yield Text(f"{tally(report.results)}, in {report.seconds:.1f} s")
    for outcome in ("error", "not-run", "unsupported"):
        listed = reasons(report.results, outcome)
        limit = len(listed) if verbose else _MOST_REASONS
        for reason, count in listed[:limit]:
            yield Text(f"  {count:4} {outcome}: {visible(clipped(reason, 200))}", "dim")
        if rest := sum(count for _, count in listed[limit:]):
            yield Text(f"  {rest:4} {outcome} for other reasons (--verbose lists them)", "dim")
    if verbose:
        for result in report.results:
            if result.level == "observed" and result.outcome == "pass":
                yield Text(f"  observed {visible(result.id)}: {clipped(shown(result.observed), 200)}")
        for first, *_ in findings(result for result in report.results if result.outcome == "known"):
            yield Text(visible(f"  known {first.check}: {first.known}"))
    if outdated := surprises(report):
        yield Text("\nThe known-failures file is out of date. `sayback known` updates it.", "bold red")
        yield from (Text(f"  {visible(sentence)}") for sentence in outdated)
    groups = findings(result for result in report.results if result.outcome == "fail")
    for group in groups:
        yield Text()
        yield from finding(group, verbose=verbose)
    if groups:
        yield Text(f"\n{FIXTURES_HINT}" if report.fixtures else "", "dim")
        yield headline


def finding(group: Sequence[Result], *, verbose: bool = False) -> Iterator[Text]:
    """One check's failures: the first in full, and the others where they differ from it."""
    first = group[0]
    level = (visible(first.level.upper()), "bold yellow" if first.level == "should" else "bold red")
    yield Text.assemble(level, " ", (visible(first.check or first.id), "bold"))
    yield from row("claim", first.claim)
    yield from row("source", first.source)
    same = [result for result in group if (result.expected, result.observed) == (first.expected, first.observed)]
    yield from row("fails on", ", ".join(map(variant, same)))
    yield from details(first, verbose=verbose)
    others = [result for result in group if result not in same]
    for result in others if verbose else others[:4]:
        yield from row("also", f"{variant(result)}: expected {_value(result.expected)}, got {_value(result.observed)}")
    if not verbose:
        yield from row("also", ", ".join(map(variant, others[4:])))


def details(result: Result, *, verbose: bool = False) -> Iterator[Text]:
    evidence = at_fault(result)
    yield from row("script", clipped(" ".join(shown(piece.shown) for piece in evidence.script), 400))
    if result.expected is not None or result.observed is not None:
        yield from row("expected", _value(result.expected), "green")
        yield from row("observed", _value(result.observed), "red")
    yield from row("note", result.message)
    yield from row("rate", result.rate and f"{result.rate} attempts")
    yield from row("received", _received(evidence, verbose), "dim")
    yield from row("log", result.log if result.fault or verbose else "", "dim")
    yield from row("serve", result.launch)
    if result.repro:
        yield Text("  reproduce", "cyan")
        yield Text(visible(result.repro, keep="\n"))  # not indented, so that it can be pasted


def row(name: str, text: str, style: str = "") -> Iterator[Text]:
    for number, line in enumerate(text.split("\n") if text else ()):
        yield Text.assemble((f"  {'' if number else name:10}", "cyan"), (visible(line), style))


def diff(lines: Iterable[str]) -> Iterator[Text]:
    return (Text(visible(line), {"+": "green", "-": "red"}.get(line[:1], "")) for line in lines)


def _value(value: object) -> str:
    return clipped(shown(value), 400)


def _received(evidence: Evidence, verbose: bool) -> str:
    lines = [line for line in evidence.body.split("\n") if line.strip()] or [chunk.shown for chunk in evidence.chunks]
    if verbose:
        return "\n".join(lines)
    if len(lines) > _MOST_CHUNKS:
        half = _MOST_CHUNKS // 2
        lines = [*lines[:half], f"[... {len(lines) - _MOST_CHUNKS} more ...]", *lines[-half:]]
    return "\n".join(clipped(line, 330) for line in lines)
