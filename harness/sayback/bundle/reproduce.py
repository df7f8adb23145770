"""Does what reproduce.sh does, with no shell, and so in PowerShell too: python reproduce.py [ENGINE]"""

from __future__ import annotations

import importlib
import json
import os
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

_SKIP = 125


def _ask(path: str, body: str | None = None) -> tuple[int, bytes]:
    """The status is 0 for a reply that never came, or broke off."""
    connection = HTTPConnection("127.0.0.1", int(os.environ["PORT"]), timeout=60)
    try:
        data = None if body is None else body.encode("latin-1")
        connection.request("GET" if body is None else "POST", path, data, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()
    except (OSError, HTTPException):
        return 0, b""
    finally:
        connection.close()


def _sent(requests: list[dict[str, Any]]) -> tuple[str, bool]:
    replies = [_ask(**request) for request in requests]
    return b"".join(data for _, data in replies).decode(errors="backslashreplace"), bool(replies[-1][0])


def main() -> int:
    folder = Path(__file__).resolve().parent
    steps = json.loads((folder / "steps.json").read_text(encoding="utf-8"))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        os.environ["PORT"] = port = str(probe.getsockname()[1])
    program = sys.argv[1] if sys.argv[1:] else os.environ.get("ENGINE") or steps["program"]
    argv = [str(Path(program).absolute()) if Path(program).exists() else program]
    argv += [port if flag == steps["port"] else flag for flag in steps["flags"]]
    with (folder / "reproduce.log").open("wb") as log:
        try:
            engine = subprocess.Popen(
                argv, cwd=folder, env={**os.environ, **steps["variables"]}, stdout=log, stderr=log
            )
        except OSError as error:
            print(f"{program} cannot be started: {error.strerror}. Give the engine's path.", file=sys.stderr)
            return _SKIP
    try:
        deadline = time.monotonic() + 120
        while _ask("/health")[0] in (0, 503):
            if engine.poll() is not None or time.monotonic() > deadline:
                print("The engine did not start; see reproduce.log", file=sys.stderr)
                return _SKIP
            time.sleep(0.1)
        return int(importlib.import_module("verdict").main(lambda _: _sent(steps["requests"])))
    finally:
        engine.kill()
        engine.wait()


if __name__ == "__main__":
    sys.exit(main())
