"""The forms of history that only the Messages API has, as the model reads them back."""

import re
from typing import Any

from sayback import CHAT, Api, Failure, Harm, Route, Say, Verbatim, cases, must
from sayback.probes.tools import calling, result
from sayback.protocols.dialects.messages import NEWER
from sayback.sources import ANTHROPIC_CLIENT, MESSAGES

SUITE = "messages"
AS_SENT = "prompt/prompt_is_what_was_sent"
CALLS_ARE_READ = ("tools/earlier_call_reaches_the_model", "tools/result_of_a_call_reaches_the_model")
WHOLE_CHAT: dict[str, Any] = {"apis": Api.MESSAGES, "routes": Route.CHAT}
CACHED: dict[str, Any] = {"cache_control": {"type": "ephemeral"}}
NO = {"role": "assistant", "content": "No."}
AFTER = {"role": "user", "content": "After."}
Message = dict[str, Any]


def text(words: str, **more: Any) -> Message:
    return {"type": "text", "text": words, **more}


def outcome(number: int = 0, **fields: Any) -> Message:
    return {"type": "tool_result", "tool_use_id": result("", number)["tool_call_id"], **fields}


def user(*blocks: Message) -> Verbatim:
    return Verbatim(role="user", content=list(blocks))


def expect_words(heard: str, *words: str) -> None:
    """Assert that the model found each of these once, and in this order."""
    __tracebackhide__ = True
    if (found := re.findall("|".join(map(re.escape, words)), heard)) != list(words):
        raise Failure(f"the model found {heard!r}", expected=list(words), observed=found, harm=Harm.TEXT)


@must(MESSAGES, **WHOLE_CHAT, after=AS_SENT)
def test_every_system_block_reaches_the_model(say: Say) -> None:
    """Of a `system` in several blocks none is lost."""
    plain = [{"role": "system", "content": "Padding. first second third"}]
    blocks = [text("Padding. first"), text("second"), text("third")]
    expect_words(say.reads_back("Last?", plain, extra={"system": blocks}).heard, "first", "second", "third", "Last?")


@must(ANTHROPIC_CLIENT, **WHOLE_CHAT, optional=True, after=(AS_SENT, "messages/newer_version_is_served"), edition=3)
def test_system_turn_reaches_the_model(say: Say) -> None:
    """In the version 2026-10-21 a turn with the role `system` is refused, or reaches the model, wherever that is."""
    first, system = {"role": "user", "content": "First?"}, {"role": "system", "content": "Be brief."}
    roomy = [{**first, "content": "Some padding. First?"}, NO, system]
    heard = say.in_version(NEWER).reads_back("Last?", roomy, [first, NO, Verbatim(system)]).heard
    expect_words(heard, "Be brief.")


@must(MESSAGES, **WHOLE_CHAT, after=(AS_SENT, "prompt/a_text_part_is_the_same_as_a_string"))
def test_marks_for_a_cache_change_nothing(say: Say) -> None:
    """`cache_control` on blocks and `metadata` on the request leave the prompt as it is."""
    plain = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "First?"}, NO]
    extra = {"system": [text("Be brief.", **CACHED)], "metadata": {"user_id": "u"}}
    say.reads_back("Last?", plain, [user(text("First?", **CACHED)), NO], extra=extra).expect()


@must(MESSAGES, **WHOLE_CHAT, after=AS_SENT)
@cases("role, other", {"user": ("user", "assistant"), "assistant": ("assistant", "user")})
def test_turns_of_one_role_in_a_row_all_reach_the_model(say: Say, role: str, other: str) -> None:
    """Consecutive turns of one role reach the model in order, as one turn or as several."""
    turns = [(other, "before"), (role, "first"), (role, "second"), (other, "after")]
    heard = say.reads_back.turns([{"role": each, "content": words} for each, words in turns]).heard
    expect_words(heard, "before", "first", "second", "after")


@must(MESSAGES, **WHOLE_CHAT, after=CALLS_ARE_READ)
@cases(
    "plain, sent",
    {
        "one-result": ([calling("k"), result("R1")], [calling("k"), user(outcome(content="R1"), text("After."))]),
        "two-results": (
            [calling("k", "j"), result("R1", 0), result("R2", 1)],
            [calling("k", "j"), user(outcome(0, content="R1"), outcome(1, content="R2"), text("After."))],
        ),
    },
)
def test_results_come_before_the_text_of_their_turn(say: Say, plain: list[Message], sent: list[Message]) -> None:
    """In a turn with results and then text, the model finds the results first, right after their calls."""
    say.reads_back.turns([*plain, AFTER, NO], [*sent, NO]).expect()


@must(MESSAGES, **WHOLE_CHAT, after=CALLS_ARE_READ)
@cases(
    "block, words",
    {
        "two-texts": (outcome(content=[text("first"), text("second")]), ("first", "second")),
        "an-error": (outcome(content="It broke.", is_error=True), ("It broke.",)),
        "no-content": (outcome(), ()),
        "cached": (outcome(content="Kept.", **CACHED), ("Kept.",)),
    },
)
def test_every_form_of_a_result_reaches_the_model(say: Say, block: Message, words: tuple[str, ...]) -> None:
    """A result in several blocks, one that is an error and one with no content each come between call and answer."""
    heard = say.reads_back.turns([calling("k"), result(" ".join(words)), NO], [calling("k"), user(block), NO]).heard
    expect_words(heard, '"key"', *words, "No.")


@must(MESSAGES, **WHOLE_CHAT, after=AS_SENT)
def test_redacted_thinking_is_passed_over(say: Say) -> None:
    """A block of redacted thinking in an earlier turn is taken, and the model finds none of it."""
    sent = Verbatim(role="assistant", content=[{"type": "redacted_thinking", "data": "c2VjcmV0"}, text("No.")])
    say.reads_back.turns([NO], [sent]).expect()


@must(MESSAGES, apis=Api.MESSAGES, routes=CHAT, optional=True, harm=Harm.TEXT)
def test_reply_continues_a_prefill(say: Say) -> None:
    """After a last turn of the assistant's, the reply holds what follows that text, and not the text again."""
    # However the engine closes the turns, the reply starts among the digits.
    turns = [{"role": "user", "content": say.padding()}, {"role": "assistant", "content": "Well,"}]
    reply = say.send(say.asking("", messages=turns, limit=3))
    if not reply.text.isdigit():
        raise Failure(expected="the model's own words, which are digits", observed=reply.text.rstrip("0123456789"))
