"""`logits`: read a miniature's logits, and hold them against the NumPy pass or against each other."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

from sayback.errors import Declined, Failure, Harm, NotRun, NoVerdict, UnknownModel, Unsupported, UsageError
from sayback.exchange import Reply, Request, Route
from sayback.launches import Launch
from sayback.models.miniatures import adapter, agreed, reference
from sayback.models.miniatures.design import Array, Design, letters
from sayback.models.miniatures.spec import PREFIX, MiniatureSpec
from sayback.probes import tolerances
from sayback.probes.logit_readers import Forced, LogitRows, ids_of, reader_for
from sayback.probes.probe import Probe
from sayback.protocols.client import Offer
from sayback.results.divergence import LogitDivergence, Stretch
from sayback.targets.devices import asks_for_gpu
from sayback.targets.process import UNKNOWN_ARCHITECTURE, UNKNOWN_TYPE
from sayback.text import shared_start

_LONG_REQUEST = 500  # characters
_NEAR_TIE = 5  # tolerances, since one is a mean over a row, and two logits are compared


@dataclass(frozen=True)
class Logits(Probe):
    """Texts are made of letters, and each letter is a token."""

    def __call__(self, prompt: str, following: str, *, cached: bool = False, **options: Any) -> LogitRows:
        """The logits after a prompt that is read as one batch, and after each token but the last of `following`.

        With `cached`, the engine may use what earlier requests left. `options` that are not None are further fields.
        """
        reader = reader_for(self.plain, cached=cached)
        request = _with(reader.request(prompt, following, cached=cached), options)
        return reader.reading(self.answer(reader.probe, request), prompt, following)

    def at_once(self, asked: Sequence[tuple[str, str, Mapping[str, Any]]]) -> list[LogitRows]:
        """Several requests that are all under way together. Each is a prompt, what follows it, and options."""
        reader = reader_for(self.plain, cached=True)
        requests = [_with(reader.request(prompt, rest, cached=True), options) for prompt, rest, options in asked]
        replies = map(reader.probe.accepted, reader.probe.together(requests))
        return [reader.reading(reply, prompt, rest) for reply, (prompt, rest, _) in zip(replies, asked, strict=True)]

    def as_usual(self, prompt: str, following: str) -> LogitRows:
        """The same model, started without what the check asked for."""
        model = self.model.plain.started_with(Launch.CPU) if self._is_kept_on_the_cpu else self.model.plain
        reading = replace(self, model=model)(prompt, following)
        self.session.engine(self.model)  # a finding is to show how this one is started
        return reading

    def beyond_the_context(self, prompt: str, following: str, kept: int, dropped: int) -> LogitRows:
        """When the context is full, the engine is to keep this many tokens after BOS, and drop so many after them."""
        reader = reader_for(self.plain, cached=True)
        request = _with(reader.request(prompt, following, cached=False), {"n_keep": kept, "n_discard": dropped})
        reply = self.answer(reader.probe, request)
        if len(reply.text) < len(following) and reply.finish_reason == "length":
            raise Unsupported("the engine does not shift this model's context")
        return reader.reading(reply, prompt, following)

    def greedy(self, prompt: str, tokens: int) -> Reply:
        """The reply that the model itself picks."""
        request = Request(Route.COMPLETION, {"prompt": prompt, "max_tokens": tokens, "temperature": 0})
        return self.answer(reader_for(self.plain, cached=True).probe, request)

    def slot(self, action: Literal["save", "restore"]) -> None:
        """Of slot 0, to or from one file."""
        self.plain.wherever(Route.SLOT).send(Request(Route.SLOT, {"action": action, "id": 0, "filename": "slot.bin"}))

    @contextmanager
    def scaled(self, scale: float) -> Iterator[None]:
        """For a while, the server's own scale for its adapter is this one, and not 1."""
        if scale == 1:
            yield
            return
        server = self.plain.wherever(Route.ADAPTERS)
        server.send(Request(Route.ADAPTERS, {"scales": [scale]}))
        try:
            yield
        except BaseException:
            self.session.unload()  # which puts the scale back, whatever state the engine is in
            raise
        server.send(Request(Route.ADAPTERS, {"scales": [1.0]}))

    def text(self, tokens: int, label: object = "") -> str:
        """Seeded letters, which differ with the model, the length and the label."""
        return letters(f"{self.model.name} {self.design.seed} {tokens} {label}", tokens)

    def expect(self, *readings: LogitRows) -> None:
        """Assert the rows of the NumPy pass, or else those on which builds agreed, or else the engine's own."""
        __tracebackhide__ = True
        if self.design.habits:
            self.expect_rows(readings, [self.golden(reading) for reading in readings], "those of the NumPy pass")
            return
        if stored := self._agreed:
            golden = [stored.rows(reading.text, len(reading.rows)) for reading in readings]
            if len(found := [rows for rows in golden if rows is not None]) == len(readings):
                self.expect_rows(readings, found, f"those of {stored.source}")
                return
        last_rows = [replace(reading, rows=reading.rows[-1:]) for reading in readings]
        self.expect_same(last_rows, [self(reading.text, "a") for reading in readings], "those of one whole batch")

    def expect_adapted(self, *scaled: tuple[LogitRows, float]) -> None:
        """Assert the rows of the NumPy pass, each with the adapter at its own scale."""
        __tracebackhide__ = True
        golden = [self.golden(reading, adapter.added(self.design, scale)) for reading, scale in scaled]
        scales = ", ".join(f"{scale:g}" for _, scale in scaled)
        self.expect_rows([reading for reading, _ in scaled], golden, f"those of the NumPy pass at the scale {scales}")

    def expect_fresh(self, *readings: LogitRows) -> str:
        """Assert the rows that the same tokens give with nothing cached. Returns whether the last used a cache."""
        __tracebackhide__ = True
        self.expect_same(readings, [self._fresh(reading) for reading in readings], "those of a fresh prompt")
        return readings[-1].origin

    def expect_likeliest(self, prompt: str, reply: Reply) -> None:
        """Assert that each token of a reply is the likeliest of the NumPy pass, or all but ties with it."""
        __tracebackhide__ = True
        if not (reply.text and reply.text.isascii()):
            raise Failure(expected="a reply of ASCII characters", observed=reply.text, harm=Harm.TEXT)
        picks = list(reply.text.encode())
        rows = reference.logits(self.design, ids_of(prompt + reply.text[:-1]))[len(prompt) :]
        for place, (row, pick) in enumerate(zip(rows, picks, strict=True)):
            if (behind := row.max() - row[pick]) > _NEAR_TIE * self.tolerance(len(ids_of(prompt))):
                message = f"its token {place + 1} has a logit {behind:.2g} below the highest; {self._subject}"
                expected = reply.text[:place] + chr(row.argmax())
                raise Failure(message, expected=expected, observed=reply.text[: place + 1], harm=Harm.TEXT)

    def expect_same(self, readings: Sequence[LogitRows], others: Sequence[LogitRows], whose: str) -> None:
        """Assert that each reading has the rows of its counterpart, as far as the two have read the same tokens."""
        __tracebackhide__ = True
        pairs = [_in_common(reading, other) for reading, other in zip(readings, others, strict=True)]
        self.expect_rows([reading for reading, _ in pairs], [rows for _, rows in pairs], whose)

    def expect_rows(self, readings: Sequence[LogitRows], expected: Sequence[Array], whose: str) -> None:
        __tracebackhide__ = True
        parting = self.parting(readings, expected)
        if not parting.wrong:
            return
        rows, first = sum(len(reading.rows) for reading in readings), parting.wrong[0][0]
        message = f"{len(parting.wrong)} of {rows} rows of logits are off, by up to {parting.greatest:.2g}"
        at = next(at for at, each in enumerate(parting.stretches) if max(each.distances) > parting.tolerance)
        example = tolerances.example_of(readings[at].rows, expected[at])
        failure = Failure(
            f"{message}; {self._subject}. {example or ''}".strip(),
            expected=f"logits within {parting.tolerance:g} of {whose}",
            observed=f"those of {self.model.name} part at position {first}",
            harm=Harm.TEXT,
            reply=readings[at].reply,
        )
        failure.parting = replace(parting, example=example)
        raise failure

    def parting(self, readings: Sequence[LogitRows], expected: Sequence[Array]) -> LogitDivergence:
        stretches = []
        for reading, rows in zip(readings, expected, strict=True):
            distances = tolerances.distances(reading.rows, rows)
            stretches.append(Stretch(reading.first, tuple(round(each, 5) for each in distances)))
        tolerance = self.tolerance(max(reading.first + 1 for reading in readings))
        return LogitDivergence(tolerance, tuple(stretches), self.design.keys.get("attention.sliding_window", 0))

    def golden(self, reading: LogitRows, added: dict[str, Array] | None = None) -> Array:
        """The rows that the NumPy pass gives for the same tokens."""
        if not self.design.habits:
            raise NotRun(f"the NumPy pass does not reach {self.model}", "Its entry in the table has no `numpy`.")
        return reference.logits(self.design, reading.ids, added)[reading.first :]

    @property
    def context(self) -> int:
        return self.session.model(self.model).context

    @property
    def design(self) -> Design:
        return self.session.spec(self.model, MiniatureSpec).design

    def tolerance(self, batch: int) -> float:
        """For rows that follow a prompt of so many tokens."""
        lossy = " -ctk q8_0" if Launch.Q8_CACHE in self.model.launches else ""
        return tolerances.tolerance_for(self.design, self._flags + lossy, self.device, batch)

    @property
    def offer(self) -> Offer:
        """This route is sayback's own, and is carried by whichever of the engine's can give logits."""
        if self.model.name not in self.session.store.fixtures:
            hint = "So it is not judged. Add it with --fixture, as docs/miniatures.md shows."
            raise NotRun(f"the table of miniatures has no {self.model.name.removeprefix(PREFIX)}", hint)
        try:
            offer = reader_for(self.plain, cached=False).probe.offer
        except Failure as failure:
            self._explain(failure.message)
            raise
        tolerances.check_comparable(self._flags)
        return offer

    @property
    def plain(self) -> Probe:
        """The same engine and model, on a route of its own."""
        return Probe(self.session, self.model, Route.COMPLETION, self.optional)

    def answer(self, probe: Probe, request: Request) -> Reply:
        """The reply to a valid request. Some engines load a model only now."""
        reply = probe.attempt(request)
        if reply.problem:
            engine = self.session.current
            logged = engine.process.unknowns(engine.log_start) if engine and engine.process else ""
            self._explain(f"{reply.problem}\n{logged}")
            if reply.problem.is_refusal and reply.problem.is_about_context and len(reply.sent) > _LONG_REQUEST:
                raise Declined("the engine's flags leave a request too little context for this prompt")
        probe.accepted(reply)
        self._check_the_device()
        return reply

    def _fresh(self, reading: LogitRows) -> LogitRows:
        """An engine that cannot be told to leave its cache alone gets another prompt first, or is started again."""
        prompt, following = reading.text[: reading.first], reading.text[reading.first :] + "z"
        if isinstance(reader_for(self.plain, cached=True), Forced):
            return self(prompt, following)
        if Launch.PARALLEL in self.model.launches:
            self.plain.restart()
        else:
            self("?", "a", cached=True)
        return self(prompt, following, cached=True)

    @property
    def _agreed(self) -> agreed.Agreed | None:
        spec = self.session.spec(self.model, MiniatureSpec)
        stored = agreed.beside(self.session.settings.fixtures).get(spec.name)
        if stored and stored.fingerprint != spec.fingerprint:
            raise UsageError(f"{spec.name} has changed since its golden logits were recorded", "Run `sayback agree`.")
        return stored

    @property
    def _is_kept_on_the_cpu(self) -> bool:
        return Launch.CPU in self.model.launches

    @property
    def _subject(self) -> str:
        return f"the architecture is {self.design.architecture}, and its matrices are {self.design.type}"

    @property
    def _flags(self) -> str:
        setup = self.session.engine(self.model).setup
        return " ".join([*setup.variables, setup.flags]) if setup else ""

    def _explain(self, said: str) -> None:
        """Raises if what the engine said of a failure excuses it."""
        spec = self.session.model(self.model).spec
        assert isinstance(spec, MiniatureSpec)
        if UNKNOWN_ARCHITECTURE.search(said) and spec.design.architecture in said:
            raise UnknownModel(f"this build does not know the architecture {spec.design.architecture}")
        if UNKNOWN_TYPE.search(said):
            raise UnknownModel(f"this build does not know the type {spec.design.type}")

    def _check_the_device(self) -> None:
        device = self.device
        if device and not device.is_gpu and asks_for_gpu(self._flags) and not self._is_kept_on_the_cpu:
            hint = "See that the build has the back end and finds the device. To judge the CPU, drop those flags."
            self.session.fatal = NoVerdict("the target asks for a GPU, and nothing was offloaded to one", hint)
            raise self.session.fatal


def _with(request: Request, options: Mapping[str, Any]) -> Request:
    given = {name: value for name, value in options.items() if value is not None}
    return replace(request, fields={**request.fields, **given})


def _in_common(reading: LogitRows, other: LogitRows) -> tuple[LogitRows, Array]:
    """An engine that picks its own tokens may rightly pick another at a near tie."""
    rows = 1 + shared_start(reading.ids[reading.first + 1 :], other.ids[other.first + 1 :])
    return replace(reading, ids=reading.ids[: reading.first + rows], rows=reading.rows[:rows]), other.rows[:rows]
