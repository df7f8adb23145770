"""Recording golden vectors, and judging a target by them. A check gives the same record as a run does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sayback.checks.evidence import evidence_of, kept, obstacle_of, plain
from sayback.drift.embedder import Answer, Embedder
from sayback.drift.layouts import Golden
from sayback.engine.log import Exchange
from sayback.errors import NoVerdict
from sayback.exchange import Request, Route
from sayback.redaction import redact
from sayback.results.record import Outcome, Report, Result, Stopwatch
from sayback.results.vectors import Drift, Values, VectorRule, drift_of
from sayback.text import clipped, visible

Progress = Callable[[int, int, Result], None]
_CHECK = "golden/vector_is_unchanged"
_CLAIM = "Each text gives its golden vector, element by element."
_MOST_EVIDENCE = 20  # a bump can move thousands of vectors, and each reply is tens of kilobytes


@dataclass(frozen=True)
class Checked:
    report: Report
    drifts: Sequence[Drift | None]  # for each text, if it gave a vector that can be compared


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
    results: list[Result] = []
    drifts: list[Drift | None] = []
    stopwatch, total = Stopwatch(), len(golden.texts)
    failures, obstacle, partial = 0, None, False
    try:
        embedder.start()
        for number, (text, vector) in enumerate(zip(golden.texts, golden.vectors, strict=True), 1):
            answer = embedder(text)
            result, drift = _judged(number, text, answer, vector, rule)
            if result.outcome == "fail":
                failures += 1
                if failures <= _MOST_EVIDENCE or answer.fault:
                    result = _with_evidence(result, answer, embedder.launch)
            results.append(result)
            drifts.append(drift)
            progress(number, total, result)
    except NoVerdict as error:
        obstacle = obstacle_of(error)
    except KeyboardInterrupt:
        partial = True
    why = obstacle.message if obstacle else "the run was interrupted"
    results += [replace(_result(n, "error"), message=why) for n in range(len(results) + 1, total + 1)]
    report = stopwatch.stamped(Report(embedder.info, tuple(results), partial=partial, obstacle=obstacle))
    return Checked(report, [*drifts, *[None] * (total - len(drifts))])


def _judged(number: int, text: str, answer: Answer, golden: Values, rule: VectorRule) -> tuple[Result, Drift | None]:
    if trouble := _trouble(answer, golden):
        wanted = f"a vector of {len(golden)} values"
        return replace(_result(number, "fail"), expected=wanted, observed=plain(trouble), message=_named(text)), None
    drift = drift_of(answer.vector, golden, rule)
    return _measured(_result(number, "pass" if drift.within else "fail"), drift, text), drift


def _trouble(answer: Answer, like: Values) -> str:
    other = len(answer.vector) != len(like)
    return answer.trouble or (f"a vector of {len(answer.vector)} values, not {len(like)}" if other else "")


def _result(number: int, outcome: Outcome) -> Result:
    route = Route.EMBEDDINGS.value
    return Result(f"{_CHECK}/text-{number}/{route}", "golden", "must", outcome, _CHECK, route, claim=_CLAIM)


def _measured(result: Result, drift: Drift, text: str) -> Result:
    figures = {"largest_error": drift.error, "cosine": drift.cosine, "norm": drift.norm}
    return replace(
        result,
        expected={"tolerance": _rounded(drift.tolerance), "norm": _rounded(drift.golden_norm)},
        observed={name: _rounded(value) for name, value in figures.items()},
        message=_named(text) if drift.within else f"{_named(text)}: element {drift.element} is furthest off",
    )


def _with_evidence(result: Result, answer: Answer, launch: str) -> Result:
    evidence = evidence_of(Exchange((), Request(Route.EMBEDDINGS, {}), answer.reply))
    return replace(
        result, fault=answer.fault, log=kept(answer.log), launch=launch, repro=evidence.repro, evidence=(evidence,)
    )


def _rounded(value: float) -> float:
    return float(f"{value:.7g}")


def _named(text: str) -> str:
    start = f"`{visible(redact(text)[:60])}`"
    return f"{start}..." if len(text) > 60 else start
