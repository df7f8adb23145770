"""A target's observed behaviour and wire shape, as a syrupy snapshot file with one snapshot for each result."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from difflib import unified_diff
from pathlib import Path
from typing import Any

from syrupy.data import Snapshot, SnapshotCollection
from syrupy.extensions.amber.serializer import AmberDataSerializer, MalformedAmberFile

from sayback.errors import UsageError
from sayback.files import read_text, write_atomically
from sayback.results.record import Report, Result
from sayback.text import visible

Snapshots = Mapping[str, str]  # serialised values, by result id


def behaviour(report: Report, ids: Collection[str] = ()) -> dict[str, Any]:
    """What each `observed` check saw, or how it ended without seeing anything. Fit for syrupy's `snapshot` fixture.

    A crash raises a result's level, so only `ids` can tell that it is of such a check.
    """
    results = (result for result in map(Result.bare, report.results) if result.level == "observed" or result.id in ids)
    return {each.id: each.observed if each.outcome == "pass" else f"<{each.fault or each.outcome}>" for each in results}


def taken(report: Report, ids: Collection[str]) -> Snapshots:
    return {
        visible(name): AmberDataSerializer.serialize(_legible(seen)) for name, seen in behaviour(report, ids).items()
    }


def merged(stored: Snapshots, fresh: Snapshots, is_gone: Callable[[str], bool]) -> Snapshots:
    """Snapshots outside the selection stay, unless their check is gone."""
    return {**{name: data for name, data in stored.items() if not is_gone(name)}, **fresh}


def differences(stored: Snapshots, wanted: Snapshots) -> Iterator[list[str]]:
    """For each snapshot that differs, its name and then a diff."""
    for name in sorted({*stored, *wanted}):
        if stored.get(name) != wanted.get(name):
            before, after = (side[name].split("\n") if name in side else [] for side in (stored, wanted))
            note = " (new)" if name not in stored else " (no such check)" if name not in wanted else ""
            yield [name + note, *list(unified_diff(before, after, lineterm="", n=2))[3:]]


def read_snapshots(path: Path) -> Snapshots:
    if not (text := read_text(path)).strip():
        return {}
    with tempfile.TemporaryDirectory(prefix="sayback-") as folder:
        copy = Path(folder, "snapshots")
        copy.write_text(text, encoding="utf-8")
        try:
            collection = AmberDataSerializer.read_file(str(copy))
        except MalformedAmberFile as error:
            raise UsageError(f"{path}: not a usable snapshot file: {error}") from None
    if collection.tainted:
        hint = "Name another file, or delete this one and write it anew with --snapshot-update."
        raise UsageError(f"{path}: not a snapshot file of this syrupy: its first line does not say so", hint)
    return {snapshot.name: str(snapshot.data) for snapshot in collection}


def write_snapshots(path: Path, snapshots: Snapshots) -> None:
    """Not every syrupy writes atomically, so it writes a draft."""
    with tempfile.TemporaryDirectory(prefix="sayback-") as folder:
        collection = SnapshotCollection(location=str(Path(folder, "snapshots")))
        for name, data in snapshots.items():
            collection.add(Snapshot(name=name, data=data))
        AmberDataSerializer.write_file(collection)
        write_atomically(path, Path(collection.location).read_bytes())


def _legible(value: Any) -> Any:
    """Syrupy writes text with line ends as it is, and makes CR LF an LF. With escapes, neither happens."""
    if isinstance(value, str):
        return visible(value)
    if isinstance(value, dict):
        return {visible(key): _legible(item) for key, item in value.items()}
    return [_legible(item) for item in value] if isinstance(value, list) else value
