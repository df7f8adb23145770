"""A check of golden vectors for the terminal: the figures over all texts, then the texts that are furthest off."""

import math
from collections.abc import Iterator, Sequence

from rich.text import Text

from sayback.drift.judging import Checked, TextResult
from sayback.policy.verdict import verdict_of
from sayback.render import terminal
from sayback.results.vectors import QUANTIZED, Drift
from sayback.text import clipped, plural, shown, visible

_MOST_ROWS = 10


def render(checked: Checked, *, verbose: bool = False) -> Iterator[Text]:
    report, rows, verdict = checked.report, checked.texts, verdict_of(checked.report)
    if verdict.exit_code == 3:
        yield from terminal.render(report)
        return
    failed = [row for row in rows if row.result.outcome == "fail"]
    failed.sort(key=lambda row: row.drift.error if row.drift else math.inf, reverse=True)
    total = plural(len(rows), "text")
    reason = f"{len(failed)} of {total} drifted" if failed else f"no drift in {total}"
    yield Text.assemble((verdict.word, terminal.COLOURS[verdict.exit_code]), visible(f"  {report.target}: {reason}"))
    if report.obstacle:
        yield Text(visible(f"The check stopped early: {report.obstacle.message}"))
    if drifts := [row.drift for row in rows if row.drift]:
        yield from _figures(drifts)
    yield from _table(rows if verbose else failed[:_MOST_ROWS], failed)


def _table(listed: Sequence[TextResult], failed: Sequence[TextResult]) -> Iterator[Text]:
    if listed:
        yield Text(f"\n{'text':>6} {'error':>9} {'cosine':>10} {'norm':>9} {'golden':>9}", "bold")
        yield from map(_line, listed)
    if len(failed) > len(listed):
        yield Text(f"and {len(failed) - len(listed)} more (--verbose lists every text)", "dim")
    if failed:
        yield from _advice([row.drift for row in failed])


def _line(row: TextResult) -> Text:
    if drift := row.drift:
        figures = f"{drift.error:9.2e} {drift.cosine:10.7f} {drift.norm:#9.5g} {drift.golden_norm:#9.5g}"
    else:
        figures = clipped(str(row.result.observed or row.result.message), 200)
    line = f"{row.number:6} {figures}  {shown(row.text[:50])}"
    if len(row.text) > 50:
        line += "..."
    return Text(visible(line), "" if row.result.outcome == "pass" else "red")


def _advice(drifts: Sequence[Drift | None]) -> Iterator[Text]:
    if all(drift and drift.only_scaled for drift in drifts):
        yield Text("\nOnly the lengths differ. If your index uses cosine distance, compare with --normalize.")
    elif all(drift and drift.only_rounded for drift in drifts):
        yield Text(f"\nIf the model is quantized, this may be rounding: allow --tolerance {QUANTIZED:g} of the norm.")


def _figures(drifts: Sequence[Drift]) -> Iterator[Text]:
    worst = max(drifts, key=lambda drift: drift.error)
    norms, golden = _span([drift.norm for drift in drifts]), _span([drift.golden_norm for drift in drifts])
    yield Text(f"  largest element error  {worst.error:.2e} (tolerance {worst.tolerance:.2e})")
    yield Text(f"  lowest cosine          {min(drift.cosine for drift in drifts):.7f}")
    yield Text(f"  norm                   {norms} (golden {golden})")


def _span(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:#.5g}" for value in (min(values), max(values))))
