"""From what a check saw to what the report keeps: bounded, free of secrets, and the same from run to run."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

from sayback.driver.memo import Exchange
from sayback.errors import NoVerdict
from sayback.exchange import Chunk
from sayback.redaction import redact
from sayback.results.record import Evidence, Obstacle, Piece
from sayback.script import name_of, text_of
from sayback.text import clipped, encodable

_MOST_PIECES, _MOST_ITEMS, _MOST_BYTES = 300, 100, 1000
_VOLATILE = re.compile(
    r"\b(?:chat)?cmpl-[\w-]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]{6,}\b"
    r"|(?<=127\.0\.0\.1:)\d+|(?:/[\w.-]+)*/sayback-\w{8}/[\w/]+(?=/)|(?<![\w.-])(?:/[\w.-]+)+(?=/site-packages/)"
)


def kept(text: str, limit: int = 4000) -> str:
    return encodable(clipped(redact(text), limit))


def obstacle_of(error: NoVerdict) -> Obstacle:
    return Obstacle(error.kind, kept(error.message), kept(error.hint))


def plain(value: Any) -> Any:
    """A value as JSON. Ids, ports and temporary paths are masked, because a gate compares these values."""
    if isinstance(value, bytes | str):
        return _VOLATILE.sub("<varies>", kept(text_of(value) if isinstance(value, bytes) else value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int):
        return value
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item) for key, item in list(value.items())[:_MOST_ITEMS]}
    if isinstance(value, set | frozenset):
        return plain(sorted(value, key=repr))
    if isinstance(value, Sequence):
        rest = [f"[... {len(value) - _MOST_ITEMS} more ...]"] if len(value) > _MOST_ITEMS else []
        return [plain(item) for item in value[:_MOST_ITEMS]] + rest
    return plain(repr(value))


def evidence_of(exchange: Exchange) -> Evidence:
    reply = exchange.reply
    chunks = list(reply.chunks[:_MOST_PIECES])
    said = text_of(b"".join(chunk.data for chunk in reply.chunks))
    if redact(said) != said:  # a secret cut across chunks cannot be masked in them
        return Evidence(request=kept(reply.sent, 40_000), body=kept(said), repro=redact(reply.repro))
    pieces = [Piece(kept(text_of(chunk.raw), 1500), chunk.data[:_MOST_BYTES].hex(), _note(chunk)) for chunk in chunks]
    if len(reply.chunks) > len(chunks):
        pieces.append(Piece(f"[... {len(reply.chunks) - len(chunks)} more ...]"))
    return Evidence(
        script=tuple(
            Piece(name_of(token), token.hex() if isinstance(token, bytes) else "") for token in exchange.script
        ),
        request=kept(reply.sent, 40_000),
        chunks=tuple(pieces),
        body=kept(text_of(reply.body), 20_000),
        repro=redact(reply.repro),
    )


def _note(chunk: Chunk) -> str:
    deltas = chunk.deltas
    carried = {
        "role": any(delta.role for delta in deltas),
        "reasoning": any(delta.reasoning for delta in deltas),
        "tool call": any(delta.calls for delta in deltas),
        **{f"finish: {delta.finish_reason}": True for delta in deltas if delta.finish_reason},
        "usage": chunk.usage is not None,
    }
    return kept(", ".join(name for name, present in carried.items() if present), 100)
