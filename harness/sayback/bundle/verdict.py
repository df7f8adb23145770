"""Sends the request, prints the reply, and exits as `git bisect run` wants: 1 if the fault shows, 0 if it does not, and
125 if that cannot be told. fault.json says what the fault looks like. This needs only Python's standard library.
"""

from __future__ import annotations

import ast
import json
import math
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

GOOD, BAD, SKIP = 0, 1, 125
_SECONDS = 60
_TEXT = ("content", "text", "response")
_IN_PIECES = (*_TEXT, "reasoning_content", "reasoning", "thinking", "arguments", "partial_json", "delta")
_VARYING = re.compile(r"\.(?:\w*_)?(?:id|created|at|duration|timings|fingerprint|model|cache\w*|settings)(?:\.|$)")


def traits_of(output: str) -> dict[str, Any]:
    """What stays the same when a request is sent again: each field by its path, with a stream's pieces joined."""
    traits: dict[str, Any] = {"failed": False, "text": ""}
    for value in _values(output):
        if isinstance(value, dict) and (value.get("error") or value.get("object") == "error"):
            traits["failed"] = True
        for path, leaf in _leaves(value, "reply"):
            key = path.rpartition(".")[2]
            if leaf is None or _VARYING.search(path):
                continue
            if key in _IN_PIECES and isinstance(leaf, str):
                traits[path] = traits.get(path, "") + leaf
                traits["text"] += leaf if key in _TEXT else ""
            elif not isinstance(traits.get(path), str):
                traits.setdefault(path, []).append(leaf)
    return traits


def hold(signs: dict[str, Any], traits: dict[str, Any]) -> bool:
    """A sign whose value is None says that the field is absent."""
    return all(_same(value, traits.get(path)) for path, value in signs.items())


def verdict(fault: dict[str, Any], traits: dict[str, Any]) -> tuple[int, str]:
    if not fault["signs"]:
        return SKIP, "This script cannot tell whether the fault shows. Compare the reply with README.md."
    if hold(fault["signs"], traits):
        if not fault["whole"] or (hold(fault["whole"], traits) and hold(traits, fault["whole"])):
            return BAD, "The fault shows."
        return SKIP, "The reply says the same as the faulty one, in other fields. Compare it with README.md."
    if traits["failed"] and not fault["may_fail"]:
        return SKIP, "The request failed, which is not this fault."
    return GOOD, "The fault does not show."


def logprob_verdict(example: dict[str, Any], output: str) -> tuple[int, str]:
    """Rounding moves every logprob a little, so the last reply's is held against the right one and the wrong one."""
    rows = [row for value in list(_values(output))[-1:] for row in _alternatives(value)]
    listed = rows[example["row"]] if example["row"] < len(rows) else []
    value = next((each.get("logprob") for each in listed if each.get("token") == example["token"]), None)
    if value is None:
        return SKIP, f"The reply has no logprob for {example['token']!r}."
    sentence = f"{example['token']!r} has the logprob {value:.3f}, where {example['expected']} is right."
    if abs(value - example["expected"]) < abs(example["observed"] - example["expected"]) / 2:
        return GOOD, f"The fault does not show: {sentence}"
    return BAD, f"The fault shows: {sentence}"


def _alternatives(value: Any) -> Iterator[list[dict[str, Any]]]:
    """Each list of them, in the order of the reply's tokens."""
    if isinstance(value, dict) and isinstance(value.get("top_logprobs"), list):
        yield value["top_logprobs"]
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _alternatives(item)


def _values(output: str) -> Iterator[Any]:
    """Whole JSON, server-sent events, lines of JSON, and the dicts that a Python binding prints."""
    place = 0
    while match := re.compile(r"[{\[]").search(output, place):
        try:
            value, place = json.JSONDecoder().raw_decode(output, match.start())
        except ValueError:
            line = output[match.start() :].partition("\n")[0]
            value, place = _literal(line), match.start() + len(line)
        yield value


def _literal(line: str) -> Any:
    try:
        return ast.literal_eval(line)
    except (ValueError, SyntaxError):
        return {"done": True} if line.strip() == "[DONE]" else {"unreadable": True}


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}")
    elif isinstance(value, list) and value:
        for item in value:
            index = item.get("index") if isinstance(item, dict) else None
            yield from _leaves(item, path if index is None else f"{path}.{index}")
    else:
        yield path, value


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, abs_tol=0.005)
    return bool(one == other)


def _sent(folder: Path) -> tuple[str, bool]:
    """The reply, and whether it came to its end."""
    try:
        done = subprocess.run(["bash", str(folder / "request.sh")], stdout=subprocess.PIPE, timeout=_SECONDS)
    except subprocess.TimeoutExpired as hang:
        return (hang.stdout or b"").decode(errors="backslashreplace"), False
    if done.returncode in (7, 126, 127):  # curl found no server, or bash no program
        sys.exit(SKIP)
    return done.stdout.decode(errors="backslashreplace"), done.returncode == 0


def _dies_soon() -> bool:
    time.sleep(1)
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(os.environ["PORT"]))) != 0


def main(send: Callable[[Path], tuple[str, bool]] = _sent) -> int:
    folder = Path(__file__).resolve().parent
    fault = json.loads((folder / "fault.json").read_text(encoding="utf-8"))
    output, is_complete = send(folder)
    sys.stdout.buffer.write(output.encode())
    sys.stdout.flush()
    traits = traits_of(output)
    if not is_complete or (fault["crashes"] and _dies_soon()):
        traits["failed"] = True
    status, sentence = verdict(fault, traits)
    if status == BAD and fault.get("logprob"):
        status, sentence = logprob_verdict(fault["logprob"], output)
    print(f"\n{sentence}", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
