"""What a target was observed to do, for a user's own snapshot tests."""

from collections.abc import Collection
from typing import Any

from sayback.results.loading import raw
from sayback.results.record import Report


def behaviour(report: Report, ids: Collection[str] = (), edition: int = 1) -> dict[str, Any]:
    """What each `observed` check saw, or how it ended without seeing anything. Fit for syrupy's `snapshot` fixture.

    A crash raises a result's level, so only `ids` can tell that it is of such a check. Checks that came after
    `edition` are left out, so that an upgrade adds nothing to a stored snapshot.
    """
    seen = {}
    for result in raw(report).results:
        came_later = result.edition > edition and result.revision == 1
        if result.id in ids or (result.level == "observed" and not came_later):
            seen[result.id] = result.observed if result.outcome == "pass" else f"<{result.fault or result.outcome}>"
    return seen
