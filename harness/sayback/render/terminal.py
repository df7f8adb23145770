"""A run or a gate for the terminal: the verdict, then the findings."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from sayback.compare.record import Comparison
from sayback.render.outline import (
    FIXTURES_HINT,
    Finding,
    Outline,
    Symptom,
    at_fault,
    outline_of,
    reason_of,
    script_line,
)
from sayback.results.record import Evidence, Report
from sayback.text import clipped, some, visible

COLOURS = {0: "bold green", 1: "bold red", 3: "bold yellow"}
_LABEL_STYLES = {"MUST": "bold red", "REGRESSION": "bold red", "FIX": "bold green"}
_FACT_STYLES = {"expected": "green", "observed": "red"}
_MOST_CHUNKS, _MOST_REASONS, _MOST_SYMPTOMS, _MOST_VARIANTS = 8, 8, 4, 6


def render(subject: Report | Comparison, *, verbose: bool = False) -> Iterator[Text]:
    outline = outline_of(subject)
    verdict = outline.verdict
    headline = Text.assemble(
        (verdict.word, COLOURS[verdict.exit_code]), visible(f"  {outline.subject}: {verdict.reason}")
    )
    yield headline
    if outline.hint:
        yield Text(visible(outline.hint, keep="\n"))
    yield Text(outline.summary)
    yield from _unjudged(outline, verbose)
    yield from (Text(visible(note)) for note in outline.notes)
    sections = [section for section in outline.sections if verbose or not section.aside]
    for section in sections:
        for each in section.findings:
            yield Text()
            yield from finding(each, section.label, full=section.urgent, verbose=verbose)
    if outline.uses_fixtures and any(section.urgent for section in sections):
        yield Text(f"\n{FIXTURES_HINT}", "dim")
    if sections:
        yield Text()
        yield headline


def finding(found: Finding, label: str = "", *, full: bool = True, verbose: bool = False) -> Iterator[Text]:
    """One check: its first symptom with the evidence, and the others where they differ from it."""
    level = visible(found.level)
    title = Text.assemble((label or level.upper(), _LABEL_STYLES.get(label or level.upper(), "bold yellow")), " ")
    title.append(visible(found.check), "bold")
    if label and full:
        title.append(f"  [{level}]")
    yield title
    if full or verbose:
        yield from _row("claim", found.claim)
        yield from _row("source", found.source)
    symptoms = found.symptoms if verbose else found.symptoms[:_MOST_SYMPTOMS]
    for symptom in symptoms:
        yield from _row("on", some(symptom.variants, None if verbose else _MOST_VARIANTS))
        if full and symptom is symptoms[0]:
            yield from _row("script", script_line(symptom.result))
        for fact in symptom.facts:
            yield from _row(fact.name, fact.text, _FACT_STYLES.get(fact.name, ""))
    rest = [name for symptom in found.symptoms[len(symptoms) :] for name in symptom.variants]
    yield from _row("also on", some(rest, _MOST_VARIANTS))
    yield from _row("with it", found.consequence)
    if full:
        yield from _evidence(symptoms[0], verbose)


def diff(lines: Iterable[str]) -> Iterator[Text]:
    return (Text(visible(line), {"+": "green", "-": "red"}.get(line[:1], "")) for line in lines)


def _unjudged(outline: Outline, verbose: bool) -> Iterator[Text]:
    listed = outline.gaps if verbose else outline.gaps[:_MOST_REASONS]
    for gap in listed:
        yield Text(f"  {gap.count:4} {gap.kind}: {visible(clipped(reason_of(gap), 200))}", "dim")
    if rest := sum(gap.count for gap in outline.gaps[len(listed) :]):
        yield Text(f"  {rest:4} without a verdict for other reasons (--verbose lists them)", "dim")


def _evidence(symptom: Symptom, verbose: bool) -> Iterator[Text]:
    result = symptom.result
    yield from _row("received", _received(at_fault(result), verbose), "dim")
    if result.fault or verbose:
        yield from _row("log", result.log, "dim")
    yield from _row("serve", result.launch)
    if result.repro:
        yield Text("  reproduce", "cyan")
        yield Text(visible(result.repro, keep="\n"))  # not indented, so that it can be pasted


def _row(name: str, text: str, style: str = "") -> Iterator[Text]:
    if not text:
        return
    for line in text.split("\n"):
        yield Text.assemble((f"  {name:10}", "cyan"), (visible(line), style))
        name = ""


def _received(evidence: Evidence, verbose: bool) -> str:
    lines = [line for line in evidence.body.split("\n") if line.strip()] or [chunk.shown for chunk in evidence.chunks]
    if verbose:
        return "\n".join(lines)
    if len(lines) > _MOST_CHUNKS:
        half = _MOST_CHUNKS // 2
        lines = [*lines[:half], f"[... {len(lines) - _MOST_CHUNKS} more ...]", *lines[-half:]]
    return "\n".join(clipped(line, 330) for line in lines)
