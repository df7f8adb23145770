"""`embed`: get vectors from the target, and hold them against the NumPy reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sayback.driver.caller import Caller
from sayback.errors import Failure, Harm
from sayback.exchange import Reply, Request, Vector
from sayback.features import Feature
from sayback.models import golden
from sayback.models.encoder import WIDTH, Encoder, EncoderSpec
from sayback.models.weights import Matrix

TOLERANCE = 5e-4  # for each element of a vector of unit length; engines on a CPU stay within 1e-4


@dataclass(frozen=True)
class Embed(Caller):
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
        return self.supervisor.spec(self.model, EncoderSpec).encoder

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
            if not matches(vector, reference):
                raise _mismatch(number, np.array(vector.values), reference)


def matches(vector: Vector, reference: Matrix) -> bool:
    """Whether a vector is the reference, as it is or at unit length. Any other scale is wrong."""
    if len(vector.values) != len(reference):
        return False
    return bool(np.abs(np.array(vector.values) - _scaled(reference, vector.values)).max() <= _allowed(vector.values))


def _scaled(reference: Matrix, values: Sequence[float] | Matrix) -> Matrix:
    """The reference at whichever of its two allowed scales is nearer."""
    length, own = np.linalg.norm(values), float(np.linalg.norm(reference))
    return reference / own if abs(length - 1) <= abs(length - own) else reference


def _allowed(values: Sequence[float]) -> float:
    length = float(np.linalg.norm(values))
    return TOLERANCE * length if np.isfinite(length) else -1.0


def _mismatch(number: int, values: Matrix, reference: Matrix) -> Failure:
    wanted = _scaled(reference, values)
    with np.errstate(all="ignore"):
        errors, length = np.abs(values - wanted), np.linalg.norm(values)
        cosine = values @ wanted / length / np.linalg.norm(wanted)
    worst = int(errors.argmax())
    return Failure(
        f"vector {number}: element {worst} is {values[worst]:.5f}, not {wanted[worst]:.5f}; "
        f"cosine {cosine:.5f}, norm {length:.4f}",
        expected=f"each element within {TOLERANCE:g} of the reference",
        observed=f"off by up to {errors[worst]:.0e}",  # coarse, so that rounding noise is no change to a gate
        harm=Harm.TEXT,
    )
