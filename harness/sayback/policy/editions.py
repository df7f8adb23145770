"""Editions: which results a file that the user keeps was written for.

Each result has the edition that brought it or last corrected it. In a default run, one that is newer than the file is
shown, and fails nothing until the file adopts it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from sayback.results.ids import matches
from sayback.results.record import EDITION, Report, Result


@dataclass(frozen=True)
class Editions:
    """The edition of a whole file, and later ones for parts that were adopted from a run of a selection."""

    whole: int = EDITION
    parts: Mapping[str, int] = field(default_factory=dict)  # by a suite's, a check's or a result's id
    counted: frozenset[str] = field(default=frozenset(), compare=False)  # ids that count in one run, however new

    def of(self, result_id: str) -> int:
        later = [edition for pattern, edition in self.parts.items() if matches(pattern, result_id)]
        return max([self.whole, *later])

    def cover(self, result: Result) -> bool:
        return result.edition <= self.whole or result.id in self.counted or result.edition <= self.of(result.id)

    def in_run(self, report: Report) -> "Editions":
        """No edition excuses a crash, a hang, or what the user asked for."""
        selection = report.selection
        if selection.suites or selection.keyword or selection.all:
            return replace(self, counted=frozenset(result.id for result in report.results))
        counted = {name for line in report.plan.lines if line.model for name in line.ids}
        apis = [api.value for api in selection.named_apis]
        for result in report.results:
            is_required = any(matches(pattern, result.id) for pattern in selection.require)
            if is_required or result.api in apis or result.unfolded().fault:
                counted.add(result.id)
        return replace(self, counted=frozenset(counted))

    def with_all(self, edition: int) -> "Editions":
        whole = max(self.whole, edition)
        return Editions(whole, {pattern: own for pattern, own in self.parts.items() if own > whole})

    def with_parts(self, edition: int, patterns: Iterable[str]) -> "Editions":
        added = {pattern: edition for pattern in patterns if self.of(pattern) < edition}
        return Editions(self.whole, {**self.parts, **added})
