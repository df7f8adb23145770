"""A build in a .zip, .tar.gz or .tar.zst, by path or URL. It is unpacked into the cache, and may come from anyone."""

import gzip
import os
import posixpath
import re
import shutil
import stat
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import httpx

from sayback import system
from sayback.errors import NotInstalled, UsageError
from sayback.files import sha256_of
from sayback.paths import cache_folder
from sayback.redaction import public_name
from sayback.targets import reaper
from sayback.targets.install.cache import ensure

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MOST_PACKED, MOST_UNPACKED, MOST_MEMBERS = 4 * 2**30, 16 * 2**30, 50_000
_SUFFIXES = (".zip", ".tar.gz", ".tgz", ".tar.zst")
_LIBRARY = re.compile(r"(?i)(?:lib)?(.+?)(?:[-_.]\d+|-[0-9a-f]{8,})*\.(?:dll|dylib|so(?:\.\d+)*)")
_METADATA_OF_MACOS = re.compile(r"(?:^|/)(?:\._|__MACOSX/)")
_HEADER = re.compile(r"[^/]+/(?:(?:ggml/)?include|tools/mtmd)/([\w-]+\.h)")  # in llama.cpp's source
_SECONDS = 60


@dataclass(frozen=True)
class Archive:
    place: str  # a path or a URL
    sha256: str = ""  # which it has to have
    headers_only: bool = False  # it is llama.cpp's source

    def __str__(self) -> str:
        return public_name(self.place)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int = 0
    executable: bool = False
    open: Callable[[], Any] | None = None  # of a file
    link: str | None = None  # what it points to, from the archive's root


def named_by(word: str) -> Archive | None:
    """`#sha256=...` may follow the path or the URL."""
    place, has_digest, sha256 = word.partition("#sha256=")
    if has_digest and not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise UsageError(f"{public_name(place)}: #sha256= has to be followed by 64 hexadecimal digits")
    path = place.partition("?")[0] if _is_url(place) else place
    if path.lower().endswith(_SUFFIXES):
        return Archive(place, sha256.lower())
    if _is_url(place) or has_digest:
        hint = "A running server is named by its URL alone."
        raise UsageError(f"{public_name(place)}: an archive's name ends in one of {', '.join(_SUFFIXES)}", hint)
    return None


def holds(path: Path) -> bool:
    return path.is_relative_to(folder_for(""))


def folder_for(name: str) -> Path:
    return cache_folder() / "archives" / name


def unpacked(archive: Archive) -> Path:
    """It is known by its contents. A URL may come to hold another build, so without a digest each run fetches it."""
    if not (archive.sha256 and _is_url(archive.place)):
        file, sha256 = _verified(archive)
        return _filled(folder_for(sha256[:16]), str(archive), lambda: [(archive, file)])
    return installed(archive.sha256[:16], str(archive), lambda: [archive])


def installed(name: str, what: str, parts: Callable[[], Sequence[Archive]]) -> Path:
    """The folder that holds all the parts, laid over each other."""
    return _filled(folder_for(name), what, lambda: [(part, _verified(part)[0]) for part in parts()])


def program_in(folder: Path, name: str) -> Path:
    found = [path for path in folder.rglob(name + system.EXE) if path.is_file()]
    if not found:
        raise NotInstalled(f"the archive holds no {name}{system.EXE}", "It may be for another system.")
    return min(found, key=lambda path: len(path.parts))


def libraries_in(folder: Path) -> tuple[str, ...]:
    """Without their versions, or the hashes that packagers add: libggml-cuda.so.0.9 is `ggml-cuda`."""
    names = (_LIBRARY.fullmatch(path.name) for path in folder.rglob("*"))
    return tuple(sorted({name[1] for name in names if name}))


def _is_url(place: str) -> bool:
    return bool(re.match(r"(?i)https?://", place))


def _verified(archive: Archive) -> tuple[Path, str]:
    file = _downloaded(archive) if _is_url(archive.place) else Path(archive.place).expanduser()
    if not file.is_file():
        raise UsageError(f"{archive}: no such file")
    digest = sha256_of(file)
    if archive.sha256 and digest != archive.sha256:
        hint = f"Its SHA-256 is {digest}, and should be {archive.sha256}."
        raise NotInstalled(f"{archive} has the wrong digest", hint)
    return file, digest


def _downloaded(archive: Archive) -> Path:
    file = reaper.scratch() / "download"
    headers, too_large = {"Accept-Encoding": "identity"}, f"{archive} is larger than {MOST_PACKED // 2**30} GB"
    try:
        with httpx.stream("GET", archive.place, headers=headers, follow_redirects=True, timeout=_SECONDS) as response:
            if response.status_code != 200:
                raise NotInstalled(f"{archive} cannot be fetched: HTTP {response.status_code}")
            if int(response.headers.get("content-length", 0)) > MOST_PACKED:
                raise NotInstalled(too_large)
            with file.open("wb") as data:
                for piece in response.iter_raw():
                    if data.tell() + data.write(piece) > MOST_PACKED:
                        raise NotInstalled(too_large)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise NotInstalled(f"{archive} cannot be fetched: {type(error).__name__}") from None
    return file


def _filled(folder: Path, what: str, files: Callable[[], Sequence[tuple[Archive, Path]]]) -> Path:
    def install() -> None:
        staging = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(staging, ignore_errors=True)
        try:
            for number, (archive, file) in enumerate(files()):
                part = staging / str(number)
                _unpack(archive, file, part)
                shutil.copytree(_unwrapped(part), staging / "whole", copy_function=os.replace, dirs_exist_ok=True)
            (staging / "whole").rename(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    ensure(folder, what, folder.is_dir, install)
    return folder


def _unpack(archive: Archive, file: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    links, size = {}, 0
    try:
        for count, member in enumerate(_members(archive, file), 1):
            if (size := size + member.size) > MOST_UNPACKED or count > MOST_MEMBERS:
                raise NotInstalled(
                    f"{archive} unpacks to more than {MOST_UNPACKED // 2**30} GB or {MOST_MEMBERS} files"
                )
            if archive.headers_only:
                if member.open and (name := _HEADER.fullmatch(member.name)):
                    _write(member, folder / "include" / name[1])
            elif member.link is not None:
                links[folder / _inside(archive, member.name)] = folder / _inside(archive, member.link)
            elif member.open:
                _write(member, folder / _inside(archive, member.name))
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, zstd.ZstdError) as error:
        raise NotInstalled(f"{archive} is cut short, damaged or no archive: {error}") from None
    except (RuntimeError, ValueError) as error:  # such as a password, or a name that no file can have
        raise NotInstalled(f"{archive} cannot be unpacked: {error}") from None
    _link(links)


def _link(links: Mapping[Path, Path]) -> None:
    """They become hard ones, so none can lead out."""
    for path, target in links.items():
        for _ in range(8):
            target = links.get(target, target)
        if target.is_file() and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            os.link(target, path)


def _unwrapped(folder: Path) -> Path:
    """The folder, or the one within it that only wraps the rest."""
    entries = list(folder.iterdir())
    only_wraps = len(entries) == 1 and entries[0].is_dir() and entries[0].name not in ("bin", "lib", "include")
    return entries[0] if only_wraps else folder


def _inside(archive: Archive, name: str) -> PurePosixPath:
    path = PurePosixPath(posixpath.normpath(name.replace("\\", "/")))
    if path.is_absolute() or ".." in path.parts or re.match(r"\w:", name) or (system.WINDOWS and ":" in name):
        raise NotInstalled(f"{archive} holds a path that leaves its folder: {name[:200]!r}")
    return path


def _write(member: _Member, path: Path) -> None:
    assert member.open
    if _METADATA_OF_MACOS.search(member.name):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with member.open() as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
    path.chmod(0o755 if member.executable else 0o644)


def _members(archive: Archive, file: Path) -> Iterator[_Member]:
    name = (urlsplit(archive.place).path if _is_url(archive.place) else archive.place).lower()
    if name.endswith(".zip"):
        with zipfile.ZipFile(file) as zipped:
            yield from (_zipped(zipped, entry) for entry in zipped.infolist())
        return
    opener: Callable[[Path], Any] = zstd.open if name.endswith(".zst") else gzip.open
    with opener(file) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        yield from (_tarred(tar, entry) for entry in tar)
        stream.read(2**24)  # its checksum is at its end


def _zipped(zipped: zipfile.ZipFile, entry: zipfile.ZipInfo) -> _Member:
    """A zip that was made by a CI's upload, or on Windows, does not say which files are programs."""
    opened = partial(zipped.open, entry)
    if stat.S_ISLNK(entry.external_attr >> 16):
        with opened() as data:
            return _Member(entry.filename, link=_beside(entry.filename, os.fsdecode(data.read(4096))))
    return _Member(entry.filename, entry.file_size, True, None if entry.is_dir() else opened)


def _tarred(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> _Member:
    if entry.issym() or entry.islnk():
        return _Member(entry.name, link=_beside(entry.name, entry.linkname) if entry.issym() else entry.linkname)
    opened = partial(tar.extractfile, entry) if entry.isfile() else None
    return _Member(entry.name, entry.size, bool(entry.mode & 0o111), opened)


def _beside(name: str, target: str) -> str:
    return posixpath.join(posixpath.dirname(name), target)
