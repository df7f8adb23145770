"""The checks themselves as a Markdown page, with a table for each suite."""

from collections.abc import Sequence
from itertools import groupby

from sayback.render import gfm
from sayback.results.record import Result


def render(checks: Sequence[Sequence[Result]]) -> str:
    """`checks` holds each check's results, sorted by suite."""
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
