"""A failure as a picture: the script's bytes against the bytes that came back, one column for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby

from sayback.render.findings import CUT_MARK, at_fault
from sayback.results.record import Piece, Result
from sayback.script import bytes_of, text_of, undamaged
from sayback.text import encodable, shared_start

LOST, LEAKED, UNSENT = "lost", "leaked", "unsent"
_NO_BYTE: Sequence[int | None] = [None]
_LONGEST = 1_000  # bytes; the record may have cut a chunk of this length, and aligning is quadratic at worst
_WINDOW = 160  # columns that are shown of a longer picture


@dataclass(frozen=True)
class ByteColumn:
    """A byte. A control token, or a run of chunks without text, has a column with no byte."""

    token: int | None = None  # its place in the script
    scripted: int | None = None
    expected: bool = False
    chunk: int | None = None  # its place among the chunks
    received: int | None = None
    mark: str = ""
    text: str = ""  # the character that starts at this byte, or what the chunks carry in place of text
    label: str = ""  # the chunk's number, where it starts


@dataclass(frozen=True)
class Cluster:
    """A scripted token and its columns, or a column that no token stands for."""

    token: str | None
    columns: tuple[ByteColumn, ...]


@dataclass(frozen=True)
class BytePicture:
    clusters: tuple[Cluster, ...]
    before: int = 0  # columns that are left out
    after: int = 0

    def marked(self, mark: str) -> bytes:
        columns = [column for cluster in self.clusters for column in cluster.columns if column.mark == mark]
        values = (column.received if mark == LEAKED else column.scripted for column in columns)
        return bytes(value for value in values if value is not None)


def picture_of(result: Result) -> BytePicture | None:
    """None where there is no script, the reply is rightly no text (a tool call, say), or it is too long."""
    evidence = at_fault(result)
    scripted, received = _joined(evidence.script), _joined(evidence.chunks)
    cut = any(CUT_MARK.fullmatch(chunk.shown) for chunk in evidence.chunks[-1:])
    if not evidence.script or cut or max(len(scripted), len(received)) >= _LONGEST:
        return None
    expected, lenient = _comparison(result, text_of(received))
    if evidence.chunks and not received and not expected:
        return None
    columns = _scripted(evidence.script, scripted if expected is None else bytes_of(expected))
    columns = _with_received(columns, evidence.chunks)
    columns = _with_empty_chunks(_marked(columns, received, expected is not None, lenient), evidence.chunks)
    first = next((place for place, column in enumerate(columns) if column.mark in (LOST, LEAKED)), 0)
    start = max(0, min(first - _WINDOW // 2, len(columns) - _WINDOW))
    clusters = tuple(_clusters(columns[start : start + _WINDOW], evidence.script))
    return BytePicture(clusters, start, max(0, len(columns) - start - _WINDOW))


def _comparison(result: Result, received: str) -> tuple[str | None, bool]:
    """The text that the check wanted, and whether it passed over the marks that bad bytes leave.

    Unless the reply's text is what it compared, there is no such text, and nothing counts as lost or leaked.
    """
    expected, observed = result.expected, result.observed
    if isinstance(expected, dict) and isinstance(observed, dict):
        expected, observed = expected.get("text"), observed.get("text")
    compared = isinstance(expected, str) and observed in (encodable(received), undamaged(received))
    return expected if compared and len(expected) < _LONGEST else None, observed != encodable(received)


def _scripted(script: Sequence[Piece], expected: bytes) -> list[ByteColumn]:
    """The script, and between its bytes those that are expected though no token spells them."""
    columns = [
        ByteColumn(token=place, scripted=value)
        for place, piece in enumerate(script)
        for value in bytes.fromhex(piece.hex) or _NO_BYTE
    ]
    merged = []
    for left, right in _aligned([column.scripted for column in columns], expected):
        if left is not None:
            merged.append(replace(columns[left], expected=right is not None))
        elif right is not None:
            merged.append(ByteColumn(scripted=expected[right], expected=True))
    return merged


def _with_received(columns: Sequence[ByteColumn], chunks: Sequence[Piece]) -> list[ByteColumn]:
    arrived = [(place, value) for place, piece in enumerate(chunks) for value in bytes.fromhex(piece.hex)]
    values = [value for _, value in arrived]
    merged = []
    for left, right in _paired(columns, values):
        column = ByteColumn() if left is None else columns[left]
        merged.append(column if right is None else replace(column, chunk=arrived[right][0], received=values[right]))
    return merged


def _paired(columns: Sequence[ByteColumn], values: Sequence[int]) -> list[tuple[int | None, int | None]]:
    """Received bytes go to expected ones first. What is left goes to the rest of the script, or stands alone."""
    pairs: list[tuple[int | None, int | None]] = []
    first = _aligned([column.scripted if column.expected else None for column in columns], values)
    for matched, run in groupby(first, key=lambda pair: None not in pair):
        stretch = list(run)
        if not matched:
            lefts, rights = ([each for each in side if each is not None] for side in zip(*stretch, strict=True))
            again = _aligned([columns[left].scripted for left in lefts], [values[right] for right in rights])
            stretch = [(None if a is None else lefts[a], None if b is None else rights[b]) for a, b in again]
        pairs += stretch
    return pairs


def _marked(columns: Sequence[ByteColumn], received: bytes, judged: bool, lenient: bool) -> list[ByteColumn]:
    spelt = iter([(char, index) for char in text_of(received) for index in range(len(bytes_of(char)))])
    marked = []
    for column in columns:
        if column.received is not None:
            char, index = next(spelt)
            leaked = judged and not column.expected and not (lenient and not undamaged(char))
            column = replace(column, mark=LEAKED if leaked else "", text="" if index else char)
        elif column.scripted is not None:
            column = replace(column, mark=LOST if column.expected and judged else UNSENT)
        marked.append(column)
    return marked


def _with_empty_chunks(columns: Sequence[ByteColumn], chunks: Sequence[Piece]) -> list[ByteColumn]:
    """Number each chunk where it starts. Those without text go before the next that has some, or at the end."""
    numbered: list[ByteColumn] = []
    done = 0
    for column in columns:
        if (chunk := column.chunk) is not None and chunk >= done:
            numbered += _empty(chunks, done, chunk)
            column, done = replace(column, label=str(chunk + 1)), chunk + 1
        numbered.append(column)
    return numbered + _empty(chunks, done, len(chunks))


def _empty(chunks: Sequence[Piece], start: int, end: int) -> list[ByteColumn]:
    columns = []
    for note, run in groupby(range(start, end), key=lambda place: chunks[place].note or "no text"):
        first, *rest = run
        label = f"{first + 1}–{rest[-1] + 1}" if rest else str(first + 1)
        columns.append(ByteColumn(chunk=first, text=note, label=label))
    return columns


def _clusters(columns: Sequence[ByteColumn], script: Sequence[Piece]) -> Iterator[Cluster]:
    """A column that lies inside a token stays with it."""
    last = {column.token: place for place, column in enumerate(columns) if column.token is not None}
    place = 0
    while place < len(columns):
        token = columns[place].token
        end = place + 1 if token is None else last[token] + 1
        yield Cluster(None if token is None else script[token].shown, tuple(columns[place:end]))
        place = end


def _aligned(left: Sequence[int | None], right: Sequence[int]) -> Iterator[tuple[int | None, int | None]]:
    """The places of both sequences, in order, paired where they hold the same byte."""
    # A reply is the script's start, so a shared start is paired even where a longer match lies further on.
    start = shared_start(left, right)
    yield from zip(range(start), range(start), strict=True)
    matcher = SequenceMatcher(None, left[start:], list(right[start:]), autojunk=False)
    for tag, *ends in matcher.get_opcodes():
        lefts, rights = range(start + ends[0], start + ends[1]), range(start + ends[2], start + ends[3])
        if tag == "equal":
            yield from zip(lefts, rights, strict=True)
        else:
            yield from (*((place, None) for place in lefts), *((None, place) for place in rights))


def _joined(pieces: Sequence[Piece]) -> bytes:
    return bytes.fromhex("".join(piece.hex for piece in pieces))
