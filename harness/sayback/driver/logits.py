"""`logits`: read a miniature's logits, and hold them against the NumPy pass or against each other."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sayback.driver import tolerances
from sayback.driver.caller import Caller
from sayback.driver.logit_readers import Reader, Reading, reader_for
from sayback.errors import Failure, Harm, NotRun, NoVerdict, Unsupported
from sayback.exchange import Reply, Request, Route
from sayback.launches import Launch, parted
from sayback.models.miniatures import reference, seeded
from sayback.models.miniatures.design import Design
from sayback.models.miniatures.seeded import Array
from sayback.models.miniatures.spec import MiniatureSpec
from sayback.protocols.client import Offer
from sayback.results.parting import Parting, Stretch
from sayback.targets.devices import asks_for_gpu

_UNKNOWN_ARCHITECTURE = re.compile(r"unknown model architecture|unsupported (?:model )?architecture")
_UNKNOWN_TYPE = re.compile(r"invalid ggml type")


@dataclass(frozen=True)
class Logits(Caller):
    """Texts are made of letters, and each letter is a token."""

    def __call__(self, prompt: str, following: str, *, cached: bool = False, **extra: Any) -> Reading:
        """The logits after a prompt that is read as one batch, and after each token but the last of `following`.

        With `cached`, the engine may use what earlier requests left. `extra` is in the words of its own API.
        """
        reader = self.reader(cached=cached)
        request = replace(reader.request(prompt, following, cached=cached), extra=extra)
        return reader.reading(self.answer(reader.caller, request), prompt, following)

    def text(self, tokens: int, label: object = "") -> str:
        """Seeded letters, which differ with the model, the length and the label."""
        return seeded.letters(f"{parted(self.model)[0]} {self.design.seed} {tokens} {label}", tokens)

    def expect(self, *readings: Reading) -> None:
        """Assert the rows of the NumPy pass. Where that does not reach, the engine must agree with itself."""
        __tracebackhide__ = True
        if self.design.habits:
            self.expect_rows(readings, [self.golden(reading) for reading in readings], "those of the NumPy pass")
            return
        last_rows = [replace(reading, rows=reading.rows[-1:]) for reading in readings]
        self.expect_same(last_rows, [self(reading.text, "a") for reading in readings], "those of one whole batch")

    def expect_same(self, readings: Sequence[Reading], others: Sequence[Reading], whose: str) -> None:
        """Assert that each reading has the rows of its counterpart, as far as the two have read the same tokens."""
        __tracebackhide__ = True
        pairs = [_in_common(reading, other) for reading, other in zip(readings, others, strict=True)]
        self.expect_rows([reading for reading, _ in pairs], [rows for _, rows in pairs], whose)

    def expect_rows(self, readings: Sequence[Reading], expected: Sequence[Array], whose: str) -> None:
        __tracebackhide__ = True
        parting = self.parting(readings, expected)
        if not parting.wrong:
            return
        rows, first = sum(len(reading.rows) for reading in readings), parting.wrong[0][0]
        message = f"{len(parting.wrong)} of {rows} rows of logits are off, by up to {parting.greatest:.2g}"
        failure = Failure(
            f"{message}; {self._subject}",
            expected=f"logits within {parting.tolerance:g} of {whose}",
            observed=f"they part at position {first}",
            harm=Harm.TEXT,
        )
        failure.parting = parting
        stretches = zip(readings, parting.stretches, strict=True)
        failure.reply = next(each.reply for each, stretch in stretches if max(stretch.distances) > parting.tolerance)
        raise failure

    def parting(self, readings: Sequence[Reading], expected: Sequence[Array]) -> Parting:
        stretches = []
        for reading, rows in zip(readings, expected, strict=True):
            distances = tolerances.distances(reading.rows, rows)
            stretches.append(Stretch(reading.first, tuple(round(each, 5) for each in distances)))
        return Parting(self.tolerance, tuple(stretches), self.design.keys.get("attention.sliding_window", 0))

    def golden(self, reading: Reading, added: dict[str, Array] | None = None) -> Array:
        """The rows that the NumPy pass gives for the same tokens."""
        if not self.design.habits:
            raise NotRun(f"the NumPy pass does not reach {self.model}", "Its entry in the table has no `numpy`.")
        return reference.logits(self.design, reading.ids, added)[reading.first :]

    @property
    def design(self) -> Design:
        return self.supervisor.spec(self.model, MiniatureSpec).design

    @property
    def tolerance(self) -> float:
        lossy = " -ctk q8_0" if Launch.Q8_CACHE in parted(self.model)[1] else ""
        return tolerances.tolerance_for(self.design, self._flags + lossy)

    @property
    def offer(self) -> Offer:
        """This route is sayback's own, and is carried by whichever of the engine's can give logits."""
        try:
            offer = super().offer if self.route is not Route.LOGITS else self.client.offer
        except Failure as failure:
            self._excuse_the_unknown(failure.message)
            raise
        tolerances.tolerance_for(self.design, self._flags)
        return offer

    def reader(self, *, cached: bool = False) -> Reader:
        return reader_for(Caller(self.supervisor, self.model, Route.COMPLETION), cached=cached)

    def answer(self, caller: Caller, request: Request) -> Reply:
        """The reply to a valid request. Some engines load a model only now."""
        reply = caller.attempt(request)
        if reply.problem:
            self._excuse_the_unknown(f"{reply.problem}\n{self.supervisor.log()}")
        caller.accepted(reply)
        self._check_the_device()
        return reply

    @property
    def _subject(self) -> str:
        return f"the architecture is {self.design.architecture}, and its matrices are {self.design.type}"

    @property
    def _flags(self) -> str:
        setup = self.supervisor.engine(self.model).setup
        return " ".join([*setup.variables, setup.flags]) if setup else ""

    def _excuse_the_unknown(self, said: str) -> None:
        spec = self.supervisor.specs[self.model]
        assert isinstance(spec, MiniatureSpec)
        if _UNKNOWN_ARCHITECTURE.search(said) and spec.design.architecture in said:
            raise Unsupported(f"this build does not know the architecture {spec.design.architecture}")
        if _UNKNOWN_TYPE.search(said):
            raise Unsupported(f"this build does not know the type {spec.design.type}")

    def _check_the_device(self) -> None:
        device = self.supervisor.engine(self.model).device
        if device and not device.is_gpu and asks_for_gpu(self._flags) and Launch.CPU not in parted(self.model)[1]:
            hint = "See that the build has the back end and finds the device. To judge the CPU, drop those flags."
            self.supervisor.fatal = NoVerdict("the target asks for a GPU, and nothing was offloaded to one", hint)
            raise self.supervisor.fatal


def _in_common(reading: Reading, other: Reading) -> tuple[Reading, Array]:
    """An engine that picks its own tokens may rightly pick another at a near tie."""
    pairs = list(zip(reading.ids[reading.first + 1 :], other.ids[other.first + 1 :], strict=False))
    rows = 1 + next((place for place, (one, two) in enumerate(pairs) if one != two), len(pairs))
    return replace(reading, ids=reading.ids[: reading.first + rows], rows=reading.rows[:rows]), other.rows[:rows]
