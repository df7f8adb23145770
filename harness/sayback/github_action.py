"""The GitHub Action's one step: from its inputs, which are environment variables, to a command and a job summary."""

import hashlib
import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import httpx

from sayback.errors import SaybackError, UsageError
from sayback.targets.install.packages import PACKAGES
from sayback.targets.launch import words
from sayback.text import visible

_FILES = {"json": "report.json", "junit": "report.xml", "markdown": "report.md", "html": "report.html"}
_INPUTS = (
    "old", "new", "package", "checkout", "build_command", "old_label", "new_label", "known", "api", "all", "args",
    "for", "reports", "comment",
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
    github_token = os.environ.pop("INPUT_TOKEN", "")  # so that no engine, and no build, has it
    summary, token = Path(inputs["reports"], _FILES["markdown"]), secrets.token_hex(16)
    earlier = summary.stat().st_mtime_ns if summary.is_file() else None
    print(f"::stop-commands::{token}", flush=True)  # an engine's output must not be taken for a workflow command
    try:
        code = subprocess.run([sys.executable, "-I", "-m", "sayback", *arguments(inputs)]).returncode
    except SaybackError as error:
        print(visible(f"sayback: {error}", keep="\n"), file=sys.stderr)
        code = error.exit_code
    print(f"::{token}::", flush=True)
    text = f"sayback gave no verdict: it ended with status {code}. The job's log has the cause."
    if summary.is_file() and summary.stat().st_mtime_ns != earlier:
        _append("GITHUB_STEP_SUMMARY", summary.read_bytes())
        text = summary.read_text(encoding="utf-8")
    if inputs["comment"].lower() == "true":
        _try_to_comment(text, inputs["reports"], github_token)
    _append("GITHUB_OUTPUT", b"exit-code=%d\n" % code)
    return code


def post_comment(text: str, mark: str, pull_request: str, client: httpx.Client) -> None:
    """Replace the comment that starts with this mark, or else add one. `client` is for the repository's API."""
    body, page = {"body": f"{mark}\n{text}"}, client.get(f"issues/{pull_request}/comments?per_page=100")
    while True:
        for comment in page.raise_for_status().json():
            is_ours = comment["body"].startswith(mark) and comment["user"]["type"] == "Bot"
            if is_ours:
                client.patch(f"issues/comments/{int(comment['id'])}", json=body).raise_for_status()
                return
        following = page.links.get("next", {}).get("url", "")
        if httpx.URL(following).host != client.base_url.host:
            break
        page = client.get(following)
    client.post(f"issues/{pull_request}/comments", json=body).raise_for_status()


def _try_to_comment(text: str, reports: str, token: str) -> None:
    """A comment that cannot be posted changes no verdict: a fork's pull request has no right to write one."""
    pull_request = os.environ.get("INPUT_PULL_REQUEST", "")
    if not pull_request.isdecimal():
        return
    place = "/".join([*(os.environ.get(name, "") for name in ("GITHUB_WORKFLOW", "GITHUB_JOB", "INPUT_LEG")), reports])
    mark = f"<!-- sayback {hashlib.sha256(os.fsencode(place)).hexdigest()[:12]} -->"
    repository = f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/"
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
    try:
        with httpx.Client(base_url=repository, headers=headers, timeout=30) as client:
            post_comment(text, mark, pull_request, client)
    except (httpx.HTTPError, ValueError) as error:
        why = f"HTTP {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
        print(f"::warning::sayback could not comment ({why}). The job needs `pull-requests: write`.")


def _append(variable: str, data: bytes) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("ab") as file:
            file.write(data)


if __name__ == "__main__":
    sys.exit(main())
