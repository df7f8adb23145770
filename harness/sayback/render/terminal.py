"""A run or a gate for the terminal: the summary, then the findings in full where they are wanted."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from sayback.policy.comparison import Comparison
from sayback.policy.model_verdicts import ModelVerdict
from sayback.render.findings import FIXTURES_HINT, Cause, Finding, at_fault, script_line
from sayback.render.outline import Outline, Section, outline_of, reason_of
from sayback.results.record import Evidence, Report, Result
from sayback.text import clipped, some, visible

COLOURS = {0: "bold green", 1: "bold red", 3: "bold yellow"}
_LABEL_STYLES = {"MUST": "bold red", "REGRESSION": "bold red", "FIX": "bold green"}
_MODEL_STYLES = {"worse": "bold red", "fails": "bold red", "better": "green", "same": "green", "passes": "green"}
_FACT_STYLES = {"expected": "green", "observed": "red"}
_HARM_STYLES = {"crash": "bold red", "hang": "bold red", "text": "red", "server-error": "red"}
_MOST_CAUSES, _MOST_LESSER_CAUSES, _FEW_CAUSES = 30, 8, 3
_MOST_CHUNKS, _MOST_REASONS, _MOST_SYMPTOMS, _MOST_VARIANTS = 8, 4, 4, 6
_WIDTH_OF_A_LOG = 160


def render(subject: Report | Comparison, *, details: bool = False, verbose: bool = False) -> Iterator[Text]:
    """A gate's regressions come in full, and so do a run's findings if they are few. `details` shows all in full."""
    outline, everything = outline_of(subject), details or verbose
    verdict = outline.verdict
    headline = Text.assemble(
        (verdict.word, COLOURS[verdict.exit_code]), visible(f"  {outline.subject}: {verdict.reason}")
    )
    detailed = _detailed(outline, is_gate=isinstance(subject, Comparison), details=details, verbose=verbose)
    yield headline
    yield from _summary(outline, everything)
    for section in detailed:
        yield from _details(section, full=section.urgent or details, verbose=verbose)
    if outline.uses_fixtures and any(section.urgent or details for section in detailed):
        yield Text(f"\n{FIXTURES_HINT}", "dim")
    if detailed:
        yield Text()
        yield headline


def _detailed(outline: Outline, *, is_gate: bool, details: bool, verbose: bool) -> Sequence[Section]:
    if verbose:
        return outline.sections
    shown = [section for section in outline.sections if not section.aside]
    if details or sum(len(section.causes) for section in shown) <= _FEW_CAUSES:
        return shown
    return [section for section in outline.sections if section.urgent and is_gate]


def _summary(outline: Outline, everything: bool) -> Iterator[Text]:
    if outline.hint:
        yield Text(visible(outline.hint, keep="\n"))
    yield from _model_rows(outline.models)
    yield Text(outline.summary)
    yield from (Text(visible(note)) for note in outline.notes)
    for place, section in enumerate(outline.summarised):
        most = _MOST_LESSER_CAUSES if place else _MOST_CAUSES
        yield Text(f"\n{section.heading}", "bold")
        yield from _cause_lines(section.causes if everything else section.causes[:most])
        if len(section.causes) > most and not everything:
            yield Text(f"  and {len(section.causes) - most} more (--details lists them)", "dim")
    if outline.gaps or outline.inapplicable or outline.omissions:
        yield Text("\nNot covered", "bold")
        yield from _unjudged(outline, everything)
        yield from (Text.assemble(f"  {visible(each.purpose)}: ", (each.command, "cyan")) for each in outline.omissions)
    if outline.steps:
        yield Text("\nNext", "bold")
        for step in outline.steps:
            yield Text.assemble(f"  {step.purpose}: ", (visible(step.command), "cyan"))


def _model_rows(models: Sequence[ModelVerdict]) -> Iterator[Text]:
    if not models:
        return
    names, words = max(len(each.name) for each in models), max(len(each.verdict) for each in models)
    yield Text()
    for model in models:
        verdict = (f"{model.verdict:{words}}", _MODEL_STYLES.get(model.verdict, "bold yellow"))
        yield Text.assemble(f"  {visible(model.name):{names}}  ", verdict, f"  {visible(clipped(model.reason, 300))}")
    yield Text()


def _cause_lines(causes: Sequence[Cause]) -> Iterator[Text]:
    """Each fits a row of the terminal, unless its check's id alone is too long for that."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_OF_A_LOG
    column = max(len(cause.harm) for cause in causes)
    for cause in causes:
        line = Text("  ")
        if column:
            line.append(f"{cause.harm:{column}}  ", _HARM_STYLES.get(cause.first.harm, "yellow"))
        line.append(visible(cause.name), "bold")
        room = max(width, line.cell_len + 3)
        line.append(f"  {visible(cause.gist)}")
        line.truncate(room, overflow="ellipsis")
        yield line


def _details(section: Section, *, full: bool, verbose: bool) -> Iterator[Text]:
    for cause in section.causes:
        yield Text()
        yield from finding(cause.first, section.label, full=full, verbose=verbose)
        for other in cause.findings[1:]:
            yield Text("and, failing in the same way:", "dim")
            yield from finding(other, section.label, full=verbose, verbose=verbose)


def finding(found: Finding, label: str = "", *, full: bool = True, verbose: bool = False) -> Iterator[Text]:
    """One check: its first symptom with the evidence, and the others where they differ from it."""
    yield _title(found, label, full=full)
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
        yield from _evidence(symptoms[0].result, verbose)


def _title(found: Finding, label: str, *, full: bool) -> Text:
    level = visible(found.level)
    word = label or level.upper()
    title = Text.assemble((word, _LABEL_STYLES.get(word, "bold yellow")), " ", (visible(found.check), "bold"))
    if label and full:
        title.append(f"  [{level}]")
    return title


def diff(lines: Iterable[str]) -> Iterator[Text]:
    return (Text(visible(line), {"+": "green", "-": "red"}.get(line[:1], "")) for line in lines)


def _unjudged(outline: Outline, everything: bool) -> Iterator[Text]:
    listed = outline.gaps if everything else outline.gaps[:_MOST_REASONS]
    for gap in listed:
        yield Text(f"  {gap.count} {gap.kind}: {visible(clipped(reason_of(gap), 200))}")
    if rest := sum(gap.count for gap in outline.gaps[len(listed) :]):
        yield Text(f"  {rest} without a verdict for other reasons (--details lists them)", "dim")
    if everything:
        yield from (Text(f"  {gap.count} do not apply: {visible(gap.reason)}", "dim") for gap in outline.inapplicable)
    elif outline.inapplicable:
        yield Text(f"  {visible(outline.inapplicable_in_a_line)}", "dim")


def _evidence(result: Result, verbose: bool) -> Iterator[Text]:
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
