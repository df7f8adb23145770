"""One HTTP exchange, bounded in time and size whatever the server does."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import httpx

from sayback.errors import NoVerdict, Unreachable, UsageError
from sayback.exchange import Problem
from sayback.redaction import public_name
from sayback.targets.address import Address
from sayback.targets.base import MAX_REPLY_BYTES

_RETRIES, _LONGEST_WAIT = 3, 10.0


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
        wait = float(response.retry_after) if response.retry_after.isdecimal() else 1.0
        if response.status != 429 or wait > _LONGEST_WAIT:
            break
        time.sleep(wait)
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


@cache
def _client(tls: bool, local: bool) -> httpx.Client:
    # No connection is kept alive: llama-server can close one after a stream without saying so.
    # Loading certificates costs 40 ms, and a client for plain HTTP, which follows no redirect, never needs them.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.Client(limits=limits, verify=tls, trust_env=tls or not local, headers={"accept-encoding": "identity"})


class _Deadline:
    """Shuts the socket when time is up. httpx's own limits restart with each byte, so a drip would outlast them."""

    def __init__(self, seconds: float) -> None:
        self.passed = False
        self._socket: socket.socket | None = None
        self._timer = threading.Timer(seconds, self._cut)
        self._timer.daemon = True
        self._timer.start()

    def trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = info["return_value"].get_extra_info("socket")

    def cancel(self) -> None:
        self._timer.cancel()

    def _cut(self) -> None:
        self.passed = True
        if self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


def _once(
    address: Address, path: str, body: bytes | None, timeout: float, enough: Callable[[bytes], bool] | None
) -> Response:
    response, problem = Response(), None
    reads: list[tuple[float, bytes]] = []
    size, deadline = 0, _Deadline(timeout)
    try:
        url = httpx.URL(address.url(path))
        client = _client(url.scheme == "https", url.host in ("localhost", "::1") or url.host.startswith("127."))
        start = time.perf_counter()
        with client.stream(
            "GET" if body is None else "POST",
            url,
            content=body,
            headers={"content-type": "application/json", **dict(address.headers)},
            timeout=timeout,
            extensions={"trace": deadline.trace},
        ) as stream:
            content_type, retry_after, location, encoding = (
                stream.headers.get(name, "") for name in ("content-type", "retry-after", "location", "content-encoding")
            )
            response = Response(stream.status_code, content_type, retry_after=retry_after, location=location)
            if encoding not in ("", "identity"):
                return replace(
                    response, problem=Problem("malformed", "the reply is compressed, though asked not to be")
                )
            for data in stream.iter_raw():
                reads.append((time.perf_counter() - start, data))
                size += len(data) + 16  # each read costs memory too
                if size > MAX_REPLY_BYTES:
                    problem = Problem("endless", f"the reply is longer than {MAX_REPLY_BYTES // 2**20} MB")
                if problem or (enough and enough(data)):
                    break
    except (httpx.InvalidURL, UnicodeError):
        raise UsageError(f"{address.shown()} is not a usable URL") from None
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        hint = "Check that the server runs, and its scheme, host and port."
        raise Unreachable(f"cannot reach {address.shown()}: {error}", hint) from None
    except httpx.TimeoutException:
        deadline.passed = True
    except httpx.HTTPError:
        problem = Problem("broken", "the connection ended before the reply did, or the reply is not HTTP")
    finally:
        deadline.cancel()
    if deadline.passed:
        problem = Problem("hang", f"no complete reply within {timeout:g} s")
    return replace(response, reads=tuple(reads), problem=problem)
