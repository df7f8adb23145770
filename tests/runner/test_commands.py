"""`gate`, `known`, `snapshot` and `bisect` as a user runs them, on reference engines with planted faults."""

import json
import os
import random
import socket
import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import pytest

from command import sayback
from reference import Change, api, serving, text
from reference.job import Refusal
from sayback.paths import SUITES

pytestmark = [pytest.mark.slow, pytest.mark.heavy]

HELD = "stop/held_prefix_is_released_at_the_budget"
COUNTED = "usage/end_token_is_counted"
SELECTION = ("-k", "held_prefix_is_released_at_the_budget or end_token_is_counted or wire_shape")
LISTED = f'[[failure]]\nid = "{HELD}/chat-stream"\nreason = "reported upstream"\nharm = "text"\n'


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    """A good and a bad engine, each with a saved report."""
    folder = tmp_path_factory.mktemp("reports")
    with serving() as good, serving("chat-stream-loses-prefix-at-limit", "end-token-not-counted") as bad:
        for name, url in (("good", good), ("bad", bad)):
            sayback("run", url, *SELECTION, "--label", name, "--json", folder / f"{name}.json")
        yield SimpleNamespace(good=good, bad=bad, good_report=folder / "good.json", bad_report=folder / "bad.json")


@pytest.fixture
def nowhere():
    """The URL of a port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


def ids(path, kind):
    return [each["id"] for each in json.loads(path.read_text())[kind]]


def test_gate_names_the_regression_in_every_format(engines, tmp_path):
    outputs = [f"--{name}={name}" for name in ("json", "junit", "markdown", "html")]
    done = sayback(
        "gate", engines.good, engines.bad, *SELECTION, "--old-label=v1", "--new-label=v2", *outputs, cwd=tmp_path
    )
    assert done.returncode == 1
    assert done.stdout.startswith("FAIL  v1 -> v2: 1 regression, 1 change\n")
    assert f"REGRESSION {HELD}" in done.stdout
    assert "curl " in done.stdout
    assert ids(tmp_path / "json", "regressions") == [f"{HELD}/chat-stream"]
    assert all(
        "held_prefix" in (tmp_path / name).read_text().replace("\\", "") for name in ("junit", "markdown", "html")
    )


def test_gate_of_a_report_and_a_target(engines):
    done = sayback("gate", engines.bad_report, engines.bad, *SELECTION, "--strict", "-n", 2)
    assert (done.returncode, "no difference" in done.stdout, "fail 1 check alike" in done.stdout) == (0, True, True)
    done = sayback("gate", engines.good_report, engines.bad, "-k", "held_prefix_is_released_at")
    assert (done.returncode, "in NEW alone" in done.stdout, "in OLD alone" in done.stdout) == (1, True, False)


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        (["--suite", "usage"], 0, "no regression; 1 change"),
        (["--suite", "usage", "--strict"], 1, "with --strict"),
        (["-k", "wire_shape"], 0, "no difference"),
        (["--suite", "usage", "--require", "stop"], 3, "stop is required"),
        (["--suite", "utf8"], 3, "no result matches"),
        (["--suite", "usge"], 2, "Did you mean 'usage'?"),
        (["--require", "stpo"], 2, "Did you mean 'stop'?"),
    ],
)
def test_saved_reports_honour_the_selection(engines, options, code, words):
    done = sayback("gate", engines.good_report, engines.bad_report, *options)
    assert (done.returncode, words in done.output) == (code, True)


def test_gate_without_a_side(engines, nowhere):
    unreachable = sayback("gate", engines.good_report, nowhere, *SELECTION)
    assert (unreachable.returncode, "NEW cannot be judged" in unreachable.stdout) == (3, True)
    assert sayback("gate", "missing.json", engines.good).returncode == 2
    assert sayback("gate", engines.good_report, engines.good, "--json", engines.good_report).returncode == 2


def test_engine_that_crashes_as_it_starts_is_a_regression(engines, tmp_path):
    program = tmp_path / "llama-server"
    program.write_text("#!/bin/sh\nulimit -c 0\nkill -SEGV $$\n")
    program.chmod(0o755)
    done = sayback("gate", engines.good_report, f"llama-server:{program}", *SELECTION)
    assert (done.returncode, "NEW is broken" in done.stdout, "signal 11" in done.stdout) == (1, True, True)


def test_gateway_gets_its_own_model_name_key_and_header(engines, tmp_path):
    keys = set()

    def watch(correct, job, name):
        keys.add(job.headers.get("Authorization"))
        return correct(job, name)

    def gateway(correct, job, name):
        if (job.headers.get("Authorization"), job.headers.get("X-Team"), name) != ("Bearer hush-1", "search", "team/a"):
            raise Refusal("who are you?", 401)
        return correct(job, "echo")

    with serving(Change(api.find_model, watch)) as direct, serving(Change(api.find_model, gateway)) as behind:
        own = ["--new-model=team/a", "--new-api-key-env=KEY", "--new-header=X-Team: search"]
        done = sayback("gate", direct, behind, *SELECTION, *own, "--json=g.json", env={"KEY": "hush-1"}, cwd=tmp_path)
    assert (done.returncode, "no difference" in done.stdout, keys) == (0, True, {None})
    assert "hush-1" not in done.output + (tmp_path / "g.json").read_text()


def losing_held_text(rate, *, at_first):
    dice, first = random.Random(1), iter([at_first])
    return Change(text.release, lambda _, job, choice, held: "" if held and next(first, dice.random() < rate) else held)


@pytest.mark.parametrize(
    ("old_rate", "code", "words"), [(0, 1, "intermittently"), (0.4, 0, "both sides do so at times")]
)
def test_race_is_a_regression_only_if_it_is_new(old_rate, code, words):
    with (
        serving(losing_held_text(old_rate, at_first=False)) as old,
        serving(losing_held_text(0.4, at_first=True)) as new,
    ):
        done = sayback("gate", old, new, "-v", "-k", f"{HELD}/chat-stream")
    assert (done.returncode, words in done.stdout) == (code, True)


def test_race_in_what_a_check_measures_once_is_no_regression():
    """A stop check first plays its script without the stop. Here that fails half of the time, on both sides."""

    def flaky(start):
        tries = count(start)

        def cut(correct, job, choice, parts):
            parts = list(parts)
            is_twin = "STOP" in "".join(part.text for part in parts) and not job.options.stops
            return correct(job, choice, parts[1:] if is_twin and next(tries) % 4 < 2 else parts)

        return Change(text.cut, cut)

    with serving(flaky(2)) as old, serving(flaky(0)) as new:
        done = sayback("gate", old, new, "-v", "-k", "stop_string_ends_the_reply/chat-stream")
    assert (done.returncode, "both sides do so at times" in done.stdout) == (0, True), done.stdout


def test_lost_generation_prompt_is_found_whatever_is_selected(engines):
    with serving("generation-prompt-lost") as new:
        done = sayback("gate", engines.good, new, "-k", "held_prefix_is_released_at_the_budget")
    assert (done.returncode, "REGRESSION control/prompt_ends_as_written" in done.stdout) == (1, True)


def test_known_file_from_a_run_to_the_fix(engines, tmp_path):
    def run(command, target, *options):
        return sayback(command, target, *SELECTION, "--known=k.toml", *options, cwd=tmp_path)

    file = tmp_path / "k.toml"
    assert (run("known", engines.bad_report, "--dry-run").returncode, file.exists()) == (1, False)
    assert run("known", engines.bad, "--reason=reported upstream", "--pin", COUNTED).returncode == 0
    assert file.read_text().endswith(
        f'{LISTED}\n[[pin]]\nid = "{COUNTED}"\nvalue = false\nreason = "reported upstream"\n'
    )
    file.write_text("# Mine.\n" + file.read_text() + '[[failure]]\nid = "mine/elsewhere"\nreason = "not selected"\n')
    assert run("run", engines.bad, "-n", 2).returncode == 0

    fixed = run("run", engines.good)
    assert fixed.returncode == 1
    assert f"{HELD} is listed as a known failure, and passes on chat-stream" in fixed.stdout
    assert "this behaviour is pinned" in fixed.stdout
    assert run("known", engines.good_report).returncode == 1
    assert run("known", engines.good_report, "--pin", COUNTED).returncode == 0
    assert [word in file.read_text() for word in ("# Mine.", "mine/", "value = true", HELD)] == [
        True,
        True,
        True,
        False,
    ]


def test_known_file_is_not_written_from_a_faulty_set_up(nowhere, tmp_path):
    (file := tmp_path / "k.toml").write_text(LISTED)
    assert (sayback("known", nowhere, file, *SELECTION).returncode, file.read_text()) == (3, LISTED)


def test_misspelt_entry_fails_the_run_with_a_suggestion(engines, tmp_path):
    (file := tmp_path / "k.toml").write_text(LISTED.replace("budget", "budgte"))
    for command in (["run", engines.good, "-n", 2], ["gate", engines.good_report, engines.good_report, "--strict"]):
        done = sayback(*command, *SELECTION, "--known", file)
        assert (done.returncode, f"Did you mean '{HELD}/chat-stream'?" in done.stdout) == (1, True)
    file.write_text(LISTED.replace("reason", "reasons"))
    done = sayback("run", engines.good, "--known", file)
    assert (done.returncode, "Did you mean 'reason'?" in done.stderr) == (2, True)


def test_gate_accepts_only_what_its_own_known_file_lists(engines, tmp_path):
    (file := tmp_path / "k.toml").write_text(LISTED)
    assert sayback("run", engines.bad, *SELECTION, "--known", file, "--json", tmp_path / "new.json").returncode == 0
    assert sayback("gate", engines.good_report, tmp_path / "new.json").returncode == 1
    done = sayback("gate", engines.good, engines.bad, *SELECTION, "--known", file)
    assert (done.returncode, f"ACCEPTED {HELD}" in done.stdout) == (0, True)


def test_known_file_under_plain_pytest(engines, tmp_path):
    elsewhere = '[[failure]]\nid = ["stop/end_token_first", "utf8/whole_characters"]\nreason = "in other files"\n'
    (tmp_path / "k.toml").write_text(LISTED + elsewhere)
    for target, code, words in ((engines.bad, 0, "1 xfailed"), (engines.good, 1, "is listed as a known failure")):
        options = [f"--sayback-target={target}", "--sayback-known=k.toml", "-Werror", *SELECTION]
        command = [sys.executable, "-m", "pytest", SUITES / "test_stop_strings.py", *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, words in done.stdout) == (code, True)


def test_snapshot_flow(engines, tmp_path):
    file = tmp_path / "engine.ambr"
    assert sayback("snapshot", engines.good, file).returncode == 2
    assert sayback("snapshot", engines.good, file, "--snapshot-update").returncode == 0
    whole = file.read_text()
    assert f"# name: {COUNTED}/chat\n  True\n" in whole
    assert "'created': '<number>'" in whole
    assert sayback("snapshot", engines.good, file).returncode == 0

    done = sayback("snapshot", engines.bad_report, file)
    assert (done.returncode, f"{COUNTED}/chat\n-True\n+False\n" in done.stdout, file.read_text()) == (1, True, whole)
    assert sayback("snapshot", engines.bad_report, file, "--snapshot-update").returncode == 0
    pairs = zip(whole.split("\n"), file.read_text().split("\n"), strict=True)
    assert [pair for pair in pairs if pair[0] != pair[1]] == [("  True", "  False")] * 4

    file.write_text("my notes")
    done = sayback("snapshot", engines.bad_report, file, "--snapshot-update")
    assert (done.returncode, file.read_text()) == (2, "my notes")


def test_bisect_skips_what_will_not_start(engines, tmp_path):
    with serving("chat-stream-loses-prefix-at-limit") as first_bad:
        builds = [engines.good_report, engines.good, f"llama-server:{tmp_path}", first_bad, engines.bad_report]
        done = sayback("bisect", *builds, "--check", HELD, "--json", tmp_path / "b.json")
    assert done.returncode == 1
    assert f"First bad build: {first_bad}\nLast good build: {engines.good}\n" in done.stdout
    assert f"skipped: llama-server:{tmp_path}" in done.stdout
    assert ids(tmp_path / "b.json", "regressions") == [f"{HELD}/chat-stream"]


@pytest.mark.parametrize(
    ("builds", "check", "code", "words"),
    [
        ("good good bad", COUNTED, 1, "First bad build: bad"),
        ("good good", HELD, 0, "No build"),
        ("bad bad", HELD, 1, "already fails"),
        ("good bad", "utf8", 3, "no build could be judged"),
        ("good bad", HELD[:-1], 2, "Did you mean"),
    ],
)
def test_bisect_endings(engines, builds, check, code, words):
    done = sayback("bisect", *(getattr(engines, f"{name}_report") for name in builds.split()), "--check", check)
    assert (done.returncode, words in done.output) == (code, True)


def test_git_bisect_run_finds_the_commit(engines, nowhere, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        return subprocess.run(
            ["git", *identity, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    git("init")
    for number, url in enumerate([engines.good, nowhere, None, engines.good, engines.bad, engines.bad]):
        (tmp_path / "source").write_text(f'# {number}\n[targets.built]\nurl = "{url}"\n' if url else "")
        git("add", "source")
        git("commit", "-m", f"commit {number}")
    git("bisect", "start", "HEAD", "HEAD~5")
    command = [sys.executable, "-m", "sayback", "bisect", "--git", "built", "--check", HELD]
    done = git("bisect", "run", *command, "--build", "test -s source && cp source sayback.toml")
    assert "is the first bad commit" in done.stdout
    assert git("log", "-1", "--format=%s", "refs/bisect/bad").stdout == "commit 4\n"


def test_exit_status_for_git(engines, nowhere):
    assert sayback("bisect", "--git", nowhere, "--check", HELD).returncode == 125
    assert sayback("bisect", "--git", engines.bad, "--check", HELD, "--good", engines.bad_report).returncode == 0
    assert sayback("bisect", "--git", engines.good, "--check", "stop/nothing").returncode == 128
    assert sayback("bisect", "--git", engines.good, "--no-such-option").returncode == 128
