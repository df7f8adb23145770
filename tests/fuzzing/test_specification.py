"""The executable specification, on cases worked out from the API reference."""

from dataclasses import replace

import pytest
from hypothesis import given

from sayback import Route
from sayback.checks.catalogue import Place
from sayback.fuzzing.cause import cause_of
from sayback.fuzzing.search import RUNS, trials
from sayback.fuzzing.specification import allowed
from sayback.fuzzing.symptoms import Symptom
from sayback.fuzzing.trial import Trial
from sayback.models.ref import ECHO
from sayback.protocols.dialects.openai import DIALECT
from sayback.script import script_of, spell, text_of, undamaged

CHAT = Place(ECHO, Route.CHAT)
TRIALS = trials({CHAT: DIALECT.offer}, RUNS)
STRADDLE = (b"a\xe4", b"\xba\xba\xe7", b"\x94\x9fz")


@pytest.mark.parametrize(
    ("tokens", "stops", "budget", "texts", "reasons", "counts"),
    [
        ((), (), None, {""}, {"stop"}, {0, 1}),
        (("a", "b"), (), 2, {"ab"}, {"length"}, {2}),
        (("a", "b"), (), 3, {"ab"}, {"stop", "length"}, {2, 3}),
        (("one", " ST", "OP", "x"), ("STOP",), None, {"one "}, {"stop"}, {1, 2, 3}),
        (("one", " ST", "OP"), ("STOP",), 2, {"one ST"}, {"length"}, {2}),
        (("one", "STOP"), ("STOP",), 2, {"one"}, {"stop", "length"}, {1, 2}),
        (("x", "1A2B3"), ("B", "A"), None, {"x1"}, {"stop"}, {1, 2}),
        (("a", "b", "c"), ("abc", "b"), None, {"a"}, {"stop"}, {1, 2}),
        (("abc",), ("abc", "b"), None, {"", "a"}, {"stop"}, {0, 1}),
        (STRADDLE, (), 2, {"a人"}, {"length"}, {2}),
        (STRADDLE, ("人",), None, {"a"}, {"stop"}, {0, 1, 2, 3}),
        (("S", b"\xff", "T"), ("ST",), None, {"", "ST"}, {"stop"}, {0, 1, 2, 3, 4}),
        (("x", *spell("😀")), (), 3, {"x"}, {"length"}, {3}),
    ],
)
def test_allowed_replies(tokens, stops, budget, texts, reasons, counts):
    replies = allowed(script_of(*tokens), stops, budget)
    assert {reply.text for reply in replies} == texts
    assert {reason for reply in replies for reason in reply.finish_reasons} == reasons
    assert {count for reply in replies for count in reply.counts} == counts


@given(TRIALS)
def test_some_reply_is_allowed_and_none_invents_text_or_overruns(trial):
    assert trial.is_sound
    trial = replace(trial, budget=trial.answer_budget)
    replies = allowed(trial.tokens, trial.stops, trial.budget)
    assert replies
    for reply in replies:
        assert undamaged(text_of(b"".join(trial.tokens[: trial.budget]))).startswith(reply.text)
        assert max(reply.counts) <= (trial.budget or len(trial.tokens) + 1)
        assert trial.damaged or not any(stop in reply.text for stop in trial.stops)


@given(TRIALS)
def test_polishing_always_ends(trial):
    def size(each):
        return (
            len(each.settings),
            len(each.tokens + each.thoughts) + len(each.calls),
            len(b"".join(each.tokens + each.thoughts)),
            sum(token != b"a" for token in each.tokens + each.thoughts),
            len("".join(each.stops + each.calls)),
            each.budget or 0,
        )

    assert all(size(smaller) < size(trial) for smaller in trial.smaller())


@pytest.mark.parametrize(
    ("trial", "traits"),
    [
        (Trial(CHAT, (b"a",)), set()),
        (Trial(CHAT, (b"\xa3",)), {"invalid-bytes"}),
        (Trial(CHAT, STRADDLE), {"split-character", "straddling-token"}),
        (Trial(CHAT, (b"a",), ("ab",), 1), {"held-prefix", "budget"}),
        (Trial(CHAT, (b"a", b"b"), ("ab", "b")), {"stop-string", "stop-across-tokens", "several-stops"}),
        (Trial(CHAT, (), tools=True, calls=("",), logprobs=True), {"tools", "call", "logprobs"}),
    ],
)
def test_traits(trial, traits):
    assert cause_of(Symptom.ERROR, trial).traits == traits
