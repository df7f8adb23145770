"""The GitHub Action's one step: from its inputs, which are environment variables, to a command and a job summary."""

import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from sayback.errors import SaybackError, UsageError
from sayback.targets.install.packages import PACKAGES
from sayback.targets.launch import words
from sayback.text import visible

_FILES = {"json": "report.json", "junit": "report.xml", "markdown": "report.md", "html": "report.html"}
_INPUTS = (
    "old", "new", "package", "checkout", "build_command", "old_label", "new_label", "known", "api", "all", "args",
    "for", "reports",
)  # fmt: skip


def arguments(inputs: Mapping[str, str]) -> list[str]:
    """The command line for these inputs."""
    if not inputs["new"]:
        raise UsageError("the input `new` is empty")
    if inputs["package"] not in ("", *PACKAGES):
        raise UsageError(f"there is no package {inputs['package']!r}", f"Packages: {', '.join(PACKAGES)}.")
    if inputs["checkout"] and inputs["package"] not in ("", "llama.cpp"):
        raise UsageError("the input `checkout` is for llama.cpp")
    options = [f"--{name}={Path(inputs['reports'], file)}" for name, file in _FILES.items()]
    if inputs["known"]:
        options.append(f"--known={inputs['known']}")
    if inputs["build_command"]:
        options.append(f"--build-command={inputs['build_command']}")
    options += [*_selection(inputs), *words(inputs["args"])]
    label_flags = {"old": "--old-label", "new": "--new-label"} if inputs["old"] else {"new": "--label"}
    options += [f"{flag}={label}" for side, flag in label_flags.items() if (label := inputs[f"{side}_label"])]
    targets = [_target(inputs, inputs[side]) for side in label_flags]
    return ["gate" if inputs["old"] else "run", *options, "--", *targets]


def _selection(inputs: Mapping[str, str]) -> list[str]:
    everything = inputs.get("all", "").lower()
    if everything not in ("", "true", "false"):
        raise UsageError(f"the input `all` is true or false, not {inputs['all']!r}")
    options = [f"--api={name}" for name in inputs.get("api", "").replace(",", " ").split()]
    options += [f"--for={line.strip()}" for line in inputs.get("for", "").splitlines() if line.strip()]
    return [*options, "--all"] if everything == "true" else options


def _target(inputs: Mapping[str, str], given: str) -> str:
    if inputs["checkout"]:
        return shlex.quote(f"{Path(inputs['checkout']).absolute()}@{given}")
    return f"{inputs['package']}@{given}" if inputs["package"] else given


def main() -> int:
    inputs = {name: os.environ.get(f"INPUT_{name.upper()}", "").strip() for name in _INPUTS}
    summary, token = Path(inputs["reports"], _FILES["markdown"]), secrets.token_hex(16)
    earlier = summary.stat().st_mtime_ns if summary.is_file() else None
    print(f"::stop-commands::{token}", flush=True)  # an engine's output must not be taken for a workflow command
    try:
        code = subprocess.run([sys.executable, "-I", "-m", "sayback", *arguments(inputs)]).returncode
    except SaybackError as error:
        print(visible(f"sayback: {error}", keep="\n"), file=sys.stderr)
        code = error.exit_code
    print(f"::{token}::", flush=True)
    if summary.is_file() and summary.stat().st_mtime_ns != earlier:
        _append("GITHUB_STEP_SUMMARY", summary.read_bytes())
    _append("GITHUB_OUTPUT", b"exit-code=%d\n" % code)
    return code


def _append(variable: str, data: bytes) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("ab") as file:
            file.write(data)


if __name__ == "__main__":
    sys.exit(main())
