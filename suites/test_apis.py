"""What holds for each API beside OpenAI's chat and completions, and between the APIs of one engine."""

from dataclasses import asdict, replace
from typing import Any

from sayback import (
    OTHER_APIS,
    STREAMED,
    Api,
    Failure,
    Feature,
    Harm,
    Reply,
    Request,
    Route,
    Say,
    Unsupported,
    cases,
    expect,
    must,
    should,
)
from sayback.probes.clients import ClientMessage
from sayback.probes.contract import Occasion, expect_no_breach, occasions, played
from sayback.probes.tools import GET, GET_ALL, KEY, calling, result, tool
from sayback.protocols.contracts.common import error_flaws
from sayback.sources import LLAMA_SERVER, MESSAGES, MESSAGES_ERRORS, RESPONSES, RESPONSES_OBJECT

AS_SENT = "prompt/prompt_is_what_was_sent"
PARSED = "tools/call_is_parsed"
CALLS_ARE_READ = ("tools/earlier_call_reaches_the_model", "tools/result_of_a_call_reaches_the_model")
WITH_ITEMS = (Api.MESSAGES, Api.RESPONSES)
SYSTEM = {"role": "system", "content": "Be brief."}
TURNS = [{"role": "user", "content": "First é?"}, {"role": "assistant", "content": "Yes."}]


@must(RESPONSES_OBJECT, apis=OTHER_APIS, harm=Harm.SHAPE)
def test_cut_reply_says_so(say: Say) -> None:
    """A reply that the token limit cuts says so, in its API's own words."""
    reply = say(*"abcdefghijklmnopqrstuvwxyz", max_tokens=16)
    if len(reply.text) == 26:
        raise Unsupported("the target ignores the token limit, which another check reports")
    assert reply.finish_reason == "length"


@must(MESSAGES, apis=OTHER_APIS, needs=Feature.STOP_STRING, after="stop/stop_string_ends_the_reply", harm=Harm.SHAPE)
def test_reply_names_its_stop_string(say: Say) -> None:
    """A reply names the stop string that ended it, and names none if it ended in another way."""
    stops = ["zz", "STOP", "yy"]
    named = {
        "at a stop string": say("one", " ST", "OP", " two", stop=stops).choice.stop,
        "at the end token": say("one", " ST", stop=stops).choice.stop,
        "at the limit": say("one", " ST", "OP", stop=stops, max_tokens=2).choice.stop,
    }
    assert named == {"at a stop string": "STOP", "at the end token": None, "at the limit": None}


@must(RESPONSES_OBJECT, apis=WITH_ITEMS, after=PARSED, routes=(Route.CHAT, Route.CHAT_STREAM), harm=Harm.SHAPE)
def test_parts_come_in_the_order_they_were_said(say: Say) -> None:
    """Reasoning comes before the text that the model said after it, and that text before the call."""
    order = ["reasoning", "text", "call"]
    kinds = []
    for delta in say(*say.thinking("one"), "Hello", *say.call("get", KEY), tools=[GET]).deltas:
        kinds += [kind for kind, said in zip(order, (delta.reasoning, delta.data, delta.calls), strict=True) if said]
    assert list(dict.fromkeys(kinds)) == [kind for kind in order if kind in kinds]


@should(MESSAGES, apis=WITH_ITEMS, routes=Route.CHAT, after="usage/counts_are_reported", harm=Harm.SHAPE)
@cases(
    "options",
    {
        "plain": {},
        "system-and-turns": {"history": [SYSTEM, *TURNS]},
        "tools": {"tools": [GET, GET_ALL]},
        "calls": {"history": [TURNS[0], calling("k"), result("42"), TURNS[1]]},
    },
)
def test_counted_tokens_are_those_of_the_usage(say: Say, options: dict[str, Any]) -> None:
    """The endpoint for counting gives the prompt's length as a reply's usage does, also once the prompt is cached."""
    request = say.request("one", usage=True, **options)
    before, usage, after = say.count(request), say.send(request).usage, say.count(request)
    assert [before, after] == [usage and usage.prompt_tokens] * 2


def errors_of_bad_requests(say: Say) -> list[Reply]:
    """Which of these an engine turns down, and with what status, is for other checks."""
    plain = say.request("one")
    requests = [
        Request(say.route, {}, b'{"model": "echo", "stream": '),
        replace(plain, extra={"messages": 5, "input": 5, "prompt": 5}),
        say.request("one", before=say.oversized),
    ]
    return [reply for reply in map(say.attempt, requests) if reply.problem]


@must(MESSAGES_ERRORS, apis=OTHER_APIS, sequence=True)
def test_refusal_has_the_form_of_its_api(say: Say) -> None:
    """The error for a bad request has the keys that its API gives to errors."""
    if not (replies := errors_of_bad_requests(say)):
        raise Unsupported("the target turns no bad request down")
    for reply in replies:
        expect_no_breach(reply, error_flaws(say.contract, reply, say.session.log.last.request))


@must(MESSAGES_ERRORS, apis=OTHER_APIS, routes=STREAMED)
def test_error_within_a_stream_has_the_form_of_its_api(say: Say) -> str:
    """If an invalid byte makes a stream fail, the error has the name and the keys that its API gives to errors."""
    reply = say.tries("one", b"\xff", " two")
    if not reply.problem:
        return "the stream does not fail"
    expect_no_breach(reply, error_flaws(say.contract, reply, say.session.log.last.request))
    return "an error"


@must(RESPONSES, routes=Route.CHAT, needs=Feature.HTTP, after=(AS_SENT, *CALLS_ARE_READ), sequence=True, edition=2)
@cases("occasion", occasions("text", "reasoning", "call", "text-then-call", "reasoning-then-call", "two-calls"))
def test_own_output_is_taken_as_input(say: Say, occasion: Occasion) -> str:
    """A reply that is sent back just as it came reaches the model as that turn, with or without its reasoning."""
    reply = played(say, occasion)
    assert say.contract.as_history
    choice = reply.choice
    calls = [{"id": call.id, "function": {"name": call.name, "arguments": call.arguments}} for call in choice.calls]
    turn = {"role": "assistant", "content": choice.text, "reasoning_content": choice.reasoning, "tool_calls": calls}
    results = [{**result(f"R{number}"), "tool_call_id": call.id} for number, call in enumerate(choice.calls)]
    prompt = say.reads_back.turns([turn, *results], [*say.contract.as_history(reply), *results])
    if choice.reasoning and prompt.heard == prompt.rendered.replace(say.text(*say.thinking(choice.reasoning)), ""):
        return "without its reasoning"
    prompt.expect()
    return "whole"


def expect_alike(here: object, there: object) -> None:
    __tracebackhide__ = True
    if here != there:
        raise Failure("expected is what OpenAI's chat gives", expected=there, observed=here, harm=Harm.TEXT)


@should(LLAMA_SERVER, apis=OTHER_APIS, routes=Route.CHAT, after=(AS_SENT, *CALLS_ARE_READ), sequence=True)
@cases(
    "history",
    {"system-and-turns": [SYSTEM, *TURNS], "calls": [TURNS[0], calling("k", content="So."), result("é"), TURNS[1]]},
)
def test_conversation_gives_the_same_prompt_through_each_api(say: Say, history: list[dict[str, Any]]) -> None:
    """The model finds the same prompt, to the letter, as when OpenAI's chat carries the conversation."""
    there = say.through(Api.OPENAI).reads_back("Last?", history).heard
    expect_alike(say.reads_back("Last?", history).heard, there)


@should(LLAMA_SERVER, apis=OTHER_APIS, routes=Route.CHAT, after=PARSED, sequence=True)
def test_tools_give_the_same_prompt_through_each_api(say: Say) -> None:
    """The model finds a tool as it does through OpenAI's chat, in a prompt of the same length."""
    find = tool("find", 'By "é".', z={"type": "string", "description": "A key."}, a={"type": "integer", "minimum": 1})

    def found(speaker: Say, **more: bool) -> dict[str, object]:
        tools = [{**each, "function": {**each["function"], **more}} for each in (GET, find)]
        usage = speaker("one", tools=tools, usage=True).usage
        return {"tool": speaker.reads_back.tool(tools[-1]), "prompt tokens": usage and usage.prompt_tokens}

    there, here = found(say.through(Api.OPENAI)), found(say)
    # The Responses API has no tool without `strict`, and an engine may pass that on or leave it out.
    if say.api is Api.RESPONSES and here != there:
        there, here = found(say.through(Api.OPENAI), strict=False), found(say)
    expect_alike(here, there)


@should(LLAMA_SERVER, apis=OTHER_APIS, routes=Route.CHAT, after=(PARSED, "usage/counts_are_reported"), sequence=True)
@cases("occasion", occasions("text", "budget", "reasoning", "reasoning-then-call"))
def test_script_gives_the_same_reply_through_each_api(say: Say, occasion: Occasion) -> None:
    """The text, the reasoning, the calls and the counts are those that OpenAI's chat gives."""
    there = ClientMessage.of(played(say.through(Api.OPENAI), occasion))
    expect_alike(asdict(ClientMessage.of(played(say, occasion))), asdict(there))


@should(LLAMA_SERVER, apis=Api.NATIVE, routes=Route.TEMPLATE, sequence=True)
def test_rendered_prompt_gives_the_chats_reply(say: Say) -> None:
    """The prompt that the engine renders for a chat gives, as a raw prompt, the reply of that chat."""
    chat, raw = say.through(Api.OPENAI, Route.CHAT), say.on(Route.COMPLETION)
    request = chat.request("Hello", " world", history=[SYSTEM, *TURNS])
    expect(raw.send(raw.asking(say.rendered(request))), chat.send(request).text)
