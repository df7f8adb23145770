"""Tools in the prompt, as the model reads them back: their definitions, earlier calls, and the results of those."""

from typing import Any

from sayback import CHAT, Failure, Feature, Harm, Marker, Route, Say, cases, must
from sayback.checks.declaring import since
from sayback.probes.tools import GET, Tool, calling, result, tool
from sayback.sources import openai, report

SUITE = "tools"
PARSED = "tools/call_is_parsed"
DEFINED = "tools/tool_definitions_reach_the_model"
CALLED = "tools/earlier_call_reaches_the_model"
ANSWERED = "tools/result_of_a_call_reaches_the_model"
TEXT = {"type": "string"}
Message = dict[str, Any]


def holds(found: object, sent: object) -> bool:
    """Whether a JSON value has all that was sent. An engine may add keys."""
    if isinstance(sent, dict):
        return isinstance(found, dict) and all(key in found and holds(found[key], sent[key]) for key in sent)
    if isinstance(sent, list):
        return isinstance(found, list) and len(found) == len(sent) and all(map(holds, found, sent))
    return found == sent


def expect_definition(say: Say, sent: Tool, *alike: Tool) -> None:
    found = say.reads_back.tool(sent)
    if not any(holds(found, each) for each in (sent, *alike)):
        raise Failure("the tool, as the model read it back", expected=sent, observed=found, harm=Harm.TEXT)


@must(report("ollama", "issues/14601"), routes=CHAT, after=PARSED, revision=2, edition=2)
def test_tool_definitions_reach_the_model(say: Say) -> None:
    """The model finds a second tool in its prompt as JSON, with its name, its descriptions and its parameters."""
    expect_definition(say, tool("find", 'By "é".', k={"type": "string", "description": "A key."}))


def with_parameters(**parameters: Any) -> Tool:
    function = {"name": "find", "description": "It.", "parameters": {"type": "object", **parameters}}
    return {"type": "function", "function": function}


def of_k(schema: dict[str, Any], **more: Any) -> Tool:
    return with_parameters(properties={"k": schema}, **more)


# An engine that loses one keyword fails every row that holds it. So each has a row in which no other can hide its loss.
ONE_KEYWORD = {
    "description": [of_k({**TEXT, "description": "A key."})],
    "required": [of_k(TEXT, required=["k"])],
    "additional-properties": [of_k(TEXT, additionalProperties=False)],
    "enum": [of_k({**TEXT, "enum": ["b", "a"]})],
    "items": [of_k({"type": "array", "items": TEXT})],
    "nested-properties": [of_k({"type": "object", "properties": {"a": TEXT}})],
    "nested-required": [of_k({"type": "object", "required": ["a"]})],
    "minimum": [of_k({"type": "integer", "minimum": 1})],
    "maximum": [of_k({"type": "integer", "maximum": 9})],
    "default": [of_k({"type": "integer", "default": 2})],
}


@must(openai("tools"), routes=Route.CHAT, after=DEFINED, edition=2)
@since(3, *ONE_KEYWORD)
@cases(
    "forms",
    {
        **ONE_KEYWORD,
        "items-and-enum": [of_k({"type": "array", "items": {"type": "string", "enum": ["b", "a"]}})],
        "nested": [of_k({"type": "object", "properties": {"a": TEXT}, "required": ["a"]})],
        "any-of": [of_k({"anyOf": [TEXT, {"type": "null"}]})],
        "ref": [of_k({"$ref": "#/$defs/a"}, **{"$defs": {"a": TEXT}}), of_k(TEXT)],
        "bounds-and-default": [of_k({"type": "integer", "minimum": 1, "maximum": 9, "default": 2})],
    },
)
def test_whole_schema_of_a_tool_reaches_the_model(say: Say, forms: list[Tool]) -> None:
    """The model finds every keyword of a tool's parameters, and a reference as it was or resolved."""
    expect_definition(say, *forms)


@must(openai("messages"), routes=Route.CHAT, after=PARSED, harm=Harm.TEXT, revision=2, edition=2)
def test_earlier_call_reaches_the_model(say: Say) -> None:
    """The model finds an earlier call in its prompt as the template renders it, with the same arguments."""
    key = 'é "k"\n'
    call, heard = say.text(*say.call("get", {"key": key})), say.reads_back.turns([calling(key), result("42")]).heard
    if heard.count(call) != 1:
        raise Failure("the prompt must hold this once", expected=call, observed=heard)


@must(openai("messages"), routes=Route.CHAT, after=PARSED, harm=Harm.TEXT, revision=2, edition=2)
def test_result_of_a_call_reaches_the_model(say: Say) -> None:
    """The message that answers a call reaches the model under its own role, with its lines and quotes unchanged."""
    prompt = say.reads_back.turns([calling("k"), result('It is "42".\nNo more.')])
    ending = prompt.rendered.rpartition(say.text(Marker.CALL_END))[2]
    if not prompt.heard.endswith(ending):
        raise Failure("the prompt must end in this", expected=ending, observed=prompt.heard)


@must(openai("messages"), routes=Route.CHAT, after=(CALLED, ANSWERED), edition=2)
@cases(
    "turns",
    {
        "null-content-and-empty-result": [calling("k", content=None), result("")],
        "text-and-two-calls": [calling("k", "j", content="Wait."), result("K", 0), result("J", 1)],
    },
)
def test_turns_with_calls_are_rendered_in_order(say: Say, turns: list[Message]) -> None:
    """Calls, the text beside them and their results reach the model just as the template renders them."""
    say.reads_back.turns(turns).expect()


@must(
    openai("messages"),
    routes=Route.CHAT,
    after=(CALLED, ANSWERED, "prompt/a_text_part_is_the_same_as_a_string"),
    needs=Feature.CONTENT_PARTS,
    edition=2,
)
def test_result_as_a_text_part_is_the_same_as_a_string(say: Say) -> None:
    """A result given as a list with one text part renders as that text."""
    part = {"type": "text", "text": "42"}
    say.reads_back.turns([calling("k"), result("42")], [calling("k"), result([part])]).expect()


@must(
    openai("messages"),
    routes=Route.CHAT,
    needs=(Feature.MESSAGES, "max_tokens"),
    after=(ANSWERED, "usage/limit_is_exact_every_time"),
    edition=2,
)
def test_conversation_may_end_in_a_result(say: Say) -> None:
    """With the tools still on offer, a result that ends the conversation is followed by the generation prompt."""
    messages = [{"role": "user", "content": "Look it up."}, calling("k"), result('It is "42".')]
    say.reads_back.ending(messages, tools=[GET]).expect()
