"""What the dialects share in writing a request, whose fields go by their names in OpenAI's API."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from sayback.errors import Unsupported
from sayback.exchange import OMIT, Api, Verbatim

Fields = dict[str, Any]
Translations = Mapping[str, Callable[[Any], Fields]]  # from a field's value to the fields that say the same


def translated(fields: Mapping[str, Any], translations: Translations) -> Fields:
    """A field with no translation keeps its name and its value. One that has a translation and is null is left out."""
    written: Fields = {}
    for name, value in fields.items():
        if name not in translations:
            written = merged(written, {name: value})
        elif value is not None:
            written = merged(written, translations[name](value))
    return written


def merged(fields: Mapping[str, Any], more: Mapping[str, Any]) -> Fields:
    """Objects of one name are merged, and any other value replaces the earlier one. `OMIT` removes a field."""
    joined = dict(fields)
    for name, value in more.items():
        if value is OMIT:
            joined.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(joined.get(name), Mapping):
            joined[name] = merged(joined[name], value)
        else:
            joined[name] = value
    return joined


def named(name: str) -> Callable[[Any], Fields]:
    """The translation of a field that only goes by another name."""
    return lambda value: {name: value}


def lacks(api: Api, what: str) -> Unsupported:
    return Unsupported(f"the {api.value} API has no {what}")


def as_list(stop: Any) -> Any:
    return [stop] if isinstance(stop, str) else stop


def each_message(api: Api, messages: Any, write: Callable[[Mapping[str, Any]], list[Fields]]) -> Any:
    """The messages in an API's own form. What is no list is meant to be malformed, and stays as it is."""
    if not isinstance(messages, list):
        return messages
    written = []
    for message in messages:
        if isinstance(message, Verbatim):
            written.append(dict(message))
        elif "name" in message:
            raise lacks(api, "name for a message")
        else:
            written += write(message)
    return written


def reasoning_of(message: Mapping[str, Any]) -> str:
    return str(message.get("reasoning_content") or message.get("reasoning") or "")


def arguments_of(api: Api, call: Mapping[str, Any]) -> Any:
    """An earlier call's arguments, for an API that takes them as an object."""
    try:
        return json.loads(call["function"]["arguments"])
    except ValueError:
        raise lacks(api, "arguments that are not JSON") from None


def schema_of(response_format: Mapping[str, Any]) -> Any:
    return response_format["json_schema"]["schema"]
