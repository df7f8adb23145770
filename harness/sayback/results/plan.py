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
    models: tuple[str, ...] = ()  # all that were asked for, even if the selection leaves no line for one

    def narrowed(self, ids: Collection[str]) -> "Plan":
        lines = [replace(line, ids=tuple(name for name in line.ids if name in ids)) for line in self.lines]
        return plan_of((line for line in lines if line.ids), self.guessed)


def plan_of(lines: Iterable[Line], guessed: Iterable[str] = (), models: Iterable[str] = ()) -> Plan:
    """With the lines of one suite, API and model as one."""
    ids: dict[Line, list[str]] = {}
    for line in lines:
        ids.setdefault(replace(line, ids=()), []).extend(line.ids)
    names = sorted({*models, *(line.model for line in ids if line.model)})
    return Plan(tuple(replace(line, ids=distinct(own)) for line, own in ids.items()), distinct(guessed), tuple(names))


def merged_plan(plans: Iterable[Plan]) -> Plan:
    parts = list(plans)
    return plan_of(
        lines=(line for part in parts for line in part.lines),
        guessed=(name for part in parts for name in part.guessed),
        models=(name for part in parts for name in part.models),
    )
