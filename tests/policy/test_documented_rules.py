"""The tables of docs/gate-rules.md name the rules that the code has, in the order in which it applies them."""

import inspect
import re
from pathlib import Path

from sayback.policy import gate_rules, rerun_rules
from sayback.policy.comparison import LeftOut

PAGE = (Path(__file__).parents[2] / "docs" / "gate-rules.md").read_text(encoding="utf-8")


def rows(title):
    section = PAGE.partition(f"## {title}\n")[2].partition("\n## ")[0]
    return [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]


def test_what_blocks():
    kinds = {"regression": "regressions", "fix": "fixes", "change": "changes"}
    documented = [(row[0].strip("`"), kinds[row[-1]]) for row in rows("What blocks")]
    assert documented == [(rule.__name__, kind) for rule, kind in gate_rules.RULES]


def test_what_is_not_compared():
    assert [row[0] for row in rows("What is not compared")] == [why.value for why in LeftOut]


def test_differences_are_run_again():
    called = re.findall(r"\b_(\w+)\(", inspect.getsource(rerun_rules.ruling))
    documented = [row[0].strip("`") for row in rows("Differences are run again")]
    assert documented == [name for name in called if name not in ("has_enough_runs", "proven")]
