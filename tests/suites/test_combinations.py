"""The suite `combinations`: it covers every pair, repeats no simpler finding, and lets none hide another."""

from itertools import combinations

import pytest

from judging import cases_under, judging
from reference import Change, options, serving
from reference.job import Refusal
from sayback import Route, Settings
from sayback.checks.catalogue import shipped
from sayback.fuzzing.combining import FEATURES
from sayback.fuzzing.symptoms import Symptom

CHOICES = {"required", "named", "none"}


def results_with(*changes, route=Route.CHAT_STREAM):
    with serving(*changes) as url, judging(Settings(target=url)) as judge:
        return list(map(judge, cases_under("combinations", [route])))


def findings(results):
    return {label for result in results if result.outcome == "fail" for label in result.message.split("; ")}


def test_rows_hold_every_pair():
    """Any `tool_choice` stands for all three, and a call for tools on offer. No reply is both a call and a schema's."""
    rows = [set(case.row.split("-")) for case in cases_under("combinations", [Route.CHAT])]
    rows = [row | ({"tools"} if "call" in row else set()) | ({"choice"} if row & CHOICES else set()) for row in rows]
    pairs = map(set, combinations([*(FEATURES.keys() - CHOICES), "choice"], 2))
    missing = [pair for pair in pairs if not any(pair <= row for row in rows)]
    assert sorted(map(sorted, missing)) == [["call", "schema"], ["choice", "schema"]]
    assert set().union(*rows) == {*FEATURES, "choice"}


def test_checks_cover_only_symptoms_that_exist():
    covered = [pair for check in shipped().rows for pair in getattr(check, "sayback_covers", ())]
    assert covered
    assert {symptom for _, symptoms in covered for symptom in symptoms} <= {symptom.value for symptom in Symptom}


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        "chat-stream-leaks-stop-prefix",
        "each-token-decoded-alone",
        "tool-calls-unparsed",
        "logprobs-ignored",
        "prompt-counted-for-each-choice",
        "no-role-with-include-usage",
    ],
)
def test_fault_that_a_simpler_check_reports_is_not_repeated(fault):
    assert findings(results_with(fault)) == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simple", "combined", "label"),
    [
        ("each-token-decoded-alone", "schema-is-ignored-with-two-choices", "text changed with n and schema"),
        ("chat-stream-leaks-stop-prefix", "second-choice-has-no-logprobs", "wrong logprobs with n and logprobs"),
        ("logprobs-ignored", "second-choices-call-is-not-parsed", "wrong calls with n and call"),
    ],
)
def test_simpler_fault_hides_no_other(simple, combined, label):
    assert findings(results_with(simple, combined)) == {label}


@pytest.mark.slow
def test_refused_pair_is_unsupported_and_the_rest_is_still_judged():
    def refusing(correct, job, fields):
        if fields.get("logprobs") and fields.get("tools"):
            raise Refusal("logprobs is not supported with tools")
        return correct(job, fields)

    refuses = Change(options.read_options, refusing)
    results = results_with(refuses)
    assert {result.outcome for result in results} == {"pass", "unsupported"}
    assert any(result.message.endswith("does not take logprobs and tools") for result in results)
    assert findings(results_with(refuses, "held-text-is-lost-from-arguments")) == {"wrong calls with stop and call"}


@pytest.mark.slow
def test_refused_tool_choice_is_no_pass():
    def refusing(correct, job, fields):
        if fields.get("tool_choice") not in (None, "none"):
            raise Refusal("this tool_choice needs a parser")
        return correct(job, fields)

    results = results_with(Change(options.read_options, refusing), route=Route.CHAT)
    forced = {each.id for each in results if "required" in each.id or "named" in each.id}
    assert {each.id for each in results if each.outcome != "pass"} == forced
    assert {each.outcome for each in results if each.id in forced} == {"unsupported"}
