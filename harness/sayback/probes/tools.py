"""Tools to offer in a request, earlier turns with calls, and the calls in a reply as values that can be compared."""

import json
from typing import Any

from sayback.errors import Failure, Harm
from sayback.exchange import Reply

Tool = dict[str, Any]
_TEXT = {"type": "string"}


def tool(name: str, description: str = "", **properties: Any) -> Tool:
    """A function whose parameters are all required."""
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


GET = tool("get", key={"type": "string"})
GET_ALL = tool("get_all")
KEY = {"key": "k"}  # arguments for GET


def calling(*keys: str, content: str | None = "") -> dict[str, Any]:
    """An earlier turn that calls GET once for each key."""
    functions = [{"name": "get", "arguments": json.dumps({"key": key})} for key in keys]
    calls = [{"id": f"call_1234{n}", "type": "function", "function": each} for n, each in enumerate(functions)]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def result(content: object, number: int = 0) -> dict[str, Any]:
    """The message that answers one of those calls."""
    return {"role": "tool", "tool_call_id": f"call_1234{number}", "content": content}


def calls_in(reply: Reply) -> list[tuple[str, object]]:
    """Each call's name and parsed arguments."""
    return [(each.name, json_value(each.arguments)) for each in reply.choice.calls]


def json_value(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return f"not JSON: {text}"


def expect_calls(reply: Reply, *calls: tuple[str, object], text: str = "") -> None:
    """Assert a reply's calls and its text. White space around the text is the parser's to keep or drop."""
    __tracebackhide__ = True
    expected, observed = {"calls": list(calls), "text": text}, {"calls": calls_in(reply), "text": reply.text.strip()}
    if observed != expected:
        raise Failure(expected=expected, observed=observed, harm=Harm.TEXT, reply=reply)


def agents_tools(count: int) -> list[Tool]:
    """As a coding agent sends them: each has about 500 bytes, a list of objects, and required and optional keys."""
    edit = {
        "type": "object",
        "properties": {"old": _TEXT, "new": _TEXT, "all": {"type": "boolean"}},
        "required": ["old"],
    }
    tools = []
    for number in range(count):
        properties = {
            "path": {**_TEXT, "description": f"The file that step {number} works on."},
            "edits": {"type": "array", "items": edit},
            "mode": {"type": "string", "enum": ["read", "write"]},
            "limit": {"type": "integer", "minimum": 0, "maximum": 60_000},
        }
        tools.append(tool(f"step_{number}", f'Does step {number}.\n- Use "it" once.', **properties))
        tools[-1]["function"]["parameters"]["required"] = ["path"]
    return tools
