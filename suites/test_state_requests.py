"""Requests that are malformed, and valid ones that say no more than a plain one."""

from typing import Any

from sayback import DICE, WHOLE, Failure, Feature, Harm, Reply, Request, Say, cases, expect, must, should
from sayback.errors import A_REPLY
from sayback.sources import HTTP_STATUS, OPENAI_CHAT

SUITE = "state"
NULLABLE = (
    "n", "seed", "top_p", "presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "stream_options",
)  # fmt: skip
# A server that takes one of these values knows the field. `n` has none: the reference lets a model refuse any `n`.
IN_USE: dict[str, Any] = {
    "temperature": 0.5,
    "seed": 7,
    "top_p": 0.5,
    "presence_penalty": 0.5,
    "frequency_penalty": 0.5,
    "logit_bias": {"0": 1},
    "logprobs": True,
    "stream_options": {"include_usage": True},
}


@should(HTTP_STATUS, needs=Feature.HTTP, routes=WHOLE, sequence=True, harm=Harm.SHAPE)
@cases("body", {"not-json": b'{"model": "echo", "prompt": ', "empty": b"", "array": b"[1, 2]", "wrong-types": None})
def test_malformed_request_gets_a_4xx(say: Say, body: bytes | None) -> None:
    """A malformed request gets a 4xx with an error object, and the next request is served."""
    problem = say.attempt(Request(say.route, {"messages": 5, "prompt": {"a": True}, "max_tokens": 4}, body)).problem
    assert (f"{problem.kind} {(problem.status or 0) // 100}xx" if problem else "accepted") == "refusal 4xx"
    expect(say("one"), "one")


def is_refused(reply: Reply) -> bool:
    return reply.problem is not None and reply.problem.is_refusal


def takes(say: Say, field: str) -> bool:
    if field not in IN_USE:
        return False
    value = 1 if field == "logprobs" and not say.route.chat else IN_USE[field]
    return not say.tries("one", **{field: value}).problem


@must(OPENAI_CHAT, needs=(Feature.OPENAI, Feature.ANY_FIELD), revision=2, edition=2)
@cases(
    "options",
    {
        "null": dict.fromkeys(NULLABLE),
        "null-temperature": {"temperature": None},
        "default": {"n": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0, "logit_bias": {}, "user": "u"},
    },
)
def test_neutral_parameters_change_nothing(say: Say, options: dict[str, Any]) -> dict[str, list[str]]:
    """A parameter that is null or at its default changes nothing, and is refused only where all its values are."""
    dice = [] if "temperature" in options else [DICE, DICE]
    reply, refused = say.tries("one", *dice, **options), []
    if is_refused(reply):
        for field, value in options.items():
            alone = say.tries("one", **{field: value})
            if is_refused(alone):
                refused.append(field)
                if takes(say, field):
                    message = f"{field} is taken with another value"
                    raise Failure(
                        message, expected=A_REPLY, observed=str(alone.problem), harm=Harm.SERVER_ERROR, reply=alone
                    )
        reply = say.tries("one", *dice, **{field: options[field] for field in options if field not in refused})
    expect(say.accepted(reply), "one" + "<A>" * len(dice), "stop")
    return {"refused": refused}
