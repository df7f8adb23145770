"""What every dialect does to read a response: statuses, error objects, framing and limits."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from sayback.exchange import Chunk, Problem, Reply
from sayback.protocols import sse
from sayback.protocols.client import MAX_CHUNKS, TOO_MANY_CHUNKS
from sayback.protocols.dialect import Response
from sayback.protocols.json_values import Json, Malformed, parse, parse_all
from sayback.protocols.openai_objects import error_code, error_message
from sayback.script import text_of

ReadObject = Callable[[Json], Chunk]  # what one JSON object says; its raw bytes and its time are added here
DONE = b"[DONE]"


class Failed(Exception):
    """An object which says that the request failed, in a way of the dialect's own."""

    def __init__(self, message: str, code: int | None) -> None:
        super().__init__(message)
        self.problem = Problem("refusal", message, code=code)


def read_whole(response: Response, read: ReadObject, *, lists: bool = False) -> Reply:
    """A reply that is one JSON object. With `lists` it may be a list of them, and each is a chunk."""
    if problem := _unreadable(response):
        return Reply(problem=problem)
    try:
        values = parse_all(response.body) if lists else [parse(response.body)]
        if len(values) > MAX_CHUNKS:
            return Reply(problem=TOO_MANY_CHUNKS)
        chunks = [_chunk(Chunk(b""), value, read) for value in values]
    except Malformed as error:
        return Reply(problem=Problem("malformed", str(error)))
    except Failed as error:
        return Reply(problem=Problem("error", error.problem.message, 200))  # no refusal, because the status belies it
    return Reply((*(replace(chunk, raw=response.body) for chunk in chunks[:1]), *chunks[1:]))


def read_events(response: Response, read: ReadObject, *, named: bool = False) -> Reply:
    """A stream of server-sent events, as a client would get it: each complete event, up to [DONE].

    In an API whose events are `named`, the name or the type `error` is enough to make one an error.
    """
    if response.status != 200 or response.body.lstrip()[:1] in (b"{", b"<"):
        return read_whole(response, _no_stream)
    return _read_stream(_events(response), read, named)


def read_lines(response: Response, read: ReadObject) -> Reply:
    """A stream of JSON lines."""
    if problem := _unreadable(response):
        return Reply(problem=problem)
    return _read_stream(_lines(response), read, False)


def _no_stream(value: Json) -> Chunk:
    raise Malformed("a stream was asked for, and the reply is one JSON object")


def _read_stream(messages: Iterable[Chunk], read: ReadObject, named: bool) -> Reply:
    """Each message is one event or line, of which only the bytes, the time and the name are known so far."""
    chunks: list[Chunk] = []
    try:
        for message in messages:
            if message.raw.strip() == b"null":
                raise Malformed("the stream holds the event `data: null`, which is no chunk")
            value = parse(message.raw)
            if named and "error" in (message.event, value.get("type")) and not value.get("error"):
                value = {"error": value or "an empty error event"}
            chunk = _chunk(message, value, read)
            if len(chunks) >= MAX_CHUNKS:
                return Reply(tuple(chunks), TOO_MANY_CHUNKS)
            chunks.append(chunk)
    except Malformed as error:
        return Reply(tuple(chunks), Problem("malformed", str(error)))
    except Failed as error:
        return Reply(tuple(chunks), error.problem)
    return Reply(tuple(chunks))


def _chunk(message: Chunk, value: Json, read: ReadObject) -> Chunk:
    if (text := error_message(value)) is not None:
        raise Failed(text, error_code(value))
    return replace(read(value), raw=message.raw, json=value, seconds=message.seconds, event=message.event)


def _events(response: Response) -> Iterator[Chunk]:
    decoder = sse.Decoder()
    for seconds, data in response.reads:
        for event in decoder.decode(data):
            if not (payload := event.data):
                continue
            if payload.strip() == DONE:
                return
            yield Chunk(payload, seconds=seconds, event=text_of(event.name))


def _lines(response: Response) -> Iterator[Chunk]:
    """Clients read a last line that lacks its line feed. Half a line is what a stream that was cut off ends in."""
    decoder, seconds, count = LineDecoder(), 0.0, 0
    for seconds, data in response.reads:
        for line in decoder.decode(data):
            count += 1
            yield Chunk(line, seconds=seconds)
    for line in decoder.flush():
        if not count or _is_json(line):
            yield Chunk(line, seconds=seconds)


def _is_json(raw: bytes) -> bool:
    with suppress(Malformed):
        return parse(raw) is not None
    return False


def _unreadable(response: Response) -> Problem | None:
    kind = response.content_type or "unknown"
    if response.status == 200:
        is_page = response.body.lstrip()[:1] == b"<"
        return Problem("malformed", f"the reply is a page of type {kind}, not JSON") if is_page else None
    with suppress(Malformed):
        if (message := error_message(parse(response.body))) is not None:
            return Problem("refusal", message, response.status)
    return Problem("error", f"no error object, in a body of type {kind}", response.status)


class LineDecoder:
    """A reader of JSON lines that works on bytes and mends nothing."""

    def __init__(self) -> None:
        self._line = bytearray()

    def decode(self, data: bytes) -> list[bytes]:
        """The lines that these bytes complete, but for blank ones."""
        *ended, rest = data.split(b"\n")
        if ended:
            ended[0], self._line = bytes(self._line) + ended[0], bytearray()
        self._line += rest
        return [line for line in ended if line.strip()]

    def flush(self) -> list[bytes]:
        """A last line that no line feed closed."""
        return self.decode(b"\n")
