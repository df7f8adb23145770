"""The sentences on how an engine was set up."""

from sayback.results.setup import Setup, differences
from sayback.text import clipped

_LONGEST = 300


def of_run(setup: Setup | None) -> list[str]:
    return [*_facts(setup, "Set-up"), *_ignored(setup, "The engine"), *_withheld(setup)]


def of_gate(old: Setup | None, new: Setup | None) -> list[str]:
    notes = [*_facts(new, "NEW's set-up"), *differences(old, new), *_ignored(old, "OLD"), *_ignored(new, "NEW")]
    return notes + _withheld(new)


def _facts(setup: Setup | None, title: str) -> list[str]:
    if not setup:
        return []
    facts = {
        "device": str(setup.device or ""),
        "flags": setup.flags,
        "variables": " ".join(setup.variables),
        "settings from": ", ".join(setup.files),
    }
    parts = [f"{name} {clipped(text, _LONGEST)}" for name, text in facts.items() if text]
    return [f"{title}: {'; '.join(parts)}"] if parts else []


def _ignored(setup: Setup | None, who: str) -> list[str]:
    return [f"{who} ignores {name}: this version does not read it." for name in setup.ignored] if setup else []


def _withheld(setup: Setup | None) -> list[str]:
    if not (setup and setup.withheld):
        return []
    names = clipped(", ".join(setup.withheld), _LONGEST)
    return [f"Kept from the engine: {names}. To give it a variable, write NAME=value in the target."]
