"""An engine that crashes is a finding, and nothing that sayback starts or writes outlives it."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil
import pytest

import engines
from command import sayback
from judging import cases_under, judging
from programs.configs import SERVE, TESTS, named
from sayback import Settings
from sayback.results.loading import load_report
from sayback.targets import launch

WAITS = '''
import os, pathlib, time
from sayback import WHOLE, must

@must("a test", routes=WHOLE)
def test_stalls(say):
    """It never ends."""
    say("one")
    pathlib.Path(f"stalled-{os.getpid()}").touch()
    time.sleep(600)
'''


@pytest.mark.slow
@pytest.mark.parametrize(
    ("habit", "fault", "observed"),
    [("crashes", "crash", "the engine ended by signal 11"), ("hangs", "hang", "no complete reply within 8 s")],
)
def test_a_crash_is_a_finding_and_the_engine_is_restarted(tmp_path, habit, fault, observed):
    settings = Settings(target="mine", config=str(named(tmp_path, habit)), timeout=8.0 if fault == "hang" else 60.0)
    with judging(settings) as judge:
        before, during, after = (
            judge(*cases_under(f"{check}/chat"))
            for check in ("stop/end_token_first", "usage/total_is_the_sum/budget", "stop/end_token_mid_reply")
        )
    assert (before.outcome, during.outcome, after.outcome) == ("pass", "fail", "pass")
    assert (during.fault, observed in during.observed) == (fault, True)
    assert during.log.endswith("fatal: bad token in slot 3") == (fault == "crash")
    assert "programs.server echo.gguf 8080" in during.launch


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def stalled(folder, target, *flags, copies=1):
    """A run in the middle of a check. Afterwards, none of its processes or temporary files may be left."""
    (folder / "test_waits.py").write_text(WAITS)
    (folder / "tmp").mkdir()
    selection = ["--checks", "test_waits.py", "-k", "stalls or prompt_ends_as_written", "--json", "report.json"]
    argv = [sys.executable, "-m", "sayback", "run", target, *selection, *flags]
    env = {**os.environ, "TMPDIR": str(folder / "tmp")}
    with (
        (folder / "output").open("w") as output,
        # A shell's background job ignores Ctrl-C, and a child would inherit that.
        subprocess.Popen(
            argv,
            cwd=folder,
            env=env,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as run,
    ):
        family = []
        try:
            assert eventually(lambda: run.poll() is not None or len(list(folder.glob("stalled-*"))) >= copies)
            assert run.poll() is None, (folder / "output").read_text()
            family = psutil.Process(run.pid).children(recursive=True)
            assert list((folder / "tmp").iterdir())
            yield run, family
            run.wait(60)
            if run.returncode < 0:  # then the reaper is still at work
                eventually(lambda: not any(map(alive, family)), 30)
            else:
                eventually(lambda: not any(map(alive, family)), 2)
            assert [process.cmdline() for process in family if alive(process)] == []
            assert list((folder / "tmp").iterdir()) == []
            assert "Traceback" not in (folder / "output").read_text()
        finally:
            run.kill()
            for process in filter(alive, family):
                process.kill()


def send(run, number):
    """Ctrl-C goes to the terminal's whole group, and other signals to the one process."""
    (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)


@pytest.mark.heavy
@pytest.mark.engine
@pytest.mark.parametrize("workers", ["0", "2"], ids=["alone", "forks"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_nothing_outlives_a_run(tmp_path, number, workers):
    copies = 2 if workers == "2" else 1
    with stalled(tmp_path, engines.llama_server(9222), f"-n{workers}", copies=copies) as (
        run,
        family,
    ):
        assert sum(process.name() == "llama-server" for process in family) >= copies
        send(run, number)
    if number == signal.SIGKILL:
        assert not (tmp_path / "report.json").exists()
        return
    report = load_report(tmp_path / "report.json")
    assert (run.returncode, report.partial) == (3, True)
    outcomes = {result.id: result.outcome for result in report.results}
    assert "pass" in outcomes.values()
    assert (len(outcomes), outcomes["waits/stalls/chat"]) == (6, "error")


@pytest.mark.engine
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_ollamas_runner_goes_too(tmp_path, number):
    with stalled(tmp_path, engines.ollama("0.24.0"), "-n0") as (run, family):
        assert any("runner" in process.cmdline() for process in family)
        send(run, number)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_wrapper_gets_the_time_to_end_what_it_started(tmp_path, number):
    line = SERVE.replace("{model} {port}", '"$1" "$2"')
    (tmp_path / "wrapper.sh").write_text(f"trap 'touch cleaned; exit' TERM\n{line} &\nwait\n")
    entry = f'command = "sh ./wrapper.sh {{model}} {{port}}"\nenv.PYTHONPATH = {json.dumps(str(TESTS))}'
    (tmp_path / "sayback.toml").write_text(f"[targets.mine]\n{entry}")
    with stalled(tmp_path, "mine") as (run, _):
        send(run, number)
    assert (tmp_path / "cleaned").exists()


@pytest.mark.engine
def test_concurrent_runs_do_not_collide(tmp_path):
    target, env = engines.llama_server(9222), {"TMPDIR": str(tmp_path / "tmp")}
    (tmp_path / "tmp").mkdir()

    def one(_):
        return sayback("run", target, "-k", "last_id_declared", "--json", "report.json", cwd=tmp_path, env=env)

    with ThreadPoolExecutor() as pool:
        assert [done.returncode for done in pool.map(one, range(3))] == [0, 0, 0]
    assert [result.outcome for result in load_report(tmp_path / "report.json").results] == ["pass"] * 12
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["report.json", "tmp"]


def test_a_port_is_never_handed_out_twice_while_its_server_starts():
    with ExitStack() as stack:  # the system alone would repeat one of so many, nearly every time
        assert len({stack.enter_context(launch.claimed_port()) for _ in range(600)}) == 600
