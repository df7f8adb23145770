"""Writing a bundle's files to a zip archive or a folder."""

import io
import secrets
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

from sayback.errors import UsageError
from sayback.files import write_atomically


def save(files: Mapping[str, bytes], path: Path) -> None:
    if path.suffix.lower() == ".zip":
        write_atomically(path, _zipped(files, path.stem))
        return
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} exists, and is no empty folder", "Name a new folder, or a file that ends in .zip.")
    draft = path.resolve().with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        draft.mkdir(parents=True)
        for name, data in files.items():
            (draft / name).write_bytes(data)
            (draft / name).chmod(_mode(name))
        if path.exists():  # it may be somebody's current folder, so it is filled and not replaced
            for name in files:
                (draft / name).replace(path / name)
        else:
            draft.replace(path.resolve())
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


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
