"""The suites, and a user's own checks, under plain pytest."""

import json
import subprocess
import sys

import pytest

from reference import Change, serving, text
from sayback import STREAMED
from sayback.paths import SUITES

pytestmark = pytest.mark.slow

OWN_CHECKS = '''
from sayback import WHOLE, Route, cases, expect, must, observed, should

@must("my spec")
@cases("word", {"first": "one", "second": "Hello"})
def test_word(say, word):
    """A word comes back."""
    assert say(word).text == word

@should(routes=Route.CHAT)
def test_wish(say):
    assert say("one").text == "two"

@observed(routes=WHOLE)
def test_count(say):
    return say("one", usage=True).usage.completion_tokens

@must(routes=Route.CHAT, after="own/wish")
def test_later(say):
    expect(say("one"), "one", "stop")

@must()
def test_vector(embed):
    embed.expect(embed("hello"), embed.golden("hello"))
'''


@pytest.fixture(scope="module")
def url():
    with serving() as url:
        yield url


def plain_pytest(folder, target, *arguments):
    options = [f"--sayback-target={target}", "--sayback-json=run.json", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    saved = folder / "run.json"
    done.results = {r["id"]: r for r in json.loads(saved.read_text())["results"]} if saved.exists() else {}
    done.outcomes = {name: result["outcome"] for name, result in done.results.items()}
    return done


@pytest.mark.heavy
def test_suites_give_the_same_results_with_and_without_workers(tmp_path):
    with serving(Change(text.release, lambda *_: "", STREAMED)) as url:
        alone, shared = (plain_pytest(tmp_path, url, SUITES / "test_stop_strings.py", *n) for n in ([], ["-n", 2]))
    assert (alone.returncode, shared.returncode) == (1, 1)
    assert alone.outcomes == shared.outcomes
    assert {r["route"] for r in alone.results.values() if r["outcome"] == "fail"} == {r.value for r in STREAMED}
    assert "curl" in shared.stdout


def test_own_checks_get_ids_levels_and_values(tmp_path, url):
    (tmp_path / "test_own.py").write_text(OWN_CHECKS)
    done = plain_pytest(tmp_path, url)
    assert done.returncode == 0, done.stdout
    word, wish = done.results["own/word/second/chat-stream"], done.results["own/wish/chat"]
    assert (word["outcome"], word["claim"], word["source"]) == ("pass", "A word comes back.", "my spec")
    assert (wish["outcome"], wish["level"], wish["expected"], wish["observed"]) == ("fail", "should", "two", "one")
    assert done.results["own/count/completion"]["observed"] == 2
    assert (done.outcomes["own/later/chat"], done.outcomes["own/vector/embeddings"]) == ("not-run", "pass")
    assert plain_pytest(tmp_path, url, "--sayback-strict").returncode == 1


def test_an_ordinary_failure_beside_the_checks_still_fails_the_run(tmp_path, url):
    (tmp_path / "test_own.py").write_text(f"{OWN_CHECKS}\ndef test_mine():\n    assert 1 == 2\n")
    assert plain_pytest(tmp_path, url).returncode == 1


def test_a_check_that_breaks_is_no_verdict(tmp_path, url):
    (tmp_path / "test_own.py").write_text("def test_typo(say):\n    say('one').txet\n")
    done = plain_pytest(tmp_path, url)
    assert (done.returncode, set(done.outcomes.values())) == (3, {"error"})


def test_an_unreachable_target_is_never_green(tmp_path):
    with serving() as url:
        pass
    done = plain_pytest(tmp_path, url, SUITES / "test_usage_limits.py")
    assert (done.returncode, set(done.outcomes.values())) == (3, {"error"})
    assert "cannot reach" in done.stdout


def test_a_conftest_can_supply_the_target(tmp_path, url):
    (tmp_path / "test_own.py").write_text(OWN_CHECKS)
    (tmp_path / "conftest.py").write_text(f"""
import pytest
from sayback import Settings
from sayback.targets.resolve import resolve

@pytest.fixture(scope="session")
def sayback_target():
    return resolve(Settings(target={url!r})).open()
""")
    assert plain_pytest(tmp_path, "mine").outcomes["own/word/first/chat"] == "pass"


def test_report_replaces_no_input(tmp_path, url):
    (texts := tmp_path / "texts.json").write_text('["mine"]')
    options = [f"--sayback-target={url}", f"--sayback-texts={texts}", f"--sayback-json={texts}"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True)
    assert ("would replace" in done.stderr, texts.read_text()) == (True, '["mine"]')
