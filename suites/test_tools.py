"""Tool calls. The model says each call just as the fixture's template renders one."""

from typing import Any

from sayback import CHAT, Cut, Feature, Harm, Marker, Route, Say, Unsupported, cases, expect, must
from sayback.checks.declaring import covers, since
from sayback.fuzzing.symptoms import ENDING, Symptom
from sayback.probes.tools import GET, GET_ALL, KEY, Tool, calls_in, expect_calls, tool
from sayback.sources import JSON_GRAMMAR, OPENAI_CHUNK, OPENAI_OBJECT, openai, report

PARSED = "tools/call_is_parsed"
WELL_FORMED = (
    "tools/call_is_labelled",
    "stream/id_is_the_same_throughout",
    "stream/role_comes_first",
    "stream/exactly_one_finish_reason_and_nothing_after_it",
)
PUT = tool("put", n={"type": "number"}, items={"type": "array", "items": {"type": "string"}}, on={"type": "boolean"})
KEEP = tool("keep", map={"type": "object"})
Tokens = tuple[Any, ...]


@must(report("llama-cpp-python", "issues/1784"), routes=CHAT, optional=True)
@covers("call", *Symptom)
def test_call_is_parsed(say: Say) -> None:
    """A call comes back in `tool_calls`, with its name and its arguments as a JSON string, and not as text."""
    expect_calls(say(*say.call("get", KEY), tools=[GET]), ("get", KEY))


@must(openai("tool_calls"), routes=CHAT, needs=Feature.FINISH_REASON, after=PARSED, harm=Harm.SHAPE)
@covers("call", *ENDING)
def test_call_is_labelled(say: Say) -> None:
    """A call has one id and the type `function`, each part of it has index 0, and the finish reason is `tool_calls`."""
    reply = say(*say.call("get", KEY), tools=[GET])
    parts = [part for delta in reply.deltas for part in delta.calls]
    labels: dict[str, object] = {"ids": len({part.id for part in parts if part.id})}
    wanted: dict[str, object] = {"ids": 0 if say.has(Feature.OPTIONAL_CALL_IDS) and not labels["ids"] else 1}
    if say.has(Feature.OPENAI):  # other protocols have no type, and number their parts in their own way
        indexes = {part.index for part in parts} if say.route.streamed else {0}
        labels |= {"types": [each.type for each in reply.choice.calls], "indexes": indexes}
        wanted |= {"types": ["function"], "indexes": {0}}
    assert (labels, reply.finish_reason) == (wanted, "tool_calls")


@must(OPENAI_CHUNK, routes=Route.CHAT_STREAM, needs=(Feature.HTTP, Feature.OPENAI), after=WELL_FORMED, harm=Harm.SHAPE)
def test_stream_with_a_call_is_like_any_other(say: Say) -> None:
    """A stream with text and a call has one id, the role first, one finish reason in its last choice, and [DONE]."""
    reply = say("Hello", *say.call("get", KEY), tools=[GET])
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
@cases("cut", {"every-byte": Cut.EVERY_BYTE, "tag-in-halves": Cut.IN_HALVES})
@covers("call", *ENDING)
def test_call_split_at_any_point(say: Say, cut: Cut) -> None:
    """A call is parsed wherever the tokens cut it, and no part of its tags is sent as text."""
    expect_calls(say(*say.call("get", KEY, cut), tools=[GET]), ("get", KEY))


@must(report("llama.cpp", "issues/15713"), routes=CHAT, after=PARSED)
@cases(
    "offered, arguments",
    {
        "escapes": (GET, {"key": 'a"b\\c\n\t\\"'}),
        "braces": (GET, {"key": '}} {"x": [ '}),
        "non-ascii": (GET, {"key": "é人😀\u2028"}),
        "closing-tag": (GET, {"key": Marker.CALL_END}),
        "other-types": (PUT, {"n": -1.5, "items": ["", "1"], "on": False}),
        "large-integer": (PUT, {"n": 2**53 + 1, "items": [" a ", "true", "null"], "on": True}),
    },
)
@covers("call", Symptom.CALLS)
@covers("call split", Symptom.CALLS)
def test_awkward_arguments_survive(say: Say, offered: Tool, arguments: dict[str, Any]) -> None:
    """Arguments come back with the values that the model gave them."""
    name = offered["function"]["name"]
    values = {key: say.text(value) if isinstance(value, Marker) else value for key, value in arguments.items()}
    expect_calls(say(*say.call(name, values), tools=[offered]), (name, values))


@must(JSON_GRAMMAR, routes=CHAT, after=PARSED, edition=2, hazardous=True)
@cases(
    "offered, spelt, arguments",
    {
        "surrogate-pair": (GET, r'{"key": "\ud83d\ude00"}', {"key": "😀"}),
        "escapes": (GET, r'{"key": "\u00E9\u4eba\u0022\u005c\u0000\b\f"}', {"key": 'é人"\\\0\b\f'}),
        "escaped-slash": (GET, r'{"key": "a\/b"}', {"key": "a/b"}),
        "compact": (PUT, '{"n":1E+2,"items":["a","b"],"on":true}', {"n": 100, "items": ["a", "b"], "on": True}),
        "white-space": (
            PUT,
            '{\n\t"n": -0.50e-1,\n "items": [ ],\n "on": true\n}',
            {"n": -0.05, "items": [], "on": True},
        ),
        "escaped-key": (KEEP, r'{"map": {"z": 1, "\u0061": [{}]}}', {"map": {"z": 1, "a": [{}]}}),
    },
)
def test_every_spelling_gives_the_same_arguments(say: Say, offered: Tool, spelt: str, arguments: object) -> None:
    """However JSON spells the arguments, they come back with the same values."""
    name = offered["function"]["name"]
    tokens = say.call(name, spelt)
    reply = say.tries(*tokens, tools=[offered])
    if calls_in(reply) != [(name, arguments)] and is_never_said(say, spelt, tokens, offered):
        raise Unsupported("the target's grammar for calls keeps the model from this spelling")
    expect_calls(say.accepted(reply), (name, arguments))


def is_never_said(say: Say, text: str, tokens: Tokens, offered: Tool) -> bool:
    """Whether a grammar steers the model away from a text of its script: as a stop string, it then never comes."""
    try:
        chat = say.wherever(Route.CHAT, "stop", Feature.FINISH_REASON)
    except Unsupported:
        return False
    probe = chat.tries(*tokens, tools=[offered], stop=[text], max_tokens=len(tokens) - 1)
    return probe.finish_reason == "length"


@must(report("ollama", "commit/6bda1d24798e40fc9ea1419c6ce22c6cdcc9dfe2"), routes=CHAT, after=PARSED)
def test_call_with_no_arguments(say: Say) -> None:
    """A call with no arguments is parsed, under its own name though another tool's name starts it."""
    expect_calls(say(*say.call("get_all", {}), tools=[GET, GET_ALL]), ("get_all", {}))


@must(openai("tools"), routes=Route.CHAT, after="tools/call_with_no_arguments", edition=2)
def test_a_tool_needs_only_a_name(say: Say) -> None:
    """A tool with neither `description` nor `parameters` is a function without arguments, and can be called."""
    bare = {"type": "function", "function": {"name": "now"}}
    expect_calls(say(*say.call("now", {}), tools=[bare]), ("now", {}))


@must(report("llama.cpp", "issues/27859"), routes=Route.CHAT, after=PARSED, edition=3)
@cases(
    "bounded, value",
    {
        "max-length": ({"type": "string", "maxLength": 2001}, "k"),
        "max-items": ({"type": "array", "items": {"type": "integer"}, "maxItems": 2001}, [1]),
        "maximum": ({"type": "integer", "minimum": 0, "maximum": 2**53 - 1}, 7),
    },
)
def test_large_bounds_in_a_schema_do_no_harm(say: Say, bounded: dict[str, Any], value: object) -> None:
    """A tool whose schema has a bound in the thousands or beyond, within an object, can be called."""
    offered = tool("set", to={"type": "object", "properties": {"value": bounded}, "required": ["value"]})
    expect_calls(say(*say.call("set", {"to": {"value": value}}), tools=[offered]), ("set", {"to": {"value": value}}))


def in_parallel(say: Say) -> dict[str, bool]:
    return {"parallel_tool_calls": True} if say.offer.takes("parallel_tool_calls") else {}


@must(report("ollama", "issues/15457"), routes=CHAT, optional=True, after=PARSED)
@covers("call calls", *ENDING)
def test_several_calls(say: Say) -> None:
    """Two calls come back as two, in order, each with an id of its own."""
    reply = say(*say.call("get", KEY), *say.call("get", {"key": "j"}), tools=[GET], **in_parallel(say))
    expect_calls(reply, ("get", KEY), ("get", {"key": "j"}))
    ids = {each.id for each in reply.choice.calls}
    if ids != {""} or not say.has(Feature.OPTIONAL_CALL_IDS):
        assert len(ids) == 2, "different ids"


@must(openai("tool_calls"), routes=CHAT, after="tools/several_calls", optional=True)
def test_calls_are_neither_merged_nor_sorted(say: Say) -> None:
    """Of three calls to two tools, two of them alike, each comes back in its place."""
    calls = [("get_all", {}), ("get", KEY), ("get", KEY)]
    tokens = [token for name, arguments in calls for token in say.call(name, arguments)]
    expect_calls(say.insisting(*tokens, tools=[GET, GET_ALL], **in_parallel(say)), *calls)


@must(OPENAI_OBJECT, routes=CHAT, after=(PARSED, "usage/limit_is_exact_every_time"))
@covers("budget call", *ENDING)
def test_call_cut_by_the_budget(say: Say) -> None:
    """When max_tokens runs out inside a call's arguments, the finish reason is `length`."""
    tokens = say.call("get", KEY)
    expect(say(*tokens, tools=[GET], max_tokens=tokens.index(b"y") + 1), finish="length")


@must(report("llama.cpp", "issues/16710"), routes=CHAT, after=PARSED, sequence=True, revision=2, edition=2)
def test_call_of_an_unknown_tool_does_no_harm(say: Say) -> object:
    """A call of a tool that is not on offer ends in a reply or a refusal, and the next request is served."""
    reply = say.tries(*say.call("set", KEY), tools=[GET])
    refusal = say.refusal(reply)
    expect(say("one"), "one")
    return refusal or {"calls": [each.name for each in reply.choice.calls]}


@must(report("llama.cpp", "issues/14060"), routes=CHAT, after=PARSED)
@covers("call reasoning", *ENDING)
def test_reasoning_before_a_call_is_kept(say: Say) -> str:
    """A call after reasoning is parsed, and the reasoning is split off or left in the text."""
    thinking = say.thinking("one")
    reply = say(*thinking, *say.call("get", KEY), tools=[GET])
    is_split = reply.choice.reasoning == "one"
    expect_calls(reply, ("get", KEY), text="" if is_split else say.text(*thinking))
    return "split off" if is_split else "left in the text"


@must(openai("stop"), routes=CHAT, after=(PARSED, "stop/stop_string_ends_the_reply"))
@covers("stop tools", *ENDING)
def test_stop_string_applies_with_tools(say: Say) -> None:
    """Tools on offer do not turn stop strings off."""
    expect(say("one", "STOP", " two", tools=[GET], stop=["STOP"]), "one", "stop", without="oneSTOP two")


@must(openai("tool_calls"), routes=CHAT, after=PARSED)
@covers("call", *ENDING)
def test_text_before_a_call_is_kept(say: Say) -> None:
    """Text that comes before a call is kept as content."""
    expect_calls(say("Hello", ".", *say.call("get", KEY), tools=[GET]), ("get", KEY), text="Hello.")


@must(report("localai", "commit/2c0b9c6349af3f5f441dced7cdf22864c1912f9c"), routes=CHAT, optional=True)
@cases(
    "tokens",
    {
        "plain": ("Hello", " world"),
        "tag-prefix-then-text": ("a", " ", Marker.CALL_PREFIX, "s", ">", "b"),
        "tag-prefix-at-the-end": ("a", " ", Marker.CALL_PREFIX),
        "braces": tuple('a {"x": 1} b'),
        "brackets": tuple('a [] b ["x"] c'),
        "wide-characters": ("é", "人生", "😀"),
    },
)
@since(2, "brackets")
@covers("tools", *ENDING)
def test_text_that_is_no_call_stays_text(say: Say, tokens: Tokens) -> None:
    """With tools on offer, text that is no call, even text that starts like one, is kept whole and ends in `stop`."""
    say.once("takes tools", lambda: say("x", tools=[GET]))  # after that, a refusal is about what the model said
    reply = say.insisting(*tokens, tools=[GET])
    expect(reply, say.text(*tokens), "stop")
    assert calls_in(reply) == []


@must(openai("tools"), routes=CHAT, harm=Harm.TEXT)
def test_no_call_without_tools(say: Say) -> None:
    """With no tools on offer, what looks like a call is text."""
    tokens = say.call("get", KEY)
    reply = say(*tokens)
    assert (calls_in(reply), reply.text) == ([], say.text(*tokens))


@must(report("localai", "issues/9927"), routes=CHAT, after=(PARSED, "usage/counts_are_reported"))
@covers("call", Symptom.COUNT)
def test_usage_with_a_call(say: Say) -> str:
    """A reply that is a call counts its tokens, with or without the end token."""
    tokens = say.call("get", KEY)
    usage = say(*tokens, tools=[GET], usage=True).usage
    counted = usage and usage.completion_tokens
    assert counted in (len(tokens), len(tokens) + 1)
    return "without the end token" if counted == len(tokens) else "with the end token"
