"""The options that say which calls a reply may hold, against a model that wants to make others."""

from typing import Any

from sayback import CHAT, Failure, Feature, Harm, Route, Say, cases, expect_effect, must
from sayback.checks.declaring import covers
from sayback.fuzzing.symptoms import ENDING
from sayback.probes.tools import GET, GET_ALL, KEY, calls_in, expect_calls, tool
from sayback.sources import openai

SUITE = "tools"
PARSED = "tools/call_is_parsed"
OBEYED = "tools/tool_choice_none_gives_no_call"
SET = tool("set", key={"type": "string"})
NAMED = {"type": "function", "function": {"name": "get"}}


@must(openai("parallel_tool_calls"), routes=CHAT, optional=True, after=PARSED, harm=Harm.TEXT)
def test_parallel_tool_calls_can_be_turned_off(say: Say) -> None:
    """With parallel_tool_calls=false one call comes back, though the model makes two."""
    reply = say(*say.call("get", KEY), *say.call("get", {"key": "j"}), tools=[GET], parallel_tool_calls=False)
    expect_effect(calls_in(reply), [("get", KEY)], without=[("get", KEY), ("get", {"key": "j"})])


@must(openai("tool_choice"), routes=CHAT, optional=True, after=PARSED)
@cases("choice", {"auto": "auto", "required": "required", "named": NAMED})
@covers("call forced", *ENDING)
def test_tool_choice_lets_a_fitting_call_through(say: Say, choice: object) -> None:
    """With tool_choice `auto`, `required` or the tool's name, a call to that tool comes back."""
    expect_calls(say(*say.call("get", KEY), tools=[GET], tool_choice=choice), ("get", KEY))


@must(openai("tool_choice"), routes=CHAT, optional=True, after=PARSED, harm=Harm.TEXT)
@covers("call forbidden", *ENDING)
def test_tool_choice_none_gives_no_call(say: Say) -> str:
    """With tool_choice `none` no call comes back, though the model makes one."""
    reply = say("Hello", *say.call("get", KEY), tools=[GET], tool_choice="none")
    expect_effect((calls_in(reply), reply.text[:5]), ([], "Hello"), without=([("get", KEY)], "Hello"))
    return "the call is dropped" if reply.text.strip() == "Hello" else "the call is text"


def expect_no_plain_answer(say: Say) -> str:
    say.needs(Feature.FINISH_REASON)
    reply = say("Hello", tools=[GET_ALL], tool_choice="required", max_tokens=40)
    if reply.choice.calls:
        return "a call"
    if reply.finish_reason == "length" or not reply.states_finish:
        return "length"
    harm = Harm.IGNORED if reply.text == "Hello" else Harm.TEXT
    raise Failure(
        expected="a call, or `length` on the way to one", observed=[reply.text, reply.finish_reason], harm=harm
    )


@must(openai("tool_choice"), routes=CHAT, optional=True, after=OBEYED)
def test_tool_choice_required_forbids_a_plain_answer(say: Say) -> str:
    """With tool_choice `required` a reply never ends by itself without a call, though the model wants to."""
    return expect_no_plain_answer(say)


@must(openai("tool_choice"), models="echo-no-tools", optional=True, edition=2, routes=Route.CHAT)
def test_required_call_holds_with_any_template(say: Say) -> str:
    """Where the template renders no tools, tool_choice `required` is refused, or still forbids a plain answer."""
    return expect_no_plain_answer(say)


@must(openai("tool_choice"), routes=CHAT, optional=True, after=OBEYED, harm=Harm.TEXT)
def test_named_tool_choice_forbids_other_tools(say: Say) -> None:
    """With a named tool_choice no other tool is called, though the model wants to."""
    reply = say(*say.call("set", KEY), tools=[GET, SET], tool_choice=NAMED)
    expect_effect([each.name for each in reply.choice.calls], ["get"], without=["set"])


@must(openai("tool_choice.allowed_tools"), routes=Route.CHAT, optional=True, after=OBEYED, harm=Harm.TEXT, edition=2)
@cases("mode", {"auto": "auto", "required": "required"})
def test_only_allowed_tools_are_called(say: Say, mode: str) -> list[str]:
    """With `allowed_tools` a call to a listed tool comes back, and none to another, though the model wants to."""
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [NAMED]}}
    expect_calls(say(*say.call("get", KEY), tools=[GET, SET], tool_choice=choice), ("get", KEY))
    reply = say.insisting(*say.call("set", KEY), tools=[GET, SET], tool_choice=choice)
    names = [each.name for each in reply.choice.calls]
    if names or mode == "required":
        expect_effect(names, ["get"], without=["set"])
    return names


@must(openai("tools.strict"), routes=Route.CHAT, optional=True, after=PARSED, harm=Harm.TEXT, edition=2)
@cases("wish", {"value": {"color": "bed"}, "extra-key": {"color": "red", "n": 1}})
def test_strict_tool_gets_arguments_that_fit(say: Say, wish: dict[str, Any]) -> None:
    """A tool with `strict` is called with arguments that fit its schema, though the model wants to give others."""
    paint = tool("paint", color={"type": "string", "enum": ["red"]})
    paint["function"]["parameters"]["additionalProperties"] = False
    paint["function"]["strict"] = True
    # Where a grammar cuts the arguments short, the rest of the script comes too late to close the call.
    reply = say(*say.call("paint", wish), tools=[paint], limit=100)
    expect_effect(calls_in(reply)[:1], [("paint", {"color": "red"})], without=[("paint", wish)])
