"""A model's own chat template, and what it renders."""

import atexit
import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from sayback import system
from sayback.errors import Unsupported, UsageError
from sayback.text import clipped

Json = Mapping[str, Any]
MOST_BYTES = 2**20
_MOST_MEMORY = 400 * 2**20
_DATE = re.compile(
    r"\d{4}[-/.]\d\d[-/.]\d\d|\d\d:\d\d(:\d\d)?|\d\d? [A-Z][a-z]+,? \d{4}|[A-Z][a-z]+ \d\d?,? \d{4}"
    r"|(Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
)
# Engines and templates differ in whether a model thinks by default, and templates in what they call that.
THINKING = {"enable_thinking": True, "thinking": True}


@dataclass(frozen=True)
class ChatTemplate:
    origin: str  # for errors
    source: str = field(repr=False)
    bos: str
    eos: str
    source_with_tools: str = field(default="", repr=False)  # where the model has another template for those
    variables: Json = field(default_factory=lambda: THINKING)

    def given(self, variables: Json) -> "ChatTemplate":
        return replace(self, variables=variables)

    def render(self, messages: Sequence[Json], tools: Sequence[Json] = (), *, generate: bool = True) -> str:
        """Raises Unsupported if it refuses this conversation, and UsageError if it cannot be run at all."""
        source = self.source_with_tools if tools and self.source_with_tools else self.source
        if len(source) > MOST_BYTES:
            raise UsageError(f"{self.origin}: its chat template is larger than {MOST_BYTES // 2**20} MB")
        variables = {"messages": messages, "add_generation_prompt": generate, **self.variables}
        variables |= {"bos_token": self.bos, "eos_token": self.eos}
        if tools:
            variables["tools"] = tools
        answer = _ask(json.dumps([source, variables]))
        if "unusable" in answer:
            raise UsageError(f"{self.origin}: its chat template {clipped(answer['unusable'], 200)}")
        if "refused" in answer:
            raise Unsupported(f"the template does not render this conversation: {clipped(answer['refused'], 150)}")
        return answer["text"]


def undated(prompt: str) -> str:
    """Without the day and the time, which many templates state."""
    return _DATE.sub("(date)", prompt)


@lru_cache(maxsize=256)
def _ask(line: str) -> dict[str, str]:
    sandbox = _sandbox(os.getpid())
    assert sandbox.stdin and sandbox.stdout
    answer = b""
    try:
        with contextlib.suppress(OSError):
            sandbox.stdin.write(f"{line}\n".encode())
            sandbox.stdin.flush()
            answer = sandbox.stdout.readline()
    finally:
        if not answer:
            _stop(sandbox)
            _sandbox.cache_clear()
    return dict(json.loads(answer)) if answer else {"unusable": "loops, or takes too much time or memory to render"}


@cache
def _sandbox(owner: int) -> "subprocess.Popen[bytes]":
    """One for each process, because a fork must not share its parent's. It ends when its input does."""
    argv = [sys.executable, str(Path(__file__).with_name("sandbox.py"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    sandbox = system.start_group([*argv, str(_MOST_MEMORY)], memory=_MOST_MEMORY, **pipes)
    system.watch_memory(sandbox, _MOST_MEMORY)
    atexit.register(_stop, sandbox)
    return sandbox


def _stop(sandbox: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError), sandbox:
        sandbox.kill()
