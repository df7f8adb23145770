"""`run`, `list`, `say` and `fixtures` on the reference engine."""

import json
import subprocess
import sys

import pytest

from command import sayback
from reference import Change, serving, text
from sayback import STREAMED, Settings, load_spec, run

pytestmark = pytest.mark.slow

HELD_TEXT_LOST = Change(text.release, lambda *_: "", STREAMED)


@pytest.fixture(scope="module")
def url():
    with serving() as url:
        yield url


def test_a_finding_has_all_its_parts_and_its_command_reproduces_it():
    with serving(HELD_TEXT_LOST) as url:
        done = sayback("run", url, "-k", "released_at_the_budget and chat-stream")
        command = done.stdout.partition("  reproduce\n")[2].partition("\n\n")[0]
        replayed = subprocess.run(command, shell=True, capture_output=True, text=True).stdout
    assert done.returncode == 1
    assert done.stdout.startswith("FAIL")
    for part in ("claim", "source", "script", "expected", "observed", "received"):
        assert f"\n  {part} " in done.stdout
    events = [json.loads(line[6:]) for line in replayed.splitlines() if line.startswith("data: {")]
    assert "".join(event["choices"][0]["delta"].get("content") or "" for event in events) == "one "


def test_workers_change_no_outcome():
    with serving(HELD_TEXT_LOST) as url:
        settings = Settings(target=url, suites=("stop",))
        alone, shared = (run(settings, keyword="released", workers=workers).results for workers in ("0", "2"))
    assert [(r.id, r.outcome) for r in alone] == [(r.id, r.outcome) for r in shared]
    assert {r.outcome for r in alone} == {"pass", "fail"}


def test_a_server_with_only_the_echo_model_passes_unless_more_is_required():
    with serving(models=[load_spec("echo")]) as url:
        selection = ["run", url, "-k", "embeddings or end_token_first"]
        relaxed, demanding = sayback(*selection), sayback(*selection, "--require", "embeddings")
    assert (relaxed.returncode, "does not hold encoder.gguf" in relaxed.stdout) == (0, True)
    assert (demanding.returncode, "embeddings is required" in demanding.stdout) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--suite", "usgae"], 2, "Did you mean 'usage'?"),
        (["--require", "utf-8"], 2, "Did you mean 'utf8'?"),
        (["-k", "no_such_check"], 3, "nothing ran"),
        (["-k", "stop and ("], 2, "-k"),
        (["-n", "many"], 2, "-n takes a number"),
        (["--checks", "nowhere.py"], 2, "nowhere.py"),
        (["--timeout", "0"], 2, "--timeout"),
        (["--json", "."], 2, "it is a folder"),
        (["--fixture", "ehco"], 2, "Did you mean 'echo'?"),
    ],
)
def test_wrong_usage_names_its_cause(url, arguments, code, message):
    done = sayback("run", url, *arguments)
    assert (done.returncode, message in done.output) == (code, True), done.output


def test_own_vocabulary_end_token_and_template(tmp_path):
    spec = tmp_path / "mine.toml"
    spec.write_text("""
extends = "echo"
end_tokens = ["<|eot_id|>"]
pieces = ["zebra"]
template = "{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}<|eot_id|>{% endfor %}<|im_start|>bot:"
""")
    with serving(models=[load_spec(spec)]) as url:
        said = sayback("say", url, "zebra", "--fixture", spec)
        judged = sayback("run", url, "--fixture", spec, "--suite", "usage")
        mistaken = sayback("run", url, "--suite", "usage")
    assert 'script   "zebra" "[[END]]"' in said.stdout
    assert 'text     "zebra"' in said.stdout
    assert judged.returncode == 0, judged.output
    assert (mistaken.returncode, "stale or custom" in mistaken.stdout) == (3, True)


def test_say_shows_the_chunks(url):
    done = sayback("say", url, "x", "[[F0]]", r"\x9f", r"\x98\x80", "[[END]]")
    assert '"😀"  f0 9f 98 80' in done.stdout
    assert 'text     "x😀"' in done.stdout


def test_every_check_has_a_claim_and_a_source():
    checks = json.loads(sayback("list", "--json").stdout)
    ids = [name for check in checks for name in check["ids"]]
    assert len(set(ids)) == len(ids) > 1000
    assert [check["check"] for check in checks if not check["claim"].endswith(".") or not check["source"]] == []


def test_fixtures_are_written_the_same_each_time(tmp_path):
    first, second = (sayback("fixtures", tmp_path / name, env={"PYTHONHASHSEED": name}) for name in "12")
    assert (first.returncode, second.returncode, "llama-server -m" in first.stdout) == (0, 0, True)
    one, two = ({path.name: path.read_bytes() for path in (tmp_path / name).glob("*.gguf")} for name in "12")
    assert one == two
    assert {"echo.gguf", "encoder.gguf"} <= one.keys()


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sayback", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "pytest", "rich", "jinja2", "hypothesis", "gguf", "tomlkit"}


def test_say_spells_out_what_the_terminal_cannot_show(url):
    done = sayback("say", url, "😀", env={"PYTHONIOENCODING": "cp1252"})
    assert (done.returncode, 'text     "\\U0001f600"' in done.stdout) == (0, True)
