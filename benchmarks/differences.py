"""What gates found on the derived miniatures, as a page.

python benchmarks/differences.py PAGE GATE_JSON...
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

KINDS = {"regressions": "regression", "changes": "change", "fixes": "fix"}
OPENING = """# The catalogue against llama.cpp's builds

What differs on [the derived miniatures](../docs/miniatures.md#from-a-header) from one build to the next.
Logits that differ do not say which build is right.
Results on which the older build gave no verdict are left out.
"""


def ending(result: dict[str, Any]) -> str:
    if result["outcome"] == "pass":
        return str(result.get("message") or "passes")
    return str(result.get("fault") or result.get("observed") or result["outcome"])


def section(gate: dict[str, Any]) -> Iterator[str]:
    old, new = (gate[side]["version"].split()[0] for side in ("old", "new"))
    yield f"\n## {old} to {new}\n\n| Result | It is a | {old} | {new} |\n|---|---|---|---|"
    for key, kind in KINDS.items():
        for each in gate[key]:
            if "/derived_" in each["new"]["id"] and each["old"]["outcome"] in ("pass", "fail"):
                yield f"| `{each['new']['id']}` | {kind} | {ending(each['old'])} | {ending(each['new'])} |"


if __name__ == "__main__":
    page, *records = map(Path, sys.argv[1:])
    lines = [line for record in records for line in section(json.loads(record.read_text()))]
    page.write_text(OPENING + "\n".join(lines) + "\n")
