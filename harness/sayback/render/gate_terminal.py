"""A comparison for the terminal: the verdict, the regressions in full, then the fixes and the changes."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from sayback.compare.record import STOPPED, Comparison, Difference, Group, grouped
from sayback.render.outline import FIXTURES_HINT
from sayback.render.terminal import COLOURS, details, row
from sayback.results.record import JUDGED, Result
from sayback.results.values import contrast
from sayback.results.verdict import findings, plural, variant
from sayback.text import clipped, shown, visible

_MOST_VARIANTS, _MOST_CHECKS = 6, 5


def render(comparison: Comparison, *, verbose: bool = False) -> Iterator[Text]:
    verdict, sides = comparison.verdict, f"{comparison.old.target} -> {comparison.new.target}"
    headline = Text.assemble((verdict.word, COLOURS[verdict.exit_code]), visible(f"  {sides}: {verdict.reason}"))
    yield headline
    for name, report in (("OLD", comparison.old), ("NEW", comparison.new)):
        if report.obstacle:
            cause = "" if report.obstacle.message in verdict.reason else f"{name} stopped: {report.obstacle.message}\n"
            yield Text(visible(cause + report.obstacle.hint, keep="\n"))
    if comparison.compared:
        shared = findings(result for result in comparison.same if result.outcome in ("fail", "known"))
        both = f"; both sides fail {plural(len(shared), 'check')} alike, which does not block" if shared else ""
        yield Text(f"{plural(comparison.compared, 'result')} compared{both}")
        yield from (Text(f"  shared {visible(group[0].check or group[0].id)}", "dim") for group in shared if verbose)
    yield from (Text(visible(note)) for note in comparison.notes)
    regressions = [group for group in grouped(comparison.regressions) if group.differences[0].cause != STOPPED]
    for group in regressions:
        yield Text()
        yield from regression(group, verbose=verbose)
    changes = comparison.changes
    sections = (
        ("FIX", "bold green", comparison.fixes),
        ("ACCEPTED", "bold yellow", [each for each in changes if each.accepted]),
        ("CHANGE", "bold yellow", [each for each in changes if each.confirmed and not each.accepted]),
        ("UNCONFIRMED", "bold", [each for each in changes if not each.confirmed]),
    )
    for word, style, differences in sections:
        yield from [Text()] * bool(differences)
        for group in grouped(differences):
            yield Text.assemble((word, style), " ", (visible(group.check), "bold"))
            yield from _brief(group, verbose)
    if comparison.new.fixtures and any(group.differences[0].new.repro for group in regressions):
        yield Text(f"\n{FIXTURES_HINT}", "dim")
    if regressions or comparison.fixes or changes:
        yield from (Text(), headline)


def regression(group: Group, *, verbose: bool = False) -> Iterator[Text]:
    first = group.differences[0]
    yield Text.assemble(("REGRESSION", "bold red"), " ", (visible(group.check), "bold"), f"  [{first.new.level}]")
    yield from row("claim", first.new.claim)
    yield from row("source", first.new.source)
    yield from _where(group, verbose)
    yield from details(first.new, verbose=verbose)


def _brief(group: Group, verbose: bool) -> Iterator[Text]:
    first = group.differences[0]
    yield from row("claim", first.new.claim if verbose else "")
    yield from _where(group, verbose)
    if first.old.outcome in JUDGED and first.new.outcome in JUDGED and first.old.outcome == first.new.outcome:
        lines = contrast(_seen(first.old), _seen(first.new))
        for place, before, after in lines if verbose else lines[:_MOST_VARIANTS]:
            yield from row("value", f"{place}: " * bool(place) + f"{clipped(before, 200)} -> {clipped(after, 200)}")
        yield from row("", "[... --verbose shows more ...]" * (not verbose and len(lines) > _MOST_VARIANTS))
    else:
        for name, result in (("was", first.old), ("now", first.new)):
            yield from row(name, "" if _seen(result) == "" else clipped(shown(_seen(result)), 300))
    yield from row("known", first.new.known if first.accepted else "")


def _where(group: Group, verbose: bool) -> Iterator[Text]:
    ways: dict[tuple[str, str], list[Difference]] = {}
    for each in group.differences:
        ways.setdefault((each.what, "" if each.rate in each.what else each.rate), []).append(each)
    for (what, rate), differences in ways.items():
        names = _some([variant(each.new) for each in differences], None if verbose else _MOST_VARIANTS)
        yield from row("on", f"{names}: {what}" + f" ({rate} runs)" * bool(rate))
    if group.consequences:
        checks = list(dict.fromkeys(each.new.check or each.id for each in group.consequences))
        names = _some(checks, None if verbose else _MOST_CHECKS)
        yield from row("with it", f"{plural(len(group.consequences), 'result')} of {names}")


def _seen(result: Result) -> object:
    return result.message if result.observed is None else result.observed


def _some(names: Sequence[str], most: int | None) -> str:
    rest = len(names[most:]) if most else 0
    return ", ".join(names[:most]) + f" and {rest} more" * bool(rest)
