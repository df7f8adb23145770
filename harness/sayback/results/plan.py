"""What a run owes its user: the results of each suite and API, for the engine and for each of the user's models."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from sayback.selection import distinct


@dataclass(frozen=True)
class Line:
    suite: str
    api: str = "openai"
    model: str = ""  # the name that --for gave
    ids: tuple[str, ...] = ()  # of its results
    preliminary: bool = False  # they only prepare for the suite, and are no evidence about the model


@dataclass(frozen=True)
class Plan:
    lines: tuple[Line, ...] = ()
    guessed: tuple[str, ...] = ()  # the models that are a bare template
    named: tuple[str, ...] = ()  # the models that were asked for by name, even if the selection leaves no line for one

    @property
    def models(self) -> list[str]:
        return sorted({*self.named, *(line.model for line in self.lines if line.model)})

    def ids_of(self, model: str) -> set[str]:
        return {name for line in self.lines if line.model == model for name in line.ids}

    def narrowed(self, ids: Collection[str]) -> "Plan":
        lines = [replace(line, ids=tuple(name for name in line.ids if name in ids)) for line in self.lines]
        left = [line for line in lines if line.ids]
        return plan_of(left, self.guessed, (line.model for line in left if line.model in self.named))


def plan_of(lines: Iterable[Line], guessed: Iterable[str] = (), named: Iterable[str] = ()) -> Plan:
    """With the lines of one suite, API and model as one."""
    ids: dict[Line, list[str]] = {}
    for line in lines:
        ids.setdefault(replace(line, ids=()), []).extend(line.ids)
    return Plan(
        tuple(replace(line, ids=distinct(own)) for line, own in ids.items()), distinct(guessed), distinct(named)
    )


def merged_plan(plans: Iterable[Plan]) -> Plan:
    parts = list(plans)
    return plan_of(
        lines=(line for part in parts for line in part.lines),
        guessed=(name for part in parts for name in part.guessed),
        named=(name for part in parts for name in part.named),
    )
