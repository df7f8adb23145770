"""From what a check saw to what the report keeps: bounded, free of secrets, and the same from run to run."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

from sayback.engine.log import Exchange
from sayback.errors import NoVerdict
from sayback.exchange import Chunk
from sayback.redaction import Mask, has_secrets, redact, redact_own
from sayback.results.record import Evidence, Obstacle, Piece
from sayback.script import name_of, text_of
from sayback.text import clipped, encodable

Masking = Callable[[str], str]
_MOST_PIECES, _MOST_ITEMS, _MOST_BYTES = 300, 100, 1000
_VOLATILE = re.compile(
    r"\b(?:chat)?cmpl-[\w-]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]{6,}\b"
    r"|(?<=127\.0\.0\.1:)\d+|(?:/[\w.-]+)*/sayback-\w{8}/[\w/]+(?=/)|(?<![\w.-])(?:/[\w.-]+)+(?=/site-packages/)"
)


def kept(text: str, limit: int = 4000, mask: Masking = redact) -> str:
    return encodable(clipped(mask(text), limit))


def obstacle_of(error: NoVerdict) -> Obstacle:
    return Obstacle(error.kind, kept(error.message, mask=redact_own), kept(error.hint, mask=redact_own))


def mask_for(exchanges: Sequence[Exchange], log: str = "") -> Mask:
    """The mask for a result that rests on these exchanges."""
    if not has_secrets():
        return Mask()
    own, heard = [], [log]
    for exchange in exchanges:
        reply = exchange.reply
        own += [reply.sent, reply.repro, "".join(map(name_of, exchange.script))]
        heard += [text_of(reply.body), reply.content_type, str(reply.problem), reply.text]
        heard += [text_of(chunk.raw) for chunk in reply.chunks]
    return Mask("\n".join(own), "\n".join(heard))


def plain(value: Any, mask: Masking = redact) -> Any:
    """A value as JSON. Ids, ports and temporary paths are masked, because a gate compares these values."""
    if isinstance(value, bytes | str):
        return _VOLATILE.sub("<varies>", kept(text_of(value) if isinstance(value, bytes) else value, mask=mask))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int):
        return value
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value), mask)
    if isinstance(value, Mapping):
        return {plain(str(key), mask): plain(item, mask) for key, item in list(value.items())[:_MOST_ITEMS]}
    if isinstance(value, set | frozenset):
        return plain(sorted(value, key=repr), mask)
    if isinstance(value, Sequence):
        rest = [f"[... {len(value) - _MOST_ITEMS} more ...]"] if len(value) > _MOST_ITEMS else []
        return [plain(item, mask) for item in value[:_MOST_ITEMS]] + rest
    return plain(repr(value), mask)


def evidence_of(exchange: Exchange) -> Evidence:
    reply, mask = exchange.reply, mask_for([exchange])
    request, repro = kept(reply.sent, 40_000, mask), mask(reply.repro)
    said = text_of(b"".join(chunk.data for chunk in reply.chunks))
    if mask(said) != said:  # a secret cut across chunks cannot be masked in them
        return Evidence(request=request, body=kept(said, mask=mask), repro=repro)
    pieces = []
    for chunk in reply.chunks[:_MOST_PIECES]:
        pieces.append(Piece(kept(text_of(chunk.raw), 1500, mask), chunk.data[:_MOST_BYTES].hex(), _note(chunk)))
    if len(reply.chunks) > _MOST_PIECES:
        pieces.append(Piece(f"[... {len(reply.chunks) - _MOST_PIECES} more ...]"))
    script = tuple(Piece(name_of(token), token.hex() if isinstance(token, bytes) else "") for token in exchange.script)
    return Evidence(script, request, tuple(pieces), kept(text_of(reply.body), 20_000, mask), repro)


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
