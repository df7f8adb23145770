"""The adapter for a bare server: it takes a JSON prompt, and streams back the reply's bytes and nothing else.

    bare_http.py http://127.0.0.1:8080/generate
    bare_http.py 'http://127.0.0.1:{port}/generate' -- ./server --model {model} --port {port}

The first form is for a server that already holds echo.gguf. The second starts one for each fixture.
"""

from __future__ import annotations

import argparse
import http.client
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

Message = Mapping[str, Any]


class Server:
    def __init__(self, url: str, field: str, command: Sequence[str]) -> None:
        self._template = self._url = url
        self._field, self._command = field, command
        self._process: subprocess.Popen[bytes] | None = None

    def load(self, load: Message) -> Message:
        if load["embeddings"]:
            return {"refusal": "a bare server gives no embeddings"}
        if not self._command and load["name"] != "echo":
            return {"refusal": "a running server keeps its model", "hint": "Give the command that starts it, after --."}
        try:
            if self._command:
                self._start(load["path"])
            self._connect().close()
        except OSError as error:
            return {"error": f"no server at {self._url}: {error}", "hint": "Check the URL, and the server's command."}
        return {"ready": {"routes": ["completion-stream"], "features": [], "own_model": not self._command}}

    def generate(self, prompt: str) -> Iterator[Message]:
        """Each read as it came. Nothing is decoded, because a chunk may end inside a character."""
        parts = urlsplit(self._url)
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        with closing(self._connect()) as connection:
            connection.request("POST", path, json.dumps({self._field: prompt}), {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != 200:
                text = f"HTTP {response.status}: {response.read(500).decode(errors='replace')}"
                yield {"refusal" if 400 <= response.status < 500 else "error": text}
                return
            while data := response.read1(2**16):
                yield {"hex": data.hex()}
            yield {"error": "the reply is shorter than its Content-Length"} if response.length else {"done": True}

    def check_alive(self) -> None:
        """After a broken reply. If the server is gone the adapter goes too, which sayback reports as a crash."""
        time.sleep(0.1)  # a dying process closes its sockets one at a time
        if self._process and self._process.poll() is not None:
            sys.exit(f"the server ended with status {self._process.returncode}")
        try:
            self._connect().close()
        except OSError as error:
            sys.exit(f"the server went away: {error}")

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _connect(self) -> http.client.HTTPConnection:
        parts = urlsplit(self._url)
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        connection = kind(parts.netloc)
        connection.connect()
        return connection

    def _start(self, model: str) -> None:
        """It waits as long as the server lives: sayback keeps the time limit."""
        self.stop()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        self._url = self._template.replace("{port}", port)
        argv = [word.replace("{model}", model).replace("{port}", port) for word in self._command]
        self._process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        while self._process.poll() is None:
            try:
                return self._connect().close()
            except ConnectionError:
                time.sleep(0.01)
        sys.exit(f"the server ended with status {self._process.returncode} before it listened")


def answer(server: Server, message: Message) -> Iterator[Message]:
    try:
        if "load" in message:
            yield server.load(message["load"])
        else:
            yield from server.generate(message["request"]["prompt"])
    except (OSError, http.client.HTTPException) as error:
        server.check_alive()
        yield {"error": f"the reply broke off: {type(error).__name__}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="where to POST")
    parser.add_argument("--field", default="prompt", help="the JSON key of the prompt (default: prompt)")
    own, command = sys.argv[1:], list[str]()
    if "--" in own:
        own, command = own[: own.index("--")], own[own.index("--") + 1 :]
    options = parser.parse_args(own)
    try:
        parts = urlsplit(options.url.replace("{port}", "1") if command else options.url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        usable = False
    if not usable:
        parser.error("write the URL as http://HOST:PORT/PATH")
    if command and not any("{model}" in word for word in command):
        parser.error("the server's command needs {model}, which stands for the fixture's file")
    server = Server(options.url, options.field, command)
    try:
        for line in sys.stdin:
            for event in answer(server, json.loads(line)):
                print(json.dumps(event), flush=True)
    finally:
        server.stop()


if __name__ == "__main__":
    main()
