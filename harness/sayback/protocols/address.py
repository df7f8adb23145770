"""Where an HTTP server is and how to get in, and the curl command that does the same without showing a secret."""

import base64
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import SplitResult, unquote, urlsplit, urlunsplit

from sayback.errors import UsageError
from sayback.redaction import keep_header_secret, public_name, public_url
from sayback.settings import Settings

KEY_VARIABLE = "SAYBACK_API_KEY"
_LONGEST_ARGUMENT = 100_000  # Linux allows a program 128 kB in one; the shell's own printf takes more


@dataclass(frozen=True)
class Address:
    base: str = field(repr=False)  # what comes before /chat/completions, without credentials
    query: str = field(default="", repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    curl_flags: tuple[str, ...] = ()  # the headers, with shell variables in place of their values
    shown_base: str = ""  # in place of `base` in what is shown, where the real port means nothing to a reader
    key_variable: str = KEY_VARIABLE
    key: str = field(default="", repr=False)
    open_headers: tuple[tuple[str, str], ...] = ()  # those that an API asks of every client

    @property
    def root(self) -> "Address":
        """Without the /v1 that its base ends in."""
        base, shown_base = (re.sub(r"(?<!/)/v\d+\w*$", "", each) for each in (self.base, self.shown_base))
        return replace(self, base=base, shown_base=shown_base)

    @property
    def has_bearer_key(self) -> bool:
        return bool(self.key) and ("authorization", f"Bearer {self.key}") in self.headers

    def with_headers(self, headers: Mapping[str, str], key_header: str) -> "Address":
        """With an API's own headers, and the key in its own form too. The user's headers go before both."""
        given = dict(self.headers)
        added = tuple((name, value) for name, value in headers.items() if name not in given)
        flags = tuple(f"-H '{name}: {value}'" for name, value in added)
        address = replace(self, open_headers=added, curl_flags=(*self.curl_flags, *flags))
        if not (self.key and key_header) or key_header in given:
            return address
        flag = f'-H "{key_header}: ${self.key_variable}"'
        return replace(address, headers=(*self.headers, (key_header, self.key)), curl_flags=(*address.curl_flags, flag))

    def without_header(self, name: str) -> "Address":
        headers = tuple(header for header in self.headers if header[0] != name)
        flags = tuple(flag for flag in self.curl_flags if not flag.lower().startswith(f'-H "{name}:'.lower()))
        return replace(self, headers=headers, curl_flags=flags)

    def url(self, path: str) -> str:
        return self.base + path + (f"?{self.query}" if self.query else "")

    def shown(self, path: str = "") -> str:
        return self.shown_base + path if self.shown_base else public_url(self.url(path))

    def curl(self, path: str, body: bytes | None) -> str:
        if body is None:
            return " ".join(["curl -sS", shlex.quote(self.shown(path)), *self.curl_flags])
        command = ["curl -sSN", shlex.quote(self.shown(path)), "-H 'Content-Type: application/json'", *self.curl_flags]
        if len(body) < _LONGEST_ARGUMENT and re.fullmatch(rb"(?!@)[ -~]*", body):
            return " ".join([*command, "-d", shlex.quote(body.decode())])
        escaped = re.sub(rb"[^ -~]|[%\\]|^-", lambda match: b"\\%03o" % match[0][0], body).decode()
        return " ".join(["printf", shlex.quote(escaped), "|", *command, "--data-binary @-"])


def address_of(url: str, settings: Settings, *, key: str = "") -> Address:
    """Read a URL, with or without /v1 or as a whole endpoint, and the headers and key that the settings add."""
    parts = _usable_url(url)
    headers: dict[str, tuple[str, str]] = {}  # by lower-case name: the value, and curl's flag for it
    variable = settings.api_key_env or KEY_VARIABLE
    if key := key or _key(variable, required=bool(settings.api_key_env)):
        headers["authorization"] = (f"Bearer {key}", f'-H "Authorization: Bearer ${variable}"')
    if parts.username is not None:
        pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["authorization"] = (f"Basic {base64.b64encode(pair.encode()).decode()}", '-u "$USER_AND_PASSWORD"')
    for name, value in map(_header, settings.headers):
        headers[name.lower()] = (value, f'-H "{name}: $HEADER_{re.sub("[^A-Z0-9]", "_", name.upper())}"')
    keep_header_secret(key)
    if not re.fullmatch(r"[\t -~]*", key):
        raise UsageError("the API key holds a character that HTTP does not allow")
    for name, (value, _) in headers.items():
        keep_header_secret(value)
        if not re.fullmatch(r"[\t -~]*", value):
            raise UsageError(f"the {name} header's value holds a character that HTTP does not allow")
    path, endpoint = re.subn(
        r"/((chat/)?completions|embeddings|models|messages|responses)$", "", parts.path.rstrip("/")
    )
    if not endpoint and not re.search(r"/v\d+\w*(/|$)", path):
        path += "/v1"
    return Address(
        base=urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], path, "", "")),
        query=parts.query,
        headers=tuple((name, value) for name, (value, _) in headers.items()),
        curl_flags=tuple(flag for _, flag in headers.values()),
        key_variable=variable,
        key=key,
    )


def _usable_url(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
        # With a bare slash in it, a part of the password would be taken for the host.
        valid = valid and urlsplit(public_url(url)).hostname == parts.hostname
    except ValueError:
        valid = False
    if not valid or " " in url:
        hint = "Write it as http://HOST:PORT or https://HOST/v1, with any / ? # or @ of a password percent-encoded."
        raise UsageError(f"{public_name(url)!r} is not a usable URL", hint)
    return parts


def _key(variable: str, *, required: bool) -> str:
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[A-Za-z_]\w*", variable) or (required and not key):
        # The name is not repeated: a user who gets this wrong has often passed the key itself.
        raise UsageError("--api-key-env names no variable that is set", "Give the variable's name, not the key.")
    return key


def _header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon or not re.fullmatch(r"[A-Za-z0-9_.-]+", name.strip()):
        raise UsageError("a header is not of the form 'Name: value'", "For example: --header 'X-Team: search'")
    return name.strip(), value.strip()
