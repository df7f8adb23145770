"""Reading the files that users write, and writing files so that nobody sees half of one."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from sayback.errors import UsageError

_MOST_BYTES = 2**30


def read_text(path: Path, limit: int = _MOST_BYTES) -> str:
    """The text of a file in UTF-8, or in UTF-16 or UTF-32 as Windows saves them, with its line ends as `\\n`."""
    try:
        with path.open("rb") as file:
            pieces = iter(lambda: file.read(2**20), b"")  # one read would reserve the whole limit, which Windows feels
            data = b"".join(islice(pieces, limit // 2**20 + 1))
        if len(data) > limit:
            raise UsageError(f"{path}: too large: such a file has at most {limit // 2**20} MB")
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8 text", "Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft path. The file or folder that is made there takes the place of `path` in one step, or not at all.

    The folder above is made if need be. A device or a pipe is its own draft, and is written to as it is.
    """
    try:
        if path.exists() and not path.is_file() and not path.is_dir():
            yield path
            return
        real = path.resolve()
        real.parent.mkdir(parents=True, exist_ok=True)
        draft = real.parent / f".{secrets.token_hex(6)}.tmp"
        try:
            yield draft
            _move(draft, real)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
    except UnicodeEncodeError:
        raise UsageError(f"{path}: this locale cannot spell the file's name", "Set PYTHONUTF8=1.") from None


def _move(draft: Path, path: Path) -> None:
    if draft.is_dir() and path.is_dir():  # it may be somebody's current folder, so it is filled and not replaced
        for file in list(draft.iterdir()):
            file.replace(path / file.name)
        return
    if path.exists():
        draft.chmod(path.stat().st_mode)
    draft.replace(path)


def write_atomically(path: Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    with replacing(path) as draft:
        draft.write_bytes(data)


def check_writable(path: Path) -> None:
    """Refuse an output path before the work whose result would be lost."""
    nearest = next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
    if path.is_dir():
        raise UsageError(f"{path}: cannot be written: it is a folder")
    if not os.access(nearest, os.W_OK) or not (path.exists() or nearest.is_dir()):
        raise UsageError(f"{path}: cannot be written: {nearest} is not a writable folder")


def read_json(path: Path, limit: int = _MOST_BYTES) -> Any:
    try:
        return json.loads(read_text(path, limit))
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not usable JSON: {error}") from None


def write_like(path: Path, text: str) -> None:
    """With the line ends that the file has."""
    if path.exists() and b"\r\n" in path.read_bytes():
        text = text.replace("\n", "\r\n")
    write_atomically(path, text)


def check_spared(output: Path, flag: str, inputs: Iterable[Path]) -> None:
    """Refuse to write over a file that the command reads."""
    for read in inputs if output.is_file() else ():
        with suppress(OSError, ValueError, RuntimeError):  # what was read is a name, and no file
            if output.samefile(read.expanduser()):
                raise UsageError(f"{output}: {flag} would replace a file that this command reads", "Choose another.")
