"""One HTTP exchange, bounded in time and size whatever the server does.

It is built on `http.client`, which adds the least time to each of a run's many small requests, and follows no redirect.
Each request has a connection of its own: llama-server can close a kept one after a stream without saying so.
"""

import base64
import contextlib
import http.client
import re
import socket
import ssl
import threading
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from functools import cache
from time import perf_counter, sleep, time
from urllib.parse import SplitResult, quote, unquote, urlsplit

from sayback import __version__
from sayback.errors import NoVerdict, Unreachable
from sayback.exchange import Problem
from sayback.protocols.address import Address
from sayback.redaction import keep_secret, public_name
from sayback.targets.base import MAX_REPLY_BYTES

_RETRIES, _LONGEST_WAIT = 3, 10.0
_BROKEN = Problem("broken", "the connection ended before the reply did, or the reply is not HTTP")


@dataclass(frozen=True)
class Response:
    status: int = 0
    content_type: str = ""
    reads: tuple[tuple[float, bytes], ...] = ()  # each with its seconds since the request was sent
    problem: Problem | None = None
    retry_after: str = ""
    location: str = ""

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.reads)


def exchange(
    address: Address, path: str, body: bytes | None, timeout: float, enough: Callable[[bytes], bool] | None = None
) -> Response:
    """GET, or POST a body. `enough` sees each read, and can hang up. Raises if this client is turned away."""
    response = _once(address, path, body, timeout, enough)
    for _ in range(_RETRIES):
        if response.status != 429 or (wait := _seconds(response.retry_after)) > _LONGEST_WAIT:
            break
        sleep(wait)
        response = _once(address, path, body, timeout, enough)
    where = f"{address.shown(path)} answers HTTP {response.status}"
    if response.status in (401, 403):
        sent = "the credentials are refused" if address.headers else "it wants an API key"
        raise NoVerdict(f"{where}: {sent}", f"Put the right key in the variable {address.key_variable}.")
    if response.status == 429:
        raise NoVerdict(f"{where}: too many requests", "Lift the rate limit for this client, or run again later.")
    if 300 <= response.status < 400:
        hint = "sayback follows no redirect, so that a key stays with its host. Give the final URL."
        raise NoVerdict(f"{where}: a redirect to {public_name(response.location)[:200]}", hint)
    return response


def _seconds(retry_after: str) -> float:
    """Retry-After holds seconds or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time(), 0)
    except (ValueError, OverflowError):
        return 1.0


def _once(
    address: Address, path: str, body: bytes | None, timeout: float, enough: Callable[[bytes], bool] | None
) -> Response:
    headers = {"content-type": "application/json", "user-agent": f"sayback/{__version__}", **dict(address.headers)}
    try:
        connection, target = _connect(urlsplit(address.url(path)), timeout, headers)
    except (OSError, ValueError, http.client.HTTPException) as error:
        hint = "Check that the server runs, and its scheme, host and port."
        raise Unreachable(f"cannot reach {address.shown()}: {error}", hint) from None
    # A socket's own time limit restarts with each byte, so a drip would outlast it.
    start, late = perf_counter(), Problem("hang", f"no complete reply within {timeout:g} s")
    deadline = threading.Timer(timeout, _cut, [connection.sock])
    deadline.daemon = True
    deadline.start()
    response, problem = Response(), None
    reads: list[tuple[float, bytes]] = []
    try:
        with contextlib.suppress(ConnectionError):  # a server may answer, and close, before it has read the body
            connection.request("GET" if body is None else "POST", target, body, headers)
        with connection.getresponse() as stream:
            content_type, retry_after, location, encoding = (
                stream.getheader(name, "") for name in ("content-type", "retry-after", "location", "content-encoding")
            )
            response = Response(stream.status, content_type, retry_after=retry_after, location=location)
            if encoding not in ("", "identity"):
                return replace(response, problem=Problem("malformed", "the reply is compressed, unasked"))
            problem = _drain(stream, reads, start, enough)
    except (OSError, ValueError, http.client.HTTPException):
        problem = _BROKEN
    finally:
        deadline.cancel()
        connection.close()
    return replace(response, reads=tuple(reads), problem=late if perf_counter() - start >= timeout else problem)


def _drain(
    stream: http.client.HTTPResponse,
    reads: list[tuple[float, bytes]],
    start: float,
    enough: Callable[[bytes], bool] | None,
) -> Problem | None:
    size = 0
    while data := stream.read1(2**16):
        reads.append((perf_counter() - start, data))
        size += len(data) + 16  # each read costs memory too
        if size > MAX_REPLY_BYTES:
            return Problem("endless", f"the reply is longer than {MAX_REPLY_BYTES // 2**20} MB")
        if enough and enough(data):
            return None
    return _BROKEN if stream.length else None


def _cut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _connect(url: SplitResult, timeout: float, headers: dict[str, str]) -> tuple[http.client.HTTPConnection, str]:
    """An open connection, through the environment's proxy unless the host is this one, and the request's target."""
    host = url.hostname or ""
    local = host in ("localhost", "::1") or host.startswith("127.")
    line = "" if local or urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(url.scheme, "")
    proxy = urlsplit(line if "://" in line else f"http://{line}") if line else None
    peer = (
        (proxy.hostname or "", proxy.port or 80)
        if proxy
        else (host, url.port or (443 if url.scheme == "https" else 80))
    )
    target = quote(url.path + (f"?{url.query}" if url.query else ""), safe="/?%:@&=+$,;~!*'()")
    login = {}
    if proxy and proxy.username:
        pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        login["proxy-authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        keep_secret(login["proxy-authorization"])
        keep_secret(proxy.password or "")
    if url.scheme == "https":
        connection: http.client.HTTPConnection = http.client.HTTPSConnection(*peer, timeout=timeout, context=_tls())
        if proxy:
            connection.set_tunnel(host, url.port or 443, login)
    else:
        connection = http.client.HTTPConnection(*peer, timeout=timeout)
        headers.update(login)
        target = f"http://{url.netloc}{target}" if proxy else target
    connection.connect()
    return connection, target


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
