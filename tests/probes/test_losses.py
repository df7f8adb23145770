"""Engines that crash after they have replied, hang again and again, or were given too small a context."""

import json
import threading

import pytest

import engines
from command import invoked
from programs.configs import named
from reference import Change, api, serving
from sayback import Settings, run
from sayback.engine.session import Session
from sayback.exchange import Problem, Reply, Request, Route
from sayback.models.ref import ECHO
from sayback.policy.verdict import verdict_of
from sayback.protocols.client import Offer
from sayback.targets.base import Engine

CHECKS = """
import time
from sayback import Route, must

@must(routes=Route.CHAT)
def test_before(say):
    say("one")

@must(routes=Route.CHAT)
def test_trigger(say):
    say("STOP")

@must(routes=Route.CHAT)
def test_bystander(say):
    say("x")
    time.sleep(0.2)
    say("x")
"""


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    path = tmp_path_factory.mktemp("checks") / "test_late.py"
    path.write_text(CHECKS)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("keyword", ["", "not bystander"], ids=["in-the-next-check", "after-the-last-check"])
def test_crash_after_a_reply_is_traced_to_its_request(checks, tmp_path, keyword):
    settings = Settings(target="mine", config=str(named(tmp_path, "crashes_later")), suites=("late",))
    results = run(settings, checks=[checks], keyword=keyword).results
    (crash,) = (result for result in results if result.outcome != "pass")
    assert (crash.check, crash.harm, "signal 11" in crash.observed) == ("late/trigger", "crash", True)
    assert (crash.repro.count("curl"), "[[=STOP]]" in crash.repro) == (1, True)


@pytest.mark.heavy
@pytest.mark.slow
def test_crash_after_a_reply_blocks_a_gate(checks, tmp_path):
    options = ["--config", named(tmp_path, "crashes_later"), "--checks", checks, "-k", "late/trigger"]
    with serving() as old:
        done = invoked("gate", old, "mine", *options, "--json", tmp_path / "gate.json")
    (regression,) = json.loads((tmp_path / "gate.json").read_text())["regressions"]
    assert (done.exit_code, regression["what"]) == (1, "passed, and now crashes the engine")


@pytest.mark.slow
def test_running_server_that_goes_away_after_the_last_check_has_crashed(checks):
    def stops_later(correct, job):
        if b"[[=STOP]]" in job.body:
            threading.Timer(0.05, job.engine.memory["server"].stop).start()
        return correct(job)

    with serving(Change(api.respond, stops_later)) as url:
        report = run(Settings(target=url), checks=[checks], keyword="late/trigger")
    assert ([result.harm for result in report.results], verdict_of(report).exit_code) == (["crash"], 1)


class Hanging:
    """A target, its client and its process at once."""

    offer = Offer(frozenset(Route), frozenset())

    def load(self, model):
        return Engine(self, self)

    def send(self, request):
        return Reply(problem=Problem("hang", "no reply"))

    def ending(self, wait=0):
        return ""

    def close(self):
        pass


def test_engine_that_can_be_restarted_is_never_given_up():
    session = Session(Hanging(), Settings())
    faults = [session.send(ECHO, Request(Route.CHAT, {})).problem.fault for _ in range(9)]
    assert (faults, session.fatal) == (["hang"] * 9, None)


@pytest.mark.engine
def test_context_that_is_too_small_is_no_verdict_and_is_named():
    report = run(Settings(target=engines.llama_server(9222), engine_args="-c 512"), keyword="end_token_first")
    verdict = verdict_of(report)
    assert (verdict.exit_code, verdict.reason) == (
        3,
        "the engine's context of about 512 tokens is too small to judge it",
    )
