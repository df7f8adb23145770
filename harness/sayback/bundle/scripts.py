"""A finding's recorded commands as shell scripts, in which the program and the port can be chosen."""

import json
import re
import shlex
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from sayback.bundle.signs import Fault
from sayback.paths import PACKAGE
from sayback.render.shell import is_path, reworded
from sayback.results.record import Result
from sayback.targets.launch import HOST, SHOWN_PORT

_HERE = Path(__file__).parent
_WITHOUT_LAUNCH = b"""#!/usr/bin/env bash
# Sends the request and prints the reply. Exit status: 1 the fault shows, 0 it does not, 125 that cannot be told.
[[ ${ENGINE:-} == [!/]*/* ]] && export ENGINE="$PWD/$ENGINE"
exec python3 "$(dirname "$0")/verdict.py"
"""
_ADDRESS = f"{re.escape(HOST)}:"
_QUOTED = r"""(?:'[^']*'|"'")+"""
_REQUEST = re.compile(
    rf"(?:printf (?P<escaped>{_QUOTED}) \| )?curl -sSN? '?http://{_ADDRESS}\d+(?P<path>/[^\s']*)'?"
    rf"(?: -H 'Content-Type: application/json' (?:-d (?P<plain>{_QUOTED})|--data-binary @-))?"
)


def scripts_of(result: Result, fault: Fault) -> dict[str, bytes]:
    """By file name. A file of sayback's own that a command reads is copied in."""
    if not result.repro:
        return {}
    judging = {"verdict.py": (_HERE / "verdict.py").read_bytes(), "fault.json": fault.dumps().encode()}
    if not result.launch:
        request = _script("request.sh", result.repro, "Sends the request, and prints the reply.", engine=True)
        return {"reproduce.sh": _WITHOUT_LAUNCH, **request, **judging}
    named = re.search(rf"{_ADDRESS}(\d+)", result.launch)
    port = named[1] if named else str(SHOWN_PORT)
    returns = " & " in _syntax_of(result.launch)
    about = "Returns once the engine runs in the background." if returns else "Runs the engine."
    return {
        "reproduce.sh": (_HERE / "reproduce.sh").read_bytes().replace(b"PORT:-8080", f"PORT:-{port}".encode()),
        **_script("serve.sh", result.launch, about, port, engine=True),
        **_script("request.sh", result.repro, "Sends the request to the engine of serve.sh.", port),
        **judging,
        **_without_a_shell(result, port),
    }


def _without_a_shell(result: Result, port: str) -> dict[str, bytes]:
    """For PowerShell, where the launch is one command and the requests are plain ones, sent in turn."""
    requests = [_REQUEST.fullmatch(line) for line in result.repro.splitlines()]
    is_one_command = set(_syntax_of(result.launch)).isdisjoint("&;|<>$\n")
    if not (is_one_command and all(requests) and port in (argv := shlex.split(result.launch))):
        return {}
    variables = {}
    if argv[0] == "env":
        variables = dict(word.split("=", 1) for word in takewhile(lambda word: "=" in word, argv[1:]))
        argv = argv[len(variables) + 1 :]
    program, *flags = argv
    flags = [PureWindowsPath(word).name if re.search(r"sayback[/\\]adapters", word) else word for word in flags]
    sent = [{"path": each["path"], "body": _body(each)} for each in requests if each]
    steps = {"program": program, "flags": flags, "variables": variables, "port": port, "requests": sent}
    return {"reproduce.py": (_HERE / "reproduce.py").read_bytes(), "steps.json": json.dumps(steps, indent=1).encode()}


def _syntax_of(command: str) -> str:
    """The command without what its words hold."""
    return reworded(command, lambda word: "word")


def _body(request: re.Match[str]) -> str | None:
    """A character stands for a byte."""
    if request["escaped"]:
        return re.sub(r"\\(\d{3})", lambda octal: chr(int(octal[1], 8)), shlex.split(request["escaped"])[0])
    return request["plain"] and shlex.split(request["plain"])[0]


def _script(name: str, command: str, about: str, port: str = "", *, engine: bool = False) -> dict[str, bytes]:
    """With `engine`, the command's first path is the engine's program."""
    settings: dict[str, str] = {}
    copies: dict[str, bytes] = {}

    def change(word: str) -> str | None:
        if port and (match := re.fullmatch(rf"((?:[\w-]+=)?(?:(?:http://)?{_ADDRESS})?){port}(/[\w/.-]*|)", word)):
            settings["PORT"] = port
            return f'"{match[1]}${{PORT}}{match[2]}"'
        if not is_path(word):
            return None
        own = re.search(r"/sayback/(adapters/\w+\.\w+|targets)$", word.replace("\\", "/"))
        if own and (path := PACKAGE / own[1]).exists():
            for file in path.glob("*.proto") if path.is_dir() else [path]:
                copies[file.name] = file.read_bytes()
            return "." if path.is_dir() else path.name
        return '"$ENGINE"' if engine and settings.setdefault("ENGINE", word) == word else None

    body = reworded(command, change)
    defaults = [f"{key}=${{{key}:-{shlex.quote(value)}}}" for key, value in settings.items()]
    lines = ["#!/usr/bin/env bash", f"# {about}", 'cd "$(dirname "$0")" || exit 127', *defaults, body, ""]
    return {name: "\n".join(lines).encode(errors="backslashreplace"), **copies}
