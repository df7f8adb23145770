"""`rerank`: have the target score documents for a query, and hold the scores against the NumPy pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sayback.driver.caller import Caller
from sayback.errors import Failure, Harm
from sayback.exchange import Reply, Request
from sayback.models.reranker import Reranker, RerankerSpec

TOLERANCE = 0.05  # of a score. Those of the suite's documents are at least four times as far apart


@dataclass(frozen=True)
class Rerank(Caller):
    def __call__(self, query: str, documents: Sequence[str], **options: Any) -> Reply:
        """Each result is a vector that holds its score, and has its document's `index`."""
        return self.send(Request(self.route, {"query": query, "documents": list(documents), **options}))

    @property
    def reranker(self) -> Reranker:
        return self.supervisor.spec(self.model, RerankerSpec).encoder

    def ranking(self, query: str, documents: Sequence[str]) -> list[int]:
        """The documents' indexes, from the best score of the NumPy pass down."""
        return sorted(range(len(documents)), key=lambda index: -self.reranker.score(query, documents[index]))

    def expect(self, reply: Reply, query: str, documents: Sequence[str]) -> None:
        """Assert that each document has one result, in any order, with its own score."""
        __tracebackhide__ = True
        indexes = [result.index for result in reply.vectors]
        if len(indexes) != len(documents) or set(indexes) != set(range(len(documents))):
            raise Failure(expected=f"each index below {len(documents)}, once", observed=indexes, harm=Harm.SHAPE)
        for result in sorted(reply.vectors, key=lambda result: result.index or 0):
            score, golden = result.values[0], self.reranker.score(query, documents[result.index or 0])
            if not abs(score - golden) <= TOLERANCE:
                raise Failure(
                    f"document {result.index} scores {score:.3f}, not {golden:.3f}",
                    expected=f"each score within {TOLERANCE:g} of the NumPy pass",
                    observed=f"off by {abs(score - golden):.0e}",  # coarse, so that rounding is no change to a gate
                    harm=Harm.TEXT,
                )
