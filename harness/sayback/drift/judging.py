"""Recording golden vectors, and judging a target by them. A check gives the same record as a run does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sayback.checks.evidence import evidence_of, kept, obstacle_of, plain
from sayback.drift.layouts import Golden
from sayback.engine.log import Exchange
from sayback.engine.session import Session
from sayback.errors import Broken, NotRun, NoVerdict, UsageError
from sayback.exchange import Reply, Request, Route
from sayback.files import sha256_of
from sayback.models.gguf_header import Header, read_header
from sayback.models.real import context_for
from sayback.models.ref import ENCODER
from sayback.protocols.http_client import HttpClient
from sayback.redaction import redact
from sayback.results.record import Outcome, Report, Result, Stopwatch, TargetInfo
from sayback.results.vectors import Drift, Values, VectorRule, drift_of, flaw
from sayback.settings import Settings
from sayback.targets.kinds import Starter
from sayback.targets.resolve import resolve
from sayback.text import clipped, visible

_HINT = "Name the model with --model, and check that the target has embeddings on."
_MOST_LOSSES = 5  # crashes and hangs, after which the rest is not worth its time

Progress = Callable[[int, int, Result], None]
_CHECK = "golden/vector_is_unchanged"
_CLAIM = "Each text gives its golden vector, element by element."
_MOST_EVIDENCE = 20  # a bump can move thousands of vectors, and each reply is tens of kilobytes


@dataclass(frozen=True)
class Embedded:
    """A vector, or what came in its place."""

    reply: Reply
    vector: Values
    trouble: str = ""
    fault: str = ""  # "crash" or "hang"
    log: str = ""


class Embedder:
    """`model` is a GGUF file for an engine that sayback starts, and a name for a server that is running."""

    def __init__(self, settings: Settings, model: str, context: int | None, *, recorded: str = "") -> None:
        self.name, self.sha256, self.quantized = model or recorded, "", False
        self._resolved = resolve(settings).changed(embedding_model=self.name, any_model=True)
        self._losses = 0
        if self._resolved.starter is not Starter.NOBODY:
            header = _header_of(self.name)
            if not context and not header.context:
                raise UsageError(f"{header.path}: it does not state its context length", "Give that with --context.")
            context = context or context_for(header)
            self.sha256, self.quantized = sha256_of(header.path), header.is_quantized
        elif context:
            raise UsageError("--context has no effect on a server that is already running")
        self._session = Session(self._resolved.open(), self._resolved.settings, self._resolved.store(context or 0))

    @property
    def info(self) -> TargetInfo:
        return self._resolved.info(self._session.version, self._session.setup)

    @property
    def launch(self) -> str:
        return self._session.current.launch if self._session.current else ""

    def start(self) -> None:
        """A control comes first, so that a target which embeds nothing is not taken for one that drifts."""
        try:
            client = self._session.engine(ENCODER).client
        except NotRun as error:
            raise NoVerdict(error.message, _HINT) from None
        if not self.name and isinstance(client, HttpClient):
            self.name = client.model
        if Route.EMBEDDINGS not in client.offer.routes:
            raise NoVerdict("the target has no embeddings route")
        if problem := self._send("hello").problem:
            cause = clipped(str(problem), 300)
            raise NoVerdict(f"the target embeds nothing with {self.name or 'its model'}: {cause}", _HINT)

    def __call__(self, text: str) -> Embedded:
        if self._losses >= _MOST_LOSSES:
            raise Broken(f"gave up after {_MOST_LOSSES} requests on which the engine crashed or hung")
        reply = self._send(text)
        if problem := reply.problem:
            if problem.fault:
                self._losses += 1
            return Embedded(reply, np.array([]), str(problem), problem.fault, self._session.engine_log())
        if len(reply.vectors) != 1:
            return Embedded(reply, np.array([]), f"{len(reply.vectors)} vectors for one text")
        vector = np.array(reply.vectors[0].values, dtype=np.float64)
        if cause := flaw(vector):
            return Embedded(reply, vector, f"no usable vector: {cause}")
        return Embedded(reply, vector)

    def close(self) -> None:
        self._session.unload()

    def _send(self, text: str) -> Reply:
        self._session.log.reset()
        return self._session.send(ENCODER, Request(Route.EMBEDDINGS, {"input": text}))


def _header_of(name: str) -> Header:
    if not name:
        raise UsageError("this target needs the model's file", "Give its GGUF file with --model.")
    try:
        return read_header(Path(name).expanduser().absolute())
    except UsageError as error:
        hint = "For an engine that sayback starts, --model is a GGUF file."
        raise UsageError(error.message, error.hint or hint) from None


@dataclass(frozen=True)
class TextResult:
    number: int
    text: str
    result: Result
    drift: Drift | None = None  # if it gave a vector that can be compared


@dataclass(frozen=True)
class Checked:
    report: Report
    texts: Sequence[TextResult]


def record(embedder: Embedder, texts: Sequence[str], progress: Progress) -> Golden:
    """Raises unless every text gives a usable vector, so that a flawed recording never becomes the standard."""
    embedder.start()
    vectors: list[Values] = []
    for number, text in enumerate(texts, 1):
        answer = embedder(text)
        if trouble := _trouble(answer, vectors[0] if vectors else answer.vector):
            raise NoVerdict(f"text {number}, {_named(text)}, gives {clipped(trouble, 300)}", "Nothing was written.")
        vectors.append(answer.vector)
        progress(number, len(texts), _result(number, "pass"))
    return Golden(texts, vectors, embedder.name, str(embedder.info), embedder.sha256)


def check(embedder: Embedder, golden: Golden, rule: VectorRule, progress: Progress) -> Checked:
    rows: list[TextResult] = []
    stopwatch, failures, obstacle, partial = Stopwatch(), 0, None, False
    try:
        embedder.start()
        for number, (text, vector) in enumerate(zip(golden.texts, golden.vectors, strict=True), 1):
            answer = embedder(text)
            result, drift = _judged(number, text, answer, vector, rule)
            if result.outcome == "fail":
                failures += 1
                if failures <= _MOST_EVIDENCE or answer.fault:
                    result = _with_evidence(result, answer, embedder.launch)
            rows.append(TextResult(number, text, result, drift))
            progress(number, len(golden.texts), result)
    except NoVerdict as error:
        obstacle = obstacle_of(error)
    except KeyboardInterrupt:
        partial = True
    why = obstacle.message if obstacle else "the run was interrupted"
    for number, text in enumerate(golden.texts[len(rows) :], len(rows) + 1):
        rows.append(TextResult(number, text, _result(number, "error", why)))
    report = Report(embedder.info, tuple(row.result for row in rows), partial=partial, obstacle=obstacle)
    return Checked(stopwatch.stamped(report), rows)


def _judged(number: int, text: str, answer: Embedded, golden: Values, rule: VectorRule) -> tuple[Result, Drift | None]:
    if trouble := _trouble(answer, golden):
        wanted = f"a vector of {len(golden)} values"
        return replace(_result(number, "fail", _named(text)), expected=wanted, observed=plain(trouble)), None
    drift = drift_of(answer.vector, golden, rule)
    expected = _rounded(tolerance=drift.tolerance, norm=drift.golden_norm)
    observed = _rounded(largest_error=drift.error, cosine=drift.cosine, norm=drift.norm)
    if drift.within:
        result = _result(number, "pass", _named(text))
    else:
        result = _result(number, "fail", f"{_named(text)}: element {drift.element} is furthest off")
    return replace(result, expected=expected, observed=observed), drift


def _trouble(answer: Embedded, like: Values) -> str:
    other = len(answer.vector) != len(like)
    return answer.trouble or (f"a vector of {len(answer.vector)} values, not {len(like)}" if other else "")


def _result(number: int, outcome: Outcome, message: str = "") -> Result:
    route = Route.EMBEDDINGS.value
    name = f"{_CHECK}/text-{number}/{route}"
    return Result(name, "golden", "must", outcome, _CHECK, route, claim=_CLAIM, message=message)


def _with_evidence(result: Result, answer: Embedded, launch: str) -> Result:
    evidence = evidence_of(Exchange((), Request(Route.EMBEDDINGS, {}), answer.reply))
    return replace(
        result, fault=answer.fault, log=kept(answer.log), launch=launch, repro=evidence.repro, evidence=(evidence,)
    )


def _rounded(**figures: float) -> dict[str, float]:
    return {name: float(f"{value:.7g}") for name, value in figures.items()}


def _named(text: str) -> str:
    start = f"`{visible(redact(text)[:60])}`"
    return f"{start}..." if len(text) > 60 else start
