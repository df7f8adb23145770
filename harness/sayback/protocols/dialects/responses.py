"""OpenAI's Responses API, with input_tokens."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from sayback.exchange import CHAT, Api, Call, Chunk, Delta, Reply, Request, Route, Usage
from sayback.features import Feature
from sayback.protocols.client import Offer
from sayback.protocols.contracts.responses import CONTRACT, LAST
from sayback.protocols.dialect import COMMON_FEATURES, Dialect, Post, Response
from sayback.protocols.json_values import Json, Malformed, objects, required, typed
from sayback.protocols.openai_objects import error_code, error_message, read_logprob, read_usage
from sayback.protocols.reading import Failed, read_events, read_whole
from sayback.protocols.writing import Fields, Translations, each_message, lacks, named, reasoning_of, translated
from sayback.script import bytes_of

_API = Api.RESPONSES
_REASONING_DELTAS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")


def _input(messages: Any) -> Fields:
    numbers = count()

    def items(message: Mapping[str, Any]) -> list[Fields]:
        role, content = message["role"], message.get("content") or ""
        if role == "tool":
            return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": _parts(content)}]
        if role != "assistant":
            return [{"role": role, "content": _parts(content)}]
        if reasoning_of(message):
            raise lacks(_API, "earlier reasoning but the items that it gave itself")
        calls = [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in message.get("tool_calls", ())]
        return [_earlier_answer(content, next(numbers)), *calls] if content or not calls else calls

    return {"input": each_message(_API, messages, items)}


def _parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return [{**part, "type": "input_text"} if part.get("type") == "text" else part for part in content]


def _earlier_answer(content: Any, number: int) -> Fields:
    """As the API itself gives one."""
    texts = [part["text"] for part in content] if isinstance(content, list) else [content]
    parts = [{"type": "output_text", "text": text, "annotations": []} for text in texts]
    return {"type": "message", "id": f"msg_{number}", "status": "completed", "role": "assistant", "content": parts}


def _tool(tool: Mapping[str, Any]) -> Fields:
    """Here a tool is strict unless it says otherwise."""
    empty = {"type": "object", "properties": {}}
    function = tool["function"]
    return {
        "type": "function",
        **function,
        "parameters": function.get("parameters", empty),
        "strict": bool(function.get("strict")),
    }


def _tool_choice(choice: Any) -> Any:
    if isinstance(choice, str):
        return choice
    if choice["type"] == "allowed_tools":
        allowed = choice["allowed_tools"]
        return {"type": "allowed_tools", "mode": allowed["mode"], "tools": list(map(_tool_choice, allowed["tools"]))}
    return {"type": "function", "name": choice["function"]["name"]}


def _format(response_format: Mapping[str, Any]) -> Fields:
    return {"text": {"format": {"type": response_format["type"], **response_format.get("json_schema", {})}}}


_TRANSLATIONS: Translations = {
    "messages": _input,
    "max_tokens": named("max_output_tokens"),
    "tools": lambda tools: {"tools": list(map(_tool, tools))},
    "tool_choice": lambda choice: {"tool_choice": _tool_choice(choice)},
    "response_format": _format,
    "reasoning_effort": lambda effort: {"reasoning": {"effort": effort}},
    "logprobs": lambda wanted: {"include": ["message.output_text.logprobs"]} if wanted else {},
}
_FEATURES = {
    *("max_tokens", "tools", "tool_choice", "response_format", "reasoning_effort", "logprobs"),
    *("top_logprobs", "parallel_tool_calls", "temperature", "top_p", "stream"),
    *COMMON_FEATURES,
    Feature.SSE,
    Feature.CONTENT_PARTS,
}
_OFFER = Offer(frozenset({*CHAT, Route.COUNT}), frozenset(_FEATURES), least_limit=16)


def write(request: Request, model: str) -> Post:
    fields = {"model": model, **translated(request.fields, _TRANSLATIONS)}
    if request.route.streamed:
        fields["stream"] = True
    return Post("/responses/input_tokens" if request.route is Route.COUNT else "/responses", fields)


def read(response: Response, route: Route) -> Reply:
    if route is Route.COUNT:
        return read_whole(response, lambda value: Chunk(b"", usage=Usage(required(value, "input_tokens", int))))
    if route.streamed:
        return read_events(response, _ResponseStream().chunk, named=True)
    return read_whole(response, _response)


def _response(value: Json) -> Chunk:
    deltas, calls = [], 0
    for item in objects(value, "output", required=value.get("object") != "response"):
        kind = typed(item, "type", str)
        if kind == "function_call":
            deltas.append(Delta(calls=(replace(_call(item, calls), arguments=typed(item, "arguments", str) or ""),)))
            calls += 1
        elif kind == "reasoning":
            deltas.append(Delta(reasoning=_reasoning(item)))
        elif kind == "message":
            parts = [part for part in objects(item, "content") if part.get("type") == "output_text"]
            deltas += [Delta(role=typed(item, "role", str)), *(_text(part, "text") for part in parts)]
    return Chunk(b"", (*deltas, _ending(value, calls)), _usage(value))


def _reasoning(item: Json) -> str:
    """Engines put it in the content or in the summary."""
    parts = objects(item, "content") or objects(item, "summary")
    return "".join(typed(part, "text", str) or "" for part in parts)


class _ResponseStream:
    """Reads the deltas. Whether the finished items and the last object agree with them is for the checks to say."""

    def __init__(self) -> None:
        self._calls: dict[object, int] = {}  # each call's number, by whatever an event may call its item
        self._call_count = 0
        self._begun: set[int] = set()  # the calls of which some arguments have come
        self._reasoning_event = ""  # an engine may send reasoning and a summary of it, and the first kind counts

    def chunk(self, event: Json) -> Chunk:
        kind = typed(event, "type", str)
        if kind in LAST:
            response = required(event, "response", dict)
            return Chunk(b"", (_ending(response, self._call_count),), _usage(response))
        delta = self._delta(kind, event)
        return Chunk(b"", (delta,) if delta else ())

    def _delta(self, kind: str | None, event: Json) -> Delta | None:
        if kind == "response.output_text.delta":
            return _text(event, "delta")
        if kind in _REASONING_DELTAS and self._reasoning_event in ("", kind):
            self._reasoning_event = kind
            return Delta(reasoning=required(event, "delta", str))
        if kind == "response.function_call_arguments.delta":
            number = self._number(typed(event, "item_id", str), typed(event, "output_index", int))
            return self._arguments(number, required(event, "delta", str))
        if kind == "response.output_item.added":
            return self._added(event, required(event, "item", dict))
        if kind == "response.output_item.done":
            return self._done(event, required(event, "item", dict))
        return None

    def _added(self, event: Json, item: Json) -> Delta:
        if item.get("type") != "function_call":
            return Delta(role=typed(item, "role", str))
        for name in self._names(event, item):
            self._calls[name] = self._call_count
        self._call_count += 1
        return Delta(calls=(_call(item, self._call_count - 1),))

    def _done(self, event: Json, item: Json) -> Delta | None:
        """A call may come whole, with no delta before it."""
        if item.get("type") != "function_call":
            return None
        names, arguments = self._names(event, item), typed(item, "arguments", str) or ""
        if not self._calls.keys() & names:
            return Delta(calls=(replace(self._added(event, item).calls[0], arguments=arguments),))
        number = self._number(*names)
        return None if number in self._begun else self._arguments(number, arguments)

    def _names(self, event: Json, item: Json) -> list[object]:
        names = (typed(item, "id", str), typed(item, "call_id", str), typed(event, "output_index", int))
        return [name for name in names if name not in (None, "")]

    def _number(self, *names: object) -> int:
        for name in names:
            if name in self._calls:
                return self._calls[name]
        raise Malformed("arguments come for a call that was never added")

    def _arguments(self, number: int, arguments: str) -> Delta:
        if arguments:
            self._begun.add(number)
        return Delta(calls=(Call(number, arguments=arguments),))


def _text(value: Json, key: str) -> Delta:
    return Delta(bytes_of(required(value, key, str)), logprobs=tuple(map(read_logprob, objects(value, "logprobs"))))


def _call(item: Json, number: int) -> Call:
    return Call(number, typed(item, "call_id", str) or "", typed(item, "name", str) or "")


def _ending(response: Json, calls: int) -> Delta:
    status = typed(response, "status", str)
    if status == "failed":
        raise Failed(error_message(response) or "the response failed", error_code(response))
    if status == "incomplete":
        reason = typed(typed(response, "incomplete_details", dict) or {}, "reason", str)
        return Delta(finish_reason="content_filter" if reason == "content_filter" else "length")
    if status == "completed":
        return Delta(finish_reason="tool_calls" if calls else "stop")
    return Delta(finish_reason=status)


def _usage(response: Json) -> Usage | None:
    return read_usage(response, "input", "output")


DIALECT = Dialect(_API, _OFFER, write, read, CONTRACT)
