"""The suite `scale` on real engines: their own faults, and planted ones."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import pytest

import engines
from judging import cases_for, judge_of
from sayback import Problem, Settings
from sayback.checks.catalogue import check_id
from sayback.engine.session import Session
from sayback.results.ids import matches
from sayback.targets.resolve import resolve
from tampering import Tampered, with_fields

pytestmark = pytest.mark.engine


@cache
def all_cases():
    return cases_for(Settings(suites=("scale", "tools")))


def outcomes(build, *patterns, **tampering):
    resolved = resolve(Settings(target=engines.llama_server(build), timeout=120))
    with closing(resolved.open()) as opened:
        judge = judge_of(Session(Tampered(opened, **tampering), resolved.settings))
        cases = [case for pattern in patterns for case in all_cases() if matches(pattern, case.id)]
        return {judge(case).unfolded().outcome for case in cases}


def cut(field, length):
    """As a wrapper does that keeps only the end."""
    return with_fields(lambda fields: fields | {field: fields[field][-length:]} if field in fields else fields)


def failing_if(is_hit):
    def tamper(reply):
        return replace(reply, problem=Problem("refusal", "it broke", 500)) if is_hit(reply.sent) else reply

    return tamper


def after(count):
    sent = []
    return failing_if(lambda request: sent.append(request) or len(sent) > count)


def at_most(limit):
    return with_fields(lambda fields: fields | {"max_tokens": min(fields.get("max_tokens", limit), limit)})


ON_NULL = {"reply": failing_if(lambda sent: ": null" in sent)}
PLANTED = {
    "scale/one_of_dozens_of_tools_is_called/last-nested/echo-long/chat": {"request": cut("tools", 2)},
    "scale/large_schema_is_served/long-enum": {"reply": failing_if(lambda sent: "v298" in sent)},
    "scale/long_prompt_is_read_whole/echo-long/completion": {"request": cut("prompt", 4096)},
    "scale/conversation_of_many_turns/plain": {"request": cut("messages", 21)},
    "scale/long_reply_reaches_its_limit/echo-long/completion": {"request": at_most(512)},
    "scale/reply_without_a_limit_is_not_cut": {"request": at_most(512)},
    "scale/requests_wait_in_a_queue/echo-long/completion": {"reply": after(20)},
    "scale/clients_leave_in_numbers": {"reply": after(26)},
    "scale/each_model_of_a_server_answers_for_itself": {
        "request": with_fields(lambda fields: {name: each for name, each in fields.items() if name != "model"})
    },
    "scale/null_field_of_openai/stop/chat": ON_NULL,
    "scale/null_field_of_messages/system": ON_NULL,
    "scale/null_field_of_responses/store": ON_NULL,
}
# A build with the fault, and one without it if there is any.
FOUND = {
    "scale/requests_that_fit_alone_are_served_together/completion": (9222, 6441),
    "scale/models_are_swapped_under_concurrent_requests/cold": (9222, None),
    "scale/null_field_of_a_message/name": (9222, None),
    "scale/null_field_of_the_native_api/json_schema/native/completion": (9222, None),
    "scale/picture_reaches_the_model_wherever_it_stands/messages-result": (9222, None),
    "tools/large_bounds_in_a_schema_do_no_harm/max-length": (7327, 6999),
}


@pytest.mark.parametrize("pattern", PLANTED)
def test_planted_fault_is_caught(pattern):
    assert outcomes(9222, pattern, **PLANTED[pattern]) == {"fail"}


@pytest.mark.heavy
def test_each_passes_without_its_fault():
    others = ("scale/null_field_of_a_message/refusal", "scale/picture_reaches_the_model_wherever_it_stands/*-earlier")
    assert outcomes(9222, *PLANTED) == {"pass"}
    assert "fail" not in outcomes(9222, *others)


@pytest.mark.heavy
@pytest.mark.parametrize("pattern", FOUND)
def test_fault_of_a_released_build_is_found(pattern):
    bad, good = FOUND[pattern]
    assert outcomes(bad, pattern) == {"fail"}
    assert good is None or outcomes(good, pattern) == {"pass"}


def test_every_check_can_fail():
    checks = {check_id(case.function) for case in all_cases() if case.suite == "scale"}
    assert checks <= {"/".join(name.split("/")[:2]) for name in (*PLANTED, *FOUND)}
