"""From the fields of a generation request to checked options."""

from dataclasses import dataclass
from typing import Any

from reference.job import Refusal, step

NUMBER = (int, float)
ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(frozen=True)
class Options:
    prompts: list[Any]  # texts or token ids; for chat, one list of messages
    limit: int | None
    stops: list[str]
    n: int
    include_usage: bool
    ignore_eos: bool
    echo: bool
    temperature: float
    top_p: float
    top_k: int
    min_p: float
    seed: int | None
    logit_bias: dict[int, float]
    presence_penalty: float
    frequency_penalty: float
    repeat_penalty: float
    alternatives: int | None  # None: no logprobs at all
    tools: list[dict[str, Any]]
    tool_choice: str  # "auto", "none", "required" or "named"
    parallel_tool_calls: bool
    schema: dict[str, Any] | None
    allowed_tools: list[str]  # the names of those that may be called
    grammar: str | None
    suffix: str
    reasoning_effort: str | None


def field(fields, name, kinds, default=None, low=None, high=None):
    """A field that is absent, null, or of the right type and in range."""
    value = fields.get(name)
    if value is None:
        return default
    if type(value) not in (kinds if isinstance(kinds, tuple) else (kinds,)):
        raise Refusal(f"{name} cannot be of type {type(value).__name__}")
    if (low is not None and value < low) or (high is not None and value > high):
        raise Refusal(f"{name} is out of range")
    return value


def required(fields, name, kinds):
    if not isinstance(fields, dict) or fields.get(name) is None:
        raise Refusal(f"{name} is required")
    return field(fields, name, kinds)


def inputs(fields, name, size):
    """A text, token ids, or a list of either, as a list."""
    value = required(fields, name, (str, list))
    items = [value] if isinstance(value, str) or (value and type(value[0]) is int) else value
    for item in items or [None]:
        ids = isinstance(item, list) and item and all(type(token) is int and 0 <= token < size for token in item)
        if not (ids or isinstance(item, str)):
            raise Refusal(f"{name} must hold text or token ids")
    return items


@step
def read_options(job, fields):
    chat = job.route.chat
    limit = field(fields, "max_tokens", int, None if chat else 16, 0)
    tools = [_tool(tool) for tool in field(fields, "tools", list, [])]
    tool_choice, allowed_tools = _tool_choice(field(fields, "tool_choice", (str, dict), "auto"), tools)
    return Options(
        prompts=[_messages(fields)] if chat else inputs(fields, "prompt", len(job.vocabulary.entries)),
        limit=field(fields, "max_completion_tokens", int, limit, 0),
        stops=_stops(field(fields, "stop", (str, list), [])),
        n=field(fields, "n", int, 1, 1, 128),
        include_usage=field(field(fields, "stream_options", dict, {}), "include_usage", bool, False),
        ignore_eos=field(fields, "ignore_eos", bool, False),
        echo=field(fields, "echo", bool, False),
        temperature=field(fields, "temperature", NUMBER, 1.0, 0, 2),
        top_p=field(fields, "top_p", NUMBER, 1.0, 0, 1),
        top_k=field(fields, "top_k", int, 0, -1),
        min_p=field(fields, "min_p", NUMBER, 0.0, 0, 1),
        seed=field(fields, "seed", int),
        logit_bias=_bias(field(fields, "logit_bias", dict, {}), len(job.vocabulary.entries)),
        presence_penalty=field(fields, "presence_penalty", NUMBER, 0.0, -2, 2),
        frequency_penalty=field(fields, "frequency_penalty", NUMBER, 0.0, -2, 2),
        repeat_penalty=field(fields, "repeat_penalty", NUMBER, 1.0, 0.01),
        alternatives=_alternatives(fields) if chat else field(fields, "logprobs", int, None, 0, 20),
        tools=tools,
        tool_choice=tool_choice,
        parallel_tool_calls=field(fields, "parallel_tool_calls", bool, True),
        schema=_schema(field(fields, "response_format", dict, {"type": "text"})),
        allowed_tools=allowed_tools,
        grammar=field(fields, "grammar", str),
        suffix=field(fields, "suffix", str, ""),
        reasoning_effort=field(fields, "reasoning_effort", str),
    )


def _messages(fields):
    messages = required(fields, "messages", list)
    for message in messages or [None]:
        if required(message, "role", str) not in ROLES:
            raise Refusal(f"role must be one of {', '.join(ROLES)}")
        calls = [required(call, "function", dict) for call in field(message, "tool_calls", list, [])]
        content = field(message, "content", (str, list)) if calls else required(message, "content", (str, list))
        for part in content if isinstance(content, list) else ():
            required(part, "text", str)
        for call in calls:
            required(call, "name", str)
    return messages


def _stops(value):
    stops = [value] if isinstance(value, str) else value
    if not all(isinstance(stop, str) for stop in stops):
        raise Refusal("stop must hold strings")
    return [stop for stop in stops if stop]


def _bias(table, size):
    if not all(key.isdecimal() and int(key) < size for key in table):
        raise Refusal("logit_bias takes token ids")
    return {int(key): field(table, key, NUMBER, 0, -100, 100) for key in table}


def _alternatives(fields):
    count = field(fields, "top_logprobs", int, 0, 0, 20)
    return count if field(fields, "logprobs", bool) else None


def _tool(tool):
    required(required(tool, "function", dict), "name", str)
    return tool


def _tool_choice(choice, tools):
    """The mode, and the names of the tools that may be called."""
    names = [tool["function"]["name"] for tool in tools]
    if choice in ("auto", "none") or (choice == "required" and tools):
        return choice, names
    mode, chosen = "named", [choice]
    if required(choice, "type", str) == "allowed_tools":
        allowed = required(choice, "allowed_tools", dict)
        mode, chosen = required(allowed, "mode", str), required(allowed, "tools", list)
    allowed_names = [required(required(each, "function", dict), "name", str) for each in chosen]
    if not set(allowed_names) <= set(names):
        raise Refusal("tool_choice names no tool")
    return mode, allowed_names


def _schema(response_format):
    kind = required(response_format, "type", str)
    if kind == "json_schema":
        return required(required(response_format, "json_schema", dict), "schema", dict)
    if kind not in ("text", "json_object"):
        raise Refusal("response_format has an unknown type")
    return {"type": "object"} if kind == "json_object" else None
