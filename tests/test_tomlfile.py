"""Typed data that users write."""

from dataclasses import dataclass

import msgspec
import pytest

from sayback.errors import UsageError
from sayback.tomlfile import convert


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float = 1.0

    def __post_init__(self):
        if self.seconds < 0:
            raise UsageError("time runs forward", "Drop the sign.")


class Plan(msgspec.Struct):
    models: tuple[str, ...] = msgspec.field(default=(), name="for")
    sizes: dict[str, int] = {}
    first: Step | None = None
    step: tuple[Step, ...] = ()


def test_tables_become_structs_and_dataclasses():
    data = {"for": "one", "sizes": {"E": 2}, "first": {"name": "a"}, "step": [{"name": "b", "seconds": 2}]}
    assert convert(data, Plan, "plan.toml") == Plan(("one",), {"E": 2}, Step("a"), (Step("b", 2.0),))


def test_unknown_keys_can_be_ignored():
    data = {"note": 1, "first": {"name": "a", "note": 1}}
    assert convert(data, Plan, "plan.toml", ignore_unknown=True) == Plan(first=Step("a"))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ({"size": {}}, ": unknown key 'size'\nDid you mean 'sizes'?"),
        ({"first": {"zzz": 1}}, ", [first]: unknown key 'zzz'\nKeys: name, seconds."),
        ({"sizes": {"E": True}}, ", [sizes]: 'E' must be an integer, not true or false"),
        ({"for": ["a", 1]}, ": element 1 of 'for' must be a string, not an integer\nPut each value in quotes."),
        ({"step": {"name": "a"}}, ": 'step' must be a list of tables\nStart each with a line [[step]]."),
        ({"step": [{"name": "a"}, {}]}, ", [[step]] number 2: the key 'name' is missing"),
        ({"first": {"name": "a", "seconds": -1}}, ", [first]: time runs forward\nDrop the sign."),
        ([], ": it must be a table, not a list"),
    ],
)
def test_complaint_names_file_place_and_cause(data, complaint):
    with pytest.raises(UsageError) as raised:
        convert(data, Plan, "plan.toml")
    assert str(raised.value) == f"plan.toml{complaint}"
