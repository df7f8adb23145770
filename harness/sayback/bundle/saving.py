"""Writing a bundle's files to a zip archive or a folder."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

from sayback.errors import UsageError
from sayback.files import replacing, write_atomically


def save(files: Mapping[str, bytes], path: Path) -> None:
    if path.suffix.lower() == ".zip":
        write_atomically(path, _zipped(files, path.stem))
        return
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} exists, and is no empty folder", "Name a new folder, or a file that ends in .zip.")
    with replacing(path) as draft:
        draft.mkdir()
        for name, data in files.items():
            (draft / name).write_bytes(data)
            (draft / name).chmod(_mode(name))


def _zipped(files: Mapping[str, bytes], folder: str) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(f"{folder}/{name}")
            entry.external_attr = (0o100000 | _mode(name)) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _mode(name: str) -> int:
    return 0o755 if name.endswith(".sh") else 0o644
