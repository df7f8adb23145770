"""JSON mode and JSON schema hold when the model would rather say something else.

Where a token is forbidden, the echo model falls back on the allowed one whose id differs in the fewest bits: "z"
becomes "{". Either that or the schema leaves one possible value, so every answer is exact.
"""

import json
from typing import Any

from sayback import CHAT, Route, Say, cases, must, should, spell
from sayback.sources import openai, report

JSON_MODE = {"type": "json_object"}
ENFORCED = "structured/schema_is_enforced"


def schema(**properties: Any) -> dict[str, Any]:
    body = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": body}}


def answer(say: Say, wish: str, response_format: dict[str, Any]) -> object:
    """The reply as a JSON value, when the model wishes to say this text."""
    text = say(*spell(wish), response_format=response_format, limit=150).text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return f"not JSON: {text}"


@must(openai("response_format"), routes=CHAT, optional=True)
@cases("wish", {"prose-first": 'z"a": 1}', "prose-last": '{"a": 1}x'})
def test_json_mode_gives_an_object(say: Say, wish: str) -> None:
    """With response_format `json_object` the reply is one JSON object and nothing else."""
    assert answer(say, wish, JSON_MODE) == {"a": 1}


@must(openai("response_format"), routes=CHAT, optional=True)
@cases("response_format", {"json-mode": JSON_MODE, "schema": schema(a={"type": "string"}), "text": {"type": "text"}})
def test_conforming_output_is_left_alone(say: Say, response_format: dict[str, Any]) -> None:
    """Output that already fits the format keeps its value."""
    assert answer(say, '{"a": "é \\"人\\" {x}"}', response_format) == {"a": 'é "人" {x}'}


@must(report("llama.cpp", "pull/24377"), routes=CHAT, optional=True)
def test_schema_is_enforced(say: Say) -> None:
    """With a JSON schema the reply fits it, though the model wants to give another value."""
    assert answer(say, '{"color": "bed"}', schema(color={"type": "string", "enum": ["red"]})) == {"color": "red"}


@must(report("llama.cpp", "issues/19051"), routes=Route.CHAT, optional=True, after=ENFORCED)
@cases(
    "wish, properties, value",
    {
        "prose": ('z"a": 1}', {"a": {"enum": [1]}}, {"a": 1}),
        "integer": ('{"a": q}', {"a": {"type": "integer"}}, {"a": 1}),
        "list-of-types": ('{"a": oull}', {"a": {"type": ["boolean", "null"]}}, {"a": None}),
        "missing-key": ('{"a": 1}', {"a": {"enum": [1]}, "b": {"enum": [2]}}, {"a": 1, "b": 2}),
        "extra-key": ('{"a": 1, "b": 2}', {"a": {"enum": [1]}}, {"a": 1}),
        "non-ascii": ('{"a": "no"}', {"a": {"enum": ["人生"]}}, {"a": "人生"}),
        "nested": ('{"a": [3]}', {"a": {"type": "array", "items": {"enum": [1]}, "minItems": 1}}, {"a": [1]}),
        "pattern": ('{"a": "zz"}', {"a": {"type": "string", "pattern": "^a\\!$"}}, {"a": "a!"}),
    },
)
def test_each_rule_of_a_schema_is_enforced(say: Say, wish: str, properties: dict[str, Any], value: object) -> None:
    """Types, required keys, forbidden keys and literals all hold against the model's wish."""
    assert answer(say, wish, schema(**properties)) == value


@should(
    report("llama-cpp-python", "commit/d1822fed6b706f38bd1ff0de4dec5baaa3cf84fa"),
    routes=Route.CHAT,
    optional=True,
    after=ENFORCED,
)
def test_keys_keep_the_schemas_order(say: Say) -> None:
    """Keys come in the order of the schema, not of the alphabet."""
    value = answer(say, '{"z": 1, "a": 1}', schema(z={"enum": [1]}, a={"enum": [1]}))
    assert (list(value) if isinstance(value, dict) else value) == ["z", "a"]
