"""`derived`: a miniature that is derived from a header. No NumPy pass reaches it, so it is held to the build's own
agreement with itself, and in a gate to OLD.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sayback.errors import (
    Declined,
    Failure,
    Harm,
    Inapplicable,
    NoMiniature,
    UnknownModel,
    Unsupported,
    is_about_loading,
)
from sayback.exchange import Api, Request, Route
from sayback.features import Feature
from sayback.launches import BODIES, OTHER_KEYS, Launch
from sayback.models.derived import catalogue, projector
from sayback.models.derived.spec import EVERY_LAYER, HOST_WIDTH, KEY_CHANGES, DerivedSpec
from sayback.models.miniatures.design import F32, Array, Design, letters
from sayback.probes import media, tolerances
from sayback.probes.logit_readers import LogitRows, reader_for, row_by_letter
from sayback.probes.logits import Logits
from sayback.probes.probe import Probe
from sayback.protocols.client import Offer
from sayback.results.divergence import LogitDivergence, Stretch
from sayback.results.measurements import Measurement
from sayback.targets.process import REFUSAL, UNKNOWN_ARCHITECTURE, UNKNOWN_TYPE

DERIVED = DerivedSpec.kind  # in a check's `models`, it stands for each of them
SHORT, LONG = (3, 12, 28), 520  # tokens of the fixed prompts. The window is 16, and the usual micro-batch 512
_WRONG_SHAPE = re.compile(r"tensor '(\S+)' has wrong shape; expected ([\d, ]+), got")
_WRONG_WIDTH = re.compile(r"mismatch between text model .* mmproj \(n_embd = (\d+)\)")
_MOST_ATTEMPTS = 40  # at loading, each with the shapes that the engine has asked for so far
_KEPT = 20  # values of a row, in a report
_UNMOVED = 1e-4  # the same arithmetic gives the same numbers


class _Refused(Unsupported):
    """The engine does not load the file, and says why."""


@dataclass(frozen=True)
class Derived(Logits):
    @property
    def spec(self) -> DerivedSpec:
        spec = self.session.model(self.model).spec
        assert isinstance(spec, DerivedSpec)
        return spec

    @property
    def embeds(self) -> bool:
        return self.session.model(self.model).embeds

    @property
    def design(self) -> Design:
        layout = self.spec.projector or self.spec.layout
        types = {tensor.type for tensor in layout.tensors.values()}.difference(["I32"])
        roughest = max(types, key=lambda name: (name in tolerances.ROUGH_TYPES, name not in (F32, "F16"), name))
        return Design(layout.architecture, layout.own_keys, {}, roughest)

    def text(self, tokens: int, label: object = "") -> str:
        return letters(f"{tokens} {label}", tokens)

    def tolerance(self, batch: int = LONG) -> float:
        return tolerances.DEEPER * super().tolerance(batch)

    def needs_generation(self) -> None:
        if self.embeds:
            raise Inapplicable("an embedding model writes no text")

    def started(self, *launches: Launch) -> "Derived":
        """The same miniature in another way, once that is known to be served."""
        if self._is_kept_on_the_cpu and Launch.CPU not in launches:
            launches = (*launches, Launch.CPU)
        other = replace(self, model=replace(self.model, launches=launches))
        other.needs()
        return other

    def rows(self, lengths: Sequence[int] = SHORT) -> Array:
        """For each of the fixed prompts, read afresh: the logits after it, or its vector."""
        return np.array([self.once(length, partial(self._row, length)) for length in lengths])

    def fresh_rows(self) -> Array:
        """The same, with the requests as evidence."""
        return np.array([self._row(length) for length in SHORT])

    def first_rows(self, readings: Sequence[LogitRows]) -> Array:
        return np.array([reading.rows[0] for reading in readings])

    def vectors(self, texts: Sequence[str]) -> Array:
        """With the spread of logits."""
        given = list(texts) if len(texts) > 1 else texts[0]
        reply = self.answer(self._embedder, Request(Route.EMBEDDINGS, {"input": given}))
        found = [each.values for each in sorted(reply.vectors, key=lambda each: each.index or 0)]
        if len(found) != len(texts) or len(set(map(len, found))) > 1 or not np.isfinite(found).all():
            raise Failure(expected="a finite vector for each text", observed="something else", harm=Harm.TEXT)
        rows: Array = np.array(found) / (np.std(found, axis=1, keepdims=True) + 1e-30)
        return rows

    def after(self, part: media.Part) -> Array:
        """One row: the logits after a picture or a sound."""
        chat = self.plain.through(Api.OPENAI, Route.CHAT)
        message = {"role": "user", "content": [{"type": "text", "text": "See"}, part]}
        fields = {"messages": [message], "max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": _KEPT}
        steps = self.answer(chat, Request(Route.CHAT, fields)).choice.logprobs
        if not (steps and steps[0].top):
            raise Unsupported("the target gives no logits: it ignores logprobs")
        return _finite(np.array([row_by_letter(steps[0])]))

    def medium(self, kind: str, label: str = "") -> media.Part:
        """A seeded `picture` of the projector's own size, a `resized` one, or a `sound`."""
        layout = self.spec.source.layout
        if not layout.size("audio.block_count" if kind == "sound" else "vision.block_count"):
            raise Inapplicable(f"the projector takes no {'sound' if kind == 'sound' else 'picture'}")
        if kind == "sound":
            return media.sound(label)
        side = projector.picture_side(layout)
        return media.picture(label, 210, 150) if kind == "resized" else media.picture(label, side, side)

    def distance(self, rows: Array, others: Array) -> float:
        return max(tolerances.distances(rows, others))

    def expect_close(self, rows: Array, expected: Array, whose: str) -> None:
        """`rows` are those of the last requests, one each."""
        __tracebackhide__ = True
        distances, tolerance = tolerances.distances(rows, expected), self.tolerance()
        worst = int(np.argmax(distances))
        if distances[worst] <= tolerance:
            return
        wanted = f"{'vectors' if self.embeds else 'logits'} within {tolerance:g} of {whose}"
        message = f"they are off by up to {distances[worst]:.2g}; {self._subject}"
        failure = Failure(message, expected=wanted, observed=f"those of {self.model.name} differ", harm=Harm.TEXT)
        if not self.embeds and len(sent := self.session.log.exchanges[-len(rows) :]) == len(rows):
            failure.reply = sent[worst].reply
            stretch = Stretch(len(sent[worst].request.fields["prompt"]), (round(distances[worst], 5),))
            example = tolerances.example_of(rows[worst : worst + 1], expected[worst : worst + 1])
            failure.parting = LogitDivergence(tolerance, (stretch,), example=example)
        raise failure

    def expect_batch_to_equal_parts(self) -> None:
        __tracebackhide__ = True
        if self.embeds:
            self.needs(Feature.BATCH)
            together = self.vectors([self.text(length) for length in SHORT])
            self.expect_close(together, self.rows(), "those of each text alone")
            return
        stepwise = self("", self.text(24))
        ends = [_until(stepwise, count) for count in (6, 24)]
        self.expect_same(ends, [self(end.text, "a") for end in ends], "those of one whole batch")

    def expect_as_on_the_cpu(self) -> None:
        __tracebackhide__ = True
        on_cpu = self.started(*self.model.launches, Launch.CPU).rows()
        self.expect_close(self.fresh_rows(), on_cpu, "those of this build's CPU")

    @property
    def is_on_a_gpu(self) -> bool:
        self.rows(SHORT[:1])
        return bool(self.device and self.device.is_gpu) and not self._is_kept_on_the_cpu

    def expect_key_to_be_read(self) -> None:
        """Whether a graph has to read a key is known only of the catalogue's architectures."""
        __tracebackhide__ = True
        variant, usual = self.spec.variant, self.started().rows()
        assert variant
        if self.distance(self.rows(), usual) > _UNMOVED:
            return
        ignored = f"another {KEY_CHANGES[variant].title} moves nothing"
        if variant.value not in catalogue.keys_read_by(self.spec):
            raise Unsupported(ignored)
        self.fresh_rows()
        raise Failure(self._subject, expected="other logits", observed=ignored, harm=Harm.TEXT)

    def needs_to_tell(self) -> None:
        """A miniature on which no planted change shows would hide a real one."""
        usual, tolerance = self.rows(), self.tolerance()
        for change in OTHER_KEYS:
            with suppress(Unsupported, Inapplicable, Failure):
                if self.distance(self.started(change).rows(), usual) > tolerance:
                    return
        raise NoMiniature("its miniature shows no planted change of a key, so its logits are not compared")

    def measured(self, rows: Array, lengths: Sequence[int] = (0,)) -> Measurement:
        if self.embeds:
            odds = [{f"[{place}]": value for place, value in enumerate(row[:_KEPT])} for row in rows]
        else:
            odds = list(map(_likeliest, tolerances.as_logprobs(rows)))
        rounded = tuple({name: round(float(value), 4) for name, value in row.items()} for row in odds)
        return Measurement("logits", self.spec.fingerprint, odds=rounded, texts=tuple(lengths), floor=self.tolerance())

    def measured_on(self, lengths: Sequence[int]) -> Measurement:
        """The last prompt is sent now, so that its request is on record."""
        return self.measured(np.array([*self.rows(lengths[:-1]), self._row(lengths[-1])]), lengths)

    @property
    def long(self) -> int:
        """The length of the long prompt."""
        return min(LONG, self.spec.context - 8)

    @property
    def lengths(self) -> list[int]:
        """Of the fixed prompts that fit. Flags may make the context small, or an embedding model's one micro-batch."""
        if self.embeds:
            return [*SHORT]
        try:
            self.rows([self.long])
        except Declined:
            return [*SHORT]
        return [self.long, *SHORT]

    @property
    def offer(self) -> Offer:
        return self.once("served", self._served, lasting=True)

    @property
    def _embedder(self) -> Probe:
        return replace(self.plain, route=Route.EMBEDDINGS)

    def _row(self, length: int) -> Array:
        text = self.text(length)
        row: Array = (self.vectors([text]) if self.embeds else _finite(self(text, "a").rows))[0]
        return row

    def _served(self) -> Offer:
        """Once the engine has answered with this miniature, in the shapes that it wants."""
        if Launch.REAL_SIZES in self.model.launches and not self._is_asked_for_real_sizes:
            raise Inapplicable("real sizes are for a GPU", "For your own models, --all and --suite ask for them anyway")
        _ = self.spec
        if {Launch.PARALLEL, Launch.Q8_CACHE} & set(self.model.launches):
            self.needs_generation()
        self._need_the_usual_one()
        for _ in range(_MOST_ATTEMPTS):
            try:
                return self._first_answer()
            except _Refused as refusal:
                self._learn_from(refusal.message)
        raise NoMiniature("the engine keeps asking for other shapes")

    def _need_the_usual_one(self) -> None:
        """So that one fault at loading is one finding."""
        if set(self.model.launches) <= {Launch.CPU}:
            return
        try:
            self.started()
        except Failure:
            raise Declined("the miniature is not served in the usual way either") from None

    @property
    def _is_asked_for_real_sizes(self) -> bool:
        settings = self.session.settings
        return bool(self.model.kind and (settings.all or settings.suites)) or self.started().is_on_a_gpu

    @property
    def _has_another_setting(self) -> bool:
        return any(launch not in (*BODIES, Launch.CPU) for launch in self.model.launches)

    def _first_answer(self) -> Offer:
        try:
            offer = self._embedder.offer if self.embeds else reader_for(self.plain, cached=False).probe.offer
        except Failure as failure:
            if not failure.fault:
                self._explain(failure.message)
            if self._has_another_setting and is_about_loading(failure.expected):  # the model itself does load
                expected = f"{self.model} is served, as it is with the usual settings"
                raise Failure(failure.message, expected=expected, observed="it is not", fault=failure.fault) from None
            raise
        tolerances.check_comparable(self._flags)
        self._row(SHORT[0])
        return offer

    def _learn_from(self, said: str) -> None:
        """Raises if nothing can be tried any more."""
        spec, files = self.spec, self.session.store.derived
        is_settled = bool(spec.suite) and spec.variant is not Launch.REAL_SIZES
        if self._has_another_setting:
            raise Unsupported(f"the engine refuses this miniature: {said}")
        kept, real = spec.layers
        if not is_settled and not spec.projector and (shape := _WRONG_SHAPE.search(said)):
            files.learn(spec, shape[1], tuple(map(int, shape[2].split(","))))
        elif not is_settled and (width := _WRONG_WIDTH.search(said)):
            files.learn(spec, HOST_WIDTH, (int(width[1]),))
        elif not is_settled and kept < real and EVERY_LAYER not in spec.wishes and not spec.projector:
            files.learn(spec, EVERY_LAYER, ())  # llama.cpp knows some models by their number of layers
        else:
            raise NoMiniature(f"the engine refuses {spec.title}: {said}")
        self.session.forget(self.model)

    def _explain(self, said: str) -> None:
        layout = self.spec.source.layout
        if UNKNOWN_ARCHITECTURE.search(said):
            raise UnknownModel(f"this build does not know the architecture {layout.architecture}")
        if UNKNOWN_TYPE.search(said):
            raise UnknownModel("this build does not know one of the model's tensor types")
        if "unknown projector type" in said:
            raise UnknownModel("this build does not know the projector's type")
        if refusal := REFUSAL.search(said):
            raise _Refused(" ".join(refusal[0].removeprefix("error loading model: ").split())[:200])


def _likeliest(logprobs: Array) -> dict[str, float]:
    tokens = (-logprobs).argsort()[:_KEPT]
    return {chr(token): logprobs[token] for token in tokens if not np.isnan(logprobs[token])}


def _until(reading: LogitRows, count: int) -> LogitRows:
    """Just that one of its rows."""
    return replace(reading, ids=reading.ids[: reading.first + count], rows=reading.rows[count - 1 : count])


def _finite(rows: Array) -> Array:
    if np.isinf(rows).any() or not np.nanstd(rows, axis=1).min() > 0:
        raise Failure(expected="logits that are numbers, and not all alike", observed="others", harm=Harm.TEXT)
    return rows
