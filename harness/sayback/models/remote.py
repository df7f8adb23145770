"""A model at a URL or on the Hugging Face hub, of which only the header is read."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath

import httpx

from sayback.errors import NoVerdict, UsageError
from sayback.files import write_atomically
from sayback.models.gguf_header import MOST_BYTES, MOST_PARTS, PART, Header, header_bytes, header_in, model_stem
from sayback.models.twin import chat_template
from sayback.paths import cache_folder
from sayback.redaction import keep_secret

TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2")
_ON_THE_HUB = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@([^/]+))?/(.+)")
_FIRST_BYTES, _SECONDS = 2**20, 60
_FETCH = "Download the file, and give its path."
_GATED = "For a gated or private repository, accept its terms and set HF_TOKEN, or run `hf auth login`."


def is_remote(given: str) -> bool:
    return bool(re.match(r"(?i)(https?|hf)://", given))


def local_source(given: str) -> str:
    """A value of --for. One that is remote becomes a file in the cache, so no report holds a signed URL."""
    return _fetched(given, cache_folder()) if is_remote(given) else given


@cache
def _fetched(given: str, folder: Path) -> str:
    file = _remote_file(given)
    name = PurePosixPath(file.url.path).name
    if name.lower().endswith(TEMPLATE_SUFFIXES):
        content = file.whole(chat_template.MOST_BYTES)
    else:
        content = header_bytes(_whole_header(file))
        name = model_stem(name) + ".gguf"
    path = folder / "headers" / hashlib.sha256(content).hexdigest()[:16] / re.sub(r"[^\w.-]", "-", name)[-100:]
    write_atomically(path, content)
    return str(path)


@dataclass(frozen=True)
class _RemoteFile:
    url: httpx.URL
    token: str = field(default="", repr=False)  # httpx drops it at a redirect to another host

    def __str__(self) -> str:
        return str(self.url.copy_with(userinfo=b"", query=None, fragment=None))

    def header(self) -> Header:
        data = b""
        while True:
            wanted = min(max(len(data), _FIRST_BYTES), MOST_BYTES - len(data))
            more = self._read(len(data), wanted)
            data += more
            if header := header_in(data, str(self)):
                return header
            if len(more) < wanted:
                raise UsageError(f"{self}: this GGUF file cannot be read: it ends within its header")

    def whole(self, limit: int) -> bytes:
        data = self._read(0, limit + 1)
        if len(data) > limit:
            raise UsageError(f"{self}: this is larger than {limit // 2**20} MB, and so is no chat template")
        return data

    def _read(self, start: int, count: int) -> bytes:
        headers = {"Range": f"bytes={start}-{start + count - 1}", "Accept-Encoding": "identity"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        try:
            with httpx.stream("GET", self.url, headers=headers, follow_redirects=True, timeout=_SECONDS) as response:
                if response.status_code == 416:  # the file ends before this
                    return b""
                self._check(response, start)
                data = bytearray()
                for piece in response.iter_raw():
                    data += piece
                    if len(data) > count:
                        raise UsageError(f"{self}: the server ignores range requests, and sends the whole file", _FETCH)
                size = response.headers.get("content-range", "").rpartition("/")[2]
                if size.isdecimal() and len(data) < min(count, int(size) - start):
                    raise UsageError(f"{self}: the server sends only a part of the range that it is asked for", _FETCH)
                return bytes(data)
        except httpx.HTTPError as error:
            raise NoVerdict(f"{self}: cannot be fetched: {type(error).__name__}") from None

    def _check(self, response: httpx.Response, start: int) -> None:
        status = response.status_code
        if status in (401, 403):
            raise UsageError(f"{self}: access is denied (HTTP {status})", _GATED)
        if status == 404:
            raise UsageError(f"{self}: there is no such file (HTTP 404)")
        if status not in (200, 206):
            raise NoVerdict(f"{self}: cannot be fetched: HTTP {status}")
        if "html" in response.headers.get("content-type", ""):
            raise UsageError(f"{self}: this is a web page, and no GGUF file", "Give the link that downloads the file.")
        if start and not response.headers.get("content-range", "").startswith(f"bytes {start}-"):
            raise UsageError(f"{self}: the server ignores range requests", _FETCH)


def _whole_header(file: _RemoteFile) -> Header:
    """Of a split model: the keys of its first part, and the tensors of all."""
    folder, _, name = file.url.raw_path.decode().partition("?")[0].rpartition("/")
    named = PART.fullmatch(name)
    if not named:
        header = file.header()
        if header.get("split.count", int, 1) > 1:
            raise UsageError(f"{file}: it is one of several parts, and is not named like NAME-00001-of-00002.gguf")
        return header
    count = int(named[3])
    if not 0 < count <= MOST_PARTS:
        raise UsageError(f"{file}: it claims to have {count} parts")
    query = f"?{file.url.query.decode()}" if file.url.query else ""
    parts = []
    for number in range(1, count + 1):
        path = f"{folder}/{named[1]}-{number:05}-of-{count:05}.gguf{query}"
        parts.append(replace(file, url=file.url.copy_with(raw_path=path.encode())).header())
    return replace(parts[0], tensors=tuple(tensor for part in parts for tensor in part.tensors))


def _remote_file(given: str) -> _RemoteFile:
    """The user's token goes to the hub, and to no other host."""
    try:
        from huggingface_hub import constants, get_token, hf_hub_url
    except ImportError:
        if given.startswith("hf://"):
            raise UsageError("hf:// needs the package huggingface_hub", "The extra `hf` has it.") from None
        return _RemoteFile(_url(given))
    if given.startswith("hf://"):
        if not (parts := _ON_THE_HUB.fullmatch(given)):
            raise UsageError(f"{given}: this names no file", "Write hf://OWNER/REPO/FILE, or OWNER/REPO@REVISION/FILE.")
        try:
            given = hf_hub_url(parts[1], parts[3], revision=parts[2])
        except ValueError as error:
            raise UsageError(f"{given}: {error}") from None
    url, home = _url(given), httpx.URL(constants.ENDPOINT)
    if (url.scheme, url.host, url.port) != (home.scheme, home.host, home.port) or not (token := get_token()):
        return _RemoteFile(url)
    keep_secret(token)
    return _RemoteFile(url, token)


def _url(given: str) -> httpx.URL:
    try:
        return httpx.URL(given)
    except httpx.InvalidURL as error:
        raise UsageError(f"this is no URL: {error}") from None
