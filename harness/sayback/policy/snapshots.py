"""A target's observed behaviour and wire shape, as a syrupy snapshot file with one snapshot for each result."""

import tempfile
from collections.abc import Callable, Collection, Mapping
from difflib import unified_diff
from pathlib import Path
from typing import Any

from syrupy.data import Snapshot, SnapshotCollection
from syrupy.extensions.amber.serializer import AmberDataSerializer, MalformedAmberFile

from sayback.errors import UsageError
from sayback.files import read_text, write_atomically
from sayback.policy.editions import Editions
from sayback.results.harm import alike
from sayback.results.record import Report, check_edition
from sayback.results.snapshots import behaviour
from sayback.text import visible

Snapshots = Mapping[str, str]  # serialised values, by result id
_EDITION = "edition"  # the name of the snapshot that holds the file's edition; a space and a pattern may follow
_NO_VALUE = ("'<not-run>'", "'<unsupported>'")


def taken(report: Report, ids: Collection[str]) -> Snapshots:
    seen = behaviour(report, ids, report.edition)
    return {visible(name): AmberDataSerializer.serialize(_legible(value)) for name, value in seen.items()}


def had_no_value(stored: Snapshots) -> set[str]:
    return {name for name, data in stored.items() if data in _NO_VALUE}


def merged(stored: Snapshots, fresh: Snapshots, is_gone: Callable[[str], bool]) -> Snapshots:
    """Snapshots outside the selection stay, unless their check is gone."""
    return {**{name: data for name, data in stored.items() if not is_gone(name)}, **fresh}


def differences(stored: Snapshots, wanted: Snapshots) -> dict[str, list[str]]:
    """For each snapshot that differs, a title and then a diff."""
    found = {}
    for name in sorted({*stored, *wanted}):
        if name not in stored:
            title = f"{name} (new)"
        elif name not in wanted:
            title = f"{name} (no such check)"
        elif not alike(stored[name], wanted[name]):
            title = name
        else:
            continue
        before, after = (side[name].split("\n") if name in side else [] for side in (stored, wanted))
        found[name] = [title, *list(unified_diff(before, after, lineterm="", n=2))[3:]]
    return found


def read_snapshots(path: Path) -> tuple[Snapshots, Editions]:
    """A file that is missing or empty is new, and so of this edition."""
    if not path.exists() or not (text := read_text(path)).strip():
        return {}, Editions()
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
    values, editions = {}, {}
    for snapshot in collection:
        word, _, pattern = snapshot.name.partition(" ")
        if word == _EDITION:
            editions[pattern] = _edition(str(snapshot.data), path)
        else:
            values[snapshot.name] = str(snapshot.data)
    return values, Editions(editions.pop("", 1), editions)


def _edition(data: str, path: Path) -> int:
    if not (data.isascii() and data.isdecimal() and len(data) < 10):
        raise UsageError(f"{path}: the snapshot {_EDITION!r} must be a number")
    return check_edition(int(data), str(path))


def write_snapshots(path: Path, snapshots: Snapshots, editions: Editions) -> None:
    """Not every syrupy writes atomically, so it writes a draft."""
    parts = {f"{_EDITION} {pattern}": str(edition) for pattern, edition in editions.parts.items()}
    snapshots = {**snapshots, **parts, _EDITION: str(editions.whole)}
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
