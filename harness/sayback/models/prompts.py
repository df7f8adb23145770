"""From a script to the request that plays it."""

from collections.abc import Mapping, Sequence
from typing import Any

from sayback.errors import UsageError
from sayback.exchange import Request, Route
from sayback.models.vocabulary import Vocabulary
from sayback.script import DELAY, Script


def filler(length: int) -> str:
    """That many tokens of plain text. They vary, because some engines abort a reply that repeats one token."""
    return ("0123456789" * (length // 10 + 1))[:length]


def prompt_for(vocabulary: Vocabulary, script: Script, suffix: int) -> str:
    """The prompt whose script starts one delay before the reply, when the engine appends `suffix` tokens."""
    room = DELAY - suffix - len(script)
    if room < 0:
        raise UsageError(f"the script has {len(script)} tokens, and this route has room for {DELAY - suffix}")
    return vocabulary.cue_text(script) + filler(room)


def request_for(route: Route, text: str, options: Mapping[str, Any], history: Sequence[Any] = ()) -> Request:
    content = {"messages": [*history, {"role": "user", "content": text}]} if route.chat else {"prompt": text}
    fields = {**content, **options}
    extra = fields.pop("extra", {})
    return Request(route, fields, extra=extra)
