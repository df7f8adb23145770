"""OpenAI's completions and chats. Every protocol is read into its form, so the rule on choices holds for all."""

from collections.abc import Iterator
from enum import Enum

from sayback.exchange import Delta, Reply, Request, Route, Verbatim
from sayback.protocols import sse
from sayback.protocols.contracts.common import Contract, content_type, part, parts

ERROR = {"error": {"message": str, "type": str}}
OBJECTS = {
    Route.COMPLETION: "text_completion",
    Route.COMPLETION_STREAM: "text_completion",
    Route.CHAT: "chat.completion",
    Route.CHAT_STREAM: "chat.completion.chunk",
}
_TEXT_KEYS = {Route.CHAT: "message", Route.CHAT_STREAM: "delta"}  # a completion has `text`
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter", "function_call")


class Flaw(str, Enum):
    """Each is worded to stand in a finding as what was observed."""

    FINISH = "a choice does not have one known finish reason, in its last chunk"
    INDEX = "the choices are not numbered from 0"
    TOTAL = "total_tokens is not the sum of the other counts"
    OBJECT = "a chunk's `object` is not its endpoint's"
    ID = "the chunks do not share one `id`"
    MODEL = "the chunks do not name one `model`"
    CREATED = "a chunk's `created` is no integer"
    ROLE = "a choice does not open with the role `assistant`"
    TEXT_KEY = "a choice lacks its `message`, `delta` or `text`"
    NO_CHOICE = "a chunk has no choice, though usage was not asked for"
    CONTENT_TYPE = "the content type is not that of such a reply"
    UNCLOSED = "no blank line closes the last event"
    DONE = "`[DONE]` is not the last event, once"

    def __str__(self) -> str:
        return self.value


def _deltas_by_choice(reply: Reply) -> list[list[Delta]]:
    return [[delta for delta in reply.deltas if (delta.index or 0) == index] for index in reply.choices]


def choices(reply: Reply, request: Request) -> Iterator[Flaw]:
    several = (request.fields.get("n") or 1) > 1 or isinstance(request.fields.get("prompt"), list)
    if not reply.deltas:  # all that a protocol without finish reasons sends of an empty reply
        if reply.states_finish:
            yield Flaw.FINISH
    elif list(reply.choices) != list(range(len(reply.choices) if several else 1)):
        yield Flaw.INDEX
    elif reply.states_finish:
        for *earlier, last in _deltas_by_choice(reply):
            if last.finish_reason not in _FINISH_REASONS or any(each.finish_reason is not None for each in earlier):
                yield Flaw.FINISH


def _envelopes(reply: Reply, request: Request) -> Iterator[Flaw]:
    objects = [chunk.json for chunk in reply.chunks]
    if any(each.get("object") != OBJECTS[request.route] for each in objects):
        yield Flaw.OBJECT
    for key, flaw in (("id", Flaw.ID), ("model", Flaw.MODEL)):
        values = [each.get(key) for each in objects]
        if not all(value and isinstance(value, str) and value == values[0] for value in values):
            yield flaw
    if any(type(each.get("created")) is not int for each in objects):
        yield Flaw.CREATED


def _total(reply: Reply, request: Request) -> Iterator[Flaw]:
    usage = reply.usage
    if usage and usage.total_tokens != (usage.prompt_tokens or 0) + (usage.completion_tokens or 0):
        yield Flaw.TOTAL


def _choice_objects(reply: Reply, request: Request) -> Iterator[Flaw]:
    if any(delta.index is None for delta in reply.deltas):
        yield Flaw.INDEX
    if request.route.chat and any(deltas[0].role != "assistant" for deltas in _deltas_by_choice(reply)):
        yield Flaw.ROLE
    key = _TEXT_KEYS.get(request.route, "text")
    if any(choice.get(key) is None for chunk in reply.chunks for choice in chunk.json.get("choices") or ()):
        yield Flaw.TEXT_KEY
    wants_usage = (request.fields.get("stream_options") or {}).get("include_usage")
    if not wants_usage and not all(chunk.deltas for chunk in reply.chunks):
        yield Flaw.NO_CHOICE


def _body(reply: Reply, request: Request) -> Iterator[Flaw]:
    if any(content_type(reply, request)):
        yield Flaw.CONTENT_TYPE
    if not request.route.streamed:
        return
    events = [event for event in sse.events(reply.body) if event.data]
    if not all(event.complete for event in events):
        yield Flaw.UNCLOSED
    ends = [(event.data or b"").strip() == b"[DONE]" for event in events]
    if sum(ends) != 1 or not ends[-1]:
        yield Flaw.DONE


def as_history(reply: Reply) -> list[Verbatim]:
    return [Verbatim(part(choice, "message")) for choice in parts(reply.chunks[0].json, "choices")[:1]]


OF_ANY_PROTOCOL = Contract((choices,))
OF_A_BINDING = Contract((choices, _envelopes, _total, _choice_objects))  # it returns OpenAI's objects, without HTTP
CONTRACT = Contract((*OF_A_BINDING.rules, _body), ERROR, as_history=as_history)
