"""Tools to offer in a request, earlier turns with calls, and the calls in a reply as values that can be compared."""

import json
from typing import Any

from sayback.errors import Failure, Harm
from sayback.exchange import Reply

Tool = dict[str, Any]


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
