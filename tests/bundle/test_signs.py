"""Knowing a fault again in a raw reply, and making its request smaller."""

import json

import pytest

from records import result
from sayback.bundle.signs import fault_of
from sayback.bundle.subject import smallest
from sayback.bundle.verdict import BAD, GOOD, SKIP, traits_of, verdict

ERROR = '{"error": {"code": 500, "message": "no"}}'


def whole(text, tokens=3, **more):
    choice = {"index": 0, "message": {"content": text}, "finish_reason": "stop"}
    return json.dumps({"id": text, "choices": [choice], "usage": {"completion_tokens": tokens}, **more}, indent=1)


def stream(*texts, role=None):
    deltas = [{"role": role}, *({"content": text} for text in texts)]
    return "".join(f"data: {json.dumps({'choices': [{'index': 0, 'delta': each}]})}\n\n" for each in deltas)


def judge(expected, observed, bad, good=None, **details):
    failure = result("a/b/chat", "fail", expected=expected, observed=observed, repro="curl x", **details)
    fault = json.loads(fault_of(failure, traits_of(bad), good and traits_of(good)).dumps())
    return lambda reply: verdict(fault, traits_of(reply))[0]


def test_wrong_text_is_known_however_it_is_cut_and_whatever_else_changed():
    judged = judge({"text": "one ST"}, {"text": "one"}, stream("one"))
    replies = [stream("o", "ne", role="assistant"), whole("one", new=1), stream("one", " ST"), ERROR]
    assert list(map(judged, replies)) == [BAD, BAD, GOOD, SKIP]


def test_a_wrong_count_is_known_by_its_field():
    judged = judge([263, 6], [263, 3], whole("a"), whole("a", 6, new=1))
    assert list(map(judged, [whole("a", new=1), whole("a", 6)])) == [BAD, GOOD]
    judged = judge({"tokens": 6}, {"tokens": 3}, whole("a"))
    assert list(map(judged, [whole("a", new=1), whole("a", 6)])) == [BAD, GOOD]


def test_an_error_is_the_fault_or_its_cure_as_the_check_says():
    assert list(map(judge("a reply", "HTTP 500: no", ERROR), [ERROR, whole("a")])) == [BAD, GOOD]
    assert list(map(judge("an error", "a", whole("a")), [whole("a"), ERROR])) == [BAD, GOOD]


def test_a_fault_of_layout_takes_a_good_reply_to_be_told_from_its_cure():
    bad, good = stream("a"), stream("a", role="assistant")
    assert list(map(judge("a role", "none", bad, good), [bad, good])) == [BAD, GOOD]
    assert list(map(judge("a role", "none", bad), [bad, good])) == [BAD, SKIP]


def test_a_race_is_never_called_cured():
    assert judge("a", "b", whole("b"), rate="1 of 9")(whole("a")) == SKIP


@pytest.mark.parametrize("line", ['{"choices": [{"text": "a"}]}', "{'choices': [{'text': 'a', 'logprobs': None}]}"])
def test_lines_of_json_and_of_python_are_read(line):
    assert traits_of(f"{line}\n{line}\n")["text"] == "aa"


def test_every_part_that_the_fault_does_not_need_is_left_out():
    fields = {"model": "m", "n": 2, "stop": ["a", "b", "c"], "tools": [{"name": "f", "strict": True}]}

    def shows(candidate):
        return "b" in candidate.get("stop", []) and "strict" in str(candidate)

    assert smallest(fields, shows) == {"model": "m", "stop": ["b"], "tools": [{"strict": True}]}
