"""The forms of history that only the Responses API has, as the model reads them back."""

from typing import Any

from sayback import Api, Failure, Harm, Route, Say, Verbatim, cases, expect, must, should
from sayback.probes.tools import calling, result
from sayback.sources import RESPONSES

SUITE = "responses"
AS_SENT = "prompt/prompt_is_what_was_sent"
CALLS_ARE_READ = ("tools/earlier_call_reaches_the_model", "tools/result_of_a_call_reaches_the_model")
WHOLE_CHAT: dict[str, Any] = {"apis": Api.RESPONSES, "routes": Route.CHAT}
YES = {"role": "assistant", "content": "Yes."}
FIRST = {"role": "user", "content": "First?"}


@must(RESPONSES, **WHOLE_CHAT, after=AS_SENT)
def test_input_may_be_a_string(say: Say) -> None:
    """An input that is a string is one message from the user."""
    request = say.request("one", " two", usage=True)
    as_item, as_string = (
        say.send(request),
        say("one", " two", extra={"input": request.fields["messages"][0]["content"]}),
    )
    expect(as_string, "one two")
    assert (as_string.usage and as_string.usage.prompt_tokens) == (as_item.usage and as_item.usage.prompt_tokens)


@must(RESPONSES, **WHOLE_CHAT, after=AS_SENT)
def test_instructions_come_first(say: Say) -> str:
    """`instructions` reach the model before the input, as a system or a developer message."""
    for role in ("system", "developer"):
        plain = [{"role": role, "content": "Be brief."}, FIRST, YES]
        prompt = say.reads_back("Last?", plain, [FIRST, YES], extra={"instructions": "Be brief."})
        if prompt.heard == prompt.rendered:
            return role
    raise Failure(expected=prompt.rendered, observed=prompt.heard, harm=Harm.TEXT)


@must(RESPONSES, **WHOLE_CHAT, after=(AS_SENT, "responses/instructions_come_first"), harm=Harm.TEXT)
def test_instructions_replace_no_system_message(say: Say) -> None:
    """With `instructions` and a system message in the input, the model finds both, in that order."""
    system = {"role": "system", "content": "second"}
    plain = [{"role": "system", "content": "Padding. first"}, system]
    heard = say.reads_back("Last?", plain, [system], extra={"instructions": "Padding. first"}).heard
    if not 0 <= heard.find("first") < heard.find("second"):
        raise Failure(expected="first, and then second", observed=heard)


@must(RESPONSES, **WHOLE_CHAT, after=AS_SENT)
@cases(
    "turn",
    {
        "without-a-type": Verbatim(YES),
        "with-a-type": Verbatim(YES, type="message"),
        "parts-without-an-id": Verbatim(YES, type="message", content=[{"type": "output_text", "text": "Yes."}]),
    },
)
def test_earlier_answer_may_be_a_plain_message(say: Say, turn: Verbatim) -> None:
    """An earlier answer may be a message with the role `assistant`, without the id and the status of an output item."""
    say.reads_back.turns([YES], [turn]).expect()


@must(RESPONSES, **WHOLE_CHAT, after=AS_SENT)
def test_message_may_have_a_type_and_a_status(say: Say) -> None:
    """A message of the user's that is typed and has parts and a status renders as the plain one."""
    typed = Verbatim(FIRST, type="message", status="completed", content=[{"type": "input_text", "text": "First?"}])
    say.reads_back("Last?", [FIRST, YES], [typed, YES]).expect()


@must(RESPONSES, **WHOLE_CHAT, after=CALLS_ARE_READ)
def test_calls_and_their_outputs_may_take_turns(say: Say) -> None:
    """A call that follows the output of an earlier one is a turn of its own."""
    second = {**calling("j"), "tool_calls": calling("k", "j")["tool_calls"][1:]}
    say.reads_back.turns([calling("k"), result("K", 0), second, result("J", 1)]).expect()


@should(RESPONSES, **WHOLE_CHAT, after=AS_SENT)
def test_reasoning_of_another_server_does_no_harm(say: Say) -> object:
    """A reasoning item with only a summary is refused or taken, and then the answer after it reaches the model."""
    item = Verbatim(type="reasoning", id="rs_1", summary=[{"type": "summary_text", "text": "Hmm."}])
    if refusal := say.refusal(say.tries("one", history=[FIRST, item, YES])):
        return refusal
    heard = say.reads_back.turns([{**YES, "reasoning_content": "Hmm."}], [item, YES]).heard
    if heard.count("Yes.") != 1:
        raise Failure(expected="the answer, once", observed=heard, harm=Harm.TEXT)
    return "taken"


@should(RESPONSES, **WHOLE_CHAT, after=AS_SENT, sequence=True)
def test_previous_response_is_continued_or_refused(say: Say) -> object:
    """previous_response_id brings the earlier turns to the model, or is refused; an unknown id always is."""
    first = say.send(say.asking(say.padding()))
    alone = say("one", usage=True).usage
    continued = say.tries("one", usage=True, extra={"previous_response_id": first.chunks[0].json.get("id")})
    refusal = say.refusal(continued)
    if not refusal and alone and continued.usage:
        if (continued.usage.prompt_tokens or 0) < (alone.prompt_tokens or 0) + say.reach:
            raise Failure(expected="a prompt with the earlier turns", observed="one without", harm=Harm.IGNORED)
        expect(continued, "one")
    if not say.refusal(say.tries("one", extra={"previous_response_id": "resp_unknown"})):
        raise Failure(expected="an unknown id is refused", observed="it is served", harm=Harm.IGNORED)
    return refusal or "continued"
