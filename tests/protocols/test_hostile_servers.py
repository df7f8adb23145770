"""Whatever a server does, a run ends in a clear finding or in exit 3. Each server here is a fake on loopback."""

import functools
import itertools
import json
import random
import tracemalloc
from dataclasses import replace

import pytest

from command import sayback
from judging import all_cases, cases_under, judged, judging
from reference import Change, api, server, serving
from reference.hostile import BEHAVIOURS, send
from sayback import Route, Settings, run
from sayback.checks.catalogue import check_id
from sayback.policy.verdict import verdict_of
from sayback.protocols import http
from sayback.protocols.address import Address
from sayback.protocols.client import MAX_REPLY_BYTES

CHECK = "stop/stop_string_ends_the_reply"
HANG, LONG, CUT = "no complete reply within", "longer than 4 MB", "connection ended before the reply did"
# What each is called in the finding, and whether it counts as a hang.
ENDINGS = {
    "never-answers": (HANG, "hang"),
    "drips-its-headers": (HANG, "hang"),
    "drips-a-byte-a-second": (HANG, "hang"),
    "sends-comments-for-ever": (HANG, "hang"),
    "streams-without-end": (LONG, "hang"),
    "sends-a-100-mb-line": (LONG, "hang"),
    "sends-a-100-mb-header": ("is not HTTP", ""),
    "sends-a-compressed-reply": ("compressed", ""),
    "sends-deep-json": ("nested too deeply", ""),
    "sends-a-million-objects": ("more than 100000 lists and objects", ""),
    "sends-invalid-json": ("not JSON", ""),
    "sends-wrong-types": ("is of type", ""),
    "sends-nan": ("NaN is not a JSON value", ""),
    "sends-an-html-error-page": ("HTTP 502: no error object, in a body of type text/html", ""),
    "sends-an-html-page-with-200": ("text/html", ""),
    "speaks-another-protocol": ("is not HTTP", ""),
    "sends-less-than-it-announced": (CUT, ""),
    "resets-the-connection": (CUT, ""),
}


def hostile(misbehave, when=lambda job: True):
    return Change(server.serve, lambda correct, job: misbehave(job) if when(job) else correct(job))


def has_a_stop(job):
    return b'"stop"' in job.body


def test_every_behaviour_has_an_ending():
    assert ENDINGS.keys() == BEHAVIOURS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("route", [Route.CHAT, Route.COMPLETION_STREAM], ids=["whole", "stream"])
@pytest.mark.parametrize("name", ENDINGS)
def test_misbehaviour_on_one_request_is_a_finding(name, route):
    words, fault = ENDINGS[name]
    with serving(hostile(BEHAVIOURS[name], has_a_stop)) as url:
        (result,) = judged(Settings(target=url, timeout=2 if words == HANG else 30), CHECK, [route])
    assert (result.outcome, result.fault) == ("fail", fault)
    assert words in result.observed
    assert '"stop": ["STOP"]' in result.repro
    assert len(repr(result)) < 200_000


@pytest.mark.slow
@pytest.mark.parametrize("name", ENDINGS)
def test_misbehaviour_on_every_request_is_no_verdict(name):
    words, _ = ENDINGS[name]
    with serving(hostile(BEHAVIOURS[name])) as url:
        results = list(judged(Settings(target=url, timeout=0.3 if words == HANG else 30), "stop"))
    assert {result.outcome for result in results} == {"error"}
    assert "the server serves no request" in results[0].message
    assert words in results[0].message


@pytest.mark.slow
@pytest.mark.parametrize("name", ["streams-without-end", "sends-a-100-mb-line", "sends-a-million-objects"])
def test_memory_stays_bounded(name):
    all_cases()
    with serving(hostile(BEHAVIOURS[name], has_a_stop)) as url:
        tracemalloc.start()
        try:
            list(judged(Settings(target=url), CHECK, [Route.COMPLETION_STREAM]))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 20 * MAX_REPLY_BYTES  # less than the line of 100 MB


def test_run_gives_up_after_five_endless_replies():
    asked = []

    def endless(job):
        asked.append(job)
        BEHAVIOURS["sends-a-100-mb-line"](job)

    with serving(hostile(endless, has_a_stop)) as url:
        report = run(Settings(target=url, suites=("stop",)))
    assert len(asked) == 5
    assert "gave up after 5 replies" in report.obstacle.message
    assert verdict_of(report).exit_code == 1


@pytest.mark.slow
def test_server_that_hangs_for_good_ends_the_run():
    def stuck(job):
        if has_a_stop(job):
            job.engine.memory["stuck"] = True
        return "stuck" in job.engine.memory

    with serving(hostile(BEHAVIOURS["never-answers"], stuck)) as url:
        first, *rest = judged(Settings(target=url, timeout=2), CHECK)
    assert (first.outcome, first.fault) == ("fail", "hang")
    assert {(result.outcome, result.message) for result in rest} == {("error", "the server has stopped answering")}


@pytest.mark.slow
def test_server_that_dies_mid_run(tmp_path):
    def die(job):
        job.engine.memory["server"].stop()

    with serving(hostile(die, has_a_stop)) as url:
        done = sayback("run", url, "--suite", "stop", "--json", tmp_path / "report.json")
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    assert done.returncode == 1
    assert "the server went away during this request" in done.output
    assert [result["fault"] for result in results if result["outcome"] == "fail"] == ["crash"]
    assert any(result["outcome"] == "error" for result in results), "the rest has no verdict"


@pytest.mark.slow
def test_html_error_page_is_exit_3():
    with serving(hostile(BEHAVIOURS["sends-an-html-error-page"])) as url:
        done = sayback("run", url, "--suite", "utf8")
    assert done.returncode == 3
    assert "HTTP 502" in done.output
    assert "<script>" not in done.output


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_redirect_is_not_followed(status, monkeypatch):
    monkeypatch.setenv("SAYBACK_API_KEY", "key-for-the-first-host")
    visits = []
    with serving(hostile(visits.append)) as elsewhere:
        redirect = hostile(lambda job: send(job, b"", status, Location=elsewhere + job.path))
        with serving(redirect) as url:
            (result,) = judged(Settings(target=url), CHECK, [Route.CHAT])
    assert visits == []
    assert result.outcome == "error"
    assert f"HTTP {status}: a redirect to {elsewhere}" in result.message


def limited(retry_after):
    return lambda job: send(job, b'{"error": {"message": "slow down"}}', 429, **{"Retry-After": retry_after})


@pytest.mark.parametrize(
    ("retry_after", "waits"),
    [
        ("2", [2, 2, 2]),
        ("0.5", [0.5, 0.5, 0.5]),
        ("soon", [1, 1, 1]),
        ("-5", [1, 1, 1]),
        ("Thu, 01 Jan 1970 00:00:00 GMT", [0, 0, 0]),
        ("3600", []),
        ("9" * 400, []),
        ("Fri, 31 Dec 9999 23:59:59 GMT", []),
    ],
    ids=["seconds", "fraction", "word", "negative", "past", "an-hour", "huge", "future"],
)
def test_rate_limit_that_stays_is_no_verdict(retry_after, waits, monkeypatch):
    slept = []
    monkeypatch.setattr(http, "sleep", slept.append)
    with serving(hostile(limited(retry_after))) as url, pytest.raises(http.NoVerdict, match="too many requests"):
        http.exchange(Address(url), "/v1/completions", b"{}", 30)
    assert slept == waits


def test_rate_limit_that_lifts_changes_nothing():
    requests = itertools.count()
    with serving(hostile(limited("0"), lambda job: next(requests) % 3 < 2)) as url:
        assert {result.outcome for result in judged(Settings(target=url), CHECK)} == {"pass"}


ODD_VALUES = [None, True, -1, 10**400, 1.5, "", "\ud800", [], [[]], [None], {}, {"a": {}}, "1e999"]


def places_in(value):
    keys = value if isinstance(value, dict) else range(min(len(value), 2)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places_in(value[key])]]


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["stream", "usage", "logprobs", "tools", "embeddings"])
def test_odd_values_never_break_a_check(suite):
    """One value of each reply is replaced or removed, once the check's prerequisites have passed."""
    dice, armed = random.Random(suite), []

    def mutated(correct, job, value):
        if armed and dice.random() < (0.3 if job.route and job.route.streamed else 1):
            value = json.loads(json.dumps(value))
            parent, key = dice.choice(places_in(value))
            parent[key] = dice.choice(ODD_VALUES)
            if dice.random() < 0.15:
                del parent[key]
        return json.dumps(value).replace('"1e999"', "1e999").encode()

    def spoilt(case):
        @functools.wraps(case.function)
        def check(**arguments):
            armed.append(True)
            try:
                return case.function(**arguments)
            finally:
                armed.clear()

        return replace(case, function=check)

    slow = ("first_text", "limit_is_exact", "pieces", "hold_up", "error_", "batch_larger", "long_text")
    cases = [case for case in cases_under(suite) if not any(word in case.id for word in slow)]
    with serving(Change(api.serialise, mutated)) as url, judging(Settings(target=url)) as judge:
        needed = {name for case in cases for name in case.check.after}
        results = [judge(case if check_id(case.function) in needed else spoilt(case)) for case in cases]
    assert {result.id: result.message for result in results if result.outcome == "error"} == {}
    assert any(result.outcome == "fail" for result in results)
