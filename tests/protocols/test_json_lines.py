"""The JSON-lines protocol: what an adapter may write, and what becomes of one that misbehaves."""

import re
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from programs import command, run
from sayback import Model, Request, Route, Settings, Usage
from sayback.engine.session import Session
from sayback.errors import CrashedAtStart, NotRun, WouldNotStart
from sayback.exchange import repro_of
from sayback.models.ref import ECHO
from sayback.targets.environment import OWN_COMMAND, Environment
from sayback.targets.exec import AdapterTarget

pytestmark = pytest.mark.slow

MODEL = Model("echo", Path("echo.gguf"))
DONE = "say(done=True)"


def target(*load, timeout=30):
    return closing(AdapterTarget(shlex.split(command("scripted", *load)), Environment({}, OWN_COMMAND), timeout))


def request(code, route=Route.COMPLETION_STREAM):
    return Request(route, {"prompt": code})


@pytest.fixture
def session():
    with target() as adapter:
        yield Session(adapter, Settings())


def reply_to(session, code, route=Route.COMPLETION_STREAM):
    return session.send(ECHO, request(code, route))


def test_text_and_bytes_are_kept_as_they_came(session):
    reply = reply_to(session, f"say(text='é'); say(hex='e4ba'); say(hex='baff', reasoning='hm'); {DONE}")
    assert [chunk.data for chunk in reply.chunks] == [b"\xc3\xa9", b"\xe4\xba", b"\xba\xff"]
    assert (reply.choice.reasoning, reply.problem) == ("hm", None)


def test_one_line_may_hold_the_whole_answer(session):
    reply = reply_to(session, "say(text='a', finish_reason='stop', usage={'completion_tokens': 2}, done=True)")
    assert (reply.text, reply.finish_reason, reply.usage) == ("a", "stop", Usage(completion_tokens=2))


def test_nulls_and_a_false_done_end_nothing(session):
    reply = reply_to(session, "say(text='a', done=False, error=None); say(text='b', vector=None, done=True)")
    assert (reply.text, reply.problem) == ("ab", None)


def test_counts_after_the_finish_reason_are_no_further_choice(session):
    reply = reply_to(session, "say(finish_reason='stop'); say(usage={'prompt_tokens': 3}, done=True)")
    assert [delta.finish_reason for delta in reply.deltas] == ["stop"]


@pytest.mark.parametrize("kind", ["refusal", "error"])
def test_a_failure_ends_the_answer_and_keeps_the_text_before_it(session, kind):
    reply = reply_to(session, f"say(text='a'); say({kind}='no')")
    assert (reply.text, reply.problem.kind, reply.problem.message) == ("a", kind, "no")
    assert reply_to(session, "say(text='b', done=True)").text == "b"


def test_other_output_is_passed_over(session):
    reply = reply_to(session, r"""os.write(1, b'loading\n\xff\0\n\n[1]\n{"text": "a"}\r\n'); """ + DONE)
    assert (reply.text, reply.problem) == ("a", None)


def test_an_adapter_that_writes_before_it_reads_a_long_request_does_not_block(session):
    reply_to(session, f"{DONE}; print('x' * 300_000, flush=True)")
    assert reply_to(session, "say(text='a', done=True)  #" + "x" * 300_000).text == "a"


MISBEHAVIOUR = {
    "segfault": ("os.kill(os.getpid(), signal.SIGSEGV)", "crash", "signal 11"),
    "exit": ("say(text='a'); sys.exit(0)", "crash", "exited with status 0"),
    "exit-with-a-child-on-the-pipe": ("os.fork() and os._exit(4); time.sleep(600)", "crash", "status 4"),
    "closed-output": ("os.close(1); time.sleep(600)", "broken", "closed its output"),
    "broken-json": ("print('{\"text\": ', flush=True)", "malformed", "not JSON"),
    "deep-json": ("print('{\"text\": ' + '[' * 99 + ']' * 99 + '}', flush=True)", "malformed", "nested too deeply"),
    "text-is-a-number": ("say(text=5)", "malformed", "'text' is of type int"),
    "done-is-a-word": ("say(done='yes')", "malformed", "'done' is of type str"),
    "error-is-an-object": ("say(error={})", "malformed", "'error' is of type dict"),
    "count-is-a-string": ("say(usage={'prompt_tokens': '3'})", "malformed", "'prompt_tokens' is of type str"),
    "bad-hex": ("say(hex='xyz')", "malformed", "not hexadecimal"),
    "misspelt-key": ("say(txt='a')", "malformed", "'txt'"),
    "huge-line": ("print('{\"text\": \"' + 'a' * 100_000_000, flush=True)", "endless", "longer than 4 MB"),
    "endless-lines": ("while True: say(text='a')", "endless", "20000 chunks"),
    "endless-other-output": ("while True: print('a' * 999)", "endless", "longer than 4 MB"),
}


@pytest.mark.parametrize(("code", "kind", "words"), MISBEHAVIOUR.values(), ids=MISBEHAVIOUR)
def test_misbehaviour_spoils_one_reply_and_no_more(session, code, kind, words):
    problem = reply_to(session, code).problem
    assert problem.kind == kind
    assert words in problem.message
    after = reply_to(session, "say(text='next', done=True)")
    assert (after.text, after.problem) == ("next", None)


@pytest.mark.parametrize(
    ("route", "code"),
    [
        (Route.EMBEDDINGS, "say(vector=[[1.0]])"),
        (Route.DECODE, "say(vector=[float('nan')])"),
        (Route.DECODE, "say(text='a')"),
        (Route.TOKENIZE, "say(tokens=['1'])"),
    ],
)
def test_wrong_types_on_the_other_routes_are_malformed(session, route, code):
    assert reply_to(session, code, route).problem.kind == "malformed"


def test_a_line_after_the_end_is_not_taken_for_the_next_answer(session):
    reply_to(session, r"""os.write(1, b'{"refusal": "no"}\n{"done": true}\n')""")
    assert "after its last answer" in reply_to(session, "say(text='a', done=True)").problem.message


def test_a_hang_names_an_unfinished_line():
    with target(timeout=4) as adapter:
        problem = adapter.load(MODEL).client.send(request("""os.write(1, b'{"done": true}')""")).problem
    assert problem.kind == "hang"
    assert """no whole line of JSON: '{"done": true}'""" in problem.message


BAD_STARTS = {
    "exit": ("sys.exit('no GPU')", WouldNotStart, "exited with status 1 before it was ready.*no GPU"),
    "abort": ("os.abort()", CrashedAtStart, "signal 6"),
    "error": ("say(error='bad file', hint='Do this.')", WouldNotStart, "cannot load echo.gguf: bad file.Do this"),
    "refusal": ("say(refusal='no encoders')", NotRun, "does not load echo.gguf: no encoders"),
    "no-ready": ("say(ok=True)", WouldNotStart, "names no routes"),
    "ready-is-a-flag": ("say(ready=True)", WouldNotStart, "'ready' is of type bool"),
    "misspelt-route": ("say(ready={'routes': ['completions']})", WouldNotStart, "Did you mean 'completion'"),
    "route-is-a-list": ("say(ready={'routes': [[]]})", WouldNotStart, "lists of strings"),
    "concurrent": ("say(ready={'routes': ['chat'], 'features': ['concurrent']})", WouldNotStart, "'concurrent'"),
    "endless": ("while True: print('a' * 999)", WouldNotStart, "did not answer `load`: the reply is longer"),
}


@pytest.mark.parametrize(("code", "error", "pattern"), BAD_STARTS.values(), ids=BAD_STARTS)
def test_a_bad_start_names_its_cause(code, error, pattern):
    with target(code) as adapter, pytest.raises(error) as raised:
        adapter.load(MODEL)
    assert type(raised.value) is error
    assert re.search(pattern, str(raised.value), re.DOTALL)


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("", 2, "needs a command"),
        ("no-such-program-here", 3, "does not exist"),
        (shlex.join([sys.executable, "-c", "pass"]), 3, "exited with status 0 before it was ready"),
        (command("scripted", "time.sleep(600)"), 3, "did not answer `load`"),
    ],
    ids=["empty", "missing", "exits-at-once", "silent"],
)
def test_a_run_without_a_working_adapter_has_no_verdict(tmp_path, line, code, words):
    done = run(tmp_path, f"exec:{line}", "--suite", "control", "--timeout", 4)
    assert done.returncode == code
    assert words in done.words


def test_repro_gives_one_process_the_requests_that_one_process_served(session):
    code = "say(text=str(os.getpid()), done=True)  # '$HOME' `id`"
    replies = [reply_to(session, code), reply_to(session, code)]
    session.unload()
    replies.append(reply_to(session, code))
    output = subprocess.run(["sh", "-c", repro_of(replies)], capture_output=True, text=True, check=True).stdout
    first, second, third = re.findall(r'"text": "(\d+)"', output)
    assert first == second != third
