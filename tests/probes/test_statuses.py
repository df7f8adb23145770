"""What an HTTP status means for a check: a refusal, a failure, a retry, or the end of the run."""

import itertools

import pytest

from judging import judged
from reference import Change, api, server, serving
from reference.hostile import send
from reference.job import Refusal
from sayback import Problem, Route, Settings
from sayback.protocols import http

OPTIONAL, PLAIN = "usage/n_gives_that_many_choices", "stop/stop_string_ends_the_reply"
OVERSIZED = "state/oversized_prompt_is_refused_or_answered"


def answering(misbehave, when):
    return serving(Change(server.serve, lambda correct, job: misbehave(job) if when(job) else correct(job)))


def result_of(url, check, route=Route.CHAT):
    (result,) = judged(Settings(target=url), check, [route])
    return result


@pytest.mark.parametrize(
    ("status", "message", "outcome"),
    [
        (400, "boom", "unsupported"),
        (501, "boom", "unsupported"),
        (500, "Only one completion choice is allowed", "unsupported"),
        (500, "boom", "fail"),
        (502, "upstream went away", "fail"),
    ],
)
def test_5xx_is_a_refusal_only_if_it_says_so(status, message, outcome):
    with answering(lambda job: server.transmit(job, api.refuse(job, Refusal(message, status))), asks_for_n) as url:
        result = result_of(url, OPTIONAL)
    assert (result.outcome, result.harm) == (outcome, "server-error" if outcome == "fail" else "")


def asks_for_n(job):
    return b'"n": ' in job.body


@pytest.mark.parametrize(
    ("message", "refuses"),
    [
        ("Unsupported param: best_of", True),
        ("Only no echo is supported", True),
        ("tools param requires --jinja flag", True),
        ("Cannot use tools with stream", True),
        ("logprobs is not supported with tools + stream", True),
        ("this model doesn't support tools", True),
        ("Service not available", False),
        ("Failed to parse input at pos 22", False),
        ("Internal Server Error", False),
    ],
)
def test_messages_that_say_a_feature_is_not_offered(message, refuses):
    assert Problem("refusal", message, 500).is_refusal == refuses


@pytest.mark.parametrize(("error", "outcome"), [(b'"code": 400', "unsupported"), (b'"code": 500', "fail")])
def test_error_within_a_stream_is_judged_by_its_own_code(error, outcome):
    event = b'data: {"error": {"message": "boom", %s}}\n\n' % error
    with answering(lambda job: send(job, [event], content_type="text/event-stream"), asks_for_n) as url:
        assert result_of(url, OPTIONAL, Route.CHAT_STREAM).outcome == outcome


@pytest.mark.parametrize(("times", "outcome", "waits"), [(1, "pass", [1]), (99, "fail", [1, 1, 1])])
def test_503_is_tried_again(times, outcome, waits, monkeypatch):
    slept, seen = [], itertools.count()
    monkeypatch.setattr(http, "sleep", slept.append)

    def busy(job):
        send(job, b'{"error": {"message": "busy"}}', 503, **{"Retry-After": "1"})

    with answering(busy, lambda job: b'"stop"' in job.body and next(seen) < times) as url:
        assert (result_of(url, PLAIN).outcome, slept) == (outcome, waits)


def test_early_hints_are_passed_over():
    def hinting(correct, job):
        job.wire.sendall(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n")
        correct(job)

    with serving(Change(server.serve, hinting)) as url:
        assert result_of(url, PLAIN).outcome == "pass"


@pytest.mark.parametrize(("longest", "outcome"), [(4000, "pass"), (0, "error")])
def test_403_is_about_the_key_only_if_a_plain_request_gets_it_too(longest, outcome):
    def firewall(job):
        send(job, b"<h1>Request blocked</h1>", 403, "text/html")

    with answering(firewall, lambda job: len(job.body) > longest) as url:
        result = result_of(url, OVERSIZED)
    assert (result.outcome, "wants an API key" in result.message) == (outcome, outcome == "error")
