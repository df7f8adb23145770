"""What was measured on the real weights: as sentences for every format, and as drawings for the page."""

import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sayback.models.real import RealSpec
from sayback.models.store import ref_in_report
from sayback.policy.answers import limit_for, overall, passed_over, text_distances
from sayback.policy.comparison import Comparison
from sayback.policy.costs import COSTS, Ratio, ratio_of
from sayback.policy.measurements import is_comparable
from sayback.results.measurements import Measurement
from sayback.results.record import FAILED, Report, Result
from sayback.text import shared_start

_LOWEST, _HIGHEST = 0.25, 4.0  # the ratios at the ends of the axis
_TICKS = (0.25, 0.5, 1, 2, 4)


@dataclass(frozen=True)
class CostRow:
    """Places are per cent of the axis."""

    title: str
    old: str
    new: str
    ratio: Ratio | None

    @property
    def state(self) -> str:
        if self.ratio and self.ratio.is_worse:
            return "worse"
        return "fine" if self.ratio and self.ratio.is_fine else "unsure"

    @staticmethod
    def place(ratio: float) -> float:
        return round(100 * math.log(min(max(ratio, _LOWEST), _HIGHEST) / _LOWEST, _HIGHEST / _LOWEST), 1)


@dataclass(frozen=True)
class Bars:
    """How far NEW is from OLD at each place in the texts, or for each text."""

    title: str
    values: tuple[float, ...]
    distance: float
    limit: float
    noise: float
    failed: bool  # which one text or one prefix can bring about

    @property
    def state(self) -> str:
        return "worse" if self.failed else "fine"

    def height(self, value: float) -> float:
        top = max([*self.values, 1.3 * self.limit]) or 1
        return round(100 * value / top, 1)


@dataclass(frozen=True)
class Replies:
    question: str
    shared: str
    old: str  # from where they part
    new: str


@dataclass(frozen=True)
class Sheet:
    """All that was measured on one model."""

    model: str
    costs: tuple[CostRow, ...]
    bars: tuple[Bars, ...]
    replies: tuple[Replies, ...]
    ticks: tuple[float, ...] = _TICKS


def sheets_of(subject: Report | Comparison) -> list[Sheet]:
    new = subject if isinstance(subject, Report) else subject.new
    olds = {} if isinstance(subject, Report) else {result.id: result.measured for result in subject.old.results}
    models = sorted(
        {result.model for result in new.results if result.measured and ref_in_report(result.model).kind is RealSpec}
    )
    sheets = [_sheet(model, new, olds) for model in models]
    return [sheet for sheet in sheets if sheet.costs or sheet.bars or sheet.replies]


def _sheet(model: str, report: Report, olds: Mapping[str, Measurement | None]) -> Sheet:
    costs, bars, replies = [], [], []
    for result in report.results:
        old, new = olds.get(result.id), result.measured
        if result.model != model or not new:
            continue
        if new.subject in COSTS and new.samples:
            costs.append(_cost(old, new))
        if old and is_comparable(old, new):
            if new.odds or new.vectors:
                bars.append(_bars(result, old, new))
            if new.kind == "reply":
                replies.append(_replies(old, new))
    return Sheet(ref_in_report(model).name, tuple(costs), tuple(bars), tuple(replies))


def notes_of(subject: Report | Comparison) -> Iterator[str]:
    yield from _on_texts_left_out(subject)
    for sheet in sheets_of(subject):
        if sheet.bars:
            parts = [f"{bars.title} {bars.distance:.2g} (limit {bars.limit:.2g})" for bars in sheet.bars]
            how = "differently" if any(bars.failed for bars in sheet.bars) else "as before"
            yield f"{sheet.model} answers {how}. Distance from OLD: {', '.join(parts)}"
        for replies in sheet.replies:
            if replies.old != replies.new:
                after = f"part after {replies.shared[-30:]!r}"
                yield f"{sheet.model}, greedy replies {after}: OLD {replies.old[:40]!r}, NEW {replies.new[:40]!r}"
        for row in sheet.costs:
            yield f"{sheet.model}, {row.title}: {row.new}" + (f", {row.ratio}" if row.ratio else "")


def _on_texts_left_out(subject: Report | Comparison) -> Iterator[str]:
    new = subject if isinstance(subject, Report) else subject.new
    olds = {} if isinstance(subject, Report) else {result.id: result.measured for result in subject.old.results}
    for result in new.results:
        if not result.measured or result.measured.kind not in ("odds", "vectors"):
            continue
        old, model = olds.get(result.id), ref_in_report(result.model).name
        for number in result.measured.too_long:
            yield f"{model}: text {number} is longer than the context, so what does not fit is not judged"
        for number in passed_over(old, result.measured) if old and is_comparable(old, result.measured) else ():
            yield f"{model}: text {number} is not judged, since OLD gave nothing for it"


def _cost(old: Measurement | None, new: Measurement) -> CostRow:
    cost = COSTS[new.subject]
    before = cost.shown(statistics.median(old.samples)) if old and old.samples else ""
    return CostRow(cost.title, before, cost.shown(statistics.median(new.samples)), ratio_of(old, new) if old else None)


def _bars(result: Result, old: Measurement, new: Measurement) -> Bars:
    title = result.check.partition("/")[2].removesuffix("_are_as_before").replace("_", " ")
    texts = text_distances(old, new)
    values = tuple(value for text in texts for value in text.distances)
    if new.vectors:
        return Bars(title, values, max(values, default=0), old.limit, old.noise, result.outcome in FAILED)
    limit = limit_for(old, sum(len(text.all) for text in texts) or 1)
    return Bars(title, values, overall(texts), limit, old.noise, result.outcome in FAILED)


def _replies(old: Measurement, new: Measurement) -> Replies:
    place = shared_start(old.text, new.text)
    return Replies(new.subject, new.text[:place], old.text[place:], new.text[place:])
