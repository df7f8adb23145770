"""What a run owes its user, and how much of that a verdict rests on."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from sayback.models.user_model import FOR_SUITES
from sayback.selection import distinct

_MOST_NAMED = 4
NOT_COUNTED = "not-counted"  # it ran, and is newer than the known-failures file
NOT_COMPARED = "not-compared"  # the sides of a gate do not share it


@dataclass(frozen=True)
class Line:
    """What is owed of one suite on one API: for the engine, or for one of the user's models."""

    suite: str
    api: str = "openai"
    model: str = ""  # the name that --for gave
    ids: tuple[str, ...] = ()  # of its results
    preliminary: bool = False  # they only prepare for the suite, and are no evidence about the model


@dataclass(frozen=True)
class ModelCoverage:
    name: str
    ran: tuple[str, ...] = ()  # of the four suites, those with a verdict; in a gate, on both sides
    did_not_run: tuple[str, ...] = ()
    judged: int = 0  # results
    guessed: bool = False  # it is a bare template, whose special tokens had to be guessed

    def __str__(self) -> str:
        name = f"{self.name} (special tokens guessed)" if self.guessed else self.name
        if not self.ran:
            return f"for {name}: none of its suites ran"
        rest = f", not {', '.join(self.did_not_run)}" if self.did_not_run else ""
        return f"for {name}: ran {', '.join(self.ran)}{rest}"


@dataclass(frozen=True)
class Plan:
    lines: tuple[Line, ...] = ()
    guessed: tuple[str, ...] = ()  # the models that are a bare template

    def model_of(self, result_id: str) -> str:
        return next((line.model for line in self.lines if result_id in line.ids), "")

    def narrowed(self, ids: Collection[str]) -> "Plan":
        lines = (replace(line, ids=tuple(name for name in line.ids if name in ids)) for line in self.lines)
        return replace(self, lines=tuple(line for line in lines if line.ids))

    def models_covered(self, judged: Collection[str]) -> tuple[ModelCoverage, ...]:
        """`judged` holds the ids that have a verdict."""
        covered = []
        for name in sorted({line.model for line in self.lines if line.model}):
            lines = [line for line in self.lines if line.model == name for each in line.ids if each in judged]
            suites = {line.suite for line in lines if not line.preliminary}
            ran = tuple(suite for suite in FOR_SUITES if suite in suites)
            rest = tuple(suite for suite in FOR_SUITES if suite not in suites)
            covered.append(ModelCoverage(name, ran, rest, len(lines), name in self.guessed))
        return tuple(covered)


def plan_of(lines: Iterable[Line], guessed: Iterable[str] = ()) -> Plan:
    """With the lines of one suite, API and model as one."""
    ids: dict[Line, list[str]] = {}
    for line in lines:
        ids.setdefault(replace(line, ids=()), []).extend(line.ids)
    return Plan(tuple(replace(line, ids=distinct(own)) for line, own in ids.items()), distinct(guessed))


def merged_plan(plans: Iterable[Plan]) -> Plan:
    parts = list(plans)
    return plan_of((line for part in parts for line in part.lines), (name for part in parts for name in part.guessed))


@dataclass(frozen=True)
class Gap:
    """Results that a verdict says nothing about, all for one reason."""

    count: int
    kind: str  # their outcome, NOT_COUNTED or NOT_COMPARED
    reason: str
    failing: int = 0  # how many of them ran all the same, and failed; in a gate, on NEW


@dataclass(frozen=True)
class Coverage:
    judged: int  # in a gate, on both sides
    total: int
    gaps: tuple[Gap, ...] = ()
    models: tuple[ModelCoverage, ...] = ()

    @property
    def of_models(self) -> str:
        """The end of a verdict, which names each model of --for."""
        if len(self.models) > _MOST_NAMED:
            return f"; for {len(self.models)} models, of which {sum(not each.ran for each in self.models)} ran no suite"
        return "".join(f"; {model}" for model in self.models)

    @property
    def unjudged_model(self) -> str:
        """Why a pass would mislead: it would say nothing about a model that was asked for."""
        return next((f"nothing was judged for {model.name}" for model in self.models if not model.ran), "")

    def __str__(self) -> str:
        return f"{self.judged} of {self.total} {'result' if self.total == 1 else 'results'} judged"


def coverage_of(judged: int, gaps: Sequence[Gap], models: tuple[ModelCoverage, ...] = ()) -> Coverage:
    """With gaps of one kind and reason as one, and those that may hide a fault first."""
    merged: dict[tuple[str, str], Gap] = {}
    for gap in gaps:
        earlier = merged.get((gap.kind, gap.reason), Gap(0, gap.kind, gap.reason))
        merged[gap.kind, gap.reason] = Gap(
            earlier.count + gap.count, gap.kind, gap.reason, earlier.failing + gap.failing
        )
    order = ["error", NOT_COUNTED, NOT_COMPARED, "not-run", "unsupported"]
    listed = sorted(merged.values(), key=lambda gap: (order.index(gap.kind), -gap.count))
    return Coverage(judged, judged + sum(gap.count for gap in listed), tuple(listed), models)
