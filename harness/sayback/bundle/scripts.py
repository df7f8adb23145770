"""A finding's recorded commands as shell scripts, in which the program and the port can be chosen."""

import re
import shlex
from pathlib import Path

from sayback.paths import ADAPTERS
from sayback.results.record import Result
from sayback.results.shell import is_path, reworded
from sayback.targets.launch import HOST, SHOWN_PORT

_DRIVER = Path(__file__).with_name("reproduce.sh")
_PORT = re.compile(rf"((?:--port=|\w+=|(?:\w+=|http://)?{re.escape(HOST)}:)?){SHOWN_PORT}((?:/[\w/.-]*)?)")


def scripts_of(result: Result) -> dict[str, bytes]:
    """By file name. A file of sayback's own that a command runs is copied in."""
    if not result.repro:
        return {}
    if not result.launch:
        text, copies = _script(result.repro, "Sends the request, and prints the reply.", port=False)
        return {"reproduce.sh": text, **copies}
    returns = " & " in reworded(result.launch, lambda word: "word")
    about = "Returns once the engine runs in the background." if returns else "Runs the engine."
    serve, copies = _script(result.launch, about, port=True)
    request, more = _script(result.repro, "Sends the request to the engine of serve.sh.", port=True, engine=False)
    return {"reproduce.sh": _DRIVER.read_bytes(), "serve.sh": serve, "request.sh": request, **copies, **more}


def _script(command: str, about: str, *, port: bool, engine: bool = True) -> tuple[bytes, dict[str, bytes]]:
    settings: dict[str, str] = {}
    copies: dict[str, bytes] = {}

    def change(word: str) -> str | None:
        if port and (match := _PORT.fullmatch(word)):
            settings["PORT"] = str(SHOWN_PORT)
            return f'"{match[1]}${{PORT}}{match[2]}"'
        if not is_path(word):
            return None
        path = Path(word)
        if path.parent.parts[-2:] == ADAPTERS.parts[-2:] and (ADAPTERS / path.name).is_file():
            copies[path.name] = (ADAPTERS / path.name).read_bytes()
            return shlex.quote(path.name)
        return '"$ENGINE"' if engine and settings.setdefault("ENGINE", word) == word else None

    body = reworded(command, change)
    defaults = [f"{name}=${{{name}:-{shlex.quote(value)}}}" for name, value in settings.items()]
    lines = ["#!/usr/bin/env bash", f"# {about}", 'cd "$(dirname "$0")" || exit 2', *defaults, body, ""]
    return "\n".join(lines).encode(errors="backslashreplace"), copies
