"""Markdown: a run or a gate that fits a pull request comment, and the list of checks."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from sayback.policy.comparison import Comparison
from sayback.policy.model_verdicts import ModelVerdict
from sayback.render import gfm
from sayback.render.findings import FIXTURES_HINT, Cause, Fact, Finding, at_fault, raw_reply, script_facts
from sayback.render.outline import Outline, Section, outline_of, reason_of
from sayback.results.record import Report, Result
from sayback.text import clipped, plural

LIMIT = 65_536  # GitHub's, in characters. It is kept in bytes here, which holds however they are counted.
_RESERVE = 2_000  # for the sections' own lines, and for what a workflow adds to its comment
_MOST_NOTES, _MOST_SYMPTOMS, _MOST_VARIANTS, _LONGEST_COMMAND = 10, 4, 8, 6_000
_MOST_CAUSES, _ROOM_FOR_CAUSES = 30, 12_000
_ROOM_FOR_MODELS, _MOST_SECTIONS, _FOR_A_MODELS_SECTION = 16_000, 40, 300
_MODEL_MARKS = {"worse": "❌", "fails": "❌", "better": "✅", "same": "✅", "passes": "✅"}
_MARKS = {0: "✅", 1: "❌"}


def render(subject: Report | Comparison) -> str:
    outline = outline_of(subject)
    head, sections = list(_head(outline)), outline.sections
    if len(sections) > _MOST_SECTIONS:
        sections = tuple(sorted(sections, key=lambda section: not section.urgent)[:_MOST_SECTIONS])
        head.append("Some sections did not fit here. The HTML and JSON reports have them all.")
    reserve = _RESERVE + _FOR_A_MODELS_SECTION * sum(bool(section.model) for section in sections)
    chosen = _fitted(sections, LIMIT - reserve - _size(*head))
    body = [part for section, texts in zip(sections, chosen, strict=True) for part in _section(section, texts)]
    hint = [FIXTURES_HINT] if outline.uses_fixtures and any("```sh" in part for part in body) else []
    return gfm.page([*head, *body, *hint])


def fact_line(fact: Fact) -> str:
    return f"- {fact.name}: {gfm.code(fact.text) if fact.literal else _prose(fact.text)}"


def reproduction(launch: str, repro: str) -> Iterator[str]:
    """A command is shown whole or not at all."""
    for title, command in (("Serve:", launch), ("Reproduce:", repro)):
        if len(command) > _LONGEST_COMMAND:
            yield f"{title} the command is too long for this page. `sayback bundle` writes it to a file."
        elif command:
            yield f"{title}\n\n{gfm.block(command, 'sh')}"


def _head(outline: Outline) -> Iterator[str]:
    verdict = outline.verdict
    yield f"## {_MARKS.get(verdict.exit_code, '⚠️')} sayback: {verdict.word}"
    yield f"{gfm.code(clipped(outline.subject, 400))}: {_prose(verdict.reason)}"
    yield from _models(outline.models)
    yield f"{outline.summary}."
    if outline.hint:
        yield gfm.block(clipped(outline.hint, 1000))
    yield from _listed([_prose(note, 300) for note in outline.notes])
    yield from _causes(outline.summarised)
    gaps = [f"{gap.count} {gap.kind}: {_prose(reason_of(gap), 150)}" for gap in outline.gaps]
    gaps += [_prose(outline.inapplicable_in_a_line)] if outline.inapplicable else []
    omissions = [f"{_prose(each.purpose)}: {gfm.code(each.command)}" for each in outline.omissions]
    yield from _listed([*omissions, *gaps], "**Not covered**")
    steps = [step for step in outline.steps if len(step.command) < 500]
    yield from _listed([f"{step.purpose}: {gfm.code(step.command)}" for step in steps], "**Next**")


def _models(models: Sequence[ModelVerdict]) -> Iterator[str]:
    """The worst come first, so those are the ones that fit."""
    rows, room = [], _ROOM_FOR_MODELS
    for model in models:
        verdict = f"{_MODEL_MARKS.get(model.verdict, '⚠️')} {model.verdict}"
        row = (gfm.code(clipped(model.name, 100), cell=True), verdict, gfm.prose(clipped(model.reason, 300), cell=True))
        room -= _size(*row)
        if room < 0:
            break
        rows.append(row)
    if rows:
        yield gfm.table(("Model", "Verdict", "Why"), rows)
    if rest := len(models) - len(rows):
        yield f"And {plural(rest, 'more model')}, in the HTML and JSON reports."


def _listed(lines: Sequence[str], title: str = "") -> Iterator[str]:
    if len(lines) > _MOST_NOTES:
        lines = [*lines[:_MOST_NOTES], f"and {len(lines) - _MOST_NOTES} more, in the JSON report"]
    if lines and title:
        yield title
    if lines:
        yield "\n".join(f"- {line}" for line in lines)


def _causes(sections: Sequence[Section]) -> Iterator[str]:
    room = _ROOM_FOR_CAUSES
    for section in sections:
        lines = []
        for line in map(_cause_line, section.causes[:_MOST_CAUSES]):
            room -= _size(line)
            if room < 0:
                break
            lines.append(line)
        if rest := len(section.causes) - len(lines):
            lines.append(f"- and {rest} more")
        yield from (f"**{section.heading}**", "\n".join(lines))


def _cause_line(cause: Cause) -> str:
    harm = f"{cause.harm}: " if cause.harm else ""
    return f"- {harm}{gfm.code(clipped(cause.name, 200))} {gfm.code(clipped(cause.gist, 160))}".rstrip()


def _fitted(sections: Sequence[Section], room: int) -> list[list[str]]:
    """Each finding in as much detail as fits. Naming every finding comes before the evidence for any."""
    chosen = [[""] * len(section.findings) for section in sections]
    for write, urgent in ((_line, True), (_line, False), (_brief, True), (_full, True), (_brief, False)):
        for section, texts in zip(sections, chosen, strict=True):
            for place, finding in enumerate(section.findings if section.urgent == urgent else ()):
                text = write(finding)
                if (cost := _size(text) - _size(texts[place])) > room:
                    break
                texts[place], room = text, room - cost
    return chosen


def _section(section: Section, texts: Sequence[str]) -> list[str]:
    parts, title = list(filter(None, texts)), f"{_prose(section.title, 100)} ({len(texts)})"
    if missing := len(texts) - len(parts):
        parts.append(f"{plural(missing, 'more check')} did not fit here. The HTML and JSON reports have them all.")
    elif section.urgent and texts[-1] != _full(section.findings[-1]):
        parts.append("Some evidence did not fit here. The HTML and JSON reports have it all.")
    return [f"### {title}", *parts] if section.urgent else [gfm.folded(title, *parts)]


def _line(finding: Finding) -> str:
    return f"**{finding.level}** {gfm.code(clipped(finding.check, 200))}"


def _brief(finding: Finding) -> str:
    about = " ".join(filter(None, (_prose(finding.claim), gfm.source(clipped(finding.source, 300)))))
    parts = [f"#### {_line(finding)}", about]
    for symptom in finding.symptoms[:_MOST_SYMPTOMS]:
        facts = [*script_facts(symptom.result), *symptom.facts]
        parts.append("\n".join([*_variants("On", symptom.variants), *map(fact_line, facts)]))
    parts += _variants("Also on", [name for rest in finding.symptoms[_MOST_SYMPTOMS:] for name in rest.variants])
    return "\n\n".join(filter(None, (*parts, finding.consequence)))


def _full(finding: Finding) -> str:
    evidence = list(_evidence(finding.symptoms[0].result))
    return f"{_brief(finding)}\n\n{gfm.folded('Evidence and reproduction', *evidence)}" if evidence else _brief(finding)


def _evidence(result: Result) -> Iterator[str]:
    if reply := raw_reply(at_fault(result)):
        yield f"Received:\n\n{gfm.block(clipped(reply, 1500))}"
    if result.fault and result.log:
        yield f"The end of the engine's log:\n\n{gfm.block(result.log[-1500:])}"
    yield from reproduction(result.launch, result.repro)


def _variants(opening: str, names: Sequence[str]) -> list[str]:
    listed = ", ".join(gfm.code(clipped(name, 100)) for name in names[:_MOST_VARIANTS] if name)
    rest = f" and {len(names) - _MOST_VARIANTS} more" if len(names) > _MOST_VARIANTS else ""
    return [f"{opening} {listed}{rest}"] if listed else []


def _prose(text: str, limit: int = 600) -> str:
    """Escapes can make a text ten times longer, so the limit is also held against what they make of it."""
    while len((written := gfm.prose(clipped(text, limit))).encode()) > 1500:
        limit //= 2
    return written


def _size(*parts: str) -> int:
    return sum(len(part.encode()) + 2 for part in parts if part)


def checklist(checks: Sequence[Sequence[Result]]) -> str:
    """The checks themselves, with a table for each suite. `checks` holds each check's results, sorted by suite."""
    parts = [
        "# The checks",
        f"{len(checks)} checks, with {sum(map(len, checks))} results over their cases, fixtures and routes. "
        "`sayback list --markdown` writes this page, and `sayback list --ids` prints each result's id.",
    ]
    for suite, group in groupby(checks, key=lambda results: results[0].suite):
        rows = [
            (gfm.code(first.check, cell=True), first.level, gfm.prose(first.claim, cell=True), gfm.source(first.source))
            for first, *_ in group
        ]
        parts += [f"## {gfm.prose(suite)}", gfm.table(("Check", "Level", "Claim", "Source"), rows)]
    return "\n\n".join(parts)
