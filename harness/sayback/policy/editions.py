"""Editions: which results a file that the user keeps was written for.

Each result has the edition that brought it or last corrected it. One that is newer than the file is run and shown, and
fails nothing until the file adopts it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sayback.results.ids import matches
from sayback.results.record import EDITION, Result


@dataclass(frozen=True)
class Editions:
    """The edition of a whole file, and later ones for parts that were adopted from a run of a selection."""

    whole: int = EDITION
    parts: Mapping[str, int] = field(default_factory=dict)  # by a suite's, a check's or a result's id

    def of(self, result_id: str) -> int:
        later = [edition for pattern, edition in self.parts.items() if matches(pattern, result_id)]
        return max([self.whole, *later])

    def cover(self, result: Result) -> bool:
        return result.edition <= self.whole or result.edition <= self.of(result.id)

    def with_all(self, edition: int) -> "Editions":
        whole = max(self.whole, edition)
        return Editions(whole, {pattern: own for pattern, own in self.parts.items() if own > whole})

    def with_parts(self, edition: int, patterns: Iterable[str]) -> "Editions":
        added = {pattern: edition for pattern in patterns if self.of(pattern) < edition}
        return Editions(self.whole, {**self.parts, **added})
