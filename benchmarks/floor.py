"""The floor of a run: its engine starts and its requests, recorded and then replayed with nothing around them."""

import http.client
import os
import socket
import subprocess
import time
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import httpx

from sayback import Settings, run
from sayback.targets import launch
from sayback.targets.process import ONE_THREAD


@dataclass
class Start:
    argv: list[str]
    requests: list[tuple[str, bytes]] = field(default_factory=list)  # path and body


def record(settings: Settings) -> list[Start]:
    """Listen in on a run that uses one engine at a time."""
    starts: list[Start] = []
    popen, send = subprocess.Popen, httpx.Client.send

    def starting(argv: list[str], **options: Any) -> Any:
        if "--port" in argv:
            starts.append(Start(list(argv)))
        return popen(argv, **options)

    def sending(client: httpx.Client, request: httpx.Request, **options: Any) -> httpx.Response:
        if request.method == "POST":
            starts[-1].requests.append((request.url.path, request.content))
        return send(client, request, **options)

    with mock.patch("subprocess.Popen", starting), mock.patch("httpx.Client.send", sending):
        run(settings, workers="0")
    assert starts and starts[0].requests, "nothing was recorded"
    return starts


def replay(starts: list[Start]) -> float:
    """Seconds for one client to send every request, and read every reply without looking at it."""
    begin = time.perf_counter()
    for start in starts:
        with socket.create_server((launch.HOST, 0)) as probe:
            port = probe.getsockname()[1]
        argv, client = list(start.argv), http.client.HTTPConnection(launch.HOST, port, timeout=30)
        argv[argv.index("--port") + 1] = str(port)
        with subprocess.Popen(
            argv, env=os.environ | ONE_THREAD, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as engine:
            try:
                while not launch.answers(port, "/health"):
                    assert engine.poll() is None, "the engine did not start"
                    time.sleep(0.005)
                for path, body in start.requests:
                    client.request("POST", path, body, {"content-type": "application/json"})
                    client.getresponse().read()
                    client.close()  # llama-server drops a kept connection after a stream
            finally:
                engine.kill()
    return time.perf_counter() - begin
