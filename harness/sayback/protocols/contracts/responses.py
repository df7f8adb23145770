"""OpenAI's Responses API: the order, numbering and nesting of a stream's events, and the fields of a response."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from sayback.exchange import Reply, Request, Verbatim
from sayback.protocols.contracts import openai
from sayback.protocols.contracts.common import (
    NUMBER,
    Contract,
    Count,
    Name,
    events_in,
    index_of,
    kind_of,
    last_event,
    misfits,
    named_events,
    part,
    parts,
)
from sayback.protocols.json_values import Json

LAST = ("response.completed", "response.incomplete", "response.failed")
ADDED, DONE = "response.output_item.added", "response.output_item.done"
_PART_ADDED, _PART_DONE = "response.content_part.added", "response.content_part.done"

_IDENTITY = {"id": Name, "object": {"response"}, "created_at": NUMBER, "model": Name, "output": list}
_COUNTS = {"input_tokens": Count, "output_tokens": Count, "total_tokens": Count}
RESPONSE = {**_IDENTITY, "status": {"completed", "incomplete"}, "usage": _COUNTS}
SETTINGS = {"parallel_tool_calls": bool, "tool_choice": (str, dict), "tools": list}
USAGE_DETAILS = {"input_tokens_details": {"cached_tokens": Count}, "output_tokens_details": {"reasoning_tokens": Count}}
ITEMS: dict[str, dict[str, Any]] = {
    "message": {
        "id": Name,
        "role": {"assistant"},
        "status": {"in_progress", "completed", "incomplete"},
        "content": list,
    },
    "reasoning": {"id": Name, "summary": list},
    "function_call": {"call_id": Name, "name": Name, "arguments": str},
}
_PARTS: dict[str, dict[str, Any]] = {
    "output_text": {"text": str, "annotations": list},
    "reasoning_text": {"text": str},
    "summary_text": {"text": str},
    "refusal": {"refusal": str},
}


@dataclass(frozen=True)
class _Text:
    """A text that grows by deltas: its events' common name, and where it stands in its item."""

    stem: str
    item: str  # the type of that item
    key: str  # in the event that finishes it
    within: str = ""  # the item's list of parts
    index: str = ""  # the key by which an event names the part

    def of(self, item: Json) -> object:
        if not self.within:
            return item.get(self.key)
        return "".join(str(each.get("text")) for each in parts(item, self.within))


_OUTPUT_TEXT = _Text("response.output_text", "message", "text", "content", "content_index")
_TEXTS = (
    _OUTPUT_TEXT,
    _Text("response.reasoning_text", "reasoning", "text", "content", "content_index"),
    _Text("response.reasoning_summary_text", "reasoning", "text", "summary", "summary_index"),
    _Text("response.function_call_arguments", "function_call", "arguments"),
)
# For each event within an item, the key by which it names a part.
_WITHIN_AN_ITEM = {
    **{f"{text.stem}.{step}": text.index for text in _TEXTS for step in ("delta", "done")},
    **{f"response.content_part.{step}": "content_index" for step in ("added", "done")},
    **{f"response.reasoning_summary_part.{step}": "summary_index" for step in ("added", "done")},
}


@dataclass
class _Item:
    """One item of a stream, with its events after the one that added it."""

    number: int
    added: Json
    events: list[Json] = field(default_factory=list)

    def of(self, kind: str) -> list[Json]:
        return [event for event in self.events if event["type"] == kind]

    def joined(self, kind: str, key: str) -> str:
        return "".join(str(event.get(key)) for event in self.of(kind))

    @property
    def kind(self) -> str:
        return kind_of(part(self.added, "item"))


def _items(reply: Reply) -> tuple[list[_Item], list[Json]]:
    """The items, and the events that belong to none. An event is placed by an id, and failing that by its index."""
    items: list[_Item] = []
    by_name: dict[object, _Item] = {}
    strays = []
    for event in events_in(reply, ADDED, DONE, *_WITHIN_AN_ITEM):
        ids = (event.get("item_id"), part(event, "item").get("id"), part(event, "item").get("call_id"))
        names: list[object] = [each for each in ids if each and isinstance(each, str)]
        if (index := index_of(event, "output_index")) is not None:
            names.append(index)
        if event["type"] == ADDED:
            items.append(_Item(len(items), event))
            by_name |= dict.fromkeys(names, items[-1])
        elif item := next((by_name[name] for name in names if name in by_name), None):
            item.events.append(event)
        else:
            strays.append(event)
    return items, strays


def opening_and_closing(reply: Reply, request: Request) -> Iterator[str]:
    if not request.route.streamed:
        return
    kinds = [kind_of(event) for event in events_in(reply)]
    if kinds[:1] != ["response.created"] or kinds.count("response.created") != 1:
        yield "response.created is not the first event, once"
    if sum(kind in LAST for kind in kinds) != 1 or kinds[-1] not in LAST:
        yield "the stream does not end in one response.completed or response.incomplete"
    for event in events_in(reply, *LAST):
        if event["type"] != f"response.{part(event, 'response').get('status')}":
            yield f"the response of {event['type']} has another status"
    if len({str(part(event, "response").get("id")) for event in events_in(reply) if "response" in event}) > 1:
        yield "the response changes its id"


def sequence_numbers(reply: Reply, request: Request) -> Iterator[str]:
    numbers = [index_of(event, "sequence_number") for event in events_in(reply)] if request.route.streamed else []
    if None in numbers:
        yield "an event has no sequence_number"
    if any(a >= b for a, b in pairwise(number for number in numbers if number is not None)):
        yield "the sequence numbers do not rise"


def event_fields(reply: Reply, request: Request) -> Iterator[str]:
    for event in events_in(reply, ADDED, DONE, *_WITHIN_AN_ITEM):
        form: dict[str, type] = {"output_index": Count}
        if event["type"] in _WITHIN_AN_ITEM:
            form["item_id"] = Name
        if key := _WITHIN_AN_ITEM.get(event["type"]):
            form[key] = Count
        yield from misfits(event, form, event["type"])


def item_numbers(reply: Reply, request: Request) -> Iterator[str]:
    for item in _items(reply)[0]:
        number = index_of(item.added, "output_index")
        if number not in (None, item.number):
            yield "the items are not numbered from 0 in the order in which they are added"
        if any(index_of(event, "output_index") not in (None, number) for event in item.events):
            yield "an event has another output_index than its item"
        own_id = part(item.added, "item").get("id")
        if own_id and any(event.get("item_id", own_id) != own_id for event in item.events):
            yield "an event has another item_id than its item"
        if item.kind == "message":
            yield from _part_numbers(item)


def _part_numbers(item: _Item) -> Iterator[str]:
    added = 0
    for event in item.events:
        added += event["type"] == _PART_ADDED
        if added and index_of(event, "content_index") not in (None, added - 1):
            yield "the parts of a message are not numbered from 0 in the order in which they are added"


def nesting(reply: Reply, request: Request) -> Iterator[str]:
    items, strays = _items(reply)
    for event in strays:
        yield f"{event['type']} belongs to no item that was added"
    for item in items:
        kinds = [event["type"] for event in item.events]
        if DONE in kinds[:-1]:
            yield f"a {item.kind} item goes on after {DONE}"
        elif DONE not in kinds and events_in(reply, *LAST):
            yield f"a {item.kind} item is never done"
        for text in _TEXTS:
            if item.of(f"{text.stem}.delta") and item.kind != text.item:
                yield f"{text.stem}.delta goes to a {item.kind} item"
        if item.kind == "message":
            yield from _part_nesting(kinds)


def _part_nesting(kinds: list[str]) -> Iterator[str]:
    is_open = False
    for kind in kinds:
        if kind == _PART_ADDED:
            is_open = True
        elif kind == DONE and is_open:
            yield "a message is done before its part"
        elif kind != DONE and not is_open:
            yield f"{kind} belongs to no open part"
        elif kind == _PART_DONE:
            is_open = False


def finished_texts(reply: Reply, request: Request) -> Iterator[str]:
    for item in _items(reply)[0]:
        for text in _TEXTS:
            own = [event["type"] for event in item.events if event["type"].startswith(f"{text.stem}.")]
            if item.of(DONE) and own and own[-1] != f"{text.stem}.done":
                yield f"no {text.stem}.done follows the last delta"


def agreement(reply: Reply, request: Request) -> Iterator[str]:
    items = _items(reply)[0]
    for item in items:
        yield from _agreement_within(item)
    for last in events_in(reply, *LAST):
        done = [part(item.of(DONE)[0], "item") for item in items if item.of(DONE)]
        output = parts(part(last, "response"), "output")
        if list(map(_gist, done)) != list(map(_gist, output)):
            yield "the output of the last response is not the items that were done"
        elif [item.get("id") for item in done] != [item.get("id") for item in output]:
            yield "an item has another id in the last response"


def _agreement_within(item: _Item) -> Iterator[str]:
    first = part(item.added, "item")
    finished = [part(event, "item") for event in item.of(DONE)]
    for key in ("type", "id", "call_id", "name"):
        if any(each.get(key) != first[key] for each in finished if first.get(key)):
            yield f"an item has another {key} when it is done"
    yield from _agreement_with_deltas(item, finished)


def _agreement_with_deltas(item: _Item, finished: list[Json]) -> Iterator[str]:
    for text in _TEXTS:
        deltas = item.joined(f"{text.stem}.delta", "delta")
        if not deltas and (text.item != item.kind or text is not _OUTPUT_TEXT):
            continue  # a call and reasoning may come whole
        if item.of(f"{text.stem}.done") and item.joined(f"{text.stem}.done", text.key) != deltas:
            yield f"{text.stem}.done does not hold what its deltas did"
        if any(text.of(each) != deltas for each in finished):
            yield f"the finished {item.kind} item does not hold what its deltas did"
    if item.kind == "message" and item.of(_PART_DONE):
        said = "".join(str(part(event, "part").get("text")) for event in item.of(_PART_DONE))
        if said != item.joined(f"{_OUTPUT_TEXT.stem}.delta", "delta"):
            yield f"{_PART_DONE} does not hold what the deltas did"


def _gist(item: Json) -> list[object]:
    return [item.get("type"), item.get("call_id"), item.get("name"), *(text.of(item) for text in _TEXTS)]


def final_response(reply: Reply, request: Request) -> Json | None:
    """The whole reply, or the response in a stream's last event."""
    if not request.route.streamed:
        return reply.chunks[0].json
    return next((part(event, "response") for event in events_in(reply, *LAST)), None)


def response_fields(reply: Reply, request: Request) -> Iterator[str]:
    if (response := final_response(reply, request)) is None:
        return
    yield from misfits(response, RESPONSE, "the response")
    usage = reply.usage
    if usage and usage.total_tokens not in (None, (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)):
        yield "total_tokens is not the sum of the other counts"
    if response.get("status") == "completed" and response.get("incomplete_details"):
        yield "a completed response has incomplete_details"


def setting_fields(reply: Reply, request: Request) -> Iterator[str]:
    if (response := final_response(reply, request)) is not None:
        yield from misfits(response, SETTINGS, "the response")


def usage_details(reply: Reply, request: Request) -> Iterator[str]:
    if usage := part(final_response(reply, request), "usage"):
        yield from misfits(usage, USAGE_DETAILS, "the usage")


def cache_writes(reply: Reply, request: Request) -> Iterator[str]:
    if details := part(part(final_response(reply, request), "usage"), "input_tokens_details"):
        yield from misfits(details, {"cache_write_tokens": Count}, "the usage.input_tokens_details")


def text_logprobs(reply: Reply, request: Request) -> Iterator[str]:
    for event in events_in(reply, "response.output_text.delta", "response.output_text.done"):
        yield from misfits(event, {"logprobs": list}, event["type"])


def first_response_fields(reply: Reply, request: Request) -> Iterator[str]:
    for event in events_in(reply, "response.created", "response.in_progress"):
        form = {**_IDENTITY, "status": {"in_progress", "queued"}}
        yield from misfits(part(event, "response"), form, f"the response of {event['type']}")


def item_fields(reply: Reply, request: Request) -> Iterator[str]:
    output = parts(final_response(reply, request), "output")
    for item in (*output, *(part(event, "item") for event in events_in(reply, ADDED, DONE))):
        if kind_of(item) not in ITEMS:
            yield f"an item has the unexpected type {kind_of(item)}"
            continue
        yield from misfits(item, ITEMS[item["type"]], f"a {item['type']} item")
        for each in (*parts(item, "content"), *parts(item, "summary")):
            yield from misfits(
                each, _PARTS.get(kind_of(each), {"type": set(_PARTS)}), f"a part of a {item['type']} item"
            )
    ids = [item["id"] for item in output if isinstance(item.get("id"), str)]
    if len(set(ids)) < len(ids):
        yield "two items have the same id"
    if any(item.get("status") == "in_progress" for item in output):
        yield "an item of the finished response is still in_progress"


def _error_event(reply: Reply, request: Request) -> Iterator[str]:
    _, value = last_event(reply)
    if isinstance(value, dict) and value.get("type") == "response.failed":
        yield from misfits(value, {"response": {"status": {"failed"}, "error": {"message": str}}}, "response.failed")
    else:  # the reference has the message beside the type, and the service itself within `error`
        form = {"error": {"message": str}} if part(value, "error") else {"message": str}
        yield from misfits(value, {"type": {"error"}, **form}, "the error's event")


def _as_history(reply: Reply) -> list[Verbatim]:
    return list(map(Verbatim, parts(reply.chunks[0].json, "output")))


_EVENT_RULES = (opening_and_closing, sequence_numbers, event_fields, item_numbers, nesting, finished_texts, agreement)
_FIELD_RULES = (response_fields, setting_fields, usage_details, first_response_fields, item_fields)
# Without `cache_writes` and `text_logprobs`, which came later than the checks that hold every reply to these.
RULES = (named_events, *_FIELD_RULES, *_EVENT_RULES)
CONTRACT = Contract(RULES, openai.ERROR, _error_event, _as_history)
