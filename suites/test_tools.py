"""Tool calls. The model says each call just as the fixture's template renders one."""

import json
from typing import Any

from sayback import CHAT, Failure, Feature, Reply, Route, Say, cases, expect, must, spell
from sayback.driver.prompts import filler
from sayback.script import DELAY, END
from sayback.sources import OPENAI_CHUNK, OPENAI_OBJECT, openai, report

PARSED = "tools/call_is_parsed"
OBEYED = "tools/tool_choice_none_gives_no_call"
WELL_FORMED = (
    "tools/call_is_labelled",
    "stream/id_is_the_same_throughout",
    "stream/role_comes_first",
    "stream/exactly_one_finish_reason_and_nothing_after_it",
)
Tokens = tuple[Any, ...]


def tool(name: str, description: str = "", **properties: Any) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


GET = tool("get", key={"type": "string"})
GET_ALL = tool("get_all")
PUT = tool("put", n={"type": "number"}, items={"type": "array", "items": {"type": "string"}}, on={"type": "boolean"})
KEY = {"key": "k"}


def call(
    name: str, arguments: object, opening: Tokens = ("<tool_call>",), closing: Tokens = ("</tool_call>",)
) -> Tokens:
    """The name and the arguments come a byte at a time, so every point in them is a token boundary."""
    body = spell(json.dumps(arguments, ensure_ascii=False))
    return (*opening, "\n", '{"name": "', *spell(name), '", "arguments": ', *body, "}", "\n", *closing)


def calls_in(reply: Reply) -> list[tuple[str, object]]:
    def parsed(arguments: str) -> object:
        try:
            return json.loads(arguments)
        except (ValueError, RecursionError):
            return f"not JSON: {arguments}"

    return [(each.name, parsed(each.arguments)) for each in reply.choice.calls]


def assert_calls(reply: Reply, *calls: tuple[str, object], text: str = "") -> None:
    """White space around the text is the parser's to keep or drop."""
    assert {"calls": calls_in(reply), "text": reply.text.strip()} == {"calls": list(calls), "text": text}


@must(report("llama-cpp-python", "issues/1784"), routes=CHAT, optional=True)
def test_call_is_parsed(say: Say) -> None:
    """A call comes back in `tool_calls`, with its name and its arguments as a JSON string, and not as text."""
    assert_calls(say(*call("get", KEY), tools=[GET]), ("get", KEY))


@must(openai("tool_calls"), routes=CHAT, needs=Feature.OPENAI, after=PARSED)
def test_call_is_labelled(say: Say) -> None:
    """A call has one id and the type `function`, each part of it has index 0, and the finish reason is `tool_calls`."""
    reply = say(*call("get", KEY), tools=[GET])
    indexes = {part.index for delta in reply.deltas for part in delta.calls} if say.route.streamed else {0}
    ids = {part.id for delta in reply.deltas for part in delta.calls if part.id}
    labels = {"ids": len(ids), "types": [each.type for each in reply.choice.calls], "indexes": indexes}
    assert (labels, reply.finish_reason) == ({"ids": 1, "types": ["function"], "indexes": {0}}, "tool_calls")


@must(OPENAI_CHUNK, routes=Route.CHAT_STREAM, needs=Feature.HTTP, after=WELL_FORMED)
def test_stream_with_a_call_is_like_any_other(say: Say) -> None:
    """A stream with text and a call has one id, the role first, one finish reason in its last choice, and [DONE]."""
    reply = say("Hello", *call("get", KEY), tools=[GET])
    shape = {
        "ids": len({str(chunk.json.get("id")) for chunk in reply.chunks}),
        "first role": [delta.role for delta in reply.deltas[:1]],
        "finish reasons, from the end": [
            (n, d.finish_reason) for n, d in enumerate(reply.deltas[::-1]) if d.finish_reason
        ],
        "[DONE]": reply.body.count(b"[DONE]"),
    }
    assert shape == {
        "ids": 1,
        "first role": ["assistant"],
        "finish reasons, from the end": [(0, "tool_calls")],
        "[DONE]": say("x").body.count(b"[DONE]"),
    }


@must(report("llama.cpp", "pull/19503"), routes=CHAT, after=PARSED)
@cases(
    "tokens",
    {
        "every-byte": spell('<tool_call>\n{"name": "get", "arguments": {"key": "k"}}\n</tool_call>'),
        "tag-in-halves": call("get", KEY, opening=("<tool", "_call>")),
    },
)
def test_call_split_at_any_point(say: Say, tokens: Tokens) -> None:
    """A call is parsed wherever the tokens cut it, and no part of its tags is sent as text."""
    assert_calls(say(*tokens, tools=[GET]), ("get", KEY))


@must(report("llama.cpp", "issues/15713"), routes=CHAT, after=PARSED)
@cases(
    "offered, arguments",
    {
        "escapes": (GET, {"key": 'a"b\\c\n\t\\"'}),
        "braces": (GET, {"key": '}} {"x": [ '}),
        "non-ascii": (GET, {"key": "é人😀\u2028"}),
        "closing-tag": (GET, {"key": "</tool_call>"}),
        "other-types": (PUT, {"n": -1.5, "items": ["", "1"], "on": False}),
        "large-integer": (PUT, {"n": 2**53 + 1, "items": [" a ", "true", "null"], "on": True}),
    },
)
def test_awkward_arguments_survive(say: Say, offered: dict[str, Any], arguments: object) -> None:
    """Arguments come back with the values that the model gave them."""
    name = offered["function"]["name"]
    assert_calls(say(*call(name, arguments), tools=[offered]), (name, arguments))


@must(report("ollama", "commit/6bda1d24798e40fc9ea1419c6ce22c6cdcc9dfe2"), routes=CHAT, after=PARSED)
def test_call_with_no_arguments(say: Say) -> None:
    """A call with no arguments is parsed, under its own name though another tool's name starts it."""
    assert_calls(say(*call("get_all", {}), tools=[GET, GET_ALL]), ("get_all", {}))


@must(report("ollama", "issues/15457"), routes=CHAT, optional=True, after=PARSED)
def test_several_calls(say: Say) -> None:
    """Two calls come back as two, in order, each with an id of its own."""
    options = {"parallel_tool_calls": True} if say.offer.takes("parallel_tool_calls") else {}
    reply = say(*call("get", KEY), *call("get", {"key": "j"}), tools=[GET], **options)
    assert_calls(reply, ("get", KEY), ("get", {"key": "j"}))
    assert len({each.id for each in reply.choice.calls}) == 2, "different ids"


@must(openai("tool_calls"), routes=CHAT, optional=True, after="tools/several_calls")
def test_calls_are_neither_merged_nor_sorted(say: Say) -> None:
    """Of three calls to two tools, two of them alike, each comes back in its place."""
    options = {"parallel_tool_calls": True} if say.offer.takes("parallel_tool_calls") else {}
    calls = [("get_all", {}), ("get", KEY), ("get", KEY)]
    assert_calls(say(*(token for each in calls for token in call(*each)), tools=[GET, GET_ALL], **options), *calls)


@must(openai("parallel_tool_calls"), routes=CHAT, optional=True, after=PARSED)
def test_parallel_tool_calls_can_be_turned_off(say: Say) -> None:
    """With parallel_tool_calls=false one call comes back, though the model makes two."""
    reply = say(*call("get", KEY), *call("get", {"key": "j"}), tools=[GET], parallel_tool_calls=False)
    assert calls_in(reply) == [("get", KEY)]


@must(OPENAI_OBJECT, routes=CHAT, after=(PARSED, "usage/limit_is_exact_every_time"))
def test_call_cut_by_the_budget(say: Say) -> None:
    """When max_tokens runs out inside a call's arguments, the finish reason is `length`."""
    expect(say(*call("get", KEY), tools=[GET], max_tokens=12), finish="length")


@must(report("llama.cpp", "issues/16710"), routes=CHAT, after=PARSED, sequence=True)
def test_call_of_an_unknown_tool_does_no_harm(say: Say) -> None:
    """A call of a tool that is not on offer ends in a reply or an open error, and the next request is served."""
    reply = say.tries(*call("set", KEY), tools=[GET])
    if not (reply.problem and reply.problem.kind == "refusal"):
        say.accepted(reply)
    expect(say("one"), "one")


@must(report("llama.cpp", "issues/14060"), routes=CHAT, after=PARSED)
def test_reasoning_before_a_call_is_kept(say: Say) -> None:
    """A call after reasoning is parsed, and the reasoning is split off or left in the text."""
    reply = say("<think>", "one", "</think>", *call("get", KEY), tools=[GET])
    assert_calls(reply, ("get", KEY), text="" if reply.choice.reasoning == "one" else "<think>one</think>")


@must(openai("stop"), routes=CHAT, after=(PARSED, "stop/stop_string_ends_the_reply"))
def test_stop_string_applies_with_tools(say: Say) -> None:
    """Tools on offer do not turn stop strings off."""
    expect(say("one", "STOP", " two", tools=[GET], stop=["STOP"]), "one", "stop")


@must(openai("tool_calls"), routes=CHAT, after=PARSED)
def test_text_before_a_call_is_kept(say: Say) -> None:
    """Text that comes before a call is kept as content."""
    assert_calls(say("Hello", ".", *call("get", KEY), tools=[GET]), ("get", KEY), text="Hello.")


@must(report("localai", "commit/2c0b9c6349af3f5f441dced7cdf22864c1912f9c"), routes=CHAT, optional=True)
@cases(
    "tokens",
    {
        "plain": ("Hello", " world"),
        "tag-prefix-then-text": ("a", " ", "<tool", "s", ">", "b"),
        "tag-prefix-at-the-end": ("a", " ", "<tool"),
        "braces": tuple('a {"x": 1} b'),
        "wide-characters": ("é", "人生", "😀"),
    },
)
def test_text_that_is_no_call_stays_text(say: Say, tokens: tuple[str, ...]) -> None:
    """With tools on offer, text that is no call, even text that starts like one, is kept whole and ends in `stop`."""
    reply = say(*tokens, tools=[GET])
    expect(reply, "".join(tokens), "stop")
    assert calls_in(reply) == []


@must(openai("tools"), routes=CHAT)
def test_no_call_without_tools(say: Say) -> None:
    """With no tools on offer, what looks like a call is text."""
    tokens = call("get", KEY)
    reply = say(*tokens)
    assert (calls_in(reply), reply.text) == ([], say.said(say.script(*tokens)))


@must(openai("tool_choice"), routes=CHAT, optional=True, after=PARSED)
@cases("choice", {"auto": "auto", "required": "required", "named": {"type": "function", "function": {"name": "get"}}})
def test_tool_choice_lets_a_fitting_call_through(say: Say, choice: object) -> None:
    """With tool_choice `auto`, `required` or the tool's name, a call to that tool comes back."""
    assert_calls(say(*call("get", KEY), tools=[GET], tool_choice=choice), ("get", KEY))


@must(openai("tool_choice"), routes=CHAT, optional=True, after=PARSED)
def test_tool_choice_none_gives_no_call(say: Say) -> None:
    """With tool_choice `none` no call comes back, though the model makes one."""
    reply = say("Hello", *call("get", KEY), tools=[GET], tool_choice="none")
    assert (calls_in(reply), reply.text[:5]) == ([], "Hello")


@must(openai("tool_choice"), routes=CHAT, optional=True, after=OBEYED)
def test_tool_choice_required_forbids_a_plain_answer(say: Say) -> None:
    """With tool_choice `required` a reply never ends by itself without a call, though the model wants to."""
    say.needs(Feature.FINISH_REASON)
    reply = say("Hello", tools=[GET_ALL], tool_choice="required", max_tokens=40)
    if not reply.choice.calls and reply.finish_reason != "length":
        raise Failure(expected="a call, or `length` on the way to one", observed=[reply.text, reply.finish_reason])


@must(openai("tool_choice"), routes=CHAT, optional=True, after=OBEYED)
def test_named_tool_choice_forbids_other_tools(say: Say) -> None:
    """With a named tool_choice no other tool is called, though the model wants to."""
    named = {"type": "function", "function": {"name": "get"}}
    reply = say(*call("set", KEY), tools=[GET, tool("set", key={"type": "string"})], tool_choice=named)
    assert [each.name for each in reply.choice.calls] == ["get"]


@must(report("localai", "issues/9927"), routes=CHAT, after=(PARSED, "usage/counts_are_reported"))
def test_usage_with_a_call(say: Say) -> None:
    """A reply that is a call counts its tokens, with or without the end token."""
    tokens = call("get", KEY)
    usage = say(*tokens, tools=[GET], usage=True).usage
    assert (usage and usage.completion_tokens) in (len(tokens), len(tokens) + 1)


@must(report("localai", "issues/9927"), routes=CHAT, after=(PARSED, "usage/counts_are_reported"))
def test_tool_definitions_reach_the_model(say: Say) -> None:
    """The prompt grows by just as much as the descriptions of a second tool and of its parameter do."""

    def prompt_tokens(words: str) -> int:
        second = tool("set", words, key={"type": "string", "description": words})
        usage = say("one", tools=[GET, second], usage=True).usage
        return (usage and usage.prompt_tokens) or 0

    assert prompt_tokens("x" + filler(20)) - prompt_tokens("x") == 40, "how many tokens the prompt grew by"


def earlier_call(key: str, result: str) -> list[dict[str, Any]]:
    made = {"id": "call_12345", "type": "function", "function": {"name": "get", "arguments": json.dumps({"key": key})}}
    return [
        {"role": "user", "content": "Look it up."},
        {"role": "assistant", "content": "", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": made["id"], "content": result},
    ]


@must(openai("messages"), routes=Route.CHAT, optional=True, after=(PARSED, "usage/counts_are_reported"))
def test_earlier_call_reaches_the_model(say: Say) -> None:
    """The prompt grows by just as much as the arguments of an earlier call do."""
    usages = [say("one", history=earlier_call(key, "42"), tools=[GET], usage=True).usage for key in ("k", "k" * 21)]
    short, long = ((usage and usage.prompt_tokens) or 0 for usage in usages)
    assert long - short == 20, "how many tokens the prompt grew by"


@must(openai("messages"), routes=Route.CHAT, optional=True, after=PARSED)
def test_result_of_a_call_reaches_the_model(say: Say) -> None:
    """An earlier call and the message that answers it are accepted, and the model sees that answer."""
    history = earlier_call("k", "." * 20 + "The value is 42." + say.vocabulary.cue_text((END,)))
    # The padding puts the start of the reply a little before the answer, however the engine frames the messages.
    said = say.send(say.asking(filler(DELAY - say.suffix - 38), history=history, limit=60)).text
    assert said.lstrip(".") == "The value is 42."
