"""What was measured on the real weights: as sentences for every format, and as drawings for the page."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sayback.models.real import RealSpec
from sayback.models.store import ref_in_report
from sayback.policy.answers import TextDistance, limit_for, overall, passed_over, text_distances
from sayback.policy.comparison import Comparison
from sayback.policy.costs import COSTS, Ratio, ratio_of
from sayback.policy.measurements import is_comparable
from sayback.results.measurements import Measurement
from sayback.results.record import FAILED, Report, Result
from sayback.text import shared_start

_LOWEST, _HIGHEST = 0.25, 4.0  # the ratios at the ends of the axis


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
    costs: list[CostRow] = field(default_factory=list)
    bars: list[Bars] = field(default_factory=list)
    replies: list[Replies] = field(default_factory=list)

    def add(self, result: Result, old: Measurement | None, new: Measurement) -> None:
        if new.subject in COSTS and new.samples:
            self.costs.append(_cost(old, new))
        if old and is_comparable(old, new):
            if texts := text_distances(old, new):
                self.bars.append(_bars(result, old, texts))
            if new.kind == "reply":
                place = shared_start(old.text, new.text)
                self.replies.append(Replies(new.subject, new.text[:place], old.text[place:], new.text[place:]))


def sheets_of(subject: Report | Comparison) -> list[Sheet]:
    sheets: dict[str, Sheet] = {}
    for result, old, new in _measurements(subject):
        model = ref_in_report(result.model)
        if model.kind is RealSpec:
            sheets.setdefault(result.model, Sheet(model.name)).add(result, old, new)
    return [sheet for _, sheet in sorted(sheets.items()) if sheet.costs or sheet.bars or sheet.replies]


def _measurements(subject: Report | Comparison) -> Iterator[tuple[Result, Measurement | None, Measurement]]:
    """Each result that has one, with OLD's and its own."""
    new = subject if isinstance(subject, Report) else subject.new
    olds = {} if isinstance(subject, Report) else {result.id: result.measured for result in subject.old.results}
    return ((result, olds.get(result.id), result.measured) for result in new.results if result.measured)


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
    for result, old, new in _measurements(subject):
        if new.kind not in ("odds", "vectors"):
            continue
        model = ref_in_report(result.model).name
        for number in new.too_long:
            yield f"{model}: text {number} is longer than the context, so what does not fit is not judged"
        if old and is_comparable(old, new):
            for number in passed_over(old, new):
                yield f"{model}: text {number} is not judged, since OLD gave nothing for it"


def _cost(old: Measurement | None, new: Measurement) -> CostRow:
    cost = COSTS[new.subject]
    before = cost.shown(statistics.median(old.samples)) if old and old.samples else ""
    return CostRow(cost.title, before, cost.shown(statistics.median(new.samples)), ratio_of(old, new) if old else None)


def _bars(result: Result, old: Measurement, texts: Sequence[TextDistance]) -> Bars:
    title = result.check.partition("/")[2].removesuffix("_are_as_before").replace("_", " ")
    values = tuple(value for text in texts for value in text.all)
    if old.vectors:
        return Bars(title, values, max(values), old.limit, old.noise, result.outcome in FAILED)
    return Bars(title, values, overall(texts), limit_for(old, len(values)), old.noise, result.outcome in FAILED)
