"""The target `binding`: llama-cpp-python, supervised, in this environment or another."""

import ast
import importlib.util
import subprocess
import sys
import venv
from contextlib import closing
from pathlib import Path

import pytest

import engines
from command import sayback
from programs import run
from sayback import Route, Settings
from sayback.engine.session import Session
from sayback.models.ref import ECHO
from sayback.probes.decode import Batch, Decode
from sayback.targets.resolve import resolve

pytestmark = [pytest.mark.engine, pytest.mark.heavy]

STRADDLED = "utf8/tokens_that_straddle_characters/completion-stream"
OVERRUN = "usage/limit_is_not_overrun_to_finish_a_character/completion"
STOP_ORDER = "stop/earliest_stop_string_wins/one-token/completion"
SAME_SAMPLES = "sampling/no_seed_gives_fresh_samples/completion"
PLANTED = """
import ctypes, sys

if "faulthandler" in sys._xoptions:  # the adapter's interpreter, and not sayback's
    import functools, llama_cpp

    sound = llama_cpp.Llama.create_completion

    @functools.wraps(sound)
    def faulty(llama, *arguments, **options):
        if options.get("stop") == ["B", "A"] and not options.get("stream"):
            {fault}
        return sound(llama, *arguments, **options)

    llama_cpp.Llama.create_completion = faulty
"""
IS_HERE = """
import sys

def test_binding_is_here(say):
    assert (say("one").text, "llama_cpp" in sys.modules) == ("one", True)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder with the fixtures' files, where a `repro` can run."""
    engines.binding()
    place = tmp_path_factory.mktemp("binding")
    assert sayback("fixtures", place).returncode == 0
    return place


@pytest.fixture(scope="module")
def findings(folder):
    names = (name.split("/")[1] for name in (STRADDLED, OVERRUN, STOP_ORDER, SAME_SAMPLES))
    done = run(folder, "binding", "-k", " or ".join(names))
    assert done.returncode == 1
    return done.failed


def output_of(repro, folder):
    return subprocess.run(["sh", "-c", repro], cwd=folder, capture_output=True, text=True, check=True).stdout


def environment(folder, *packages):
    """The interpreter of a new environment that holds these packages and nothing else."""
    venv.create(folder, symlinks=True)
    site = next(folder.glob("lib/python*/site-packages"))
    for name in packages:
        origin = Path(importlib.util.find_spec(name).origin)
        place = origin.parent if origin.stem == "__init__" else origin
        (site / place.name).symlink_to(place)
    return folder / "bin" / "python"


def test_the_bindings_known_faults_are_reported(findings):
    assert findings[STRADDLED]["observed"]["text"] == "az"
    assert findings[OVERRUN]["observed"] == "x😀"
    assert findings[STOP_ORDER]["observed"]["text"] == "x1A2"
    assert f"{STOP_ORDER}-stream" not in findings


@pytest.mark.parametrize(("finding", "text"), [(STRADDLED, "az"), (OVERRUN, "x😀"), (STOP_ORDER, "x1A2")])
def test_repro_shows_the_fault_without_sayback(findings, folder, finding, text):
    repro = findings[finding]["repro"]
    assert "sayback" not in repro.partition("\n")[2]
    chunks = map(ast.literal_eval, output_of(repro, folder).splitlines())
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == text


def test_repro_of_a_sequence_runs_in_one_process(findings, folder):
    repro = findings[SAME_SAMPLES]["repro"]
    assert repro.count("Llama(") == 1
    _, first, _, second = (ast.literal_eval(line)["choices"] for line in output_of(repro, folder).splitlines())
    assert first == second


def test_repro_of_a_decode_runs(folder):
    with closing(resolve(Settings()).open()) as target:
        decode = Decode(Session(target, Settings()), ECHO, Route.DECODE)
        prompt, reply = decode.playing("a")
        decode(Batch(prompt, embd=True))
    assert output_of(decode.session.log.last.reply.repro, folder).startswith(f"id {reply[0]} leads")


@pytest.mark.parametrize(
    ("code", "fault", "words"),
    [("ctypes.string_at(0)", "crash", "signal 11"), ("ctypes.PyDLL(None).sleep(600)", "hang", "within 10 s")],
    ids=["segfault", "hang-in-native-code"],
)
def test_a_crash_or_hang_fails_one_check_and_the_run_goes_on(tmp_path, code, fault, words):
    (tmp_path / "sitecustomize.py").write_text(PLANTED.format(fault=code))
    selection = "(earliest_stop_string_wins and two-tokens or every_form_of_the_parameter) and not chat"
    done = run(tmp_path, engines.binding(), "-k", selection, "--timeout", 10, env={"PYTHONPATH": str(tmp_path)})
    ((name, finding),) = done.failed.items()
    assert (done.returncode, name, finding["fault"]) == (
        1,
        "stop/earliest_stop_string_wins/two-tokens/completion",
        fault,
    )
    assert words in finding["observed"]
    assert ("Segmentation fault" in finding["log"]) == (fault == "crash")
    assert {result["outcome"] for result in done.results.values() if result is not finding} == {"pass"}


def test_another_environment_needs_no_sayback(tmp_path):
    engines.binding()
    python = environment(
        tmp_path / "env", "llama_cpp", "numpy", "jinja2", "markupsafe", "diskcache", "typing_extensions"
    )
    assert subprocess.run([python, "-I", "-c", "import sayback"], capture_output=True).returncode == 1
    done = run(tmp_path, f"binding:{tmp_path / 'env'}", "-k", "tokens_that_straddle_characters")
    assert done.failed[STRADDLED]["repro"].startswith(str(python))


def test_a_missing_binding_says_how_to_install_it(tmp_path):
    done = run(tmp_path, f"binding:{environment(tmp_path / 'env')}", "--suite", "control")
    assert done.returncode == 3
    assert "llama-cpp-python is not installed" in done.words
    assert "pip install llama-cpp-python" in done.words


def test_in_process_calls_the_binding_in_saybacks_own_process(tmp_path):
    engines.binding()
    (tmp_path / "test_here.py").write_text(IS_HERE)
    options = ("--checks", "test_here.py", "-k", "binding_is_here")
    assert run(tmp_path, "binding", "--in-process", *options).returncode == 0
    assert run(tmp_path, "binding", *options).returncode == 1


@pytest.mark.parametrize(
    ("target", "options", "code", "words"),
    [
        (f"binding:{sys.executable}", ["--in-process"], 2, "cannot reach another interpreter"),
        ("binding", ["--engine-args=--mlock"], 2, "arguments of Llama()"),
        ("binding", ["--engine-args", "n_bach=32"], 3, "takes no argument 'n_bach'"),
    ],
)
def test_wrong_usage(tmp_path, target, options, code, words):
    engines.binding()
    done = run(tmp_path, target, "--suite", "control", *options)
    assert done.returncode == code
    assert words in done.words
