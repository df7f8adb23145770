"""A reader of server-sent events that works on bytes and mends nothing: framing and invalid UTF-8 are under test."""

import re
from dataclasses import dataclass

_LINE_END = re.compile(rb"\r\n|\r|\n")


@dataclass(frozen=True)
class Event:
    """The lines of one event. An event that no blank line closed is not `complete`, and clients drop it."""

    lines: tuple[bytes, ...]
    complete: bool = True

    @property
    def fields(self) -> list[tuple[bytes, bytes]]:
        """Names and values, without the comments."""
        parts = (line.partition(b":") for line in self.lines if not line.startswith(b":"))
        return [(name, value.removeprefix(b" ")) for name, _, value in parts]

    @property
    def name(self) -> bytes:
        return next((value for name, value in reversed(self.fields) if name == b"event"), b"")

    @property
    def data(self) -> bytes | None:
        values = [value for name, value in self.fields if name == b"data"]
        return b"\n".join(values) if values else None


class Decoder:
    def __init__(self) -> None:
        self._line = bytearray()
        self._lines: list[bytes] = []
        self._after_cr = False
        self._first = True

    def decode(self, data: bytes) -> list[Event]:
        if not data:
            return []
        # A CR ends its line at once, so the LF that may follow in the next read belongs to it.
        *ended, rest = _LINE_END.split(data.removeprefix(b"\n") if self._after_cr else data)
        self._after_cr = data.endswith(b"\r")
        events = []
        for piece in ended:
            if line := self._take(piece):
                self._lines.append(line)
            elif self._lines:
                events.append(Event(tuple(self._lines)))
                self._lines = []
        self._line += rest
        return events

    def flush(self) -> list[Event]:
        lines = (*self._lines, *filter(None, [self._take(b"")]))
        self._lines = []
        return [Event(lines, complete=False)] if lines else []

    def _take(self, piece: bytes) -> bytes:
        line, self._line = bytes(self._line) + piece, bytearray()
        first, self._first = self._first, False
        return line.removeprefix(b"\xef\xbb\xbf") if first else line


def events(body: bytes) -> list[Event]:
    decoder = Decoder()
    return decoder.decode(body) + decoder.flush()
