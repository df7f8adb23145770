"""`embed` and `rerank`: get vectors and scores from the target, and hold them against the NumPy reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sayback.errors import Failure, Harm
from sayback.exchange import Reply, Request, Vector
from sayback.features import Feature
from sayback.models import golden
from sayback.models.encoder import WIDTH, Encoder, EncoderSpec, Reranker, RerankerSpec
from sayback.models.weights import Matrix
from sayback.probes.probe import Probe
from sayback.probes.tolerances import SCORE, VECTOR


@dataclass(frozen=True)
class Embed(Probe):
    def __call__(self, text: Any, **options: Any) -> Reply:
        """Embed a text, token ids, or a list of either."""
        return self.accepted(self.tries(text, **options))

    def tries(self, text: Any, **options: Any) -> Reply:
        """The same, but an error from the target is returned in `reply.problem`."""
        if isinstance(text, list):
            ids = any(not isinstance(item, str) for item in text)
            self.needs(Feature.TOKEN_IDS if ids else Feature.BATCH)
        extra = options.pop("extra", {})
        return self.attempt(Request(self.route, {"input": text, **options}, extra=extra))

    @property
    def encoder(self) -> Encoder:
        return self.session.spec(self.model, EncoderSpec).encoder

    def golden(self, text: str) -> Matrix:
        """The stored vector for a text, or the NumPy pass's where none is stored."""
        return golden.vector(self.encoder, text)

    def expect(self, reply: Reply, *references: Matrix) -> None:
        """Assert one vector for each reference, in order, element by element."""
        __tracebackhide__ = True
        if len(reply.vectors) != len(references):
            expected, observed = f"{len(references)} vectors", f"{len(reply.vectors)} vectors"
            raise Failure(expected=expected, observed=observed, harm=Harm.SHAPE)
        for number, (vector, reference) in enumerate(zip(reply.vectors, references, strict=True)):
            if len(vector.values) != len(reference):
                # A vector of full width, where a shorter one was wanted, is what ignoring `dimensions` gives.
                harm = Harm.IGNORED if len(reference) < len(vector.values) == WIDTH else Harm.SHAPE
                raise Failure(expected=f"{len(reference)} values", observed=f"{len(vector.values)} values", harm=harm)
            if not self.matches(vector, reference):
                raise self._mismatch(number, np.array(vector.values), reference)

    def matches(self, vector: Vector, reference: Matrix) -> bool:
        """Whether a vector is the reference, as it is or at unit length. Any other scale is wrong."""
        if len(vector.values) != len(reference):
            return False
        values = np.array(vector.values)
        length = np.linalg.norm(values)
        return bool(
            np.isfinite(length) and np.abs(values - _scaled(reference, values)).max() <= self.tolerance * length
        )

    @property
    def tolerance(self) -> float:
        """For each element of a vector of unit length."""
        return VECTOR.on(self.device)

    def _mismatch(self, number: int, values: Matrix, reference: Matrix) -> Failure:
        wanted = _scaled(reference, values)
        with np.errstate(all="ignore"):
            errors, length = np.abs(values - wanted), np.linalg.norm(values)
            cosine = values @ wanted / length / np.linalg.norm(wanted)
            remark = VECTOR.remark(errors.max() / length, self.device)
        worst = int(errors.argmax())
        return Failure(
            f"vector {number}: element {worst} is {values[worst]:.5f}, not {wanted[worst]:.5f}; "
            f"cosine {cosine:.5f}, norm {length:.4f}\n{remark}".strip(),
            expected=f"each element within {self.tolerance:g} of the reference",
            observed=f"off by up to {errors[worst]:.0e}",  # coarse, so that rounding noise is no change to a gate
            harm=Harm.TEXT,
        )


def _scaled(reference: Matrix, values: Matrix) -> Matrix:
    """The reference at whichever of its two allowed scales is nearer."""
    length, own = np.linalg.norm(values), float(np.linalg.norm(reference))
    return reference / own if abs(length - 1) <= abs(length - own) else reference


@dataclass(frozen=True)
class Rerank(Probe):
    def __call__(self, query: str, documents: Sequence[str], **options: Any) -> Reply:
        """Each result is a vector that holds its score, and has its document's `index`."""
        return self.send(Request(self.route, {"query": query, "documents": list(documents), **options}))

    @property
    def reranker(self) -> Reranker:
        return self.session.spec(self.model, RerankerSpec).encoder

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
            if not (error := abs(score - golden)) <= SCORE.on(self.device):
                remark = SCORE.remark(error, self.device)
                raise Failure(
                    f"document {result.index} scores {score:.3f}, not {golden:.3f}\n{remark}".strip(),
                    expected=f"each score within {SCORE.on(self.device):g} of the NumPy pass",
                    observed=f"off by {error:.0e}",  # coarse, so that rounding is no change to a gate
                    harm=Harm.TEXT,
                )
