"""One HTTP exchange, bounded in time and size whatever the server does.

No redirect is followed and no cookie is kept. Unless a check asks for a kept connection, each request has its own:
llama-server can close a kept one after a stream without saying so.
"""

import base64
import contextlib
import ipaddress
import itertools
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
from sayback.exchange import Problem, Reply
from sayback.protocols.address import Address
from sayback.protocols.client import MAX_REPLY_BYTES, TOO_LONG
from sayback.protocols.dialect import Response
from sayback.redaction import keep_secret, public_name, redact

Proxies = tuple[tuple[str, str], ...]
_LONGEST_WAIT = 10.0
_WAITS = {429: (1.0, 1.0, 1.0), 503: (0.1, 0.3, 1.0)}  # before each retry, unless the server names its own
_BROKEN = Problem("broken", "the connection ended before the reply did, or the reply is not HTTP")
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": f"sayback/{__version__}"}
_COST_OF_A_READ = 16  # bytes, so that a reply of many tiny reads is bounded too

logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs each URL, and a query may hold a key


class TurnedAway(NoVerdict):
    """HTTP 401 or 403. It may be about this client, or only about this path or this request."""

    response = Response()
    reply = Reply()


class KeptConnection:
    """One connection for several requests in turn. It is opened again if the server closes it."""

    def __init__(self, address: Address) -> None:
        self.client = _new_client(_proxies_for(httpx.URL(address.base)), kept=1)
        self.socket: socket.socket | None = None  # a second descriptor, with which a deadline can cut it
        self.reuses = 0  # how many replies came on a connection that had carried another
        self.commands: list[str] = []  # curl's arguments for each request so far

    def close(self) -> None:
        self.client.close()
        if self.socket:
            self.socket.close()


def exchange(
    address: Address,
    path: str,
    body: bytes | None,
    timeout: float,
    enough: Callable[[bytes], bool] | None = None,
    kept: KeptConnection | None = None,
) -> Response:
    """GET, or POST a body. `enough` sees each read, and can hang up. Raises if this client is turned away."""
    for attempt in itertools.count():
        response = _once(address, path, body, timeout, enough, kept)
        wait = _wait_before_retry(response, attempt)
        if wait is None or (body is None and response.status == 503):  # a GET asks whether the server is ready
            break
        sleep(wait)
    _check_admitted(response, address, path)
    return response


def _check_admitted(response: Response, address: Address, path: str) -> None:
    where = f"{address.shown(path)} answers HTTP {response.status}"
    if response.status in (401, 403):
        cause = f"{where}: {'the credentials are refused' if address.headers else 'it wants an API key'}"
        error = TurnedAway(cause, f"Put the right key in the variable {address.key_variable}.")
        error.response = response
        raise error
    if response.status == 429:
        raise NoVerdict(f"{where}: too many requests", "Lift the rate limit for this client, or run again later.")
    if 300 <= response.status < 400:
        hint = "sayback follows no redirect, so that a key stays with its host. Give the final URL."
        raise NoVerdict(f"{where}: a redirect to {redact(public_name(response.location))[:200]}", hint)


def _wait_before_retry(response: Response, attempt: int) -> float | None:
    """None if the request is not to be sent again."""
    waits = _WAITS.get(response.status, ())
    if attempt >= len(waits):
        return None
    wait = _seconds(response.retry_after, waits[attempt])
    return wait if wait <= _LONGEST_WAIT else None


def _seconds(retry_after: str, default: float) -> float:
    """Retry-After holds seconds or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time(), 0)
    except (ValueError, OverflowError):
        return default


def _once(
    address: Address,
    path: str,
    body: bytes | None,
    timeout: float,
    enough: Callable[[bytes], bool] | None,
    kept: KeptConnection | None,
) -> Response:
    deadline, response, closed = _Deadline(timeout, kept), Response(), False
    try:
        request = httpx.Request(
            "GET" if body is None else "POST",
            address.url(path),
            content=body,
            headers={**_HEADERS, **dict(address.open_headers), **dict(address.headers)},
            extensions={"timeout": httpx.Timeout(timeout).as_dict(), "trace": deadline.watch},
        )
        client = kept.client if kept else _client(_proxies_for(request.url))
        with contextlib.closing(client.send(request, stream=True)) as stream:
            response = _received(stream, deadline.start, enough)
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL, UnicodeError) as error:
        hint = "Check that the server runs, and its scheme, host and port."
        raise Unreachable(f"cannot reach {address.shown()}: {error}", hint) from None
    except httpx.TransportError as error:
        response = Response(problem=_BROKEN)
        closed = isinstance(error, httpx.NetworkError) or "without sending a response" in str(error)
    finally:
        deadline.cancel()
    if perf_counter() - deadline.start >= timeout:
        return replace(response, problem=Problem("hang", f"no complete reply within {timeout:g} s"))
    if kept and not deadline.connected:
        if closed:  # HTTP lets a server close an idle connection at any moment
            return _once(address, path, body, timeout, enough, kept)
        kept.reuses += 1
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
                problem = TOO_LONG
                break
            if enough and enough(data):
                break
    except httpx.TransportError:
        problem = _BROKEN
    return replace(response, reads=tuple(reads), problem=problem)


class _Deadline:
    """Cuts the connection when its time is up. httpx's own limits restart with each byte, so a drip outlasts them."""

    def __init__(self, seconds: float, kept: KeptConnection | None) -> None:
        self.start = perf_counter()
        self.connected = False  # a connection was opened for this request
        self._kept = kept
        self._socket = kept.socket if kept else None
        self._timer = threading.Timer(seconds, self._cut)
        self._timer.daemon = True

    def watch(self, event: str, info: Mapping[str, Any]) -> None:
        if event.endswith("connect_tcp.complete") and not self.connected:
            if self._socket:
                self._socket.close()
            # TLS takes the descriptor away from the plain socket, so this keeps one of its own.
            self._socket, self.connected = info["return_value"].get_extra_info("socket").dup(), True
            self._begin()
        elif event.endswith("send_request_headers.started"):
            self._begin()

    def cancel(self) -> None:
        self._timer.cancel()
        if self._kept:
            self._kept.socket = self._socket
        elif self._socket:
            self._socket.close()

    def _begin(self) -> None:
        if self._timer.ident is None:
            self.start = perf_counter()
            self._timer.start()

    def _cut(self) -> None:
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


def _proxies_for(url: httpx.URL) -> Proxies:
    """The environment's, unless the host is this machine."""
    return () if _is_local(url.host) else tuple(urllib.request.getproxies().items())


def _is_local(host: str) -> bool:
    try:
        number = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return number.is_loopback or number.is_unspecified


@cache
def _client(proxies: Proxies) -> httpx.Client:
    return _new_client(proxies, kept=0)


def _new_client(proxies: Proxies, kept: int) -> httpx.Client:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=kept)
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
