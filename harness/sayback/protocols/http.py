"""One HTTP exchange, bounded in time and size whatever the server does.

No redirect is followed and no cookie is kept. Each request has a connection of its own: llama-server can close a kept
one after a stream without saying so.
"""

import base64
import contextlib
import ipaddress
import logging
import re
import socket
import ssl
import threading
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import replace
from email.utils import parsedate_to_datetime
from functools import cache
from time import perf_counter, sleep, time
from typing import Any

import httpx

from sayback import __version__
from sayback.errors import NoVerdict, Unreachable
from sayback.exchange import Problem
from sayback.protocols.address import Address
from sayback.protocols.client import MAX_REPLY_BYTES
from sayback.protocols.dialect import Response
from sayback.redaction import keep_secret, public_name

_RETRIES, _LONGEST_WAIT = 3, 10.0
_BROKEN = Problem("broken", "the connection ended before the reply did, or the reply is not HTTP")
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": f"sayback/{__version__}"}
_COST_OF_A_READ = 16  # bytes, so that a reply of many tiny reads is bounded too

logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs each URL, and a query may hold a key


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
    deadline, response = _Deadline(timeout), Response()
    try:
        request = httpx.Request(
            "GET" if body is None else "POST",
            address.url(path),
            content=body,
            headers={**_HEADERS, **dict(address.headers)},
            extensions={"timeout": httpx.Timeout(timeout).as_dict(), "trace": deadline.watch},
        )
        with contextlib.closing(_client_for(request.url).send(request, stream=True)) as stream:
            response = _received(stream, deadline.start, enough)
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL, UnicodeError) as error:
        hint = "Check that the server runs, and its scheme, host and port."
        raise Unreachable(f"cannot reach {address.shown()}: {error}", hint) from None
    except httpx.TransportError:
        response = Response(problem=_BROKEN)
    finally:
        deadline.cancel()
    if perf_counter() - deadline.start >= timeout:
        return replace(response, problem=Problem("hang", f"no complete reply within {timeout:g} s"))
    return response


def _received(stream: httpx.Response, start: float, enough: Callable[[bytes], bool] | None) -> Response:
    header = stream.headers.get
    response = Response(
        stream.status_code,
        header("content-type", ""),
        retry_after=header("retry-after", ""),
        location=header("location", ""),
    )
    if header("content-encoding", "") not in ("", "identity"):
        return replace(response, problem=Problem("malformed", "the reply is compressed, unasked"))
    reads, size, problem = [], 0, None
    try:
        for data in stream.iter_raw():
            reads.append((perf_counter() - start, data))
            size += len(data) + _COST_OF_A_READ
            if size > MAX_REPLY_BYTES:
                problem = Problem("endless", f"the reply is longer than {MAX_REPLY_BYTES // 2**20} MB")
                break
            if enough and enough(data):
                break
    except httpx.TransportError:
        problem = _BROKEN
    return replace(response, reads=tuple(reads), problem=problem)


class _Deadline:
    """Cuts the connection when its time is up. httpx's own limits restart with each byte, so a drip outlasts them."""

    def __init__(self, seconds: float) -> None:
        self.start = perf_counter()
        self._sockets: list[socket.socket] = []
        self._timer = threading.Timer(seconds, self._cut)
        self._timer.daemon = True

    def watch(self, event: str, info: Mapping[str, Any]) -> None:
        if event.endswith("connect_tcp.complete") and not self._sockets:
            # TLS takes the descriptor away from the plain socket, so this keeps one of its own.
            self._sockets.append(info["return_value"].get_extra_info("socket").dup())
            self.start = perf_counter()
            self._timer.start()

    def cancel(self) -> None:
        self._timer.cancel()
        for connection in self._sockets:
            connection.close()

    def _cut(self) -> None:
        for connection in self._sockets:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def _client_for(url: httpx.URL) -> httpx.Client:
    """One that uses the environment's proxies, unless the host is this machine."""
    if _is_local(url.host):
        return _client(())
    return _client(tuple(urllib.request.getproxies().items()))


def _is_local(host: str) -> bool:
    try:
        number = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return number.is_loopback or number.is_unspecified


@cache
def _client(proxies: tuple[tuple[str, str], ...]) -> httpx.Client:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    try:
        for _, proxy in proxies:
            _keep_login_secret(proxy)
        return httpx.Client(limits=limits, verify=_tls(), trust_env=bool(proxies))
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        hint = "Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY."
        raise NoVerdict(f"the environment's proxy cannot be used: {public_name(str(error))}", hint) from None


def _keep_login_secret(proxy: str) -> None:
    if "@" in proxy:
        url = httpx.URL(proxy if "://" in proxy else f"http://{proxy}")
        keep_secret(url.password)
        keep_secret(base64.b64encode(f"{url.username}:{url.password}".encode()).decode())


@cache
def _tls() -> ssl.SSLContext:
    """The system's certificates, or those that SSL_CERT_FILE names."""
    return ssl.create_default_context()
