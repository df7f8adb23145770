"""The user's own request bodies: one a line, or in OpenAI's batch format. No text of theirs leaves this package."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayback.errors import UsageError
from sayback.exchange import Api, Route
from sayback.files import read_text
from sayback.script import bytes_of

MOST_BYTES, MOST_LINES = 2**28, 10_000
_BY_PATH = {
    "/chat/completions": (Api.OPENAI, Route.CHAT),
    "/completions": (Api.OPENAI, Route.COMPLETION),
    "/embeddings": (Api.OPENAI, Route.EMBEDDINGS),
    "/messages": (Api.MESSAGES, Route.CHAT),
    "/responses": (Api.RESPONSES, Route.CHAT),
    "/api/chat": (Api.NATIVE, Route.CHAT),
    "/api/generate": (Api.NATIVE, Route.COMPLETION),
    "/api/embed": (Api.NATIVE, Route.EMBEDDINGS),
    "/completion": (Api.NATIVE, Route.COMPLETION),
}
_NATIVE_FIELDS = {"options", "keep_alive", "raw", "images", "n_predict", "format", "think"}
_BLOCKS_OF_MESSAGES = ("tool_use", "tool_result", "thinking", "image", "document")


@dataclass(frozen=True)
class OwnRequest:
    line: int
    api: Api
    route: Route
    body: Mapping[str, Any]


@dataclass(frozen=True)
class BadLine:
    line: int
    why: str


def requests_in(path: Path, *, embeds: bool = False) -> Iterator[OwnRequest | BadLine]:
    """A file that cannot be used at all is a UsageError."""
    lines = {number: line for number, line in enumerate(read_text(path, MOST_BYTES).split("\n"), 1) if line.strip()}
    if not 0 < len(lines) <= MOST_LINES:
        raise UsageError(f"{path}: it holds {len(lines)} requests, and `requests` takes 1 to {MOST_LINES:,}")
    return (_request(number, line, embeds) for number, line in lines.items())


def check_usable(path: Path, *, embeds: bool) -> None:
    first = None
    for each in requests_in(path, embeds=embeds):
        if isinstance(each, OwnRequest):
            return
        first = first or each
    assert first
    hint = "Write each request's body as JSON, on a line of its own."
    raise UsageError(f"{path}: no line is a request: line {first.line} {first.why}", hint)


def digest(path: Path) -> str:
    """The same for a file that was only saved in another way."""
    lines = read_text(path, MOST_BYTES).rstrip().split("\n")
    return hashlib.sha256(bytes_of("\n".join(map(str.strip, lines)))).hexdigest()[:12]


def _request(number: int, line: str, embeds: bool) -> OwnRequest | BadLine:
    try:
        body = json.loads(line)
    except (ValueError, RecursionError):
        return BadLine(number, "is not JSON")
    if not isinstance(body, dict):
        return BadLine(number, "is no JSON object")
    place = None
    if isinstance(body.get("body"), dict):
        url = str(body.get("url")).partition("?")[0].rstrip("/")
        place = next((own for path, own in _BY_PATH.items() if url.endswith(path)), None)
        if "url" in body and not place:
            return BadLine(number, "has a `url` that sayback does not know")
        body = body["body"]
    place = place or _place_by_shape(body, embeds)
    return OwnRequest(number, *place, body) if place else BadLine(number, "has no `messages`, `prompt` or `input`")


def _place_by_shape(body: Mapping[str, Any], embeds: bool) -> tuple[Api, Route] | None:
    messages = _objects(body.get("messages"))
    is_native = bool(_NATIVE_FIELDS & body.keys()) or any("images" in message for message in messages)
    if "input" in body:
        return (Api.OPENAI, Route.EMBEDDINGS) if embeds else (Api.RESPONSES, Route.CHAT)
    if "prompt" in body:
        return Api.NATIVE if is_native else Api.OPENAI, Route.COMPLETION
    if "messages" not in body:
        return None
    if _is_for_the_messages_api(body, messages):
        return Api.MESSAGES, Route.CHAT
    return Api.NATIVE if is_native and "n_predict" not in body else Api.OPENAI, Route.CHAT


def _is_for_the_messages_api(body: Mapping[str, Any], messages: list[dict[str, Any]]) -> bool:
    if "system" in body or "stop_sequences" in body:
        return True
    if any("input_schema" in tool for tool in _objects(body.get("tools"))):
        return True
    blocks = [block for message in messages for block in _objects(message.get("content"))]
    return any(block.get("type") in _BLOCKS_OF_MESSAGES for block in blocks)


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
