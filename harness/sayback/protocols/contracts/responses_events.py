"""OpenAI's Responses API: the order, numbering and nesting of a stream's events, and that they agree."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from sayback.exchange import Reply, Request
from sayback.protocols.contracts.common import Count, Json, Name, events_in, index_of, kind_of, misfits, part, parts

LAST = ("response.completed", "response.incomplete", "response.failed")
ADDED, DONE = "response.output_item.added", "response.output_item.done"
_PART_ADDED, _PART_DONE = "response.content_part.added", "response.content_part.done"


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


RULES = (opening_and_closing, sequence_numbers, event_fields, item_numbers, nesting, finished_texts, agreement)
