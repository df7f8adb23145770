"""`decode`: put batches straight into the echo model, as token ids or as rows of `llama_batch.embd`, and get logits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sayback.errors import Failure, Harm
from sayback.exchange import Request
from sayback.features import Feature
from sayback.models.echo import EchoSpec
from sayback.models.prompts import prompt_for
from sayback.models.vocabulary import Vocabulary
from sayback.models.weights import Matrix, echo_weights
from sayback.probes.probe import Probe
from sayback.script import BOS, END, spell

TOLERANCE = 0.05  # for each logit; the winner leads by 25


@dataclass(frozen=True)
class Batch:
    """One `llama_batch`. A field that is None is left to the engine, as a null pointer is."""

    tokens: Sequence[int]
    embd: bool = False  # send each token's row of `token_embd.weight` in place of its id
    pos: Sequence[int] | None = None  # default: those that follow what the sequence holds
    seq_id: Sequence[int] | None = None  # default: sequence 0
    logits: Sequence[int] | None = None  # the places whose logits are wanted; default: the last


@dataclass(frozen=True)
class Decode(Probe):
    def __call__(self, *batches: Batch) -> Matrix:
        """Decode these batches in turn, from an empty cache. Returns a row of logits for each place that asked."""
        if any(batch.embd for batch in batches):
            self.needs(Feature.EMBD)
        if any(any(batch.seq_id or ()) for batch in batches):
            self.needs(Feature.SEQUENCES)
        vectors = self.send(Request(self.route, {"batches": [self._fields(batch) for batch in batches]})).vectors
        wanted = sum(1 if batch.logits is None else len(batch.logits) for batch in batches)
        expected = {"rows": wanted, "logits in a row": [len(self.vocabulary.entries)]}
        observed = {"rows": len(vectors), "logits in a row": sorted({len(vector.values) for vector in vectors})}
        if observed != expected:
            raise Failure(expected=expected, observed=observed)
        return np.array([vector.values for vector in vectors])

    def expect(self, batches: Sequence[Batch], picks: Sequence[int]) -> None:
        """Assert the likeliest token of each row, and that rows of embeddings give the logits that their ids give."""
        __tracebackhide__ = True
        reference = self(*(replace(batch, embd=False) for batch in batches))
        self._expect_picks(reference, picks, "even token ids give other tokens")
        if any(batch.embd for batch in batches):
            logits = self(*batches)
            self._expect_picks(logits, picks, "the continuation is not that of the token ids")
            if not (error := np.abs(logits - reference).max()) <= TOLERANCE:
                expected = f"the ids' logits, within {TOLERANCE:g}"
                raise Failure(expected=expected, observed=f"off by up to {error:.0e}", harm=Harm.TEXT)

    def playing(self, text: str, before: str = "") -> tuple[list[int], list[int]]:
        """The ids of a prompt that makes the model say this text, and those of its reply, with the end token."""
        vocabulary, script = self.vocabulary, (*spell(text), END)
        prompt = [vocabulary.ids[token] for token in vocabulary.tokenize(before + prompt_for(vocabulary, script, 0))]
        return [vocabulary.id_of(BOS), *prompt], [vocabulary.id_of(token) for token in script]

    @property
    def vocabulary(self) -> Vocabulary:
        return self.session.spec(self.model, EchoSpec).vocabulary

    def _fields(self, batch: Batch) -> dict[str, Any]:
        given = {name: list(value) for name in ("pos", "seq_id", "logits") if (value := vars(batch)[name]) is not None}
        if not batch.embd:
            return {"tokens": list(batch.tokens), **given}
        table = self.once("rows", lambda: echo_weights(self.vocabulary)["token_embd.weight"], lasting=True)
        distinct = list(dict.fromkeys(batch.tokens))  # each row is sent once, so that a `repro` stays short
        rows = [[int(value) if value.is_integer() else value for value in row] for row in table[distinct].tolist()]
        return {"rows": rows, "embd": [distinct.index(token) for token in batch.tokens], **given}

    def _expect_picks(self, logits: Matrix, picks: Sequence[int], message: str) -> None:
        if (observed := logits.argmax(axis=1).tolist()) != list(picks):
            raise Failure(message, expected=list(picks), observed=observed, harm=Harm.TEXT)
