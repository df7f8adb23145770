"""JSON mode and JSON schema hold when the model would rather say something else.

Where a token is forbidden, the echo model falls back on the allowed one whose id differs in the fewest bits: "z"
becomes "{". Either that or the schema leaves one possible value, so every answer is exact.
"""

import json
import re
from typing import Any

from sayback import CHAT, Harm, Reply, Route, Say, cases, expect_effect, must, should, spell
from sayback.checks.declaring import covers
from sayback.fuzzing.symptoms import ENDING
from sayback.probes.tools import json_value
from sayback.sources import openai, report

JSON_MODE = {"type": "json_object"}
ENFORCED = "structured/schema_is_enforced"
LIMIT = 150


def schema(properties: dict[str, Any], **more: Any) -> dict[str, Any]:
    body = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": body | more}}


def of_a(rule: dict[str, Any], **more: Any) -> dict[str, Any]:
    """An object with the one key "a"."""
    return schema({"a": rule}, **more)


def play(say: Say, wish: str, response_format: dict[str, Any]) -> Reply:
    """The model wishes to say this text. The reference asks for the word JSON in the prompt."""
    return say(*spell(wish), before="Answer in JSON. ", response_format=response_format, limit=LIMIT)


def expect_value(reply: Reply, value: object, wish: str) -> None:
    expect_effect(json_value(reply.text), value, without=json_value(wish))


def stalls_on_its_way_to(value: object, reply: Reply) -> bool:
    """Whether the model spent its budget on white space, which a grammar may allow without end, in a valid start."""
    squeezed = re.sub(r'("(?:[^"\\]|\\.)*"?)|[ \t\r\n]+', r"\1", reply.text)
    spellings = [json.dumps(value, separators=(",", ":"), ensure_ascii=escaped) for escaped in (False, True)]
    stalls = reply.finish_reason in ("length", None) and len(reply.text) - len(squeezed) > LIMIT // 2
    return stalls and any(spelling.startswith(squeezed) for spelling in spellings)


@must(openai("response_format"), routes=CHAT, optional=True, harm=Harm.TEXT)
@cases("wish", {"prose-first": 'z"a": 1}', "prose-last": '{"a": 1}x'})
def test_json_mode_gives_an_object(say: Say, wish: str) -> None:
    """With response_format `json_object` the reply is one JSON object and nothing else."""
    expect_value(play(say, wish, JSON_MODE), {"a": 1}, wish)


@must(openai("response_format"), routes=CHAT, optional=True, harm=Harm.TEXT)
@cases("response_format", {"json-mode": JSON_MODE, "schema": of_a({"type": "string"}), "text": {"type": "text"}})
@covers("schema", *ENDING)
def test_conforming_output_is_left_alone(say: Say, response_format: dict[str, Any]) -> None:
    """Output that already fits the format keeps its value."""
    assert json_value(play(say, '{"a": "é \\"人\\" {x}"}', response_format).text) == {"a": 'é "人" {x}'}


@must(report("llama.cpp", "pull/24377"), routes=CHAT, optional=True, harm=Harm.TEXT)
@covers("schema", *ENDING)
def test_schema_is_enforced(say: Say) -> None:
    """With a JSON schema the reply fits it, though the model wants to give another value."""
    wish = '{"color": "bed"}'
    expect_value(play(say, wish, schema({"color": {"type": "string", "enum": ["red"]}})), {"color": "red"}, wish)


ONE = {"enum": [1]}


@must(
    report("llama.cpp", "issues/19051"),
    routes=Route.CHAT,
    optional=True,
    after=ENFORCED,
    harm=Harm.TEXT,
    revision=2,
    edition=2,
    hazardous=("pattern", "pattern-class", "pattern-escape"),
)
@cases(
    "wish, response_format, value",
    {
        "prose": ('z"a": 1}', of_a(ONE), {"a": 1}),
        "integer": ('{"a": q}', of_a({"type": "integer"}), {"a": 1}),
        "list-of-types": ('{"a": oull}', of_a({"type": ["boolean", "null"]}), {"a": None}),
        "missing-key": ('{"a": 1}', schema({"a": ONE, "b": {"enum": [2]}}), {"a": 1, "b": 2}),
        "extra-key": ('{"a": 1, "b": 2}', of_a(ONE), {"a": 1}),
        "non-ascii": ('{"a": "no"}', of_a({"enum": ["人生"]}), {"a": "人生"}),
        "nested": ('{"a": [3]}', of_a({"type": "array", "items": ONE, "minItems": 1}), {"a": [1]}),
        "max-items": ('{"a": [1, 1]}', of_a({"type": "array", "items": ONE, "maxItems": 1}), {"a": [1]}),
        "bounds": ('{"a": 7}', of_a({"type": "integer", "minimum": 3, "maximum": 3}), {"a": 3}),
        "any-of": ('{"a": 3}', of_a({"anyOf": [{"type": "null"}, {"type": "integer", **ONE}]}), {"a": 1}),
        "ref": ('{"a": 3}', of_a({"$ref": "#/$defs/one"}, **{"$defs": {"one": ONE}}), {"a": 1}),
        "pattern": ('{"a": "zz"}', of_a({"type": "string", "pattern": "^a!$"}), {"a": "a!"}),
        "pattern-class": ('{"a": "rr"}', of_a({"type": "string", "pattern": "^[a-c]{2}$"}), {"a": "bb"}),
        "pattern-escape": ('{"a": "q?"}', of_a({"type": "string", "pattern": r"^\d\.$"}), {"a": "1."}),
    },
)
def test_each_rule_of_a_schema_is_enforced(say: Say, wish: str, response_format: dict[str, Any], value: object) -> str:
    """Types, keys, literals, bounds, unions, references and patterns all hold against the model's wish."""
    reply = play(say, wish, response_format)
    if stalls_on_its_way_to(value, reply):
        return "white space up to the limit"
    expect_value(reply, value, wish)
    return "the value"


@should(
    report("llama-cpp-python", "commit/d1822fed6b706f38bd1ff0de4dec5baaa3cf84fa"),
    routes=Route.CHAT,
    optional=True,
    after=ENFORCED,
    harm=Harm.SHAPE,
)
def test_keys_keep_the_schemas_order(say: Say) -> None:
    """Keys come in the order of the schema, not of the alphabet."""
    value = json_value(play(say, '{"z": 1, "a": 1}', schema({"z": {"enum": [1]}, "a": {"enum": [1]}})).text)
    assert (list(value) if isinstance(value, dict) else value) == ["z", "a"]
